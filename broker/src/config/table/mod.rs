//! The one table of options and settings. Flags, variables, the file, the admin APIs and
//! docs/configuration.md all derive from it.

mod access;
mod listeners;
mod login;
mod overload;
mod tiering;

use super::setting::Kind::{self, Boolean, Int, ListOf, Long, OneOf, Ratio, Real, Replicas, Short};
use super::setting::Setting;

/// An option of `millrace start` that is not one of Kafka's settings.
#[derive(Clone, Copy, Debug)]
pub struct NodeOption {
    pub name: &'static str,
    pub value_name: &'static str,
    /// `None` where it has no default, or its text says how one is worked out.
    pub default: Option<&'static str>,
    pub text: &'static str,
}

/// The rows of several tables, as one.
macro_rules! joined {
    ($first:expr $(, $rest:expr)*) => {
        &join::<_, { $first.len() $(+ $rest.len())* }>(&[$first $(, $rest)*])
    };
}

pub const OPTIONS: &[NodeOption] = joined!(NODE_OPTIONS, listeners::OPTIONS, login::OPTIONS);
pub const SETTINGS: &[Setting] = joined!(
    DATA_SETTINGS,
    tiering::SETTINGS,
    overload::SETTINGS,
    listeners::SETTINGS,
    login::SETTINGS,
    access::SETTINGS
);

#[rustfmt::skip]
const NODE_OPTIONS: &[NodeOption] = &[
    option("data-dir", "DIR", Some("./millrace-data"),
        "Where the node keeps its data. It is made if it is missing."),
    option("node-id", "N", None,
        "This node's broker id. By default it is the place of --peer among the seeds, from 1, or \
         else 1. A data directory keeps the id that it was made with."),
    option("rack", "NAME", None,
        "This node's rack. A partition's replicas are spread over racks, and a consumer may read \
         from a follower in its own."),
    option("listen", "HOST:PORT", Some("127.0.0.1:9092"),
        "Where to accept Kafka clients. Port 0 takes a free port."),
    option("advertise", "HOST:PORT", None,
        "The address that clients are told to connect to. By default it is the listening \
         address, with the machine's name in place of a wildcard."),
    option("http", "HOST:PORT", Some("127.0.0.1:9644"),
        "Where to serve the probes, the admin API and the web console. Port 0 takes a free port."),
    option("registry", "HOST:PORT", None,
        "Where to serve the Schema Registry, which is off unless this is given. Its usual port \
         is 8081, and 0 takes a free one."),
    option("peer", "HOST:PORT", None,
        "Where to accept other nodes. With a wildcard, they are told the advertised host. With \
         seeds, it is by default port 9093 of the listening host. Otherwise the node runs alone."),
    option("seeds", "HOST:PORT,...", None,
        "The peer addresses of the nodes that form the cluster, the same on every node. A node \
         that is not among them joins through them."),
    option("remote-store", "URL", None,
        "Where tiered topics keep their history, the same on every node: s3://BUCKET/PREFIX or \
         file:///DIRECTORY. A bucket's endpoint, region and keys come from the AWS_ variables."),
    option("shards", "N", None,
        "Threads, each with its own partitions. By default, one for each core that the process \
         may use, or as many as fit in the memory."),
    option("memory", "SIZE", None,
        "Memory for all shards together, such as 2GiB, with at least 64MiB for each. By default, \
         half of the machine's or the cgroup's, up to 1GiB a shard."),
    option("spin-us", "N", Some("100"),
        "Microseconds for which a shard that has run out of work keeps looking before it sleeps, \
         up to 10000. It does so only under load. 0 saves CPU time and adds latency."),
    option("log-level", "LEVEL", Some("info"),
        "The least that is logged: error, warn, info, debug or trace."),
    option("log-format", "FORMAT", Some("text"),
        "How the log is written: text, or json for an object on each line."),
    option("metrics-topics", "N", Some("1000"),
        "How many topics have series of their own in /metrics, up to 20000. They are the first \
         by name."),
    option("metrics-groups", "N", Some("1000"),
        "How many pairs of a group and a topic have series of their own in /metrics, up to \
         20000. They are those with the most lag."),
];

