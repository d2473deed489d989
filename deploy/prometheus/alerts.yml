# Alerts for Millrace. docs/monitoring.md says what each means, and what to do.
# A cluster is the targets of one job, and of one namespace where they have that label.
groups:
  - name: millrace-cluster
    rules:
      - alert: MillraceClusterUnreachable
        # Not by `up`, as discovery drops the targets of pods that are gone.
        expr: |-
          count by (job, namespace) (max_over_time(millrace_build_info[1d]))
            unless count by (job, namespace) (millrace_build_info)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No node of {{ $labels.job }} answers scrapes."
      - alert: MillraceNodeUnreachable
        expr: up == 0 and on (job, instance) max_over_time(millrace_build_info[1d])
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
      - alert: MillraceNodeDown
        expr: max by (job, namespace) (millrace_cluster_nodes_down) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A node does not hear {{ $value }} of the others."
      - alert: MillraceNoMetadataLeader
        expr: max by (job, namespace) (millrace_cluster_has_metadata_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The metadata group has no leader."
      - alert: MillraceLeaderlessPartitions
        expr: min by (job, namespace) (millrace_cluster_leaderless_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions have no leader."
      - alert: MillraceUnderMinIsr
        expr: max by (job, namespace) (millrace_cluster_under_min_isr_partitions) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions have fewer replicas in sync than min.insync.replicas."
      - alert: MillraceUnderReplicated
        expr: |-
          max by (job, namespace) (millrace_cluster_under_replicated_partitions - millrace_cluster_moving_partitions) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions that are not moving have a replica out of sync."
      - alert: MillraceFrequentElections
        expr: |-
          sum by (job, namespace) (increase(millrace_elections_total[15m]))
            > 5 * max by (job, namespace) (millrace_cluster_partitions + 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "There were {{ $value | humanize }} elections in 15 minutes."
      - alert: MillraceLongMaintenance
        expr: max by (job, namespace) (millrace_cluster_nodes_in_maintenance) > 0
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "A node has been in maintenance for 4 hours."

  - name: millrace-node
    rules:
      - alert: MillraceDamagedReplicas
        expr: millrace_damaged_replicas > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} damaged replicas that are not being rebuilt."
      - alert: MillraceRemoteStoreFailing
        expr: millrace_remote_store_failing + millrace_remote_stalled_partitions > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use the remote store, so its disk keeps what it would upload."
      - alert: MillraceRemoteDamage
        expr: millrace_remote_damaged_ranges > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has found objects missing or damaged in the remote store."
      - alert: MillraceDiskFull
        expr: millrace_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses writes, as its disk is full."
      - alert: MillraceDiskFilling
        expr: |-
          millrace_disk_free_bytes / millrace_disk_size_bytes < 0.1
            or (millrace_disk_free_bytes / millrace_disk_size_bytes < 0.4
              and predict_linear(millrace_disk_free_bytes[1h], 4 * 3600) < 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its disk free."
      - alert: MillraceDiskStalled
        expr: millrace_disk_stalled == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} does not finish its writes."
      - alert: MillraceJournalStalls
        expr: sum by (job, instance) (rate(millrace_journal_stalls_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Producers outrun the disk of {{ $labels.instance }}."
      - alert: MillraceSlowProduce
        expr: |-
          histogram_quantile(0.99, rate(millrace_produce_stage_duration_seconds_bucket{stage="total"}[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 of produce requests on {{ $labels.instance }} is {{ $value | humanizeDuration }}."
      - alert: MillraceProduceErrors
        expr: |-
          rate(millrace_request_errors_total{api="Produce",
            error=~"KafkaStorageError|NotEnoughReplicas|NotEnoughReplicasAfterAppend|PolicyViolation|UnknownServerError"}[5m]) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} answers producers with {{ $labels.error }}."
      - alert: MillraceShardBusy
        expr: rate(millrace_shard_busy_seconds_total[5m]) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} is {{ $value | humanizePercentage }} busy."
      - alert: MillraceRequestsWaitForMemory
        expr: avg_over_time(millrace_shard_waiting_requests[5m]) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} has no memory for new requests."
      - alert: MillraceConnectionsRefused
        expr: rate(millrace_connections_refused_total{reason="limit"}[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at a limit on connections."
      - alert: MillraceCertificateExpiring
        expr: millrace_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.port }} on {{ $labels.instance }} expires in {{ $value | humanizeDuration }}."
      - alert: MillraceLogOutputStuck
        expr: rate(millrace_log_lines_dropped_total{reason="output"}[15m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops log lines, as its standard error does not take them."

  - name: millrace-groups
    rules:
      - alert: MillraceGroupStopped
        expr: delta(millrace_group_lag_records[10m]) > 0 and changes(millrace_group_committed_offsets[10m]) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} commits nothing in {{ $labels.topic }}, which grows."
      - alert: MillraceGroupFallingBehind
        expr: |-
          millrace_group_lag_records > 10000
            and deriv(millrace_group_lag_records[15m]) > 0
            and changes(millrace_group_committed_offsets[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value | humanize }} records behind in {{ $labels.topic }}, and losing."
