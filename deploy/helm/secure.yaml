# Values for production. docs/containers.md says how to make the three secrets.
tls:
  secretName: millrace-tls
sasl:
  secretName: millrace-admin
schemaRegistry:
  enabled: true
seccomp:
  install: true
# It takes the Prometheus Operator.
serviceMonitor:
  enabled: true
  secretName: millrace-prometheus
logFormat: json
settings:
  auto.create.topics.enable: false
  log.retention.ms: 259200000
