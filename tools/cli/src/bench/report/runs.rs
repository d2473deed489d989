//! What a report needs of a run's JSON, and the names that tell runs apart.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use millrace_bench::plot::figure;
use millrace_bench::{Curves, Latency};
use serde::Deserialize;

use crate::bench::output::MAX_LABEL_CHARS;

/// A turn takes about 130 KiB at most.
const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_TURNS: usize = 1_000;
/// Over three times what a turn records.
const MAX_POINTS: usize = 1_000;

#[derive(Deserialize)]
#[serde(expecting = "a run's object")]
pub struct Run {
    /// What the page calls it. No other run has the same.
    #[serde(skip)]
    pub name: String,
    label: Option<String>,
    pub date: Option<String>,
    #[serde(default)]
    pub brokers: Vec<String>,
    pub workload: Workload,
    pub turns: Vec<Turn>,
    pub held_rate: Option<u64>,
    pub faults: Faults,
}

#[derive(Deserialize)]
pub struct Workload {
    pub name: String,
    pub partitions: u64,
    pub producers: u64,
    pub record_bytes: u64,
    pub p99_limit_us: Option<u64>,
}

#[derive(Deserialize)]
pub struct Faults {
    pub lost: u64,
    pub repeated: u64,
    pub corrupt: u64,
    #[serde(default)]
    pub aborted: u64,
}

#[derive(Deserialize)]
pub struct Turn {
    pub offered_rate: Option<u64>,
    pub seconds: f64,
    pub records_per_second: f64,
    pub mib_per_second: f64,
    pub unsent: u64,
    pub resent: u64,
    pub ack: Latency,
    pub end_to_end: Option<Latency>,
    pub lateness: Option<Latency>,
    pub generator_cpu_percent: f64,
    #[serde(default)]
    pub curves: TurnCurves,
}

#[derive(Default, Deserialize)]
pub struct TurnCurves {
    pub ack: Curves,
    pub end_to_end: Option<Curves>,
}

impl Turn {
    /// To a consumer's receipt, or to the acknowledgement if no consumer was live.
    pub fn latency(&self) -> Latency {
        self.end_to_end.unwrap_or(self.ack)
    }
}

impl Run {
    /// The turn that stands for the run: in a sweep, that of the highest rate that held.
    pub fn turn(&self) -> &Turn {
        let held = |turn: &&Turn| self.held_rate.is_some() && turn.offered_rate == self.held_rate;
        let turn = self.turns.iter().rfind(held).or(self.turns.last());
        turn.expect("a run that was read has a turn")
    }

    /// Whether the two are points of one line against rate.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.label, &self.workload.name) == (&other.label, &other.workload.name)
            && (self.label.is_some() || self.brokers == other.brokers)
    }

    /// The name of that line.
    pub fn kind(&self) -> String {
        let who = self.label.clone().unwrap_or_else(|| self.brokers.join(","));
        short(format!("{who}, {}", self.workload.name).trim_start_matches(", "))
    }
}

pub fn read_all(paths: &[PathBuf]) -> Result<Vec<Run>> {
    let read = |path: &PathBuf| read(path).with_context(|| format!("cannot use {path:?}"));
    let mut runs = paths.iter().map(read).collect::<Result<Vec<_>>>()?;
    tell_apart(&mut runs, |_, run| {
        format!(", {}", short(&run.workload.name))
    });
    tell_apart(&mut runs, |_, run| match run.turn().offered_rate {
        _ if run.turns.len() > 1 => ", sweep".into(),
        Some(rate) => format!(", {}/s", figure(rate as f64)),
        None => ", full speed".into(),
    });
    tell_apart(&mut runs, |place, _| format!(" #{}", place + 1));
    Ok(runs)
}

fn read(path: &Path) -> Result<Run> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    let most_mib = MAX_FILE_BYTES >> 20;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "it is over {most_mib} MiB"
    );
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    ensure!(
        !json.trim_ascii().is_empty(),
        "it is empty, as after a run that failed"
    );
    let mut run: Run = serde_json::from_slice(json)
        .context("it is not what `millrace bench --json FILE` writes")?;
    ensure!(
        !run.turns.is_empty(),
        "it has no measured turn, as its warm-up failed the check"
    );
    ensure!(
        run.turns.len() <= MAX_TURNS,
        "it has over {MAX_TURNS} turns"
    );
    let TurnCurves { ack, end_to_end } = &run.turn().curves;
    for curves in end_to_end.iter().chain([ack]) {
        let points = curves
            .by_percentile
            .points
            .len()
            .max(curves.over_time.len());
        ensure!(
            points <= MAX_POINTS,
            "it has a curve of over {MAX_POINTS} points"
        );
    }
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    run.name = short(run.label.as_deref().unwrap_or(&stem));
    Ok(run)
}

/// Adds a detail to the names that several runs have, where it is not the same for them all.
fn tell_apart(runs: &mut [Run], detail: impl Fn(usize, &Run) -> String) {
    let pairs: Vec<_> = (runs.iter().enumerate())
        .map(|(place, run)| (run.name.clone(), detail(place, run)))
        .collect();
    for (run, (name, detail)) in runs.iter_mut().zip(&pairs) {
        if pairs
            .iter()
            .any(|other| other.0 == *name && other.1 != *detail)
        {
            run.name += detail;
        }
    }
}

/// A file may have been edited, and hold longer texts than a run writes.
pub fn short(text: &str) -> String {
    match text.char_indices().nth(MAX_LABEL_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
