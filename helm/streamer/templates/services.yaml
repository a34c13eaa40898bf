{{- range $component := include "streamer.components" . | splitList " " }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "streamer.metadata" (dict "root" $ "component" $component) | nindent 2 }}
spec:
  selector:
    {{- include "streamer.selector" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $component }}
  ports:
    - {name: http, port: {{ $.Values.port }}, targetPort: http}
{{- end }}
