//! The flags that change a workload.

use std::time::Duration;

use crate::clock::as_us;
use crate::validate::{NOT_IN_TRANSACTIONS, invalid, require};
use crate::{Acks, Codec, Consume, Length, Pace, Result, Side, Spread, Workload};

#[derive(Clone, Debug, Default, PartialEq, Eq, clap::Args)]
#[command(next_help_heading = "Changes to the workload")]
pub struct Overrides {
    /// Records a second over all producers, or "max"; turns the sweep off
    #[arg(long, value_name = "N", value_parser = parse_pace)]
    rate: Option<Pace>,
    /// How long a turn makes records, such as 30s
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// How much a turn sends, such as 1GiB
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, conflicts_with = "duration")]
    bytes: Option<usize>,
    /// Partitions of the topic
    #[arg(long, value_name = "N")]
    partitions: Option<usize>,
    /// Replicas of each partition [default: the broker's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
    replicas: Option<i16>,
    /// Producers, each with a connection to each leader
    #[arg(long, value_name = "N")]
    producers: Option<usize>,
    /// Consumer groups, which each read every record; with 0, the consumers join none
    #[arg(long, value_name = "N")]
    groups: Option<usize>,
    /// Consumers in each group, which share the partitions
    #[arg(long, value_name = "N")]
    consumers: Option<usize>,
    /// Size of each record's value
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    record_size: Option<usize>,
    /// The most bytes of values in a batch
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    batch_size: Option<usize>,
    /// How long a record waits for its batch to fill
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    linger: Option<Duration>,
    /// How producers compress their batches
    #[arg(long)]
    codec: Option<Codec>,
    /// What a producer waits for; anything but "all" turns idempotence off
    #[arg(long)]
    acks: Option<Acks>,
    /// Reconnect, follow leaders and resend, counting the errors instead of ending at the first
    #[arg(long)]
    follow: bool,
    /// Produce requests in flight on each connection
    #[arg(long, value_name = "N")]
    in_flight: Option<usize>,
    /// How paced records choose a partition
    #[arg(long)]
    spread: Option<Spread>,
    /// When the records are read and checked
    #[arg(long)]
    consume: Option<Consume>,
    /// Partitions that the trickle goes round
    #[arg(long, value_name = "N")]
    trickle_partitions: Option<usize>,
    /// How much the backlog holds, such as 1GiB
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    backlog_size: Option<usize>,
}

impl Overrides {
    pub fn apply(&self, base: Workload) -> Result<Workload> {
        let bytes = self.bytes.map(|bytes| Length::Bytes(bytes as u64));
        let acks = self.acks.unwrap_or(base.acks);
        for (key, value) in [
            ("batch-size", self.batch_size),
            ("in-flight", self.in_flight),
        ] {
            require(
                value.is_none() || base.transactions.is_none(),
                key,
                NOT_IN_TRANSACTIONS,
            )?;
        }
        let workload = Workload {
            beside: self.side(base.beside)?,
            partitions: self.partitions.unwrap_or(base.partitions),
            replicas: self.replicas.or(base.replicas),
            producers: self.producers.unwrap_or(base.producers),
            consumers: self.consumers.unwrap_or(base.consumers),
            record_bytes: self.record_size.unwrap_or(base.record_bytes),
            batch_bytes: self.batch_size.unwrap_or(base.batch_bytes),
            in_flight: self.in_flight.unwrap_or(base.in_flight),
            spread: self.spread.unwrap_or(base.spread),
            consume: self.consume.unwrap_or(base.consume),
            follow: base.follow || self.follow,
            groups: self.groups.unwrap_or(base.groups),
            record_extra_bytes: self.record_size.map_or(base.record_extra_bytes, |_| 0),
            linger_us: self.linger.map_or(base.linger_us, as_us),
            codec: self.codec.unwrap_or(base.codec),
            acks,
            idempotent: if acks == base.acks {
                base.idempotent
            } else {
                acks == Acks::All
            },
            pace: self.rate.unwrap_or(base.pace),
            sweep: base.sweep && self.rate.is_none(),
            length: self
                .duration
                .map(Length::Time)
                .or(bytes)
                .unwrap_or(base.length),
            ..base
        };
        workload.validate()?;
        Ok(workload)
    }

    fn side(&self, mut side: Option<Side>) -> Result<Option<Side>> {
        match (self.trickle_partitions, &mut side) {
            (Some(new), Some(Side::Trickle { partitions })) => *partitions = new,
            (Some(_), _) => {
                return Err(invalid(
                    "trickle-partitions",
                    "is only for a workload with a trickle",
                ));
            }
            (None, _) => {}
        }
        match (self.backlog_size, &mut side) {
            (Some(new), Some(Side::Backlog { bytes })) => *bytes = new as u64,
            (Some(_), _) => {
                return Err(invalid(
                    "backlog-size",
                    "is only for a workload with a backlog",
                ));
            }
            (None, _) => {}
        }
        Ok(side)
    }
}

fn parse_pace(text: &str) -> std::result::Result<Pace, &'static str> {
    if text == "max" {
        return Ok(Pace::FullSpeed);
    }
    let rate = text.parse().map(Pace::Rate);
    rate.map_err(|_| "give a whole number of records a second, or \"max\"")
}

fn parse_bytes(text: &str) -> std::result::Result<usize, &'static str> {
    let bytes = parse_size::parse_size(text)
        .ok()
        .and_then(|bytes| bytes.try_into().ok());
    bytes.ok_or("give a size such as 100, 16KiB or 8GiB")
}
