//! The limits on a workload's numbers, and the settings that contradict each other.
//!
//! Each refusal names a key of the file, which is also the flag's name where there is one.

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::payload::STAMP_BYTES;
use crate::{Acks, Error, Length, Pace, Result, Side, Spread, Workload};

/// More than one thread can encode and check.
pub const MAX_RATE: u64 = 20_000_000;
/// A broker remembers five batches of each producer, so more in flight would not be idempotent.
const MAX_IN_FLIGHT: usize = 5;
/// Each takes a socket for each broker, and the usual limit is 1,024 open files.
const MAX_CLIENTS: usize = 500;
/// Each also takes a thread, and a socket to its coordinator.
const MAX_MEMBERS: usize = 200;
const MAX_PARTITIONS: usize = 100_000;
/// Each pair of a producer and a partition has a queue and two counters, about 50 bytes in all.
const MAX_PAIRS: usize = 5_000_000;
/// Each takes 8 bytes.
const MAX_KEYS: usize = 10_000_000;
/// Keeps a request far below the 100 MiB that brokers accept.
const MAX_BATCH_BYTES: usize = 16 << 20;
const MAX_TRANSACTION_RECORDS: usize = 100_000;
const MAX_ABORT_EVERY: usize = 1_000_000;
const LONGEST_LINGER: Duration = Duration::from_secs(10);
/// These two keep every count and time of a turn within 64 bits.
pub const LONGEST_TURN: Duration = Duration::from_hours(24);
const MAX_TURN_BYTES: u64 = 1 << 44;
pub const SHORTEST_TURN: Duration = Duration::from_millis(1);
pub const NOT_IN_TRANSACTIONS: &str =
    "does nothing in transactions, whose records are sent all at once";

impl Workload {
    pub fn validate(&self) -> Result<()> {
        self.validate_counts()?;
        self.validate_records()?;
        self.validate_transactions()?;
        let (name, linger) = (&self.name, Duration::from_micros(self.linger_us));
        let is_name = (1..=64).contains(&name.chars().count()) && !name.contains(char::is_control);
        require(is_name, "name", "must be 1 to 64 characters, on one line")?;
        time_within("linger", linger, Duration::ZERO..=LONGEST_LINGER)?;
        time_within("warm-up", self.warm_up, Duration::ZERO..=LONGEST_TURN)?;
        let p99_limit = Duration::from_micros(self.p99_limit_us);
        time_within(
            "p99-limit",
            p99_limit,
            Duration::from_micros(1)..=Duration::from_mins(1),
        )?;
        require(
            !self.idempotent || self.acks == Acks::All,
            "idempotent",
            "needs acks to be \"all\"",
        )?;
        require(
            !self.follow || self.idempotent,
            "follow",
            "resends, so it needs idempotence, and acks to be \"all\"",
        )?;
        require(
            !self.sweep || self.beside.is_none(),
            "sweep",
            "cannot be used with beside",
        )?;
        match self.beside {
            Some(Side::Trickle { partitions }) => {
                within("trickle-partitions", partitions, 1..=MAX_PARTITIONS)?
            }
            Some(Side::Backlog { bytes }) => within("backlog-size", bytes, 1..=MAX_TURN_BYTES)?,
            _ => {}
        }
        self.validate_turn(self.pace, self.length)
    }

    fn validate_counts(&self) -> Result<()> {
        within("partitions", self.partitions, 1..=MAX_PARTITIONS)?;
        within("producers", self.producers, 1..=MAX_CLIENTS)?;
        within("consumers", self.consumers, 1..=MAX_CLIENTS)?;
        within("groups", self.groups, 0..=MAX_MEMBERS)?;
        within("in-flight", self.in_flight, 1..=MAX_IN_FLIGHT)?;
        let product = |key, factors, value, most| {
            let problem = format!("× {factors} must be {most} at most, not {value}");
            require(value <= most, key, &problem)
        };
        let pairs = self.partitions * self.producers;
        product("partitions", "producers", pairs, MAX_PAIRS)?;
        product(
            "groups",
            "partitions × producers",
            self.groups * pairs,
            MAX_PAIRS,
        )?;
        product(
            "groups",
            "consumers",
            self.groups * self.consumers,
            MAX_MEMBERS,
        )?;
        require(
            self.groups == 0 || self.consumers <= self.partitions,
            "consumers",
            "must not outnumber the partitions: some members of a group would read nothing",
        )
    }

