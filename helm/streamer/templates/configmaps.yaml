{{- range $component := include "streamer.components" . | splitList " " }}
{{- $context := dict "root" $ "component" $component }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "streamer.metadata" $context | nindent 2 }}
data:
  settings.toml: |
    {{- include "streamer.settings" $context | trim | nindent 4 }}
{{- end }}
