{{- if .Values.disruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "streamer.metadata" (dict "root" . "component" "forecaster") | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "streamer.selector" . | nindent 6 }}
      app.kubernetes.io/component: forecaster
{{- end }}
