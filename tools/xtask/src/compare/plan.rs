//! How each workload is measured: its turns, its rounds and the figure that ranks brokers.

use std::time::Duration;

use anyhow::Result;
use millrace_bench::{Length, Pace, Preset, Turn, Workload};
use serde::Serialize;

use super::Args;

pub struct Plan {
    pub preset: Preset,
    /// Its length is that of one turn.
    pub workload: Workload,
    pub rounds: u16,
    pub metric: Metric,
    /// False once a flag has changed the workload, so that its targets do not apply.
    pub standard: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    AckP50Ms,
    P99Ms,
    CommitP99Ms,
    HeldRecordsPerSecond,
    MibPerSecond,
    RecordsPerSecond,
}

impl Plan {
    pub fn new(preset: Preset, args: &Args) -> Result<Self> {
        let seconds = |count| Length::Time(Duration::from_secs(count));
        let (length, rounds) = match preset {
            Preset::Steady if args.quick => (seconds(2), 3),
            Preset::Scatter if args.quick => (seconds(1), 1),
            Preset::Bulk if args.quick => (Length::Bytes(1 << 30), 2),
            Preset::Ping => (seconds(1), 5),
            Preset::Light | Preset::Steady | Preset::Ageing | Preset::Replicated => (seconds(3), 5),
            Preset::Scatter => (seconds(2), 3),
            Preset::Bulk => (Length::Bytes(2 << 30), 4),
            Preset::Flood => (Length::Bytes(1 << 30), 8),
            Preset::Transactions => (seconds(5), 5),
            Preset::Trickle => (preset.workload().length, 1),
            Preset::Backlog => (seconds(3), 3),
        };
        let workload = args.overrides.apply(Workload {
            length,
            ..preset.workload()
        })?;
        let metric = match (workload.pace, preset) {
            _ if workload.sweep => Metric::HeldRecordsPerSecond,
            _ if workload.transactions.is_some() => Metric::CommitP99Ms,
            (Pace::Rate(_), _) => Metric::P99Ms,
            (Pace::FullSpeed, Preset::Ping) => Metric::AckP50Ms,
            (Pace::FullSpeed, Preset::Bulk) => Metric::MibPerSecond,
            (Pace::FullSpeed, _) => Metric::RecordsPerSecond,
        };
        Ok(Self {
            preset,
            workload,
            rounds: args.rounds.unwrap_or(rounds),
            metric,
            standard: args.is_standard(),
        })
    }

    /// Whether a turn stores so much that its topic must go before the next one.
    pub fn fills_the_disk(&self) -> bool {
        matches!(self.metric, Metric::MibPerSecond | Metric::RecordsPerSecond)
    }
}

impl Metric {
    /// The figure of one turn. For a sweep, that is the turn at the highest rate that held.
    pub fn of(self, turn: &Turn) -> f64 {
        match self {
            Self::AckP50Ms => turn.ack.p50_us as f64 / 1e3,
            Self::P99Ms => turn.p99_us() as f64 / 1e3,
            Self::CommitP99Ms => turn.ack.p99_us as f64 / 1e3,
            Self::HeldRecordsPerSecond => turn.offered_rate.unwrap_or(0) as f64,
            Self::MibPerSecond => turn.mib_per_second,
            Self::RecordsPerSecond => turn.records_per_second,
        }
    }

    pub fn lower_is_better(self) -> bool {
        matches!(self, Self::AckP50Ms | Self::P99Ms | Self::CommitP99Ms)
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::AckP50Ms => "Ack p50, ms",
            Self::P99Ms => "p99, ms",
            Self::CommitP99Ms => "Commit p99, ms",
            Self::HeldRecordsPerSecond => "Records/s with p99 ≤ 50 ms",
            Self::MibPerSecond => "MiB/s",
            Self::RecordsPerSecond => "Records/s",
        }
    }
}
