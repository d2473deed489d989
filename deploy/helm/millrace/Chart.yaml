apiVersion: v2
name: millrace
description: A message broker that speaks Apache Kafka's protocol
type: application
version: 0.1.0
appVersion: 0.1.0
# A node's id is its pod's label apps.kubernetes.io/pod-index, which came in that release.
kubeVersion: ">=1.28.0-0"
