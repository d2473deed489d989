# promtool test rules alerts.test.yml
# Each case has a subject that is in trouble and one that is not, before and after the alert's wait.
rule_files: [alerts.yml]
tests:
  - name: MillraceClusterUnreachable
    interval: 1m
    input_series:
      - {series: 'millrace_build_info{job="m",instance="a"}', values: 1 1 stale}
      - {series: 'millrace_build_info{job="m",instance="b"}', values: 1 1 stale}
      - {series: 'millrace_build_info{job="well",instance="a"}', values: 1 1 stale}
      - {series: 'millrace_build_info{job="well",instance="b"}', values: 1x60}
    promql_expr_test:
      - expr: &ClusterUnreachable count by (job) (ALERTS{alertname="MillraceClusterUnreachable",alertstate="firing",severity="critical"})
        eval_time: 3m
      - expr: *ClusterUnreachable
        eval_time: 5m
        exp_samples: [{labels: '{job="m"}', value: 1}]
  - name: MillraceNodeUnreachable
    interval: 1m
    input_series:
      - {series: 'up{job="m",instance="a"}', values: 1 1 0x60}
      - {series: 'millrace_build_info{job="m",instance="a"}', values: 1 1 stale}
      - {series: 'up{job="other",instance="b"}', values: 0x60}
    promql_expr_test:
      - expr: &NodeUnreachable count by (instance) (ALERTS{alertname="MillraceNodeUnreachable",alertstate="firing"})
        eval_time: 3m
      - expr: *NodeUnreachable
        eval_time: 20m
        exp_samples: [{labels: '{instance="a"}', value: 1}]
  - name: MillraceNodeDown
    interval: 1m
    input_series:
      - {series: 'millrace_cluster_nodes_down{job="m",instance="a"}', values: 1x60}
      - {series: 'millrace_cluster_nodes_down{job="m",instance="b"}', values: 0x60}
      - {series: 'millrace_cluster_nodes_down{job="well",instance="a"}', values: 0x60}
      - {series: 'millrace_cluster_nodes_down{job="well",instance="b"}', values: 0x60}
    promql_expr_test:
      - expr: &NodeDown count by (job) (ALERTS{alertname="MillraceNodeDown",alertstate="firing"})
        eval_time: 4m
      - expr: *NodeDown
        eval_time: 6m
        exp_samples: [{labels: '{job="m"}', value: 1}]
  - name: MillraceNoMetadataLeader
    interval: 1m
    input_series:
      - {series: 'millrace_cluster_has_metadata_leader{job="m",instance="a"}', values: 0x60}
      - {series: 'millrace_cluster_has_metadata_leader{job="m",instance="b"}', values: 0x60}
      - {series: 'millrace_cluster_has_metadata_leader{job="well",instance="a"}', values: 0x60}
      - {series: 'millrace_cluster_has_metadata_leader{job="well",instance="b"}', values: 1x60}
    promql_expr_test:
      - expr: &NoMetadataLeader count by (job) (ALERTS{alertname="MillraceNoMetadataLeader",alertstate="firing"})
        eval_time: 0m
      - expr: *NoMetadataLeader
        eval_time: 2m
        exp_samples: [{labels: '{job="m"}', value: 1}]
  - name: MillraceLeaderlessPartitions
    interval: 1m
    input_series:
      - {series: 'millrace_cluster_leaderless_partitions{job="m",instance="a"}', values: 2x60}
      - {series: 'millrace_cluster_leaderless_partitions{job="m",instance="b"}', values: 2x60}
      - {series: 'millrace_cluster_leaderless_partitions{job="well",instance="a"}', values: 9x60}
      - {series: 'millrace_cluster_leaderless_partitions{job="well",instance="b"}', values: 0x60}
    promql_expr_test:
      - expr: &LeaderlessPartitions count by (job) (ALERTS{alertname="MillraceLeaderlessPartitions",alertstate="firing"})
        eval_time: 0m
      - expr: *LeaderlessPartitions
        eval_time: 2m
        exp_samples: [{labels: '{job="m"}', value: 1}]
  - name: MillraceUnderMinIsr
    interval: 1m
    input_series:
      - {series: 'millrace_cluster_under_min_isr_partitions{job="m",instance="a"}', values: 1x60}
      - {series: 'millrace_cluster_under_min_isr_partitions{job="m",instance="b"}', values: 0x60}
      - {series: 'millrace_cluster_under_min_isr_partitions{job="well",instance="a"}', values: 0x60}
      - {series: 'millrace_cluster_under_min_isr_partitions{job="well",instance="b"}', values: 0x60}
    promql_expr_test:
      - expr: &UnderMinIsr count by (job) (ALERTS{alertname="MillraceUnderMinIsr",alertstate="firing"})
        eval_time: 1m
      - expr: *UnderMinIsr
        eval_time: 3m
        exp_samples: [{labels: '{job="m"}', value: 1}]
  - name: MillraceUnderReplicated
    interval: 1m
    input_series:
      - {series: 'millrace_cluster_under_replicated_partitions{job="m",instance="a"}', values: 3x60}
      - {series: 'millrace_cluster_under_replicated_partitions{job="well",instance="a"}', values: 3x60}
      - {series: 'millrace_cluster_moving_partitions{job="m",instance="a"}', values: 1x60}
      - {series: 'millrace_cluster_moving_partitions{job="well",instance="a"}', values: 3x60}
    promql_expr_test:
      - expr: &UnderReplicated count by (job) (ALERTS{alertname="MillraceUnderReplicated",alertstate="firing"})
        eval_time: 14m
      - expr: *UnderReplicated
        eval_time: 16m
        exp_samples: [{labels: '{job="m"}', value: 1}]
  - name: MillraceFrequentElections
    interval: 1m
    input_series:
      - {series: 'millrace_elections_total{job="m",instance="a"}', values: 0+5x60}
      - {series: 'millrace_elections_total{job="well",instance="a"}', values: 0 10 20 30 30x60}
      - {series: 'millrace_cluster_partitions{job="m",instance="a"}', values: 9x60}
      - {series: 'millrace_cluster_partitions{job="well",instance="a"}', values: 9x60}
    promql_expr_test:
      - expr: &FrequentElections count by (job) (ALERTS{alertname="MillraceFrequentElections",alertstate="firing"})
        eval_time: 15m
      - expr: *FrequentElections
        eval_time: 30m
        exp_samples: [{labels: '{job="m"}', value: 1}]
  - name: MillraceLongMaintenance
    interval: 1m
    input_series:
      - {series: 'millrace_cluster_nodes_in_maintenance{job="m",instance="a"}', values: 1x250}
      - {series: 'millrace_cluster_nodes_in_maintenance{job="well",instance="a"}', values: 1x100 0x150}
    promql_expr_test:
      - expr: &LongMaintenance count by (job) (ALERTS{alertname="MillraceLongMaintenance",alertstate="firing"})
        eval_time: 239m
      - expr: *LongMaintenance
        eval_time: 241m
        exp_samples: [{labels: '{job="m"}', value: 1}]
  - name: MillraceDamagedReplicas
    interval: 1m
    input_series:
      - {series: 'millrace_damaged_replicas{job="m",instance="a"}', values: 1x60}
      - {series: 'millrace_damaged_replicas{job="m",instance="b"}', values: 1 1 0x60}
    promql_expr_test:
      - expr: &DamagedReplicas count by (instance) (ALERTS{alertname="MillraceDamagedReplicas",alertstate="firing"})
        eval_time: 4m
      - expr: *DamagedReplicas
        eval_time: 6m
        exp_samples: [{labels: '{instance="a"}', value: 1}]
  - name: MillraceRemoteStoreFailing
    interval: 1m
    input_series:
      - {series: 'millrace_remote_store_failing{job="m",instance="a"}', values: 0x60}
      - {series: 'millrace_remote_stalled_partitions{job="m",instance="a"}', values: 2x60}
      - {series: 'millrace_remote_store_failing{job="m",instance="b"}', values: 1 1 0x60}
      - {series: 'millrace_remote_stalled_partitions{job="m",instance="b"}', values: 0x60}
    promql_expr_test:
      - expr: &RemoteStoreFailing count by (instance) (ALERTS{alertname="MillraceRemoteStoreFailing",alertstate="firing"})
        eval_time: 9m
      - expr: *RemoteStoreFailing
        eval_time: 11m
        exp_samples: [{labels: '{instance="a"}', value: 1}]
  - name: MillraceRemoteDamage
    interval: 1m
    input_series:
      - {series: 'millrace_remote_damaged_ranges{job="m",instance="a"}', values: 1x60}
      - {series: 'millrace_remote_damaged_ranges{job="m",instance="b"}', values: 0x60}
    promql_expr_test:
      - expr: &RemoteDamage count by (instance) (ALERTS{alertname="MillraceRemoteDamage",alertstate="firing"})
        eval_time: 0m
      - expr: *RemoteDamage
        eval_time: 2m
        exp_samples: [{labels: '{instance="a"}', value: 1}]
  - name: MillraceDiskFull
    interval: 1m
    input_series:
      - {series: 'millrace_disk_full{job="m",instance="a"}', values: 1x60}
      - {series: 'millrace_disk_full{job="m",instance="b"}', values: 0x60}
    promql_expr_test:
      - expr: &DiskFull count by (instance) (ALERTS{alertname="MillraceDiskFull",alertstate="firing"})
        eval_time: 0m
      - expr: *DiskFull
        eval_time: 2m
        exp_samples: [{labels: '{instance="a"}', value: 1}]
  - name: MillraceDiskFilling
    interval: 1m
    input_series:
      - {series: 'millrace_disk_free_bytes{job="m",instance="a"}', values: 390-3x60}
      - {series: 'millrace_disk_free_bytes{job="m",instance="b"}', values: 390x60}
      - {series: 'millrace_disk_size_bytes{job="m",instance="a"}', values: 1000x60}
      - {series: 'millrace_disk_size_bytes{job="m",instance="b"}', values: 1000x60}
      - {series: 'millrace_disk_free_bytes{job="m",instance="c"}', values: 90x60}
      - {series: 'millrace_disk_size_bytes{job="m",instance="c"}', values: 1000x60}
    promql_expr_test:
      - expr: &DiskFilling count by (instance) (ALERTS{alertname="MillraceDiskFilling",alertstate="firing"})
        eval_time: 9m
      - expr: *DiskFilling
        eval_time: 20m
        exp_samples: [{labels: '{instance="a"}', value: 1}, {labels: '{instance="c"}', value: 1}]
  - name: MillraceDiskStalled
    interval: 1m
    input_series:
      - {series: 'millrace_disk_stalled{job="m",instance="a"}', values: 1x60}
      - {series: 'millrace_disk_stalled{job="m",instance="b"}', values: 1 0x60}
    promql_expr_test:
      - expr: &DiskStalled count by (instance) (ALERTS{alertname="MillraceDiskStalled",alertstate="firing"})
        eval_time: 0m
      - expr: *DiskStalled
        eval_time: 2m
        exp_samples: [{labels: '{instance="a"}', value: 1}]
  - name: MillraceJournalStalls
    interval: 1m
    input_series:
      - {series: 'millrace_journal_stalls_total{job="m",instance="a",shard="0"}', values: 0+2x60}
      - {series: 'millrace_journal_stalls_total{job="m",instance="b",shard="0"}', values: 0 1x60}
    promql_expr_test:
      - expr: &JournalStalls count by (instance) (ALERTS{alertname="MillraceJournalStalls",alertstate="firing"})
        eval_time: 9m
      - expr: *JournalStalls
        eval_time: 15m
        exp_samples: [{labels: '{instance="a"}', value: 1}]
  - name: MillraceSlowProduce
    interval: 1m
    input_series:
      - {series: 'millrace_produce_stage_duration_seconds_bucket{job="m",instance="a",stage="total",le="0.25"}', values: 0+980x60}
      - {series: 'millrace_produce_stage_duration_seconds_bucket{job="m",instance="a",stage="total",le="1"}', values: 0+1000x60}
      - {series: 'millrace_produce_stage_duration_seconds_bucket{job="m",instance="a",stage="total",le="+Inf"}', values: 0+1000x60}
      - {series: 'millrace_produce_stage_duration_seconds_bucket{job="m",instance="b",stage="total",le="0.25"}', values: 0+995x60}
      - {series: 'millrace_produce_stage_duration_seconds_bucket{job="m",instance="b",stage="total",le="1"}', values: 0+1000x60}
      - {series: 'millrace_produce_stage_duration_seconds_bucket{job="m",instance="b",stage="total",le="+Inf"}', values: 0+1000x60}
    promql_expr_test:
      - expr: &SlowProduce count by (instance) (ALERTS{alertname="MillraceSlowProduce",alertstate="firing"})
        eval_time: 9m
      - expr: *SlowProduce
        eval_time: 15m
        exp_samples: [{labels: '{instance="a"}', value: 1}]
  - name: MillraceProduceErrors
    interval: 1m
    input_series:
      - {series: 'millrace_request_errors_total{job="m",instance="a",api="Produce",error="KafkaStorageError"}', values: 0+60x60}
      - {series: 'millrace_request_errors_total{job="m",instance="b",api="Produce",error="NotLeaderOrFollower"}', values: 0+60x60}
    promql_expr_test:
      - expr: &ProduceErrors count by (instance) (ALERTS{alertname="MillraceProduceErrors",alertstate="firing"})
        eval_time: 4m
      - expr: *ProduceErrors
        eval_time: 10m
        exp_samples: [{labels: '{instance="a"}', value: 1}]
  - name: MillraceShardBusy
    interval: 1m
    input_series:
      - {series: 'millrace_shard_busy_seconds_total{job="m",instance="a",shard="0"}', values: 0+57x60}
      - {series: 'millrace_shard_busy_seconds_total{job="m",instance="b",shard="0"}', values: 0+50x60}
    promql_expr_test:
      - expr: &ShardBusy count by (instance) (ALERTS{alertname="MillraceShardBusy",alertstate="firing"})
        eval_time: 14m
      - expr: *ShardBusy
        eval_time: 25m
        exp_samples: [{labels: '{instance="a"}', value: 1}]
  - name: MillraceRequestsWaitForMemory
    interval: 1m
    input_series:
      - {series: 'millrace_shard_waiting_requests{job="m",instance="a",shard="0"}', values: 8x60}
      - {series: 'millrace_shard_waiting_requests{job="m",instance="b",shard="0"}', values: 0 0 3 0x60}
    promql_expr_test:
      - expr: &RequestsWaitForMemory count by (instance) (ALERTS{alertname="MillraceRequestsWaitForMemory",alertstate="firing"})
        eval_time: 4m
      - expr: *RequestsWaitForMemory
        eval_time: 6m
        exp_samples: [{labels: '{instance="a"}', value: 1}]
  - name: MillraceConnectionsRefused
    interval: 1m
    input_series:
      - {series: 'millrace_connections_refused_total{job="m",instance="a",reason="limit"}', values: 0+5x60}
      - {series: 'millrace_connections_refused_total{job="m",instance="b",reason="tls"}', values: 0+5x60}
    promql_expr_test:
      - expr: &ConnectionsRefused count by (instance) (ALERTS{alertname="MillraceConnectionsRefused",alertstate="firing"})
        eval_time: 4m
      - expr: *ConnectionsRefused
        eval_time: 10m
        exp_samples: [{labels: '{instance="a"}', value: 1}]
  - name: MillraceCertificateExpiring
    interval: 1m
    input_series:
      - {series: 'millrace_certificate_expiry_timestamp_seconds{job="m",instance="a",port="SSL"}', values: 1000000x60}
      - {series: 'millrace_certificate_expiry_timestamp_seconds{job="m",instance="b",port="SSL"}', values: 2000000x60}
    promql_expr_test:
      - expr: &CertificateExpiring count by (instance) (ALERTS{alertname="MillraceCertificateExpiring",alertstate="firing"})
        eval_time: 9m
      - expr: *CertificateExpiring
        eval_time: 11m
        exp_samples: [{labels: '{instance="a"}', value: 1}]
  - name: MillraceLogOutputStuck
    interval: 1m
    input_series:
      - {series: 'millrace_log_lines_dropped_total{job="m",instance="a",reason="output"}', values: 0+5x60}
      - {series: 'millrace_log_lines_dropped_total{job="m",instance="b",reason="rate"}', values: 0+5x60}
    promql_expr_test:
      - expr: &LogOutputStuck count by (instance) (ALERTS{alertname="MillraceLogOutputStuck",alertstate="firing"})
        eval_time: 4m
      - expr: *LogOutputStuck
        eval_time: 10m
        exp_samples: [{labels: '{instance="a"}', value: 1}]
  - name: MillraceGroupStopped
    interval: 1m
    input_series:
      - {series: 'millrace_group_lag_records{job="m",group="stopped",topic="t"}', values: 0+10x60}
      - {series: 'millrace_group_committed_offsets{job="m",group="stopped",topic="t"}', values: 5x60}
      - {series: 'millrace_group_lag_records{job="m",group="quiet",topic="t"}', values: 1x60}
      - {series: 'millrace_group_committed_offsets{job="m",group="quiet",topic="t"}', values: 5x60}
      - {series: 'millrace_group_lag_records{job="m",group="slow",topic="t"}', values: 0+10x60}
      - {series: 'millrace_group_committed_offsets{job="m",group="slow",topic="t"}', values: 0+1x60}
    promql_expr_test:
      - expr: &GroupStopped count by (group) (ALERTS{alertname="MillraceGroupStopped",alertstate="firing"})
        eval_time: 9m
      - expr: *GroupStopped
        eval_time: 15m
        exp_samples: [{labels: '{group="stopped"}', value: 1}]
  - name: MillraceGroupFallingBehind
    interval: 1m
    input_series:
      - {series: 'millrace_group_lag_records{job="m",group="slow",topic="t"}', values: 20000+100x60}
      - {series: 'millrace_group_committed_offsets{job="m",group="slow",topic="t"}', values: 0+1x60}
      - {series: 'millrace_group_lag_records{job="m",group="gaining",topic="t"}', values: 90000-100x60}
      - {series: 'millrace_group_committed_offsets{job="m",group="gaining",topic="t"}', values: 0+1x60}
      - {series: 'millrace_group_lag_records{job="m",group="near",topic="t"}', values: 0+10x60}
      - {series: 'millrace_group_committed_offsets{job="m",group="near",topic="t"}', values: 0+1x60}
      - {series: 'millrace_group_lag_records{job="m",group="stopped",topic="t"}', values: 20000+100x60}
      - {series: 'millrace_group_committed_offsets{job="m",group="stopped",topic="t"}', values: 5x60}
    promql_expr_test:
      - expr: &GroupFallingBehind count by (group) (ALERTS{alertname="MillraceGroupFallingBehind",alertstate="firing"})
        eval_time: 29m
      - expr: *GroupFallingBehind
        eval_time: 35m
        exp_samples: [{labels: '{group="slow"}', value: 1}]
