# No image is published: build deploy/container/Dockerfile, and push it to a registry of yours.
image:
  repository: millrace
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# From 3 to 100. Decommission the last node before you lower it.
replicas: 3

# A node takes a shard for each CPU of its limit, and half of its memory, up to 1GiB a shard.
resources:
  requests:
    cpu: 2
    memory: 4Gi
  limits:
    cpu: 2
    memory: 4Gi
# These override that, as --shards and --memory. Leave a quarter of the limit on memory free.
shards: 0
memory: ""

# Kubernetes does not let these change after the install.
storage:
  size: 100Gi
  # By default, the cluster's default class. It must be a block device, and not NFS.
  className: ""

# Broker settings under Kafka's names, such as `num.partitions: 6`.
settings: {}
logLevel: info
logFormat: text

# The Schema Registry, on port 8081 of the service.
schemaRegistry:
  enabled: false

remoteStore:
  # s3://BUCKET/PREFIX, for tiered storage.
  url: ""
  # A secret whose keys are the AWS_ variables.
  secretName: ""

tls:
  # A secret with tls.crt, tls.key and ca.crt. All ports then take only TLS. It cannot be
  # turned on or off in a rolling update.
  secretName: ""

sasl:
  # A secret with the superuser's `password`. Clients must then log in, and ACLs are enforced.
  secretName: ""
  superuser: admin

# The runtimes' default profiles forbid io_uring.
seccomp:
  # Localhost, or Unconfined.
  type: Localhost
  # The name of deploy/container/seccomp.json in the kubelet's directory of profiles.
  profile: millrace.json
  # Put it there with a DaemonSet, which needs a namespace that allows hostPath and root.
  install: false
  directory: /var/lib/kubelet/seccomp

serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
  # With SASL, a secret with the `username` and `password` of a user who may describe the cluster.
  secretName: ""

# Only the nodes may reach the peer port.
networkPolicy: true

# `required` never puts two nodes on one machine. `preferred` may, as in a test cluster.
antiAffinity: required
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}

# With OnDelete, you restart each pod yourself.
updateStrategy: RollingUpdate
# How long a restarted node has to catch up before the next one stops.
minReadySeconds: 30

clusterDomain: cluster.local
