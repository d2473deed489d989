//! Every family of `GET /metrics`. A test makes the table in docs/monitoring.md from a real page.

use std::collections::BTreeSet;

use kafka_protocol::messages::ApiKey;
use millrace_proto::Timings;
use millrace_shard::replicas::Counts;
use millrace_storage::CacheUsage;

use super::lag::Lags;
use super::page::{Number, Page, Title};
use super::process::{self, since_1970};
use super::scrape::Findings;
use super::survey::{Survey, TopicFigures};
use super::tally::{Closing, Refusing, Tally};
use crate::latency::STAGES;
use crate::logging;
use crate::metadata::Ailing;

pub(super) fn write(page: &mut Page, mut findings: Findings) {
    let mut tally = Tally::default();
    for survey in &findings.shards {
        tally.add(&survey.tally);
        page.pace.step();
    }
    node(page, &findings);
    cluster(page, &findings);
    requests(page, &findings, &tally);
    traffic(page, &findings, &tally);
    let lags = std::mem::take(&mut findings.lags);
    groups(page, lags, findings.config.metrics_groups);
    connections(page, &findings, &tally);
    registry(page, &findings);
    shards(page, &findings);
    storage(page, &findings);
    tiering(page, &findings);
    process::write(page);
}

impl Findings {
    fn sum<T: std::iter::Sum>(&self, of: impl Fn(&Survey) -> T) -> T {
        self.shards.iter().map(of).sum()
    }

    fn by_shard<V: Number>(&self, of: impl Fn(&Survey) -> V) -> Vec<([String; 1], V)> {
        let shards = self.shards.iter().enumerate();
        Vec::from_iter(shards.map(|(shard, survey)| ([shard.to_string()], of(survey))))
    }

    fn merged(&self, of: impl Fn(&Survey) -> &Timings) -> Timings {
        let mut all = Timings::default();
        self.shards.iter().for_each(|survey| all.add(of(survey)));
        all
    }
}

#[rustfmt::skip]
fn node(page: &mut Page, Findings { config, image, .. }: &Findings) {
    page.gauges(("millrace_build_info", "Always 1."),
        ["version"], [([env!("CARGO_PKG_VERSION")], true)]);
    let (node, rack) = (config.node_id.to_string(), config.rack.clone().unwrap_or_default());
    page.gauges(("millrace_node_info", "Always 1. The rack is empty if it has none."),
        ["cluster_id", "node", "rack"], [([image.cluster_id.to_string(), node, rack], true)]);
    page.gauges(("millrace_certificate_expiry_timestamp_seconds",
        "When the certificate of a listener, or of the peer, HTTP or registry port, expires, since 1970."),
        ["port"], config.tls_ports().map(|(port, tls)| ([port], since_1970(tls.keyring.current().expires))));
    page.counters(("millrace_log_lines_dropped_total",
        "Log lines left out for their `rate`, or because the `output` was slow or closed."),
        ["reason"], logging::dropped().map(|(reason, count)| ([reason], count)));
}

#[rustfmt::skip]
fn cluster(page: &mut Page, findings: &Findings) {
    let image = &findings.image;
    let partitions = |of: fn(&Ailing) -> usize| findings.sum(|survey| of(&survey.troubles));
    page.gauge(("millrace_cluster_nodes", "Nodes in the cluster."), image.nodes().len());
    page.gauge(("millrace_cluster_nodes_down", "Those that this node does not hear, or that do not hear it."),
        findings.nodes_down);
    page.gauge(("millrace_cluster_nodes_in_maintenance", "Nodes in maintenance, up or down."),
        image.nodes().filter(|node| node.is_in_maintenance).count());
    page.gauge(("millrace_cluster_has_metadata_leader", "1 if the metadata group has a leader."),
        findings.has_metadata_leader);
    page.gauge(("millrace_cluster_topics", "Topics, internal ones included."), image.topics().count());
    page.gauge(("millrace_cluster_partitions", "Partitions of all topics."), image.partition_count());
    page.gauge(("millrace_cluster_leaderless_partitions", "Partitions with no live leader."),
        partitions(|those| those.leaderless));
    page.gauge(("millrace_cluster_under_replicated_partitions", "Partitions with a leader, and a replica that is not in sync."),
        partitions(|those| those.under_replicated));
    page.gauge(("millrace_cluster_under_min_isr_partitions", "Those of them with fewer in sync than `min.insync.replicas`."),
        partitions(|those| those.under_min_isr));
    page.gauge(("millrace_cluster_moving_partitions", "Partitions whose replicas are being moved or rebuilt."),
        partitions(|those| those.moving));
    page.counter(("millrace_elections_total", "Elections that this node's replicas have won, hand-overs and new partitions included."),
        findings.sum(|survey| survey.status.elections));
    page.gauge(("millrace_damaged_replicas", "This node's replicas in which damage has been found, until they are rebuilt."),
        findings.sum(|survey| survey.status.damaged));
}

