//! The built-in workloads, and how a command line chooses between them and a file.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use clap::builder::{PossibleValue, TypedValueParser};
use clap::error::ErrorKind;
use serde::Serialize;

use crate::{Result, Workload, file};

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
    /// 16 partitions, 10 producers, 100 transactions of 5 records a second; times the commits
    Transactions,
    /// Steady, beside 10,000 partitions that each get 100 B every 5 s, after a quiet turn to compare with
    Trickle,
    /// Steady, while a new reader drains 4 GiB, after a quiet turn to compare with
    Backlog,
    /// Steady, while retention and compaction clean up other topics, after a quiet turn to compare with
    Ageing,
    /// Light with 3 replicas; follows leaders that move, and reports the longest pause
    Replicated,
}

impl Preset {
    pub fn workload(self) -> Workload {
        let text = match self {
            Self::Ping => include_str!("../../../benches/workloads/ping.toml"),
            Self::Light => include_str!("../../../benches/workloads/light.toml"),
            Self::Steady => include_str!("../../../benches/workloads/steady.toml"),
            Self::Scatter => include_str!("../../../benches/workloads/scatter.toml"),
            Self::Bulk => include_str!("../../../benches/workloads/bulk.toml"),
            Self::Flood => include_str!("../../../benches/workloads/flood.toml"),
            Self::Transactions => include_str!("../../../benches/workloads/transactions.toml"),
            Self::Trickle => include_str!("../../../benches/workloads/trickle.toml"),
            Self::Backlog => include_str!("../../../benches/workloads/backlog.toml"),
            Self::Ageing => include_str!("../../../benches/workloads/ageing.toml"),
            Self::Replicated => include_str!("../../../benches/workloads/replicated.toml"),
        };
        file::parse(text, &self.to_string()).expect("the built-in files are valid")
    }
}

impl std::fmt::Display for Preset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.to_possible_value().expect("none is hidden").get_name())
    }
}

#[derive(Clone, Debug)]
pub enum Source {
    Preset(Preset),
    File(PathBuf),
}

impl Source {
    pub fn workload(&self) -> Result<Workload> {
        match self {
            Self::Preset(preset) => Ok(preset.workload()),
            Self::File(path) => file::read(path),
        }
    }
}

/// Takes a built-in name, or else a path, which has a `.` or a `/`.
#[derive(Clone)]
pub struct SourceParser;

impl TypedValueParser for SourceParser {
    type Value = Source;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &OsStr,
    ) -> std::result::Result<Source, clap::Error> {
        let problem = match &*value.to_string_lossy() {
            name @ ("failover" | "footprint" | "growth") => format!(
                "{name} starts and stops the brokers itself: run `cargo xtask compare {name}` in Millrace's repository"
            ),
            "tls" => {
                "tls compares two brokers that it starts itself: run `cargo xtask compare tls` in Millrace's repository, or steady with --tls".to_owned()
            }
            path if path.contains(['.', '/']) => return Ok(Source::File(Path::new(value).into())),
            _ => {
                let presets = clap::builder::EnumValueParser::new();
                return presets.parse_ref(command, arg, value).map(Source::Preset);
            }
        };
        Err(command.clone().error(ErrorKind::InvalidValue, problem))
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        let presets = Preset::value_variants().iter();
        Some(Box::new(presets.filter_map(Preset::to_possible_value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_workload_is_valid_durable_and_incompressible() {
        for preset in Preset::value_variants() {
            let workload = preset.workload();
            assert_eq!(workload.name, preset.to_string());
            assert!(
                workload.idempotent && workload.compressibility == 0,
                "{preset}"
            );
        }
    }
}