const AT_ONCE: &str = "a read holds its own copy, so a file goes as soon as no log needs it";
const OWN_FORMAT: &str = "Millrace lays out its own segments and indexes";
const ALWAYS_FLUSHED: &str = "every write is on disk before it is acknowledged";
const RAFT: &str = "Raft never elects such a replica";
const ALL_PACED: &str =
    "every replica that catches up is paced, by leader.replication.throttled.rate";
const LEADERS_PACE: &str = "leaders send at the pace of leader.replication.throttled.rate";
const ONE_DIRECTORY: &str = "a node has one data directory";
const MAJORITY: &str = "a write commits when a majority has it on disk";
const ON_TIME: &str = "each has a timer of its own";
const ALWAYS_VERIFIED: &str = "every transactional write is verified";
const NO_GROUP_SETTINGS: &str = "a group has no settings of its own";
const NO_SHARE_GROUPS: &str = "share groups are not built";

#[rustfmt::skip]
const DATA_SETTINGS: &[Setting] = &[
    broker("num.partitions", int(1), "1",
        "Partitions of a topic that is created without a count."),
    broker("default.replication.factor", Int(1, i16::MAX as i64), "1",
        "Replicas of each partition of a topic that is created without a factor. Unless it is \
         set, it is 3 once the cluster has three nodes."),
    broker("auto.leader.rebalance.enable", Boolean, "true",
        "Hand each partition back to its preferred replica once that is in sync."),
    broker("leader.replication.throttled.rate", Long(0), "104857600",
        "Bytes a second that a node reads from its disk for followers that are catching up, \
         beyond what its producers write. Less than 1024 counts as that.").live(),
    broker("follower.replication.throttled.rate", Long(0), LONG_MAX,
        "Bytes a second that a node takes in while it catches up.").live().unused(LEADERS_PACE),
    broker("replica.alter.log.dirs.io.max.bytes.per.second", Long(0), LONG_MAX,
        "Bytes a second that a node moves between its disks.").live().unused(ONE_DIRECTORY),
    broker("metadata.log.max.record.bytes.between.snapshots", Long(1), "1048576",
        "The growth of the metadata log after which it gets a snapshot, unless the last \
         snapshot was larger."),
    broker("auto.create.topics.enable", Boolean, "true",
        "Create a topic when a client asks for its metadata and allows that."),
    broker("delete.topic.enable", Boolean, "true",
        "Let clients delete topics."),
    broker("max.request.partition.size.limit", int(1), "2000",
        "The most partitions in a DescribeTopicPartitions reply."),
    broker("group.initial.rebalance.delay.ms", int(0), "3000",
        "How long an empty classic group waits for more members before its first rebalance."),
    broker("group.min.session.timeout.ms", int(0), "6000",
        "The shortest session timeout that a classic member may ask for."),
    broker("group.max.session.timeout.ms", int(0), "1800000",
        "The longest session timeout that a classic member may ask for."),
    broker("group.max.size", int(1), "2147483647",
        "The most members in a classic group."),
    broker("group.coordinator.rebalance.protocols",
        ListOf(&["classic", "consumer", "share", "streams"]), "classic,consumer,streams",
        "The group protocols that clients may use. It must have `classic`. `share` and `streams` \
         have no effect, as they are not built."),
    broker("group.consumer.session.timeout.ms", int(1), "45000",
        "How long a member of a consumer group may be silent before it is removed."),
    broker("group.consumer.heartbeat.interval.ms", int(1), "5000",
        "The time between such a member's heartbeats. It must be below the session timeout."),
    broker("group.consumer.assignment.interval.ms", int(0), "1000",
        "The least time between two target assignments of a consumer group.").live(),
    broker("group.consumer.max.size", int(1), "2147483647",
        "The most members in a consumer group."),
    broker("group.consumer.assignors", ListOf(ASSIGNORS), "uniform,range",
        "The assignors that a member may ask for. The first is the default."),
    broker("group.consumer.migration.policy",
        OneOf(&["bidirectional", "upgrade", "downgrade", "disabled"]), "bidirectional",
        "Whether a group with members may go from the classic protocol to the consumer \
         protocol, and back."),
    broker("group.consumer.min.session.timeout.ms", int(1), "45000",
        "The shortest session timeout that a group may be given.").unused(NO_GROUP_SETTINGS),
    broker("group.consumer.max.session.timeout.ms", int(1), "60000",
        "The longest.").unused(NO_GROUP_SETTINGS),
    broker("group.consumer.min.heartbeat.interval.ms", int(1), "5000",
        "The shortest heartbeat interval that a group may be given.").unused(NO_GROUP_SETTINGS),
    broker("group.consumer.max.heartbeat.interval.ms", int(1), "15000",
        "The longest.").unused(NO_GROUP_SETTINGS),
    broker("group.consumer.min.assignment.interval.ms", int(0), "0",
        "The shortest assignment interval that a group may be given.").unused(NO_GROUP_SETTINGS),
    broker("group.consumer.max.assignment.interval.ms", int(0), "15000",
        "The longest.").unused(NO_GROUP_SETTINGS),
    broker("offsets.topic.num.partitions", int(1), "50",
        "Partitions of `__consumer_offsets`, read when that topic is created."),
    broker("offsets.topic.replication.factor", Short(1), "3",
        "Replicas of `__consumer_offsets`, or the number of nodes while that is less."),
    broker("offset.metadata.max.bytes", int(0), "4096",
        "The longest metadata in a committed offset."),
    broker("offsets.topic.segment.bytes", int(1 << 20), "104857600",
        "`segment.bytes` of `__consumer_offsets`, read when that topic is created."),
    broker("offsets.retention.minutes", int(1), "10080",
        "How long committed offsets are kept once their group no longer uses them."),
    broker("offsets.retention.check.interval.ms", Long(1), "600000",
        "The time between looks for such offsets."),
    broker("transaction.state.log.num.partitions", int(1), "50",
        "Partitions of `__transaction_state`, read when that topic is created."),
    broker("transaction.state.log.replication.factor", Short(1), "3",
        "Replicas of `__transaction_state`, or the number of nodes while that is less."),
    broker("transaction.state.log.segment.bytes", int(1 << 20), "104857600",
        "`segment.bytes` of `__transaction_state`, read when that topic is created."),
    broker("transaction.state.log.min.isr", int(1), "2",
        "The replicas that must have a coordinator's write.").unused(MAJORITY),
    broker("transaction.max.timeout.ms", int(1), "900000",
        "The longest `transaction.timeout.ms` that a producer may ask for."),
    broker("transaction.abort.timed.out.transaction.cleanup.interval.ms", int(1), "10000",
        "The time between looks for overdue transactions.").unused(ON_TIME),
    broker("transaction.partition.verification.enable", Boolean, "true",
        "Take a transactional write only inside an open transaction.").unused(ALWAYS_VERIFIED).live(),
    broker("transactional.id.expiration.ms", int(1), "604800000",
        "How long a transactional id is kept after its last transaction."),
    broker("transaction.remove.expired.transaction.cleanup.interval.ms", int(1), "3600000",
        "The time between looks for such ids.").unused(ON_TIME),
    broker("producer.id.expiration.ms", int(1), "86400000",
        "How long a partition remembers an idempotent producer after its last record's time.").live(),
    broker("producer.id.expiration.check.interval.ms", int(1), "600000",
        "The time between looks for such producers."),
    broker("log.retention.check.interval.ms", Long(1), "300000",
        "The time between looks for segments to delete."),
    broker("log.cleaner.enable", Boolean, "true",
        "Compact the topics that ask for it."),
    broker("log.cleaner.backoff.ms", Long(0), "15000",
        "The cleaner's pause after it has found nothing to compact.").live(),
    broker("log.cleaner.dedupe.buffer.size", Long(1024), "134217728",
        "Memory for the keys of the logs that are being compacted, up to a sixteenth of \
         `--memory`. A log with more keys takes several passes.").live(),
    broker("log.cleaner.io.max.bytes.per.second", Real(1024.0), "1.7976931348623157E308",
        "The most that a node's compaction reads and writes. It gives way to clients anyway.").live(),
    broker("log.retention.minutes", int(-1), "",
        "Counts in place of `log.retention.ms` while that is not set. It must not be 0."),
    broker("log.retention.hours", int(-1), "168",
        "Counts while neither of those is set. It must not be 0."),
    broker("log.roll.hours", int(1), "168",
        "Counts in place of `log.roll.ms` while that is not set."),
    broker("log.roll.jitter.hours", int(0), "0",
        "Counts in place of `log.roll.jitter.ms` while that is not set."),
    broker("log.flush.scheduler.interval.ms", Long(0), LONG_MAX,
        "The time between looks for logs to flush.").unused(ALWAYS_FLUSHED),

    topic("max.message.bytes", Some("message.max.bytes"), int(0), "1048588",
        "The largest record batch, as sent and as stored."),
    topic("max.decompressed.message.bytes", Some("max.decompressed.message.bytes"),
        Int(1, 2_147_483_639), "2147483639",
        "The largest record that may be produced in a compressed batch."),
    topic("segment.bytes", Some("log.segment.bytes"), int(1 << 20), "1073741824",
        "The size at which a partition starts a new segment file."),
    topic("message.timestamp.type", Some("log.message.timestamp.type"),
        OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime",
        "Whether records keep the producer's time or take the broker's."),
    topic("min.insync.replicas", Some("min.insync.replicas"), int(1), "1",
        "Acknowledge an `acks=all` write only when this many replicas have it, and refuse it \
         while fewer are in sync. Every write needs a majority anyway."),
    topic("cleanup.policy", Some("log.cleanup.policy"), ListOf(&["compact", "delete"]), "delete",
        "`delete` drops old segments. `compact` keeps each key's last record, so a record needs a \
         key, and with that alone DeleteRecords is refused."),
    topic("retention.ms", Some("log.retention.ms"), Long(-1), "604800000",
        "How long records are kept, by their timestamps. -1 is for ever.")
        .or(&[("log.retention.minutes", MINUTE_MS), ("log.retention.hours", HOUR_MS)]),
    topic("retention.bytes", Some("log.retention.bytes"), Long(i64::MIN), "-1",
        "How much of a partition is kept. -1 is all."),
    topic("delete.retention.ms", Some("log.cleaner.delete.retention.ms"), Long(0), "86400000",
        "How long compaction keeps tombstones."),
    topic("min.compaction.lag.ms", Some("log.cleaner.min.compaction.lag.ms"), Long(0), "0",
        "How long a record is safe from compaction."),
    topic("max.compaction.lag.ms", Some("log.cleaner.max.compaction.lag.ms"), Long(1), LONG_MAX,
        "How long a record may wait for compaction."),
    topic("min.cleanable.dirty.ratio", Some("log.cleaner.min.cleanable.ratio"), Ratio, "0.5",
        "The uncompacted share of a log at which compaction starts."),
    topic("file.delete.delay.ms", Some("log.segment.delete.delay.ms"), Long(0), "60000",
        "How long an expired segment stays on disk.").unused(AT_ONCE),
    topic("segment.ms", Some("log.roll.ms"), Long(1), "604800000",
        "The age at which a partition starts a new segment.").or(&[("log.roll.hours", HOUR_MS)]),
    topic("segment.jitter.ms", Some("log.roll.jitter.ms"), Long(0), "0",
        "The random part of that age.").or(&[("log.roll.jitter.hours", HOUR_MS)]),
    topic("segment.index.bytes", Some("log.index.size.max.bytes"), int(4), "10485760",
        "The size of a segment's index.").unused(OWN_FORMAT),
    topic("index.interval.bytes", Some("log.index.interval.bytes"), int(0), "4096",
        "The bytes between index entries.").unused(OWN_FORMAT),
    topic("preallocate", Some("log.preallocate"), Boolean, "false",
        "Allocate a segment file in advance.").unused(OWN_FORMAT),
    topic("flush.messages", Some("log.flush.interval.messages"), Long(1), LONG_MAX,
        "The records between flushes.").unused(ALWAYS_FLUSHED),
    topic("flush.ms", Some("log.flush.interval.ms"), Long(0), LONG_MAX,
        "The time between flushes.").unused(ALWAYS_FLUSHED)
        .or(&[("log.flush.scheduler.interval.ms", 1)]),
    topic("compression.type", Some("compression.type"),
        OneOf(&["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"]), "producer",
        "The codec of stored batches. Unless it is `producer`, the broker recompresses those that \
         come with another."),
    topic("compression.gzip.level", Some("compression.gzip.level"), Int(-1, 9), "-1",
        "The level at which the broker recompresses to gzip. -1 is 6."),
    topic("compression.lz4.level", Some("compression.lz4.level"), Int(1, 17), "9",
        "The same for lz4. As in Kafka, 9 is the fast compressor, and any other the thorough one."),
    topic("compression.zstd.level", Some("compression.zstd.level"), Int(-131_072, 22), "3",
        "The same for zstd."),
    topic("message.timestamp.before.max.ms", Some("log.message.timestamp.before.max.ms"),
        Long(0), LONG_MAX,
        "How far behind the broker's clock a producer's time may be."),
    topic("message.timestamp.after.max.ms", Some("log.message.timestamp.after.max.ms"),
        Long(0), "3600000",
        "How far ahead of the broker's clock a producer's time may be."),
    topic("unclean.leader.election.enable", Some("unclean.leader.election.enable"),
        Boolean, "false",
        "Let a replica that lacks committed records lead.").unused(RAFT),
    topic("leader.replication.throttled.replicas", None, Replicas, "",
        "The replicas that are throttled as leaders.").unused(ALL_PACED),
    topic("follower.replication.throttled.replicas", None, Replicas, "",
        "The replicas that are throttled as followers.").unused(ALL_PACED),
    topic("errors.deadletterqueue.group.enable", None, Boolean, "false",
        "Let share groups write undeliverable records here.").unused(NO_SHARE_GROUPS),
];