#[rustfmt::skip]
fn requests(page: &mut Page, findings: &Findings, tally: &Tally) {
    let is_metered = |key: &ApiKey| matches!(key, ApiKey::Produce | ApiKey::Fetch);
    let name = |key: ApiKey| format!("{key:?}");
    let used = tally.apis().filter(|(key, api)| is_metered(key) || api.durations.count() > 0);
    let metered = tally.apis().filter(|(key, _)| is_metered(key));
    page.counters(("millrace_requests_total", "Kafka requests that have been answered."),
        ["api"], used.clone().map(|(key, api)| ([name(key)], api.durations.count())));
    let errors = tally.apis().flat_map(|(key, api)| {
        api.errors().map(move |(error, count)| ([name(key), error.to_string()], count))
    });
    page.counters(("millrace_request_errors_total", "Error codes in responses: one for each partition, topic or group that has one."),
        ["api", "error"], errors);
    page.histograms(("millrace_request_duration_seconds",
        "From a request's last byte until its response is ready. A fetch or a join includes its wait."),
        ["api"], used.map(|(key, api)| ([name(key)], api.durations)));
    let stages = STAGES.iter().enumerate();
    page.histograms(("millrace_produce_stage_duration_seconds", "Each stage of the produce requests that stored something, and their `total`."),
        ["stage"], stages.map(|(place, stage)| ([stage], findings.merged(|survey| &survey.stages[place]))));
    page.counters(("millrace_throttled_requests_total", "Requests whose clients were over a quota."),
        ["api"], metered.clone().map(|(key, api)| ([name(key)], api.throttled)));
    page.counters(("millrace_throttle_seconds_total", "The waits that those were given."),
        ["api"], metered.map(|(key, api)| ([name(key)], api.throttle_ms as f64 / 1e3)));
}

#[rustfmt::skip]
fn traffic(page: &mut Page, findings: &Findings, tally: &Tally) {
    page.counter(("millrace_produced_records_total", "Records stored by the partitions that this node leads. A resend counts once."),
        tally.traffic.produced_records);
    page.counter(("millrace_produced_bytes_total", "Their batches' bytes, as stored."), tally.traffic.produced_bytes);
    page.counter(("millrace_fetched_bytes_total", "Bytes of batches in this node's fetch responses."), tally.traffic.fetched_bytes);

    let names = findings.image.topics().take(findings.config.metrics_topics);
    let names = Vec::from_iter(names.map(|topic| topic.name.as_str()));
    let by_topic = |of: fn(&TopicFigures) -> u64| {
        let topics = names.iter().enumerate();
        topics.map(move |(place, name)| ([*name], findings.sum(|survey| of(&survey.topics[place]))))
    };
    page.counters(("millrace_topic_produced_records_total", "One topic's part of `millrace_produced_records_total`."),
        ["topic"], by_topic(|topic| topic.traffic.produced_records));
    page.counters(("millrace_topic_produced_bytes_total", "One topic's part of `millrace_produced_bytes_total`."),
        ["topic"], by_topic(|topic| topic.traffic.produced_bytes));
    page.counters(("millrace_topic_fetched_bytes_total", "One topic's part of `millrace_fetched_bytes_total`."),
        ["topic"], by_topic(|topic| topic.traffic.fetched_bytes));
    page.gauges(("millrace_topic_size_bytes", "The size of this node's replicas of a topic."),
        ["topic"], by_topic(|topic| topic.size_bytes));
    page.gauges(("millrace_topic_remote_bytes", "What the remote store has of a topic's partitions that this node leads."),
        ["topic"], by_topic(|topic| topic.remote_bytes).filter(|(_, bytes)| *bytes > 0));
    page.gauge(("millrace_omitted_topics", "Topics with no series of their own, as they are beyond `--metrics-topics`."),
        findings.image.topics().count() - names.len());
}

