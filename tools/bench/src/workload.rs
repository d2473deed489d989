//! What load to make: the built-in workloads, and the limits on their numbers.

use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;

use crate::payload::STAMP_BYTES;
use crate::{Error, Result};

/// More than one thread can encode and check.
pub(crate) const MAX_RATE: u64 = 20_000_000;
/// A broker remembers five batches of each producer, so more in flight would not be idempotent.
const MAX_IN_FLIGHT: u64 = 5;
/// Each takes a socket for each broker, and the usual limit is 1,024 open files.
const MAX_CLIENTS: u64 = 500;
const MAX_PARTITIONS: u64 = 100_000;
/// Each pair of a producer and a partition has a queue and two counters, about 50 bytes in all.
const MAX_PAIRS: u64 = 5_000_000;
/// Keeps a request far below the 100 MiB that brokers accept.
const MAX_BATCH_BYTES: u64 = 16 << 20;
/// These two keep every count and time of a turn within 64 bits.
pub(crate) const LONGEST_TURN: Duration = Duration::from_hours(24);
const MAX_TURN_BYTES: u64 = 1 << 44;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Preset {
    /// 1 partition, one 1 KiB record in flight
    Ping,
    /// 16 partitions, 4 producers, 1 KiB records, 500 a second
    Light,
    /// The same at 5,000 a second
    Steady,
    /// 1,000 partitions, 50 producers, keyed 256 B records; finds the highest rate with p99 ≤ 50 ms
    Scatter,
    /// 8 partitions, 4 producers, 16 KiB records in 512 KiB batches, 8 GiB at full speed
    Bulk,
    /// The same with 100 B records
    Flood,
    /// Steady, beside 10,000 partitions that each get 100 B every 5 s, after a quiet turn to compare with
    Trickle,
    /// Steady, while a new reader drains 4 GiB, after a quiet turn to compare with
    Backlog,
    /// Steady, while retention and compaction clean up other topics, after a quiet turn to compare with
    Ageing,
    /// Light with 3 replicas; follows leaders that move, and reports the longest pause
    Replicated,
}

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

#[derive(Clone, Debug, Serialize)]
pub struct Workload {
    pub name: String,
    pub partitions: usize,
    /// `None` takes the broker's default.
    pub replicas: Option<i16>,
    pub producers: usize,
    /// They share the partitions, so that each record is read once.
    pub consumers: usize,
    pub record_bytes: usize,
    /// Bytes of values. A batch holds one record at least.
    pub batch_bytes: usize,
    /// Produce requests on each connection.
    pub in_flight: usize,
    pub spread: Spread,
    pub consume: Consume,
    /// Whether to reconnect, find new leaders and resend. If not, any error ends the run.
    pub follow: bool,
    /// With `sweep`, the rate to start from.
    #[serde(skip)]
    pub pace: Pace,
    #[serde(skip)]
    pub sweep: bool,
    #[serde(skip)]
    pub length: Length,
    #[serde(skip)]
    pub beside: Option<Side>,
}