    fn validate_records(&self) -> Result<()> {
        let largest = self.record_bytes.saturating_add(self.record_extra_bytes);
        within(
            "record-size",
            self.record_bytes,
            STAMP_BYTES..=MAX_BATCH_BYTES,
        )?;
        within("record-size", largest, STAMP_BYTES..=MAX_BATCH_BYTES)?;
        within("batch-size", self.batch_bytes, 1..=MAX_BATCH_BYTES)?;
        within("compressibility", self.compressibility, 0..=99)?;
        if let Some(keys) = self.keys {
            within("keys", keys.count, 1..=MAX_KEYS)?;
            within("zipf-exponent", keys.zipf_exponent, 0.0..=10.0)?;
            require(
                self.spread == Spread::Keyed,
                "keys",
                "needs spread to be \"keyed\"",
            )?;
        }
        Ok(())
    }

    fn validate_transactions(&self) -> Result<()> {
        let Some(transactions) = self.transactions else {
            return Ok(());
        };
        let (key, records) = ("transaction-records", transactions.records);
        within(key, records, 1..=MAX_TRANSACTION_RECORDS)?;
        let bytes = records * (self.record_bytes + self.record_extra_bytes);
        let problem = format!("× record-size must be {MAX_BATCH_BYTES} at most, not {bytes}");
        require(bytes <= MAX_BATCH_BYTES, key, &problem)?;
        if let Some(count) = transactions.abort_every {
            within("abort-every", count, 2..=MAX_ABORT_EVERY)?;
        }
        let problem = "needs idempotence, and acks to be \"all\"";
        require(self.idempotent, key, problem)?;
        for (key, is_used) in [("follow", self.follow), ("linger", self.linger_us > 0)] {
            require(!is_used, key, "cannot be used with transactions")?;
        }
        Ok(())
    }

    pub(crate) fn validate_turn(&self, pace: Pace, length: Length) -> Result<()> {
        if let Pace::Rate(rate) = pace {
            within("rate", rate, 1..=MAX_RATE)?;
        } else {
            for (key, is_used) in [
                ("follow", self.follow),
                ("sweep", self.sweep),
                ("linger", self.linger_us > 0),
                ("keys", self.keys.is_some()),
                ("transaction-records", self.transactions.is_some()),
                (
                    "beside",
                    self.beside.is_some_and(|side| side != Side::Ageing),
                ),
            ] {
                require(!is_used, key, "needs a rate, not full speed")?;
            }
        }
        match length {
            Length::Time(time) => time_within("duration", time, SHORTEST_TURN..=LONGEST_TURN),
            Length::Bytes(_)
                if matches!(self.beside, Some(Side::Ageing | Side::Trickle { .. })) =>
            {
                Err(untimed())
            }
            Length::Bytes(bytes) => within("bytes", bytes, 1..=MAX_TURN_BYTES),
        }
    }

    /// The length of a turn, for work that is spread over it.
    pub(crate) fn duration(&self) -> Result<Duration> {
        match self.length {
            Length::Time(duration) => Ok(duration),
            Length::Bytes(_) => Err(untimed()),
        }
    }
}

fn untimed() -> Error {
    invalid(
        "bytes",
        "cannot be used with ageing or trickle, which spread their work over a duration",
    )
}

pub fn invalid(key: &'static str, problem: &str) -> Error {
    let problem = problem.to_owned();
    Error::Invalid { key, problem }
}

pub fn require(holds: bool, key: &'static str, problem: &str) -> Result<()> {
    holds.then_some(()).ok_or_else(|| invalid(key, problem))
}

fn within<T: PartialOrd + Debug>(
    key: &'static str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<()> {
    let (least, most) = (range.start(), range.end());
    let problem = format!("must be from {least:?} to {most:?}, not {value:?}");
    require(range.contains(&value), key, &problem)
}

fn time_within(key: &'static str, time: Duration, range: RangeInclusive<Duration>) -> Result<()> {
    let [least, most, given] = [*range.start(), *range.end(), time].map(humantime::format_duration);
    let problem = format!("must be from {least} to {most}, not {given}");
    require(range.contains(&time), key, &problem)
}
