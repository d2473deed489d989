//! `millrace bench`: runs one workload against any Kafka broker, and prints what it measured.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Result, ensure};
use millrace_bench::{Endpoint, Latency, Overrides, Preset, Report, Sweep, Turn};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::remote::{Remote, conclude, note, table};

#[derive(clap::Args)]
pub struct Args {
    /// The load to make, on a topic of its own that is deleted afterwards
    workload: Preset,
    /// How long to run the load before measuring it; a JVM needs 60s or more
    #[arg(long, value_name = "TIME", default_value = "1s")]
    #[arg(value_parser = humantime::parse_duration)]
    warm_up: Duration,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(args: &Args) -> Result<()> {
    let workload = args.overrides.apply(args.workload.workload())?;
    let endpoint = Endpoint {
        brokers: args.remote.brokers.clone(),
        timeout: args.remote.timeout,
        interrupt: interrupt_on_signal()?,
    };
    let progress = |turn: &Turn| {
        if let Some(rate) = turn.offered_rate.filter(|_| workload.sweep) {
            note(&format!("{rate} records/s: p99 {} ms", ms(turn.p99_us())));
        }
    };
    let report = match millrace_bench::run(&endpoint, &workload, args.warm_up, progress) {
        Ok(report) => report,
        Err(error) => return conclude(Err(error.into())),
    };
    conclude(args.remote.print(&report, || text(&report)))?;
    ensure!(
        !report.faults.any(),
        "the record check failed: {}",
        report.faults
    );
    Ok(())
}

/// The first signal ends the run and deletes its topic. The second exits at once.
fn interrupt_on_signal() -> Result<Arc<AtomicBool>> {
    let interrupt = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_shutdown(signal, 1, Arc::clone(&interrupt))?;
        flag::register(signal, Arc::clone(&interrupt))?;
    }
    Ok(interrupt)
}

fn text(report: &Report) -> String {
    let workload = &report.workload;
    let mut text = format!(
        "{}: partitions {}, producers {}, records of {} B, acks=all, idempotent\n\n",
        workload.name, workload.partitions, workload.producers, workload.record_bytes
    );
    let mut shown = report.turns.last();
    if let Some(rate) = report.held_rate {
        let limit_ms = Sweep::P99_LIMIT_US / 1_000;
        _ = writeln!(
            text,
            "Highest rate with p99 ≤ {limit_ms} ms: {rate} records/s\n"
        );
        shown = report
            .turns
            .iter()
            .rfind(|turn| turn.offered_rate == Some(rate))
            .or(shown);
    }
    if let Some(turn) = shown {
        _ = writeln!(text, "{}", throughput(turn));
        if workload.follow {
            let (pause, resent) = (ms(turn.longest_pause_us), turn.resent);
            _ = writeln!(
                text,
                "Pause      {pause} ms at most; {resent} records resent"
            );
        }
        _ = writeln!(text, "\n{}\n", latencies(turn));
    }
    if let Some(aged) = &report.ageing {
        let mib = |bytes| bytes as f64 / f64::from(1 << 20);
        _ = writeln!(
            text,
            "Freed      {:.0} MiB by retention and {:.0} MiB by compaction during the turn\n\
             Ageing     p99 is {:.2} × the quiet turn's {} ms",
            mib(aged.freed.deleted_bytes),
            mib(aged.freed.compacted_bytes),
            aged.p99_ratio,
            ms(aged.quiet.p99_us())
        );
    }
    _ = write!(text, "Check      {}", report.faults);
    text
}

fn throughput(turn: &Turn) -> String {
    let mut lines = vec![format!(
        "Produced   {} records in {:.2} s and {} requests: {:.0} records/s, {:.1} MiB/s",
        turn.records, turn.seconds, turn.requests, turn.records_per_second, turn.mib_per_second
    )];
    if turn.unsent > 0 {
        let unsent = turn.unsent;
        lines.push(format!(
            "Behind     {unsent} records were never sent: the rate is too high"
        ));
    }
    if let Some(rate) = turn.read_back_mib_per_second {
        lines.push(format!("Read back  {rate:.1} MiB/s"));
    }
    lines.push(format!(
        "Generator  {:.0}% of a core, {:.2} µs a record",
        turn.generator_cpu_percent,
        1e6 * turn.generator_cpu_seconds / turn.records.max(1) as f64
    ));
    lines.join("\n")
}

fn latencies(turn: &Turn) -> String {
    let row = |name: &str, latency: Latency| {
        let Latency {
            p50_us,
            p90_us,
            p99_us,
            p999_us,
            max_us,
        } = latency;
        let figures = [p50_us, p90_us, p99_us, p999_us, max_us].map(ms);
        [name.to_owned()].into_iter().chain(figures).collect()
    };
    let rows = [
        Some(row("acknowledged", turn.ack)),
        turn.end_to_end.map(|latency| row("received", latency)),
        turn.lateness
            .map(|latency| row("generator's lateness", latency)),
    ];
    let header = ["ms from due time", "p50", "p90", "p99", "p99.9", "max"];
    table(&header, rows.into_iter().flatten())
}

fn ms(us: u64) -> String {
    format!("{:.3}", us as f64 / 1e3)
}
