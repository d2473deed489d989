//! What a run measured, as text for a terminal.

use std::fmt::Write;

use millrace_bench::{Latency, Report, Sweep, Turn};

use crate::remote::table;

pub fn text(report: &Report) -> String {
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

pub fn ms(us: u64) -> String {
    format!("{:.3}", us as f64 / 1e3)
}
