//! What load to make. `file` reads it, and `validate` holds it to its limits.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pace {
    /// Records a second over all producers, evenly spaced, whatever the broker does.
    Rate(u64),
    /// Full batches, whenever a connection has room for a request.
    FullSpeed,
}

/// When a turn stops making records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Time(Duration),
    /// Bytes of records' values.
    Bytes(u64),
}

/// How paced records choose a partition. At full speed, whole batches go round the partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Spread {
    /// Each producer sends each record to its next partition
    RoundRobin,
    /// Each record has a key, and goes to a partition drawn at random
    Keyed,
    /// Each producer moves on after a batch's worth, as the Java client does without keys
    Sticky,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Consume {
    /// Consumers follow the producers, which gives end-to-end latency
    Live,
    /// Consumers read everything back once the producers have finished
    After,
}

/// Other work, which goes on during the second of two turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Ageing,
    Trickle { partitions: usize },
    Backlog { bytes: u64 },
}

/// What a broker does before it answers a producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
pub enum Acks {
    /// The broker does not answer; a record counts as acknowledged once the socket has it
    #[serde(rename = "0")]
    #[value(name = "0")]
    None = 0,
    /// The leader has the record
    #[serde(rename = "1")]
    #[value(name = "1")]
    Leader = 1,
    /// Every replica in sync has it
    #[serde(rename = "all")]
    All = -1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Keys {
    pub count: usize,
    /// The nth key's share is in proportion to `n` to the power of minus this. Zero is uniform.
    pub zipf_exponent: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Transactions {
    /// In each. They come due together.
    pub records: usize,
    /// Each producer aborts one in this many.
    pub abort_every: Option<usize>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Workload {
    pub name: String,
    pub partitions: usize,
    /// `None` takes the broker's default.
    pub replicas: Option<i16>,
    pub topic_settings: BTreeMap<String, String>,
    pub producers: usize,
    /// Each reads every record. With none, the consumers read without joining one.
    pub groups: usize,
    /// In each group. They share the partitions.
    pub consumers: usize,
    /// The smallest value, if sizes vary.
    pub record_bytes: usize,
    /// How much larger than `record_bytes` a value may be.
    pub record_extra_bytes: usize,
    /// The percentage of each value that is zeros.
    pub compressibility: usize,
    /// Bytes of values. A batch holds one record at least.
    pub batch_bytes: usize,
    pub linger_us: u64,
    /// Produce requests on each connection.
    pub in_flight: usize,
    pub codec: Codec,
    pub acks: Acks,
    pub idempotent: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transactions: Option<Transactions>,
    pub spread: Spread,
    /// For the keyed spread. `None` is one key for each partition.
    pub keys: Option<Keys>,
    pub consume: Consume,
    /// Whether to reconnect, find new leaders and resend. If not, any error ends the run.
    pub follow: bool,
    /// With `sweep`, the rate to start from.
    #[serde(skip)]
    pub pace: Pace,
    #[serde(skip)]
    pub sweep: bool,
    /// In a sweep, a rate holds if its turn's p99 is within this.
    pub p99_limit_us: u64,
    #[serde(skip)]
    pub length: Length,
    #[serde(skip)]
    pub warm_up: Duration,
    #[serde(skip)]
    pub beside: Option<Side>,
}

impl Workload {
    pub(crate) fn mean_record_bytes(&self) -> usize {
        self.record_bytes + self.record_extra_bytes / 2
    }

    pub(crate) fn batch_records(&self) -> usize {
        (self.batch_bytes / self.mean_record_bytes()).max(1)
    }

    /// How many times each record is read.
    pub(crate) fn readers(&self) -> usize {
        self.groups.max(1)
    }

    /// One line that says what the load is.
    pub fn summary(&self) -> String {
        let mut sizes = self.record_bytes.to_string();
        if self.record_extra_bytes > 0 {
            sizes += &format!(" to {}", self.record_bytes + self.record_extra_bytes);
        }
        let linger = Duration::from_micros(self.linger_us);
        let parts = [
            Some(format!("partitions {}", self.partitions)),
            Some(format!("producers {}", self.producers)),
            (self.groups > 0).then(|| format!("groups {} of {}", self.groups, self.consumers)),
            self.keys.map(|keys| format!("keys {}", keys.count)),
            Some(format!("records of {sizes} B")),
            (self.codec != Codec::None).then(|| word(self.codec)),
            (!linger.is_zero()).then(|| format!("linger {linger:?}")),
            Some(format!("acks={}", word(self.acks))),
            self.idempotent.then(|| "idempotent".to_owned()),
            (self.transactions).map(|each| format!("transactions of {}", each.records)),
        ];
        let parts = Vec::from_iter(parts.into_iter().flatten());
        format!("{}: {}", self.name, parts.join(", "))
    }
}

/// What a file or a flag calls a choice.
pub(crate) fn word(choice: impl ValueEnum) -> String {
    let value = choice.to_possible_value().expect("none is hidden");
    value.get_name().to_owned()
}
