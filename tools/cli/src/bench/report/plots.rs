//! The report's plots. A run has the same colour and mark in all of them.

use maud::{Markup, PreEscaped, html};
use millrace_bench::plot::{Figure, Plot};
use millrace_bench::{Curve, Curves, Latency};

use super::runs::Run;

/// A plot is drawn twice, as shrinking the wide one to fit a phone would make its text too small.
const WIDTHS: [(&str, u32); 2] = [("wide", 580), ("narrow", 340)];

fn figure(title: &str, note: &str, draw: impl Fn(Plot) -> String) -> Markup {
    html! {
        figure role="img" aria-label={ (title) ". " (note) } {
            @for (class, width) in WIDTHS {
                div class=(class) { (PreEscaped(draw(Plot::new(title).note(note).width(width)))) }
            }
        }
    }
}

/// What the runs' main latency is. Where they differ, the names say so.
fn measure(runs: &[&Run]) -> (&'static str, impl Fn(&Run, &str) -> String + use<>) {
    let is_live = |run: &Run| run.turn().end_to_end.is_some();
    let any_live = runs.iter().any(|run| is_live(run));
    let name = move |run: &Run, name: &str| match any_live && !is_live(run) {
        true => format!("{name} (ack)"),
        false => name.into(),
    };
    (
        if any_live {
            "End to end"
        } else {
            "To the acknowledgement"
        },
        name,
    )
}

pub fn by_percentile(runs: &[Run]) -> Vec<Markup> {
    let none = Curve::default();
    let plot = |title, note, pick: fn(&Run) -> Option<&Curves>| {
        let series: Vec<_> = (runs.iter())
            .map(|run| {
                (
                    &*run.name,
                    pick(run).map_or(&none, |curves| &curves.by_percentile),
                )
            })
            .collect();
        let has_points = series.iter().any(|(_, curve)| !curve.points.is_empty());
        has_points.then(|| figure(title, note, |plot| plot.by_percentile(&series)))
    };
    let plots = [
        plot(
            "End to end",
            "From the due time to a consumer's receipt",
            |run| run.turn().curves.end_to_end.as_ref(),
        ),
        plot(
            "Acknowledgement",
            "From the due time to the broker's reply",
            |run| Some(&run.turn().curves.ack),
        ),
    ];
    plots.into_iter().flatten().collect()
}

pub fn over_time(runs: &[Run]) -> Vec<Markup> {
    let (note, name) = measure(&Vec::from_iter(runs));
    let names: Vec<_> = runs.iter().map(|run| name(run, &run.name)).collect();
    let series: Vec<_> = (runs.iter().zip(&names))
        .map(|(run, name)| {
            let curves = &run.turn().curves;
            (
                &**name,
                &*curves.end_to_end.as_ref().unwrap_or(&curves.ack).over_time,
            )
        })
        .collect();
    if series.iter().all(|(_, intervals)| intervals.is_empty()) {
        return Vec::new();
    }
    let figures = [
        ("p50 of each interval", Figure::P50),
        ("p99 of each interval", Figure::P99),
        ("Maximum of each interval", Figure::Max),
    ];
    let plot = |(title, which)| figure(title, note, |plot| plot.over_time(&series, which));
    figures.map(plot).into()
}

/// Nothing, unless there are two rates at least.
pub fn against_rate(runs: &[Run]) -> Vec<Markup> {
    let paced = Vec::from_iter(runs.iter().filter(|run| run.turn().offered_rate.is_some()));
    let turns = paced.iter().flat_map(|run| &run.turns);
    let rates: Vec<_> = turns.filter_map(|turn| turn.offered_rate).collect();
    if rates.iter().all(|rate| *rate == rates[0]) {
        return Vec::new();
    }
    let (note, name) = measure(&paced);
    let names: Vec<_> = runs.iter().map(|run| name(run, &run.kind())).collect();
    let plot = |title, pick: fn(Latency) -> u64, limit_us| {
        let mut series: Vec<_> = names.iter().map(|name| (&**name, Vec::new())).collect();
        for run in &paced {
            let first = runs.iter().position(|other| other.is_like(run));
            let points = (run.turns.iter())
                .filter_map(|turn| Some((turn.offered_rate?, pick(turn.latency()))));
            series[first.expect("it is like itself")].1.extend(points);
        }
        figure(title, note, |plot| plot.against_rate(&series, limit_us))
    };
    // The sweeps' limit, if they agree on it.
    let sweeps = runs.iter().filter(|run| run.held_rate.is_some());
    let mut limits: Vec<_> = sweeps.map(|run| run.workload.p99_limit_us).collect();
    limits.dedup();
    let limit_us = if let [limit_us] = limits[..] {
        limit_us
    } else {
        None
    };
    vec![
        plot("p50 at each offered rate", |latency| latency.p50_us, None),
        plot(
            "p99 at each offered rate",
            |latency| latency.p99_us,
            limit_us,
        ),
    ]
}
