//! `cargo xtask overload`: whether a node keeps to `--memory`, and keeps serving, whatever its
//! clients do.
//!
//! Each scenario gets new nodes, whose journals and caches are filled first, as they would be after
//! a day's work. Then a crowd misbehaves while three witnesses write records and read them back.

mod crowd;
pub mod requests;
mod scenarios;
mod stage;
mod witness;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::millrace::Millrace;
use scenarios::Scenario;
use witness::Testimony;

const MEMORY_MIB: u64 = 256;
const MAX_RESIDENT_MIB: u64 = MEMORY_MIB * 5 / 4;
/// The longest that a witness may take to write a record and read it. Clients wait for 30 s.
const MAX_ROUND: Duration = Duration::from_secs(10);
/// For the largest crowd, here and in the node.
const OPEN_FILES: u64 = 6500;

#[derive(clap::Args)]
pub struct Args {
    /// The scenarios to run [default: all]
    scenarios: Vec<Scenario>,
    /// How long each crowd keeps at it, from 3s to 1m
    #[arg(long, default_value = "8s", value_parser = parse_time)]
    time: Duration,
    /// A millrace binary to use [default: a release build of this tree]
    #[arg(long)]
    binary: Option<PathBuf>,
}

fn parse_time(text: &str) -> Result<Duration> {
    let time = humantime::parse_duration(text)?;
    ensure!(
        (3..=60).contains(&time.as_secs()),
        "it must be from 3s to 1m"
    );
    Ok(time)
}

struct Outcome {
    /// Of the node that took most, before the crowd came and at the end.
    peak_mib: (u64, u64),
    testimonies: Vec<Testimony>,
    /// What the crowd got done.
    load: String,
}

impl Outcome {
    fn check(&self) -> Result<()> {
        let (_, peak_mib) = self.peak_mib;
        ensure!(
            peak_mib <= MAX_RESIDENT_MIB,
            "{peak_mib} MiB were resident, and the limit is {MAX_RESIDENT_MIB}"
        );
        for Testimony {
            name,
            rounds,
            longest,
        } in &self.testimonies
        {
            ensure!(
                *rounds > 1 && *longest <= MAX_ROUND,
                "the witness with {name} made {rounds} round trips, and one took {longest:.1?}"
            );
        }
        Ok(())
    }

    fn print(&self) {
        let (before_mib, peak_mib) = self.peak_mib;
        let ratio = peak_mib as f64 / MEMORY_MIB as f64;
        println!("  load: {}", self.load);
        println!(
            "  peak resident: {peak_mib} MiB, {ratio:.2} x --memory; {before_mib} MiB before the load"
        );
        for Testimony {
            name,
            rounds,
            longest,
        } in &self.testimonies
        {
            println!("  witness with {name}: {rounds} round trips, the longest {longest:.2?}");
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    raise_open_files()?;
    let millrace = match &args.binary {
        Some(binary) => Millrace::at(binary)?,
        None => Millrace::build(true)?,
    };
    let scenarios = match &args.scenarios[..] {
        [] => Scenario::value_variants(),
        chosen => chosen,
    };
    let mut failed = Vec::new();
    for scenario in scenarios {
        println!("{}", scenario.name());
        let outcome = scenario.play(&millrace, args.time).inspect(Outcome::print);
        if let Err(error) = outcome.and_then(|outcome| outcome.check()) {
            println!("  FAILED: {error:#}");
            failed.push(scenario.name());
        }
    }
    ensure!(
        failed.is_empty(),
        "failed: {}; the logs are in target/xtask/logs",
        failed.join(", ")
    );
    Ok(())
}

fn raise_open_files() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    ensure!(
        maximum.is_none_or(|files| files >= OPEN_FILES),
        "the crowds need {OPEN_FILES} open files; raise the hard limit with `ulimit -n`"
    );
    let current = maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_much_memory_or_too_little_progress_fails() {
        let passes = |peak_mib, rounds, longest_s| {
            let longest = Duration::from_secs(longest_s);
            let outcome = Outcome {
                peak_mib: (0, peak_mib),
                testimonies: vec![Testimony {
                    name: "it",
                    rounds,
                    longest,
                }],
                load: String::new(),
            };
            outcome.check().is_ok()
        };
        assert!(passes(320, 2, 10));
        assert!(!passes(321, 2, 10) && !passes(320, 1, 10) && !passes(320, 2, 11));
    }
}