#[rustfmt::skip]
fn groups(page: &mut Page, shards: Vec<Lags>, limit: usize) {
    let sum = |of: fn(&Lags) -> usize| shards.iter().map(of).sum::<usize>();
    let pairs = sum(|lags| lags.pairs);
    page.gauge(("millrace_groups", "Groups that this node coordinates."), sum(|lags| lags.groups));
    page.gauge(("millrace_lag_records", "The lag of all those together."),
        shards.iter().map(|lags| lags.records as f64).sum::<f64>());
    page.gauge(("millrace_lag_unknown_partitions", "Their committed offsets that count as no lag, as no replica of the partition answered."),
        sum(|lags| lags.unknown));

    let mut worst = Lags::default();
    for lag in shards.into_iter().flat_map(|lags| lags.worst) {
        worst.add(lag, limit);
        page.pace.step();
    }
    let (worst, mut seen) = (worst.worst, BTreeSet::new());
    page.gauges(("millrace_group_lag_records", "High watermarks less committed offsets, over the partitions in which the group has committed."),
        ["group", "topic"], worst.iter().map(|lag| ([&*lag.group, &*lag.topic], lag.records.0)));
    page.gauges(("millrace_group_committed_offsets", "The sum of those committed offsets, which rises as the group reads."),
        ["group", "topic"], worst.iter().map(|lag| ([&*lag.group, &*lag.topic], lag.committed)));
    let each_group = worst.iter().filter(|lag| seen.insert(&lag.group));
    page.gauges(("millrace_group_members", "The members of a group that has lag series."),
        ["group"], each_group.map(|lag| ([&*lag.group], lag.members)));
    page.gauge(("millrace_omitted_groups", "Pairs of a group and a topic with no series, as they are beyond `--metrics-groups`."),
        pairs - worst.len());
}

#[rustfmt::skip]
fn connections(page: &mut Page, findings: &Findings, tally: &Tally) {
    page.counter(("millrace_connections_opened_total", "Kafka connections that got past the limits and TLS."), tally.opened);
    page.counters(("millrace_connections_refused_total", "Those that did not, for a `limit` or `tls`."),
        ["reason"], Refusing::LABELS.iter().map(|reason| [reason]).zip(tally.refused));
    page.counters(("millrace_connections_closed_total",
        "Ended by the `client` or the `network`, or closed as `idle` or `stalled`, for `memory`, a `bad_request` or a `login`, \
         or for a `failed_write` with acks=0."),
        ["reason"], Closing::LABELS.iter().map(|reason| [reason]).zip(tally.closed));
    page.counter(("millrace_refusals_total", "Handshakes, logins and requests that were refused, on the HTTP and registry ports too. The log says who and why."),
        findings.sum(|survey| survey.refusals));
}

#[rustfmt::skip]
fn registry(page: &mut Page, Findings { config, registry, .. }: &Findings) {
    page.counters(("millrace_registry_requests_total", "Requests to this node's `--registry` port, by the HTTP status of the reply."),
        ["status"], registry.statuses.iter().map(|(status, count)| ([status.to_string()], *count)));
    page.histograms::<0, &str>(("millrace_registry_request_duration_seconds", "From such a request's head until its reply is ready."),
        [], config.registry.iter().map(|_| ([], registry.durations)));
    let Some(held) = registry.held else { return };
    page.gauge(("millrace_registry_subjects", "Subjects, soft-deleted ones included. Only the leader of `_schemas` has this and the next three."),
        held.subjects);
    page.gauge(("millrace_registry_schemas", "Schema ids that are in use."), held.schemas);
    page.gauge(("millrace_registry_skipped_records", "Records of `_schemas` that the registry cannot use."), held.skipped);
    page.gauge(("millrace_registry_full_ratio", "The part of its memory that the registry has taken. At 1 it takes no more schemas."),
        held.bytes as f64 / config.memory.registry_bytes() as f64);
}

#[rustfmt::skip]
fn shards(page: &mut Page, findings: &Findings) {
    let config = &findings.config;
    page.counters(("millrace_shard_busy_seconds_total", "Time in which a shard neither slept nor spun. Its rate is the shard's load."),
        ["shard"], findings.by_shard(|survey| survey.busy.as_secs_f64()));
    let mut gauge = |title: Title, of: fn(&Survey) -> usize| page.gauges(title, ["shard"], findings.by_shard(of));
    gauge(("millrace_shard_connections", "Open Kafka connections."), |survey| survey.tally.connections() as usize);
    gauge(("millrace_shard_replicas", "Replicas of topics' partitions."), |survey| survey.replicas);
    gauge(("millrace_shard_leaders", "Those of them that lead."), |survey| survey.leaders);
    gauge(("millrace_shard_waiting_requests", "Requests that are not read until there is memory for them."),
        |survey| survey.waiting_requests);
    let uses = findings.shards.iter().enumerate().flat_map(|(shard, survey)| {
        survey.memory.map(|(purpose, bytes)| ([shard.to_string(), purpose.to_owned()], bytes))
    });
    page.gauges(("millrace_shard_memory_bytes",
        "Memory for `requests`, `replies`, `groups`, `transactions`, `schemas`, `unflushed` records, the `tail_cache`, the `read_cache` and the `remote` store."),
        ["shard", "use"], uses);
    page.gauges(("millrace_shard_memory_limit_bytes", "A shard's part of `--memory`."),
        ["shard"], findings.by_shard(|_| config.memory.total_bytes / config.shards as u64));
}

