{{- if .Values.prometheusRule.enabled }}
{{- $options := .Values.prometheusRule }}
{{- $scope := printf "namespace=%q,job=%q" .Release.Namespace (include "streamer.fullname" .) }}
{{- $group := (.Files.Get "files/alerts.yaml" | replace `job="streamer"` $scope | fromYaml).groups | first }}
{{- $disabled := $options.disabled }}
{{- if not (include "streamer.components" . | contains "monitor") }}
  {{- $disabled = append $disabled "StreamerMonitorStale" }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "streamer.metadata" (dict "root" . "labels" $options.labels) | nindent 2 }}
spec:
  groups:
    - name: streamer
      rules:
        {{- range $group.rules }}
        {{- if not (has .alert $disabled) }}
        {{- mergeOverwrite . (get $options.overrides .alert | default dict) | list | toYaml | nindent 8 }}
        {{- end }}
        {{- end }}
{{- end }}
