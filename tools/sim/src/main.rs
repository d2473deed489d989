//! `cargo xtask sim`: many seeds, or one with its logs.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use millrace_sim::hops::{self, Hops, PARTITIONS};
use millrace_sim::{PlantedBug, Setup, Tally, run, run_many, simulated_time};
use tracing_subscriber::fmt::format::Writer;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Run whole nodes under seeded faults, and check what their clients saw
#[derive(Parser)]
#[command(bin_name = "cargo xtask sim")]
struct Args {
    /// How many seeds to run
    #[arg(long, value_name = "N", default_value_t = 1000)]
    seeds: u64,
    /// The first of them
    #[arg(long, value_name = "SEED", default_value_t = 0)]
    from: u64,
    /// Run this seed alone
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    seed: Option<u64>,
    /// Show that seed's logs: the nodes', the clients' and the faults'
    #[arg(long, requires = "seed")]
    trace: bool,
    /// Write that seed's history here, as JSON lines
    #[arg(long, value_name = "FILE", requires = "seed")]
    history: Option<PathBuf>,
    /// Put a bug into the broker, to see the seeds catch it
    #[arg(long, value_name = "BUG")]
    plant: Option<Bug>,
    /// Draw only the faults and loads under which this bug soon shows
    #[arg(long, value_name = "BUG")]
    bait: Option<Bug>,
    /// Run no seeds, and print the messages between shards for each kind of request
    #[arg(long, exclusive = true)]
    hops: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Bug {
    AcknowledgeBeforeSync,
    DropTombstonesAlone,
    EvictBeforeManifest,
    HideAborts,
    KeepDeletedTopics,
    NoDeduplication,
    ServeBeforeFirstCommit,
    SkipVerification,
    TrustUploads,
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let show_failure = |seed, failure: &str| println!("seed {seed}: {failure}");
    if args.hops {
        show_hops();
        return Ok(ExitCode::SUCCESS);
    }
    let planted = |bug| match bug {
        Bug::AcknowledgeBeforeSync => PlantedBug::AcknowledgeBeforeSync,
        Bug::DropTombstonesAlone => PlantedBug::DropTombstonesAlone,
        Bug::EvictBeforeManifest => PlantedBug::EvictBeforeManifest,
        Bug::HideAborts => PlantedBug::HideAborts,
        Bug::KeepDeletedTopics => PlantedBug::KeepDeletedTopics,
        Bug::NoDeduplication => PlantedBug::NoDeduplication,
        Bug::ServeBeforeFirstCommit => PlantedBug::ServeBeforeFirstCommit,
        Bug::SkipVerification => PlantedBug::SkipVerification,
        Bug::TrustUploads => PlantedBug::TrustUploads,
    };
    let setup = Setup {
        bug: args.plant.map(planted),
        bait: args.bait.map(planted),
    };
    let Some(seed) = args.seed else {
        let end = args.from.checked_add(args.seeds);
        let end = end.context("--from plus --seeds must be below 2^64")?;
        let (tally, failed) = run_many(args.from..end, setup, show_failure);
        return Ok(conclude(&tally, args.seeds, failed));
    };
    if args.trace {
        show_logs();
    }
    let report = run(seed, setup);
    if let Some(path) = &args.history {
        let write = |file| millrace_history::write_lines(BufWriter::new(file), &report.history);
        (File::create(path).and_then(write)).with_context(|| format!("cannot write {path:?}"))?;
    }
    if let Some(failure) = &report.failure {
        show_failure(seed, failure);
    }
    println!("trace {:016x}", report.trace);
    Ok(conclude(&report.tally, 1, report.failure.is_some().into()))
}

fn show_hops() {
    let counts = [2, 8, 64].map(hops::count);
    let row = |request: &str, count: fn(&Hops) -> u64| {
        let [two, eight, many] = counts.each_ref().map(count);
        println!("| {request} | {two} | {eight} | {many} |");
    };
    let (one, all) = ("1 partition", format!("{PARTITIONS} partitions"));
    println!("| Request | 2 shards | 8 shards | 64 shards |\n|---|---|---|---|");
    row(
        &format!("Produce to {one}, on the connection's shard"),
        |h| h.produce_to_own_shard,
    );
    row(&format!("Produce to {one}, on another shard"), |h| {
        h.produce_to_another_shard
    });
    row(&format!("Produce to {all}"), |h| h.produce_to_all);
    row(
        &format!("Incremental fetch of {one}, on another shard"),
        |h| h.fetch_of_one.at_once,
    );
    row("The same, waiting for its record", |h| {
        h.fetch_of_one.waiting
    });
    row(&format!("Incremental fetch of {all}, one with news"), |h| {
        h.fetch_of_all.at_once
    });
    row("The same, waiting for its record", |h| {
        h.fetch_of_all.waiting
    });
    row("None, for a second", |h| h.idle_per_second);
}

fn show_logs() {
    let timer: fn(&mut Writer) -> std::fmt::Result = |writer| {
        let seconds = simulated_time().unwrap_or_default().as_secs_f64();
        write!(writer, "{seconds:10.6}")
    };
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_ansi(io::IsTerminal::is_terminal(&io::stdout()))
        .with_target(false)
        .with_timer(timer)
        .init();
}

fn conclude(tally: &Tally, seeds: u64, failed: u64) -> ExitCode {
    for (name, count) in tally {
        println!("{count:>10} {name}");
    }
    println!("{} passed, {failed} failed", seeds - failed);
    ExitCode::from(u8::from(failed > 0))
}
