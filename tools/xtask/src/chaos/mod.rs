//! `cargo xtask chaos`: three real nodes and franz-go under real faults, judged by the simulator's
//! history checker.

mod cluster;
mod damage;
mod faults;
mod node;
mod site;
mod tally;

use std::fs::{self, File};
use std::io::{BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{fmt, panic, thread};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::millrace::Millrace;
use crate::{server, workspace};
use cluster::Cluster;
use faults::{Fault, Faults, Record};
use site::Site;
use tally::Tally;

/// The most that anything may take while no fault is in force.
const BOUND: Duration = Duration::from_secs(30);
/// The history is checked in memory, and a node's disk is not endless.
const MAX_TIME: Duration = Duration::from_secs(30 * 60);
const HISTORY_FILE: &str = "history.jsonl";

/// Time 0 of the faults and of the history, also as a Unix time.
static ZERO: LazyLock<(Instant, Duration)> =
    LazyLock::new(|| (Instant::now(), UNIX_EPOCH.elapsed().unwrap_or_default()));
/// All that [`say`] has printed, to keep beside the logs.
static SAID: Mutex<Vec<u8>> = Mutex::new(Vec::new());

#[derive(clap::Args)]
pub struct Args {
    /// How long new faults begin, up to 30m
    #[arg(long, default_value = "1m", value_parser = parse_time)]
    time: Duration,
    /// Decides the faults and the load, but not their timing against each other [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// The faults, each of which must then be possible [default: all that are, but wipe-all]
    #[arg(long, value_name = "FAULT,...", value_delimiter = ',')]
    faults: Vec<Fault>,
    /// A millrace binary to test, in place of a debug build of this tree
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

fn parse_time(text: &str) -> Result<Duration> {
    let time = humantime::parse_duration(text)?;
    ensure!(time <= MAX_TIME, "it is over 30m");
    Ok(time)
}

fn now() -> Duration {
    ZERO.0.elapsed()
}

/// With the time as the nodes' logs have it, and as the history has it.
fn say(what: fmt::Arguments) {
    let clock = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
    let line = format!("{} {:7.3} s  {what}", &clock[11..23], now().as_secs_f64());
    println!("{line}");
    if let Ok(mut said) = SAID.lock() {
        _ = writeln!(said, "{line}");
    }
}

pub fn run(args: Args) -> Result<()> {
    let millrace = match &args.binary {
        Some(binary) => Millrace::at(binary)?,
        None => Millrace::build(false)?,
    };
    let clients = cluster::build_clients()?;
    let seed = args.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let dir = server::new_data_dir()?;
    let logs = dir.path().join("logs");
    fs::create_dir(&logs)?;

    let mut record = Record::default();
    let play = || {
        let (site, kinds) = prepare(dir.path(), &args.faults)?;
        say(format_args!("seed {seed}"));
        let mut cluster = Cluster::start(&site, millrace.binary(), &logs)?;
        cluster.start_clients(&clients, seed)?;
        Faults::new(&mut cluster, &mut record).inflict(&kinds, seed, args.time)?;
        say(format_args!("the faults are over"));
        cluster.finish()
    };
    // The site's namespaces end with its thread. Here its mount points are plain directories.
    let played = thread::scope(|scope| scope.spawn(play).join());
    let played = played.unwrap_or_else(|cause| panic::resume_unwind(cause));

    let verdict = judge(&logs, &record, played);
    if verdict.is_err() && fs::read_dir(&logs)?.next().is_some() {
        let kept = keep(&logs, seed)?;
        return verdict.with_context(|| format!("seed {seed} failed; see {}", kept.display()));
    }
    verdict.inspect(|()| println!("Seed {seed} passed."))
}

/// A site for the faults that are named, or else for all, and those that it allows.
fn prepare(dir: &Path, named: &[Fault]) -> Result<(Site, Vec<Fault>)> {
    let mut kinds = named.to_vec();
    if named.is_empty() {
        let all = Fault::value_variants().iter();
        kinds.extend(all.filter(|fault| **fault != Fault::WipeAll));
    }
    let needs = Vec::from_iter(kinds.iter().filter_map(|fault| fault.need()));
    let site = Site::new(dir, &needs)?;
    for fault in &kinds {
        if let Some(why) = fault.why_impossible(&site) {
            ensure!(named.is_empty(), "the fault {fault} is impossible: {why}");
            println!("The fault {fault} is left out: {why}");
        }
    }
    kinds.retain(|fault| fault.why_impossible(&site).is_none());
    Ok((site, kinds))
}

/// A run that broke off lacks the writes that were in flight, so its history is only counted.
fn judge(logs: &Path, record: &Record, played: Result<()>) -> Result<()> {
    let file = File::open(logs.join(HISTORY_FILE));
    let history = file.and_then(|file| millrace_history::read_lines(BufReader::new(file)));
    let tally = Tally::new(history.as_deref().unwrap_or_default(), &record.spans);
    for (fault, count) in &record.counts {
        println!("{count:>9} {fault}");
    }
    print!("{tally}");
    played?;
    millrace_history::check(&history.context("cannot read the history")?)?;
    let is_tested = tally.has_a_write_during_a_fault();
    ensure!(is_tested, "no write succeeded during a fault");
    Ok(())
}

fn keep(logs: &Path, seed: u64) -> Result<PathBuf> {
    if let Ok(said) = SAID.lock() {
        fs::write(logs.join("faults.log"), &*said)?;
    }
    let name = format!("chaos-{seed}-{}", ZERO.1.as_secs());
    let kept = workspace::scratch_dir("logs")?.join(name);
    fs::rename(logs, &kept)?;
    Ok(kept)
}
