//! What a run measured, as text for a terminal.

use std::fmt::Write;

use millrace_bench::{Compared, Latency, Report, Turn, Work};

use crate::remote::table;

pub fn text(report: &Report) -> String {
    let workload = &report.workload;
    let mut text = workload.summary() + "\n\n";
    let mut shown = report.turns.last();
    if let Some(rate) = report.held_rate {
        let limit_ms = workload.p99_limit_us as f64 / 1e3;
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
    if let Some(compared) = &report.beside {
        _ = writeln!(text, "{}", beside(compared));
    }
    _ = writeln!(text, "Errors     {}", report.errors);
    _ = write!(text, "Check      {}", report.faults);
    text
}

fn beside(compared: &Compared) -> String {
    let mib = |bytes| bytes as f64 / f64::from(1 << 20);
    let (title, work) = match &compared.work {
        Work::Ageing(freed) => (
            "Ageing",
            format!(
                "Freed      {:.0} MiB by retention and {:.0} MiB by compaction during the turn",
                mib(freed.deleted_bytes),
                mib(freed.compacted_bytes)
            ),
        ),
        Work::Trickle(trickled) => (
            "Trickle",
            format!(
                "Trickled   {} records over {} partitions, in {:.2} MiB of batches; {} never sent",
                trickled.turn.records,
                trickled.partitions,
                mib(trickled.batch_bytes),
                trickled.turn.unsent
            ),
        ),
        Work::Backlog(drained) => (
            "Backlog",
            format!(
                "Drained    {:.0} MiB in {:.2} s: {:.1} MiB/s",
                mib(drained.bytes),
                drained.seconds,
                drained.mib_per_second
            ),
        ),
    };
    let (ratio, quiet) = (compared.p99_ratio, ms(compared.quiet.p99_us()));
    format!("{work}\n{title:<11}p99 is {ratio:.2} × the quiet turn's {quiet} ms")
}

fn throughput(turn: &Turn) -> String {
    let mut lines = vec![format!(
        "Produced   {} records in {:.2} s and {} requests: {:.0} records/s, {:.1} MiB/s",
        turn.records, turn.seconds, turn.requests, turn.records_per_second, turn.mib_per_second
    )];
    if let Some(done) = turn.transactions {
        let epochs = match done.epoch_per_transaction {
            true => "an epoch each",
            false => "one epoch for all",
        };
        lines.push(format!(
            "Committed  {} transactions and aborted {}, with {epochs}",
            done.committed, done.aborted
        ));
    }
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
        Some(row(
            turn.transactions.map_or("acknowledged", |_| "committed"),
            turn.ack,
        )),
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
