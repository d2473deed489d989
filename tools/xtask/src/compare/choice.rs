//! What a run can be asked for. Each run has either single nodes or clusters.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use clap::builder::PossibleValue;
use millrace_bench::Preset;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Load(Preset),
    Failover,
    Footprint,
}

impl ValueEnum for Choice {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<Choice>> = LazyLock::new(|| {
            let loads = Preset::value_variants().iter().copied().map(Choice::Load);
            loads.chain([Choice::Failover, Choice::Footprint]).collect()
        });
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (name, help) = match self {
            Self::Load(preset) => return preset.to_possible_value(),
            Self::Failover => (
                "failover",
                "Replicated, through a kill and a rolling restart",
            ),
            Self::Footprint => ("footprint", "Start; idle; 10,000 idle partitions"),
        };
        Some(PossibleValue::new(name).help(help))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suite {
    Single,
    Cluster,
}

impl Suite {
    pub fn of(choices: &[Choice]) -> Result<Self> {
        let is_cluster = |choice: &&Choice| Self::Cluster.full_run().contains(choice);
        let count = choices.iter().filter(is_cluster).count();
        ensure!(
            count == 0 || count == choices.len(),
            "replicated, failover and footprint use clusters: run the other workloads separately"
        );
        Ok(if count == 0 {
            Self::Single
        } else {
            Self::Cluster
        })
    }

    pub fn full_run(self) -> &'static [Choice] {
        use Choice::{Failover, Footprint, Load};
        use Preset::{Bulk, Ping, Replicated, Scatter, Steady};
        match self {
            Self::Single => &[Load(Ping), Load(Steady), Load(Scatter), Load(Bulk)],
            Self::Cluster => &[Load(Replicated), Failover, Footprint],
        }
    }

    /// The name of its result files, less the extension.
    pub fn file_stem(self) -> &'static str {
        match self {
            Self::Single => "compare",
            Self::Cluster => "cluster",
        }
    }

    /// Three JVMs share the CPUs, and their load is light. After 70 s, their p99 was still falling.
    pub fn warm_up(self) -> Duration {
        match self {
            Self::Single => Duration::from_secs(70),
            Self::Cluster => Duration::from_mins(5),
        }
    }

    pub fn time_limit(self) -> Duration {
        match self {
            Self::Single => Duration::from_mins(15),
            Self::Cluster => Duration::from_mins(28),
        }
    }

    pub fn node_count(self) -> usize {
        match self {
            Self::Single => 1,
            Self::Cluster => 3,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_has_single_nodes_or_clusters_but_not_both() {
        let light = Choice::Load(Preset::Light);
        assert_eq!(Suite::of(&[light]).unwrap(), Suite::Single);
        assert_eq!(Suite::of(&[Choice::Failover]).unwrap(), Suite::Cluster);
        assert!(Suite::of(&[light, Choice::Load(Preset::Replicated)]).is_err());
    }
}
