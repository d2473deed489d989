//! The page: tables, what a reader should be warned of, and the plots.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use millrace_bench::Latency;
use millrace_bench::plot::{duration, figure};

use super::plots;
use super::runs::{Faults, Run, short};

/// Above this share of a core, the generator is too busy to be trusted.
const BUSY_PERCENT: f64 = 90.0;

pub fn page(runs: &[Run]) -> Markup {
    let warnings: Vec<_> = (runs.iter())
        .flat_map(|run| warnings(run).into_iter().map(|text| (&run.name, text)))
        .collect();
    let sections = [
        ("Latency by percentile", plots::by_percentile(runs)),
        ("Latency over time", plots::over_time(runs)),
        ("Latency against rate", plots::against_rate(runs)),
    ];
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                title { "Benchmark report" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "Benchmark report" }
                p.note {
                    "Latency counts from when each record was due to be sent."
                    @if runs.iter().any(|run| run.held_rate.is_some()) {
                        " A sweep is shown at the highest rate that it held."
                    }
                }
                (summary(runs))
                @if !warnings.is_empty() {
                    ul.warnings {
                        @for (name, text) in warnings { li { b { bdi { (name) } } ": " (text) } }
                    }
                }
                @for (heading, plots) in sections {
                    @if !plots.is_empty() {
                        h2 { (heading) }
                        div.plots { @for plot in plots { (plot) } }
                    }
                }
                h2 { "Runs" }
                (details(runs))
                p.note { "Made by millrace " (env!("CARGO_PKG_VERSION")) "." }
            }
        }
    }
}

fn summary(runs: &[Run]) -> Markup {
    let cells = |latency: Option<Latency>| {
        let times = latency.map(|at| [at.p50_us, at.p99_us, at.p999_us, at.max_us]);
        let times = times.map(|times| times.map(|us| figure(us as f64 / 1e3)));
        html! { @for text in times.unwrap_or_else(|| ["–"; 4].map(String::from)) { td { (text) } } }
    };
    html! {
        div.scroll tabindex="0" { table {
            thead {
                tr {
                    th.name rowspan="2" { "Run" }
                    th.group colspan="4" { "End to end, ms" }
                    th.group colspan="4" { "Acknowledgement, ms" }
                    th.group colspan="2" { "Throughput" }
                    th rowspan="2" { "Check" }
                }
                tr {
                    @for text in ["p50", "p99", "p99.9", "max"].repeat(2) { th { (text) } }
                    th { "records/s" }
                    th { "MiB/s" }
                }
            }
            tbody { @for run in runs {
                @let turn = run.turn();
                tr {
                    th.name scope="row" { (run.name) }
                    (cells(turn.end_to_end))
                    (cells(Some(turn.ack)))
                    td { (figure(turn.records_per_second)) }
                    td { (figure(turn.mib_per_second)) }
                    @if faults(run).is_some() { td.bad { "failed" } } @else { td { "passed" } }
                }
            } }
        } }
    }
}

fn details(runs: &[Run]) -> Markup {
    let numbers = [
        "Partitions",
        "Producers",
        "Record, B",
        "Seconds",
        "Offered records/s",
    ];
    html! {
        div.scroll tabindex="0" { table {
            thead { tr {
                th.name { "Run" }
                th.text { "Workload" }
                @for text in numbers { th { (text) } }
                th.text { "Brokers" }
                th.text { "Date" }
            } }
            tbody { @for run in runs {
                @let load = &run.workload;
                tr {
                    th.name scope="row" { (run.name) }
                    td.text { (short(&load.name)) }
                    @for number in [load.partitions, load.producers, load.record_bytes] {
                        td { (figure(number as f64)) }
                    }
                    td { (figure(run.turn().seconds)) }
                    td {
                        @if run.held_rate > Some(0) { "held " }
                        (run.turn().offered_rate.map_or("full speed".into(), |rate| figure(rate as f64)))
                    }
                    td.text { (short(&run.brokers.join(", "))) }
                    td.text { (short(run.date.as_deref().unwrap_or_default())) }
                }
            } }
        } }
    }
}

fn faults(run: &Run) -> Option<String> {
    let Faults {
        lost,
        repeated,
        corrupt,
        aborted,
    } = run.faults;
    let faults = millrace_bench::Faults {
        lost,
        repeated,
        corrupt,
        aborted,
    };
    (faults.any()).then(|| format!("the record check failed: {faults}."))
}

fn warnings(run: &Run) -> Vec<String> {
    let turn = run.turn();
    let (unsent, resent, busy) = (turn.unsent, turn.resent, turn.generator_cpu_percent);
    let late_us = turn.lateness.map_or(0, |lateness| lateness.p99_us);
    let warnings = [
        faults(run),
        (run.held_rate == Some(0)).then(|| "no rate held, so its last turn is shown.".into()),
        (unsent > 0).then(|| format!("{unsent} records were never sent: the rate is too high.")),
        (resent > 0).then(|| format!("{resent} records were sent again.")),
        (busy > BUSY_PERCENT).then(|| {
            format!("the generator used {busy:.0}% of a core, so the figures may be its own.")
        }),
        (late_us > turn.latency().p99_us / 2).then(|| {
            let late = duration(late_us as f64);
            format!("the generator was {late} late at p99, which is over half of the latency.")
        }),
        (turn.curves.ack.by_percentile.points.is_empty())
            .then(|| "its file has no curves, so some plots leave it out.".into()),
    ];
    warnings.into_iter().flatten().collect()
}