impl Preset {
    pub fn workload(self) -> Workload {
        let light = Workload {
            name: self.to_string(),
            partitions: 16,
            replicas: None,
            producers: 4,
            consumers: 1,
            record_bytes: 1 << 10,
            batch_bytes: 16 << 10,
            in_flight: 5,
            spread: Spread::RoundRobin,
            consume: Consume::Live,
            follow: false,
            pace: Pace::Rate(500),
            sweep: false,
            length: Length::Time(Duration::from_secs(10)),
            beside: None,
        };
        let bulk = Workload {
            partitions: 8,
            record_bytes: 16 << 10,
            batch_bytes: 512 << 10,
            consume: Consume::After,
            pace: Pace::FullSpeed,
            length: Length::Bytes(8 << 30),
            ..light.clone()
        };
        match self {
            Self::Ping => Workload {
                partitions: 1,
                producers: 1,
                batch_bytes: 1,
                in_flight: 1,
                consume: Consume::After,
                pace: Pace::FullSpeed,
                ..light
            },
            Self::Light => light,
            Self::Steady => Workload {
                pace: Pace::Rate(5_000),
                ..light
            },
            Self::Ageing => Workload {
                pace: Pace::Rate(5_000),
                length: Length::Time(Duration::from_secs(5)),
                beside: Some(Side::Ageing),
                ..light
            },
            Self::Trickle => Workload {
                pace: Pace::Rate(5_000),
                length: Length::Time(Duration::from_secs(150)),
                beside: Some(Side::Trickle { partitions: 10_000 }),
                ..light
            },
            Self::Backlog => Workload {
                pace: Pace::Rate(5_000),
                beside: Some(Side::Backlog { bytes: 4 << 30 }),
                ..light
            },
            Self::Scatter => Workload {
                partitions: 1_000,
                producers: 50,
                record_bytes: 256,
                spread: Spread::Keyed,
                pace: Pace::Rate(1_000),
                sweep: true,
                length: Length::Time(Duration::from_secs(3)),
                ..light
            },
            Self::Bulk => bulk,
            Self::Flood => Workload {
                record_bytes: 100,
                ..bulk
            },
            Self::Replicated => Workload {
                replicas: Some(3),
                follow: true,
                ..light
            },
        }
    }
}

impl std::fmt::Display for Preset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.to_possible_value().expect("none is hidden").get_name())
    }
}

impl Workload {
    pub(crate) fn batch_records(&self) -> usize {
        (self.batch_bytes / self.record_bytes).max(1)
    }

    pub fn validate(&self) -> Result<()> {
        let count = |what, value: usize, max| within(what, value as u64, 1, max);
        count("partitions", self.partitions, MAX_PARTITIONS)?;
        count("producers", self.producers, MAX_CLIENTS)?;
        count(
            "producers × partitions",
            self.producers * self.partitions,
            MAX_PAIRS,
        )?;
        count("consumers", self.consumers, MAX_CLIENTS)?;
        count("requests in flight", self.in_flight, MAX_IN_FLIGHT)?;
        count("a batch's bytes", self.batch_bytes, MAX_BATCH_BYTES)?;
        let record_bytes = self.record_bytes as u64;
        within(
            "a record's bytes",
            record_bytes,
            STAMP_BYTES as u64,
            MAX_BATCH_BYTES,
        )?;
        match self.beside {
            Some(Side::Trickle { partitions }) => {
                count("the trickle's partitions", partitions, MAX_PARTITIONS)?
            }
            Some(Side::Backlog { bytes }) => {
                within("the backlog's bytes", bytes, 1, MAX_TURN_BYTES)?
            }
            _ => {}
        }
        validate_turn(self, self.pace, self.length)
    }
}

pub(crate) fn validate_turn(workload: &Workload, pace: Pace, length: Length) -> Result<()> {
    match pace {
        Pace::Rate(rate) => within("the rate", rate, 1, MAX_RATE)?,
        Pace::FullSpeed if workload.follow => {
            return Err(Error::Unpaced("a workload that follows leaders"));
        }
        Pace::FullSpeed
            if matches!(
                workload.beside,
                Some(Side::Trickle { .. } | Side::Backlog { .. })
            ) =>
        {
            return Err(Error::Unpaced("the load beside a trickle or a backlog"));
        }
        Pace::FullSpeed => {}
    }
    match length {
        Length::Bytes(_)
            if matches!(workload.beside, Some(Side::Ageing | Side::Trickle { .. })) =>
        {
            Err(Error::Untimed)
        }
        Length::Bytes(bytes) => within("the bytes to send", bytes, 1, MAX_TURN_BYTES),
        Length::Time(time) => {
            let ms = u64::try_from(time.as_millis()).unwrap_or(u64::MAX);
            within(
                "a duration in milliseconds",
                ms,
                1,
                LONGEST_TURN.as_millis() as u64,
            )
        }
    }
}

fn within(what: &'static str, value: u64, min: u64, max: u64) -> Result<()> {
    if (min..=max).contains(&value) {
        return Ok(());
    }
    Err(Error::OutOfRange {
        what,
        value,
        min,
        max,
    })
}
