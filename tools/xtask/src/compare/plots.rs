//! A plot for each workload, and the headline, which is three of them in one picture.

use anyhow::{Context, Result};
use clap::ValueEnum;
use millrace_bench::plot::{Bars, Plot};
use millrace_bench::{Curve, Preset, Sweep};

use super::choice::Choice;
use super::field::Kind;
use super::figures::{Outcome, Range, Standing};
use super::plan::Metric;
use super::results::{Findings, Origin};
use super::sheet::{Column, Row, Sheet};

/// `None` if nothing was measured.
pub fn draw(origin: &Origin, findings: &Findings) -> Option<String> {
    let caveat = match (origin.debug_build, origin.quick) {
        (true, _) => " (debug builds)",
        (_, true) => " (quick run)",
        _ => "",
    };
    let plot = |subject: &str| Plot::new(format!("{}: {subject}{caveat}", findings.choice));
    let sheets = &findings.sheets;
    match (&findings.outcome, findings.choice) {
        (Some(outcome), _) => Some(brokers(outcome, plot)),
        (None, _) if sheets.iter().all(|sheet| sheet.rows.is_empty()) => None,
        (None, Choice::Load(_)) => Some(quiet_and_busy(
            sheets,
            plot("Millrace's latency with and without the other work"),
        )),
        (None, _) => Some(bars(sheets, plot("medians"))),
    }
}

/// Each broker in its better placement.
fn brokers(outcome: &Outcome, plot: impl Fn(&str) -> Plot) -> String {
    let kinds = Kind::value_variants();
    let names = Vec::from_iter(kinds.iter().map(Kind::to_string));
    let better = kinds.iter().map(|&kind| {
        let mut standings = outcome.standings.iter();
        standings.find(|each| each.broker == kind && each.better)
    });
    let series: Vec<(&str, Option<&Standing>)> =
        names.iter().map(String::as_str).zip(better).collect();
    let plot = |subject| {
        plot(subject)
            .note("Millrace and Kafka-fsync flush every write. Kafka acknowledges from memory.")
    };
    match outcome.metric {
        Metric::AckP50Ms | Metric::P99Ms | Metric::CommitP99Ms => {
            let none = Curve::default();
            let curves = series.iter().map(|&(name, standing)| {
                (
                    name,
                    standing
                        .and_then(|s| s.by_percentile.as_ref())
                        .unwrap_or(&none),
                )
            });
            let subject = match outcome.preset {
                Preset::Ping => "latency to the acknowledgement",
                Preset::Transactions => "latency to the commit",
                _ => "latency from a record's due time to a consumer",
            };
            plot(subject).by_percentile(&Vec::from_iter(curves))
        }
        Metric::HeldRecordsPerSecond => {
            let points = series.iter().map(|&(name, standing)| {
                (
                    name,
                    standing
                        .map(|s| s.p99_us_by_rate.clone())
                        .unwrap_or_default(),
                )
            });
            let plot = plot("p99 against the rate offered");
            plot.against_rate(&Vec::from_iter(points), Some(Sweep::P99_LIMIT_US))
        }
        Metric::MibPerSecond | Metric::RecordsPerSecond => {
            let mut values = Vec::from_iter(series.iter().map(|(_, s)| Some((*s)?.figure.median)));
            let mut names = Vec::from_iter(series.iter().map(|&(name, _)| name));
            if let Some(limit) = Range::of(outcome.limits.iter().map(|limit| limit.value)) {
                names.push("The limit for durable writes");
                values.push(Some(limit.median));
            }
            let (name, unit) = (String::new(), outcome.metric.title().replace("Rec", "rec"));
            plot("throughput").bars(&names, &[Bars { name, unit, values }])
        }
    }
}

fn quiet_and_busy(sheets: &[Sheet], plot: Plot) -> String {
    let curves = sheets.iter().flat_map(|sheet| {
        ["quiet", "busy"]
            .into_iter()
            .enumerate()
            .map(|(side, name)| {
                let curve = Curve::merged(sheet.turns.iter().map(|pair| &pair[side]));
                (format!("{}, {name}", sheet.name), curve)
            })
    });
    let curves = Vec::from_iter(curves);
    plot.by_percentile(&Vec::from_iter(
        curves.iter().map(|(name, curve)| (&**name, curve)),
    ))
}

/// The rows that have a figure for every column. The sheets have the same columns.
fn bars(sheets: &[Sheet], plot: Plot) -> String {
    let columns = sheets[0].columns();
    let group = |sheet: &Sheet, row: &Row| {
        let (name, unit) = row.title.rsplit_once(", ").unwrap_or((row.title, ""));
        let median = |&column: &Column| Some(Range::of(row.values(column))?.median);
        let values = Vec::from_iter(columns.iter().map(median));
        values.iter().all(Option::is_some).then(|| Bars {
            name: sheet.qualify(name),
            unit: unit.to_owned(),
            values,
        })
    };
    let groups = sheets
        .iter()
        .flat_map(|s| s.rows.iter().filter_map(move |row| group(s, row)));
    let names = Vec::from_iter(columns.iter().map(Column::to_string));
    plot.bars(
        &Vec::from_iter(names.iter().map(String::as_str)),
        &Vec::from_iter(groups),
    )
}

/// One picture of several, each below the last.
pub fn stack(panels: &[String]) -> Result<String> {
    let (mut body, mut width, mut height) = (String::new(), 0.0_f64, 0.0);
    for panel in panels {
        let (wide, high) = size(panel).context("a plot has no viewBox")?;
        body += &format!(
            "<svg y=\"{height}\" width=\"{wide}\" height=\"{high}\">\n{}\n</svg>\n",
            panel.trim()
        );
        (width, height) = (width.max(wide), height + high);
    }
    Ok(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" \
         width=\"{width}\" height=\"{height}\">\n{body}</svg>\n"
    ))
}

fn size(svg: &str) -> Option<(f64, f64)> {
    let (_, rest) = svg.split_once("viewBox=\"0 0 ")?;
    let (width, height) = rest.split_once('"')?.0.split_once(' ')?;
    Some((width.parse().ok()?, height.parse().ok()?))
}