#[rustfmt::skip]
fn storage(page: &mut Page, findings: &Findings) {
    page.histograms::<0, &str>(("millrace_journal_write_duration_seconds", "The durable writes of all journals. Acknowledgements wait for them."),
        [], [([], findings.merged(|survey| &survey.status.storage.journal.writes))]);
    page.gauges(("millrace_journal_full_ratio", "The part of a journal's files that wait for a checkpoint. One starts at 0.5."),
        ["shard"], findings.by_shard(|survey| survey.status.storage.journal.full_ratio));
    let mut counter = |title: Title, of: fn(&Survey) -> u64| page.counters(title, ["shard"], findings.by_shard(of));
    counter(("millrace_journal_written_bytes_total", "Bytes written to a journal, in whole blocks."),
        |survey| survey.status.storage.journal.written_bytes);
    counter(("millrace_journal_stalls_total", "Writes that had to wait for a journal file."),
        |survey| survey.status.storage.journal.stalls);
    counter(("millrace_checkpoints_total", "Checkpoints written."), |survey| survey.storage.checkpoints);
    counter(("millrace_segment_writes_total", "Flushes, and large appends that went straight to a segment."),
        |survey| survey.storage.flushes + survey.storage.direct_writes);
    counter(("millrace_segment_reads_total", "Reads from segments, read-ahead included."), |survey| survey.storage.chunks_read);

    let caches = |of: fn(CacheUsage) -> u64| [
        (["tail"], findings.sum(|survey| of(survey.status.storage.tail_cache))),
        (["read"], findings.sum(|survey| of(survey.status.storage.read_cache))),
    ];
    page.counters(("millrace_cache_hits_total", "Reads served from a log's `tail`, or failing that from the `read` cache."),
        ["cache"], caches(|cache| cache.lookups.hits));
    page.counters(("millrace_cache_misses_total", "Reads that a cache could not serve. A miss in `read` waits for the disk."),
        ["cache"], caches(|cache| cache.lookups.misses));

    if let Ok(space) = rustix::fs::statvfs(&findings.config.data_dir) {
        page.gauge(("millrace_disk_size_bytes", "The size of the data directory's file system."),
            space.f_blocks.saturating_mul(space.f_frsize));
        page.gauge(("millrace_disk_free_bytes", "What this user may still fill of it."),
            space.f_bavail.saturating_mul(space.f_frsize));
    }
    page.gauge(("millrace_disk_full", "1 while clients' writes are refused for lack of space."), findings.is_disk_full);
    page.gauge(("millrace_disk_stalled", "1 while a journal write has taken over 2 s, and the disk is not full."),
        findings.is_disk_stalled);
}

#[rustfmt::skip]
fn tiering(page: &mut Page, findings: &Findings) {
    let mut counter = |title: Title, of: fn(Counts) -> u64| page.counter(title, findings.sum(|survey| of(survey.tier.counts)));
    counter(("millrace_remote_requests_total", "Requests to the remote store that have ended."), |counts| counts.requests);
    counter(("millrace_remote_failures_total", "Those that it refused, or did not answer."), |counts| counts.failures);
    counter(("millrace_remote_sent_bytes_total", "Bytes written to it."), |counts| counts.sent_bytes);
    counter(("millrace_remote_received_bytes_total", "Bytes read from it, for consumers and to check uploads."), |counts| counts.received_bytes);
    page.gauge(("millrace_remote_store_failing", "1 while its last request has failed, or one has taken over 10 s."),
        findings.shards.iter().any(|survey| survey.tier.outage.is_some()));
    page.gauge(("millrace_remote_backlog_bytes", "What this node's leaders have that is due to be uploaded."),
        findings.sum(|survey| survey.tier.backlog_bytes));
    page.gauge(("millrace_remote_stalled_partitions", "Partitions that it leads and cannot tier. Their local records are kept."),
        findings.sum(|survey| survey.tier.stalled.0));
    page.gauge(("millrace_remote_damaged_ranges", "Ranges of offsets whose objects a read has found missing or damaged."),
        findings.sum(|survey| survey.tier.unreadable.0));
}
