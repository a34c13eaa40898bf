{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "streamer.metadata" (dict "root" . "labels" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "streamer.selector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval }}
      relabelings:
        {{- /* One job for both workloads, as the rules and the dashboard expect. */}}
        - {action: replace, targetLabel: job, replacement: {{ include "streamer.fullname" . }}}
{{- end }}
