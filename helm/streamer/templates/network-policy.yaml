{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "streamer.metadata" (dict "root" .) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "streamer.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- /* A rule with an empty `from` would admit everyone, so leave the rule out. */}}
  {{- with .Values.networkPolicy.from }}
  ingress:
    - ports:
        - {port: http}
      from:
        {{- toYaml . | nindent 8 }}
  {{- end }}
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        {{- range splitList "," .Values.kafka.brokers }}
        - {port: {{ splitList ":" . | last }}, protocol: TCP}
        {{- end }}
    {{- with .Values.networkPolicy.extraEgress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
