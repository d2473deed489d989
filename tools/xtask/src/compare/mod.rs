//! `cargo xtask compare`: Millrace beside Apache Kafka, by the method of `docs/benchmarks.md`.
//!
//! The generator runs in this process, so a debug xtask builds a release one and becomes it. The
//! results are written again after each workload, so that a run which is cut short keeps its part.

mod confirm;
mod field;
mod figures;
mod host;
mod limits;
mod markdown;
mod plan;
mod rounds;
mod targets;
mod turn;
mod warm_up;

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use clap::ValueEnum;
use millrace_bench::{Overrides, Preset};
use serde::Serialize;

use self::field::{Field, Kind, Placement};
use self::figures::Outcome;
use self::plan::Plan;
use crate::millrace::Millrace;
use crate::{process, workspace};

const FULL_RUN: [Preset; 4] = [Preset::Ping, Preset::Steady, Preset::Scatter, Preset::Bulk];
const BUILD_TIMEOUT: Duration = Duration::from_secs(60 * 60);

#[derive(clap::Args)]
pub struct Args {
    /// The workloads to run
    #[arg(value_enum, default_values_t = FULL_RUN)]
    workloads: Vec<Preset>,
    /// The brokers to run
    #[arg(long, value_enum, value_delimiter = ',')]
    #[arg(default_values_t = Kind::value_variants().to_vec())]
    brokers: Vec<Kind>,
    /// The placements to try
    #[arg(long, value_enum, value_delimiter = ',')]
    #[arg(default_values_t = Placement::value_variants().to_vec())]
    placements: Vec<Placement>,
    /// The CPU of a pinned broker; the load takes the first other one [default: the last]
    #[arg(long, value_name = "CPU")]
    broker_cpu: Option<usize>,
    /// How long each JVM runs the workloads before any is measured; Millrace gets a tenth of it
    #[arg(long, value_name = "TIME", default_value = "70s")]
    #[arg(value_parser = humantime::parse_duration)]
    warm_up: Duration,
    /// Rounds of each workload [default: 3 to 5, by workload]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// Leave out repeats and rounds as needed to end within about this time, not counting the build
    #[arg(long, value_name = "TIME", default_value = "15m")]
    #[arg(value_parser = humantime::parse_duration)]
    time_limit: Duration,
    /// Leave out the runs with Kafka's own clients
    #[arg(long)]
    no_confirm: bool,
    /// A millrace binary to run, in place of a build of this tree
    #[arg(long, value_name = "FILE")]
    millrace: Option<PathBuf>,
    /// Use debug builds, to try the machinery: the figures mean nothing
    #[arg(long)]
    debug: bool,
    /// Where to write compare.json and compare.md
    /// [default: benches/results for a full run, or else target/xtask/results]
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(Serialize)]
struct Results {
    command: String,
    date: String,
    machine: host::Machine,
    kafka_version: Option<String>,
    debug_build: bool,
    seconds: u64,
    workloads: Vec<Outcome>,
}

pub fn run(args: Args) -> Result<()> {
    let plans = args
        .workloads
        .iter()
        .map(|&preset| Plan::new(preset, &args));
    let plans = plans.collect::<Result<Vec<_>>>()?;
    if cfg!(debug_assertions) && !args.debug {
        return become_release_build();
    }
    let millrace = match &args.millrace {
        _ if !args.brokers.contains(&Kind::Millrace) => None,
        Some(binary) => Some(Millrace::at(binary)?),
        None => Some(Millrace::build(!args.debug)?),
    };
    let output = output_dir(&args)?;
    let started = Instant::now();
    let end = started
        .checked_add(args.time_limit)
        .context("--time-limit is too long")?;
    let machine = host::Machine::describe()?;
    let mut field = Field::start(&args, millrace.as_ref())?;
    let mut results = Results {
        command: command_line(),
        date: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        machine,
        kafka_version: field.kafka_version(),
        debug_build: args.debug,
        seconds: 0,
        workloads: Vec::new(),
    };
    let save = |results: &mut Results| {
        results.seconds = started.elapsed().as_secs();
        write(&output, results)
    };
    let warmed = warm_up::run(&field, &plans, args.warm_up);
    let measured = warmed.and_then(|()| measure(&field, &plans, end, &mut results, save));
    field.explain(measured)?;
    println!("{}", markdown::render(&results));
    eprintln!("Wrote compare.json and compare.md in {}", output.display());
    Ok(())
}

fn measure(
    field: &Field,
    plans: &[Plan],
    end: Instant,
    results: &mut Results,
    save: impl Fn(&mut Results) -> Result<()>,
) -> Result<()> {
    let reserved = confirm::usual_time(field) * plans.len() as u32;
    for (done, plan) in plans.iter().enumerate() {
        // Each workload gets its share of what is left, so time that one saves goes to the rest.
        let left = end.saturating_duration_since(Instant::now() + reserved);
        let weight_left: u32 = plans[done..].iter().map(|plan| plan.usual_seconds).sum();
        let deadline = Instant::now() + left / weight_left * plan.usual_seconds;
        results
            .workloads
            .push(Outcome::new(plan, rounds::run(field, plan, deadline)?));
        save(results)?;
    }
    // These come last, as another client's requests can make a JVM throw compiled code away.
    for number in 0..plans.len() {
        let outcome = &mut results.workloads[number];
        outcome.confirmation = confirm::run(field, outcome, end)?;
        save(results)?;
    }
    Ok(())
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

fn command_line() -> String {
    let arguments = std::env::args_os().skip(1);
    arguments.fold("cargo xtask".to_owned(), |line, each| {
        line + " " + &each.to_string_lossy()
    })
}

/// Only a full run replaces the published results unasked.
fn output_dir(args: &Args) -> Result<PathBuf> {
    let full = FULL_RUN
        .iter()
        .all(|preset| args.workloads.contains(preset))
        && Kind::value_variants()
            .iter()
            .all(|kind| args.brokers.contains(kind))
        && Placement::value_variants()
            .iter()
            .all(|each| args.placements.contains(each))
        && args.overrides == Overrides::default()
        && !args.debug;
    let dir = match &args.output {
        Some(dir) => dir.clone(),
        None if full => workspace::root().join("benches/results"),
        None => workspace::scratch_dir("results")?,
    };
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {dir:?}"))?;
    Ok(dir)
}

fn write(dir: &Path, results: &Results) -> Result<()> {
    fs::write(
        dir.join("compare.json"),
        serde_json::to_string_pretty(results)? + "\n",
    )?;
    Ok(fs::write(
        dir.join("compare.md"),
        markdown::render(results),
    )?)
}
