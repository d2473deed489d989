//! `cargo xtask compare`: Millrace beside Apache Kafka, by the method of `docs/benchmarks.md`.
//!
//! The generator runs in this process, so a debug xtask builds a release one and becomes it. Each
//! workload's results are written as it ends, and one that fails does not stop the others.

mod background;
mod choice;
mod confirm;
mod failover;
mod field;
mod figures;
mod footprint;
mod growth;
mod host;
mod limits;
mod markdown;
mod paired;
mod plan;
mod plots;
mod results;
mod rounds;
mod scrape;
mod shards;
mod sheet;
mod suites;
mod targets;
mod tls;
mod turn;
mod warm_up;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use millrace_bench::Overrides;

use self::choice::{Choice, Suite};
use self::field::{Kind, Placement, Starter};
use self::results::Ledger;
use crate::{process, workspace};

const BUILD_TIMEOUT: Duration = Duration::from_secs(60 * 60);
const LONGEST_TIME_LIMIT: Duration = Duration::from_hours(24);
/// With the brokers' start and the last round's overrun, these keep a quick run under five minutes.
const QUICK_WARM_UP: Duration = Duration::from_secs(40);
const QUICK_TIME_LIMIT: Duration = Duration::from_secs(230);

#[derive(clap::Args)]
pub struct Args {
    /// The workloads or suites to run [default: all]
    #[arg(value_enum)]
    workloads: Vec<Choice>,
    /// Steady, scatter and bulk in under five minutes, with no verdicts, and never as the recorded results
    #[arg(long, conflicts_with = "workloads")]
    quick: bool,
    /// The brokers to run [default: all three, or Millrace alone where it is compared with itself]
    #[arg(long, value_enum, value_delimiter = ',')]
    brokers: Option<Vec<Kind>>,
    /// The placements to try [default: both, or pinned for trickle]
    #[arg(long, value_enum, value_delimiter = ',')]
    placements: Option<Vec<Placement>>,
    /// The CPU of a pinned broker; the load takes the first other one [default: the last]
    #[arg(long, value_name = "CPU")]
    broker_cpu: Option<usize>,
    /// How long each JVM runs the workloads before any is measured; Millrace gets 5s at most
    /// [default: 70s, or 3m for clusters]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    warm_up: Option<Duration>,
    /// Rounds of each workload [default: 1 to 8, by workload]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// Leave out repeats and rounds as needed to end each suite within about this time
    /// [default: what its workloads usually take]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    time_limit: Option<Duration>,
    /// Leave out the runs with Kafka's own clients
    #[arg(long)]
    no_confirm: bool,
    /// A millrace binary to run, in place of a build of this tree
    #[arg(long, value_name = "FILE")]
    millrace: Option<PathBuf>,
    /// Use debug builds, to try the machinery: the figures mean nothing
    #[arg(long)]
    debug: bool,
    /// Where to write the results [default: benches/results, or target/xtask/results if a flag
    /// changes the workloads, brokers or placements, or target/xtask/quick]
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
}

impl Args {
    fn brokers(&self, suite: Suite) -> Vec<Kind> {
        let wanted = self.brokers.as_deref().unwrap_or(suite.brokers());
        let all = Kind::value_variants().iter().copied();
        all.filter(|kind| wanted.contains(kind)).collect()
    }

    fn placements(&self) -> Vec<Placement> {
        let all = Placement::value_variants();
        let wanted = self.placements.as_deref().unwrap_or(all);
        all.iter().copied().filter(|p| wanted.contains(p)).collect()
    }

    fn warm_up(&self, suite: Suite) -> Duration {
        let quick = self.quick.then_some(QUICK_WARM_UP);
        self.warm_up.or(quick).unwrap_or(suite.warm_up())
    }

    fn time_limit(&self) -> Option<Duration> {
        self.time_limit.or(self.quick.then_some(QUICK_TIME_LIMIT))
    }

    /// Whether the workloads are those that the targets were set for.
    fn is_standard(&self) -> bool {
        self.overrides == Overrides::default() && !self.quick
    }

    /// Only a run by the whole method replaces recorded results unasked, and a quick one never.
    fn output_dir(&self) -> Result<PathBuf> {
        let recorded = workspace::root().join("benches/results");
        let is_whole = self.is_standard()
            && !self.debug
            && self.brokers.is_none()
            && self.placements().len() == Placement::value_variants().len();
        match &self.output {
            Some(dir) => {
                let is_recorded = dir.canonicalize().ok() == Some(recorded.canonicalize()?);
                ensure!(
                    !(self.quick && is_recorded),
                    "a quick run does not replace the recorded results: give another --output"
                );
                Ok(dir.clone())
            }
            None if is_whole => Ok(recorded),
            None => workspace::scratch_dir(if self.quick { "quick" } else { "results" }),
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    let given = if args.quick {
        &Choice::QUICK[..]
    } else {
        &args.workloads
    };
    let suites = choice::by_suite(given);
    for (suite, choices) in &suites {
        suites::check(&args, *suite, choices)?;
    }
    ensure!(
        args.time_limit.max(args.warm_up) <= Some(LONGEST_TIME_LIMIT),
        "--time-limit and --warm-up must be 24h at most"
    );
    let output = args.output_dir()?;
    if cfg!(debug_assertions) && !args.debug {
        return become_release_build();
    }
    let kinds = suites.iter().flat_map(|(suite, _)| args.brokers(*suite));
    let starter = Starter::new(&args, &Vec::from_iter(kinds))?;
    let mut ledger = Ledger::open(&args, output, starter.kafka_version())?;
    for (suite, choices) in &suites {
        suites::run(&args, &starter, *suite, choices, &mut ledger);
    }
    ledger.close()
}

fn become_release_build() -> Result<()> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(workspace::root());
    process::run(
        cargo.args(["build", "--release", "--package", "xtask"]),
        BUILD_TIMEOUT,
    )?;
    let mut release = Command::new(workspace::target_dir().join("release/xtask"));
    Err(release.args(std::env::args_os().skip(1)).exec()).context("cannot run the release xtask")
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        args: Args,
    }

    fn output_dir(flags: &[&str]) -> Result<PathBuf> {
        let line = ["compare"].iter().chain(flags);
        Line::try_parse_from(line)?.args.output_dir()
    }

    #[test]
    fn only_the_whole_method_replaces_recorded_results() {
        let recorded = workspace::root().join("benches/results");
        assert_eq!(output_dir(&["steady"]).unwrap(), recorded);
        for flag in [
            "--quick",
            "--debug",
            "--rate=5",
            "--brokers=kafka",
            "--placements=pinned",
        ] {
            assert_ne!(output_dir(&[flag]).unwrap(), recorded, "{flag}");
        }
        assert!(output_dir(&["--quick", "--output", recorded.to_str().unwrap()]).is_err());
    }
}
