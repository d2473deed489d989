//! What a run can be asked for. Each run has one suite: single nodes, ageing or clusters.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use clap::builder::PossibleValue;
use millrace_bench::{AGEING_SETTINGS, Preset};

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
    /// Its brokers look for clean-up ten times a second, which other workloads should not pay for.
    Ageing,
    Cluster,
}

impl Suite {
    pub fn of(choices: &[Choice]) -> Result<Self> {
        let of = |choice: &Choice| {
            let mut others = [Self::Ageing, Self::Cluster].into_iter();
            (others.find(|suite| suite.full_run().contains(choice))).unwrap_or(Self::Single)
        };
        let suite = choices.first().map_or(Self::Single, of);
        ensure!(
            choices.iter().all(|choice| of(choice) == suite),
            "ageing has brokers of its own, and replicated, failover and footprint use clusters: run the other workloads separately"
        );
        Ok(suite)
    }

    pub fn full_run(self) -> &'static [Choice] {
        use Choice::{Failover, Footprint, Load};
        use Preset::{Ageing, Bulk, Ping, Replicated, Scatter, Steady};
        match self {
            Self::Single => &[Load(Ping), Load(Steady), Load(Scatter), Load(Bulk)],
            Self::Ageing => &[Load(Ageing)],
            Self::Cluster => &[Load(Replicated), Failover, Footprint],
        }
    }

    /// The name of its result files, less the extension.
    pub fn file_stem(self) -> &'static str {
        match self {
            Self::Single => "compare",
            Self::Ageing => "ageing",
            Self::Cluster => "cluster",
        }
    }

    /// Three JVMs share the CPUs, and their load is light. After 70 s, their p99 was still falling.
    pub fn warm_up(self) -> Duration {
        match self {
            Self::Single | Self::Ageing => Duration::from_secs(70),
            Self::Cluster => Duration::from_mins(5),
        }
    }

    pub fn time_limit(self) -> Duration {
        match self {
            Self::Single | Self::Ageing => Duration::from_mins(15),
            Self::Cluster => Duration::from_mins(28),
        }
    }

    /// For every broker, beyond its defaults.
    pub fn settings(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Ageing => &AGEING_SETTINGS,
            Self::Single | Self::Cluster => &[],
        }
    }

    pub fn node_count(self) -> usize {
        match self {
            Self::Single | Self::Ageing => 1,
            Self::Cluster => 3,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_has_one_suite() {
        let light = Choice::Load(Preset::Light);
        assert_eq!(Suite::of(&[light]).unwrap(), Suite::Single);
        assert_eq!(Suite::of(&[Choice::Failover]).unwrap(), Suite::Cluster);
        assert!(Suite::of(&[light, Choice::Load(Preset::Replicated)]).is_err());
        assert!(Suite::of(&[light, Choice::Load(Preset::Ageing)]).is_err());
    }
}
