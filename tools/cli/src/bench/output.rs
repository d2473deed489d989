//! Where a run's figures go: progress and the log while it lasts, on a thread of their own, and
//! then the table or the JSON.

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use millrace_bench::{Event, HdrLog, Report, Watch, Workload};
use serde::Serialize;

use super::destination::Destination;
use super::progress::Progress;
use super::text::text;
use crate::remote::{Remote, conclude};

pub const MAX_LABEL_CHARS: usize = 100;
/// The thread polls, so that the generator never has to wake it.
const POLL_EVERY: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[group(id = "output")]
#[command(next_help_heading = "Recording")]
pub struct Args {
    /// A name for this run, by which a report tells it from others
    #[arg(long, value_name = "TEXT", value_parser = parse_label)]
    label: Option<String>,
    /// Also write the result to this file, as JSON for `millrace bench report`
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write each second's latencies to this file, as an HdrHistogram interval log
    #[arg(long, value_name = "FILE")]
    hdr_log: Option<PathBuf>,
    /// Show no progress on standard error
    #[arg(long, short)]
    quiet: bool,
}

fn parse_label(text: &str) -> Result<String, String> {
    let label = text.trim();
    match label.chars().count() {
        1..=MAX_LABEL_CHARS if !label.contains(char::is_control) => Ok(label.into()),
        _ => Err(format!(
            "give one line of 1 to {MAX_LABEL_CHARS} characters"
        )),
    }
}

/// A run's JSON.
#[derive(Serialize)]
struct Labelled<'a> {
    label: Option<&'a str>,
    date: String,
    brokers: &'a [String],
    #[serde(flatten)]
    report: &'a Report,
}

pub struct Output {
    label: Option<String>,
    started: SystemTime,
    json: Option<Destination>,
    has_log: bool,
    watch: Watch,
    /// Dropping it ends the thread.
    running: Sender<()>,
    thread: JoinHandle<Result<()>>,
}

impl Output {
    pub fn open(args: &Args, workload: &Workload) -> Result<Self> {
        let json = args.json.as_deref().map(Destination::open).transpose()?;
        if let (Some(json), Some(path)) = (&json, &args.hdr_log) {
            ensure!(!json.is_at(path), "--json and --hdr-log both name {path:?}");
        }
        let log = args.hdr_log.as_deref().map(Destination::open).transpose()?;
        let title = match &args.label {
            Some(label) => format!("{}: {label}", workload.name),
            None => workload.name.to_string(),
        };
        let log = log.map(|file| (HdrLog::new(&title), file));
        let progress = (!args.quiet).then(|| Progress::new(workload));
        let ((watch, events), (running, ended)) = (Watch::new(), mpsc::channel());
        Ok(Self {
            label: args.label.clone(),
            started: SystemTime::now(),
            json,
            has_log: log.is_some(),
            watch,
            running,
            thread: thread::spawn(move || follow(&events, &ended, progress, log)),
        })
    }

    pub fn watch(&self) -> &Watch {
        &self.watch
    }

    /// Gives out the result. One output that fails does not cost the others.
    pub fn finish(self, report: millrace_bench::Result<Report>, remote: &Remote) -> Result<()> {
        drop(self.running);
        let logged = self.thread.join().expect("the thread does not panic");
        let report = match report {
            Ok(report) => report,
            Err(error) => return conclude(Err(error.into())),
        };
        let labelled = Labelled {
            label: self.label.as_deref(),
            date: humantime::format_rfc3339_seconds(self.started).to_string(),
            brokers: &remote.brokers,
            report: &report,
        };
        let saved = self.json.map_or(Ok(()), |mut file| {
            file.write((serde_json::to_string_pretty(&labelled)? + "\n").as_bytes())
        });
        conclude(remote.print(&labelled, || match labelled.label {
            Some(label) => format!("{label}\n{}", text(&report)),
            None => text(&report),
        }))?;
        let faults = report.faults;
        ensure!(!faults.any(), "the record check failed: {faults}");
        ensure!(
            !(self.has_log && self.watch.overflowed()),
            "the log has gaps, as its file or standard error was blocked for minutes"
        );
        saved.and(logged)
    }
}

/// Takes events until the run has ended. A log that fails stops, and the run goes on.
fn follow(
    events: &Receiver<Event>,
    ended: &Receiver<()>,
    mut progress: Option<Progress>,
    mut log: Option<(HdrLog, Destination)>,
) -> Result<()> {
    let mut logged = Ok(());
    loop {
        let has_ended = ended.recv_timeout(POLL_EVERY) != Err(RecvTimeoutError::Timeout);
        for event in events.try_iter() {
            if let Some(progress) = &mut progress {
                progress.handle(&event);
            }
            if let (Some((log, file)), Ok(())) = (&mut log, &logged) {
                let mut lines = Vec::new();
                log.write(&event, &mut lines)?;
                if !lines.is_empty() {
                    logged = file.write(&lines);
                }
            }
        }
        if has_ended {
            return logged;
        }
        if let Some(progress) = &mut progress {
            progress.show();
        }
    }
}
