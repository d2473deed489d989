//! What a run can be asked for: workloads, and the suites that they belong to.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::PossibleValue;
use millrace_bench::Preset;

use super::field::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Load(Preset),
    Growth,
    Shards,
    Tls,
    Scrape,
    Failover,
    Footprint,
    Whole(Suite),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Suite {
    /// Ping, light, steady, scatter, bulk, flood and transactions
    Single,
    /// Ageing, trickle and backlog
    Background,
    /// Growth and shards
    Scale,
    /// Tls
    Security,
    /// Scrape
    Monitoring,
    /// Replicated, failover and footprint
    Cluster,
}

impl Choice {
    pub const QUICK: [Self; 3] = [
        Self::Load(Preset::Steady),
        Self::Load(Preset::Scatter),
        Self::Load(Preset::Bulk),
    ];

    /// In the order in which they run.
    pub fn workloads() -> impl Iterator<Item = Self> {
        let suites = Suite::value_variants().iter();
        suites.flat_map(|suite| suite.workloads()).copied()
    }

    /// What its rounds take on two cores, which sets its share of the time limit.
    pub fn usual_time(self) -> Duration {
        Duration::from_secs(match self {
            Self::Load(Preset::Ping) => 50,
            Self::Load(Preset::Scatter) => 220,
            Self::Load(Preset::Bulk | Preset::Transactions) => 170,
            Self::Load(Preset::Flood | Preset::Backlog) => 140,
            Self::Load(Preset::Trickle) => 200,
            Self::Load(_) => 110,
            Self::Tls => 180,
            Self::Scrape => 420,
            Self::Growth | Self::Shards | Self::Failover | Self::Footprint => 130,
            Self::Whole(_) => unreachable!("a suite is replaced by its workloads"),
        })
    }
}

impl ValueEnum for Choice {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<Choice>> = LazyLock::new(|| {
            let suites = Suite::value_variants().iter().copied().map(Choice::Whole);
            Choice::workloads().chain(suites).collect()
        });
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (name, help) = match self {
            Self::Load(preset) => return preset.to_possible_value(),
            Self::Whole(suite) => return suite.to_possible_value(),
            Self::Growth => ("growth", "Ten times the data, partitions and connections"),
            Self::Shards => ("shards", "Scatter and flood, on one shard and on two"),
            Self::Tls => ("tls", "Steady over TLS with SCRAM, and in plain text"),
            Self::Scrape => (
                "scrape",
                "Steady with /metrics read every second, and without",
            ),
            Self::Failover => (
                "failover",
                "Replicated, through a kill and a rolling restart",
            ),
            Self::Footprint => ("footprint", "Start; idle; 10,000 idle partitions"),
        };
        Some(PossibleValue::new(name).help(help))
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("none is hidden").get_name())
    }
}

/// The workloads that were asked for, or all if none was, each once and in the order of running.
pub fn by_suite(given: &[Choice]) -> Vec<(Suite, Vec<Choice>)> {
    let suites = Suite::value_variants().iter().map(|&suite| {
        let is_whole = given.is_empty() || given.contains(&Choice::Whole(suite));
        let mut workloads = suite.workloads().to_vec();
        workloads.retain(|choice| is_whole || given.contains(choice));
        (suite, workloads)
    });
    suites.filter(|(_, chosen)| !chosen.is_empty()).collect()
}

impl Suite {
    fn workloads(self) -> &'static [Choice] {
        use Choice::{Failover, Footprint, Growth, Load, Scrape, Shards, Tls};
        use Preset::*;
        match self {
            Self::Single => &[
                Load(Ping),
                Load(Light),
                Load(Steady),
                Load(Scatter),
                Load(Bulk),
                Load(Flood),
                Load(Transactions),
            ],
            Self::Background => &[Load(Ageing), Load(Trickle), Load(Backlog)],
            Self::Scale => &[Growth, Shards],
            Self::Security => &[Tls],
            Self::Monitoring => &[Scrape],
            // Failover follows, as a JVM that restarts is cold again.
            Self::Cluster => &[Load(Replicated), Failover, Footprint],
        }
    }

    /// Kafka runs unasked only where a target names it.
    pub fn brokers(self) -> &'static [Kind] {
        match self {
            Self::Single | Self::Cluster => Kind::value_variants(),
            Self::Background | Self::Scale | Self::Security | Self::Monitoring => &[Kind::Millrace],
        }
    }

    /// Three JVMs share the CPUs, and their load is light. After 70 s, their p99 was still falling.
    pub fn warm_up(self) -> Duration {
        match self {
            Self::Cluster => Duration::from_mins(3),
            _ => Duration::from_secs(70),
        }
    }

    pub fn node_count(self) -> usize {
        if self == Self::Cluster { 3 } else { 1 }
    }
}

#[cfg(test)]
mod tests {
    use super::Choice::{Failover, Growth, Load, Shards, Whole};
    use super::*;

    #[test]
    fn choices_run_once_each_and_by_suite() {
        let (ping, bulk) = (Load(Preset::Ping), Load(Preset::Bulk));
        assert_eq!(
            by_suite(&[Failover, bulk, Growth, Whole(Suite::Scale), ping, bulk]),
            [
                (Suite::Single, vec![ping, bulk]),
                (Suite::Scale, vec![Growth, Shards]),
                (Suite::Cluster, vec![Failover]),
            ]
        );
    }

    #[test]
    fn a_run_with_no_choice_has_every_built_in_workload() {
        let all = Vec::from_iter(by_suite(&[]).into_iter().flat_map(|(_, chosen)| chosen));
        for &preset in Preset::value_variants() {
            assert!(all.contains(&Load(preset)), "{preset:?}");
        }
    }
}
