{{- if .Values.networkPolicy }}
# Without TLS, whoever reaches the peer port can act as a node.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "millrace.name" . }}
  {{- include "millrace.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "millrace.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 9092
        - port: 9644
        {{- if .Values.schemaRegistry.enabled }}
        - port: 8081
        {{- end }}
    - ports:
        - port: 9093
      from:
        - podSelector:
            matchLabels:
              {{- include "millrace.selector" . | nindent 14 }}
{{- end }}
