//! `cargo xtask compare`: Millrace beside Apache Kafka, by the method of `docs/benchmarks.md`.
//!
//! The generator runs in this process, so a debug xtask builds a release one and becomes it. The
//! results are written again after each workload, so that a run which is cut short keeps its part.

mod ageing;
mod choice;
mod confirm;
mod failover;
mod field;
mod figures;
mod footprint;
mod host;
mod limits;
mod markdown;
mod plan;
mod rounds;
mod sheet;
mod targets;
mod turn;
mod warm_up;

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use millrace_bench::{Overrides, Preset};
use serde::Serialize;

use self::choice::{Choice, Suite};
use self::field::{Field, Kind, Placement, Starter};
use self::figures::Outcome;
use self::footprint::Footprint;
use self::plan::Plan;
use self::sheet::Sheet;
use crate::{process, workspace};

const BUILD_TIMEOUT: Duration = Duration::from_secs(60 * 60);
/// What footprint is left of the time limit.
const FOOTPRINT_TIME: Duration = Duration::from_secs(3 * 60);

#[derive(clap::Args)]
pub struct Args {
    /// The workloads to run: of single nodes, or ageing, or any of replicated, failover and footprint
    #[arg(value_enum, default_values_t = Suite::Single.full_run().to_vec())]
    workloads: Vec<Choice>,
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
    /// [default: 70s, or 5m for clusters]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    warm_up: Option<Duration>,
    /// Rounds of each workload [default: 3 to 5, by workload]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// Leave out repeats and rounds as needed to end within about this time, not counting the build
    /// [default: 15m, or 28m for clusters]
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
    /// Where to write compare.json and compare.md, or the pair named ageing or cluster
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
    #[serde(skip_serializing_if = "Vec::is_empty")]
    sheets: Vec<Sheet>,
}

pub fn run(args: Args) -> Result<()> {
    let suite = Suite::of(&args.workloads)?;
    let plans = args.workloads.iter().filter_map(|choice| match *choice {
        Choice::Load(preset) => Some(Plan::new(preset, &args)),
        _ => None,
    });
    let plans = plans.collect::<Result<Vec<_>>>()?;
    let has = |choice| args.workloads.contains(&choice);
    let failover = has(Choice::Failover)
        .then(|| Plan::new(Preset::Replicated, &args))
        .transpose()?;
    let footprint = has(Choice::Footprint)
        .then(|| Footprint::new(&args))
        .transpose()?;
    ensure!(
        failover.is_none() || args.placements.contains(&Placement::Unpinned),
        "failover runs unpinned, which --placements leaves out"
    );
    if cfg!(debug_assertions) && !args.debug {
        return become_release_build();
    }
    let starter = Starter::new(&args, suite)?;
    let output = output_dir(&args, suite)?.join(suite.file_stem());
    let started = Instant::now();
    let end = started
        .checked_add(args.time_limit.unwrap_or(suite.time_limit()))
        .context("--time-limit is too long")?;
    let machine = host::Machine::describe()?;
    let all_cpus = host::allowed_cpus()?;
    let mut results = Results {
        command: command_line(),
        date: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        machine,
        kafka_version: starter.kafka_version(),
        debug_build: args.debug,
        seconds: 0,
        workloads: Vec::new(),
        sheets: Vec::new(),
    };
    let save = |results: &mut Results| {
        results.seconds = started.elapsed().as_secs();
        write(&output, results)
    };
    // A sheet keeps the figures that it had when a run failed.
    let keep = |results: &mut Results, sheet: Sheet| {
        results.sheets.push(sheet);
        save(results)
    };
    let standard = args.overrides == Overrides::default();
    if suite == Suite::Ageing {
        let mut field = Field::start(&args, suite, &starter)?;
        let mut sheets = ageing::sheets(&field, standard);
        let warm_up = args.warm_up.unwrap_or(suite.warm_up());
        let measured = ageing::warm_up(&field, &plans[0], warm_up)
            .and_then(|()| ageing::run(&field, &plans[0], end, &mut sheets));
        (sheets.into_iter()).try_for_each(|(_, sheet)| keep(&mut results, sheet))?;
        field.explain(measured)?;
    } else if !plans.is_empty() || failover.is_some() {
        let mut field = Field::start(&args, suite, &starter)?;
        let warming = if plans.is_empty() {
            failover.as_slice()
        } else {
            &plans
        };
        let warmed = warm_up::run(&field, warming, args.warm_up.unwrap_or(suite.warm_up()));
        let measured = warmed.and_then(|()| measure(&field, &plans, end, &mut results, save));
        field.explain(measured)?;
        // After the others, as a JVM that restarts is cold again.
        if let Some(plan) = &failover {
            let reserved = FOOTPRINT_TIME * u32::from(footprint.is_some());
            let deadline = end.checked_sub(reserved).unwrap_or(started);
            let mut sheet = Sheet::new("failover", standard);
            let measured = failover::run(&mut field, plan, args.rounds, deadline, &mut sheet);
            keep(&mut results, sheet)?;
            measured?;
        }
    }
    if let Some(footprint) = footprint {
        host::pin_this_thread(&all_cpus)?;
        let mut sheet = Sheet::new("footprint", standard);
        let measured = footprint.run(&starter, &mut sheet);
        keep(&mut results, sheet)?;
        measured?;
    }
    println!("{}", markdown::render(&results));
    eprintln!("Wrote {0}.json and {0}.md", output.display());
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
fn output_dir(args: &Args, suite: Suite) -> Result<PathBuf> {
    let full = suite
        .full_run()
        .iter()
        .all(|choice| args.workloads.contains(choice))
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

fn write(stem: &Path, results: &Results) -> Result<()> {
    fs::write(
        stem.with_extension("json"),
        serde_json::to_string_pretty(results)? + "\n",
    )?;
    Ok(fs::write(
        stem.with_extension("md"),
        markdown::render(results),
    )?)
}