const ASSIGNORS: &[&str] = &[
    "uniform",
    "range",
    "org.apache.kafka.coordinator.group.assignor.UniformAssignor",
    "org.apache.kafka.coordinator.group.assignor.RangeAssignor",
];
const LONG_MAX: &str = "9223372036854775807";
const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;

const fn join<T: Copy, const COUNT: usize>(mut parts: &[&[T]]) -> [T; COUNT] {
    let (mut all, mut filled) = ([parts[0][0]; COUNT], 0);
    while let [part, rest @ ..] = parts {
        let (_, free) = all.split_at_mut(filled);
        free.split_at_mut(part.len()).0.copy_from_slice(part);
        (parts, filled) = (rest, filled + part.len());
    }
    all
}

const fn int(min: i64) -> Kind {
    Int(min, i32::MAX as i64)
}

const fn option(
    name: &'static str,
    value_name: &'static str,
    default: Option<&'static str>,
    text: &'static str,
) -> NodeOption {
    NodeOption {
        name,
        value_name,
        default,
        text,
    }
}

const fn broker(
    name: &'static str,
    kind: Kind,
    default: &'static str,
    text: &'static str,
) -> Setting {
    Setting {
        broker_name: Some(name),
        topic_name: None,
        kind,
        default,
        fallbacks: &[],
        is_live: false,
        text,
        no_effect: None,
    }
}

const fn topic(
    name: &'static str,
    broker_name: Option<&'static str>,
    kind: Kind,
    default: &'static str,
    text: &'static str,
) -> Setting {
    Setting {
        broker_name,
        topic_name: Some(name),
        kind,
        default,
        fallbacks: &[],
        is_live: true,
        text,
        no_effect: None,
    }
}

impl Setting {
    const fn unused(self, reason: &'static str) -> Self {
        Self {
            no_effect: Some(reason),
            ..self
        }
    }

    const fn live(self) -> Self {
        Self {
            is_live: true,
            ..self
        }
    }

    const fn or(self, fallbacks: &'static [(&'static str, i64)]) -> Self {
        Self { fallbacks, ..self }
    }

    pub fn of_broker(name: &str) -> Option<&'static Self> {
        SETTINGS.iter().find(|row| row.broker_name == Some(name))
    }

    pub fn of_topic(name: &str) -> Option<&'static Self> {
        SETTINGS.iter().find(|row| row.topic_name == Some(name))
    }
}
