{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "millrace.name" . }}
  {{- include "millrace.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "millrace.selector" . | nindent 6 }}
      app.kubernetes.io/component: nodes
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      # The alerts and the dashboard take each job for one cluster.
      relabelings:
        - action: replace
          targetLabel: job
          replacement: {{ .Release.Namespace }}/{{ include "millrace.name" . }}
      {{- with .Values.tls.secretName }}
      scheme: https
      tlsConfig:
        # Prometheus dials addresses, and the nodes share one certificate.
        serverName: {{ include "millrace.name" $ }}-0.{{ include "millrace.domain" $ }}
        ca:
          secret: {name: {{ . | quote }}, key: ca.crt}
      {{- end }}
      {{- if .Values.sasl.secretName }}
      {{- $secret := .Values.serviceMonitor.secretName }}
      {{- if not $secret }}
      {{- fail "with SASL, Prometheus must log in: set serviceMonitor.secretName to a secret with a username and a password" }}
      {{- end }}
      basicAuth:
        username: {name: {{ $secret | quote }}, key: username}
        password: {name: {{ $secret | quote }}, key: password}
      {{- end }}
{{- end }}
