# Gives each node its name.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "millrace.name" . }}-nodes
  {{- include "millrace.metadata" . | nindent 2 }}
    app.kubernetes.io/component: nodes
spec:
  clusterIP: None
  # The nodes must find each other to become ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "millrace.selector" . | nindent 4 }}
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
    - {name: peer, port: 9093, targetPort: peer}
    - {name: http, port: 9644, targetPort: http}
---
# Any node that is ready, for a client's first connection, the console and the registry.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "millrace.name" . }}
  {{- include "millrace.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "millrace.selector" . | nindent 4 }}
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
    - {name: http, port: 9644, targetPort: http}
    {{- if .Values.schemaRegistry.enabled }}
    - {name: registry, port: 8081, targetPort: registry}
    {{- end }}
