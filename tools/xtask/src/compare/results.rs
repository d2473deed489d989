//! The files of results: JSON, a page and a plot for each workload, and a summary of them all.
//!
//! A workload replaces only its own files, and only if it ran to its end. The summary and the
//! headline plot are made again from whatever the directory then holds.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use anyhow::{Context, Error, Result, ensure};
use serde::{Deserialize, Serialize};

use super::choice::Choice;
use super::figures::Outcome;
use super::host::Machine;
use super::sheet::Sheet;
use super::{Args, markdown, plots};
use crate::workspace;

/// What one workload found.
pub struct Findings {
    pub choice: Choice,
    pub outcome: Option<Outcome>,
    pub sheets: Vec<Sheet>,
    started: Instant,
    seconds: Option<u64>,
}

impl Findings {
    pub fn new(choice: Choice) -> Self {
        Self {
            choice,
            outcome: None,
            sheets: Vec::new(),
            started: Instant::now(),
            seconds: None,
        }
    }
}

/// The run that gave some results.
#[derive(Serialize, Deserialize)]
pub struct Origin {
    pub command: String,
    pub date: String,
    pub machine: Machine,
    pub kafka_version: Option<String>,
    pub debug_build: bool,
    pub quick: bool,
}

/// A ratio or a figure that has a target, as the summary shows it.
#[derive(Serialize, Deserialize)]
pub struct Line {
    pub figure: String,
    pub value: String,
    pub target: String,
    pub met: Option<bool>,
}

#[derive(Serialize)]
struct Stored<'a> {
    #[serde(flatten)]
    origin: &'a Origin,
    seconds: u64,
    summary: Vec<Line>,
    workloads: &'a [Outcome],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    sheets: &'a [Sheet],
}

/// What the summary needs of a workload's JSON.
#[derive(Deserialize)]
pub struct Digest {
    #[serde(flatten)]
    pub origin: Origin,
    pub summary: Vec<Line>,
}

pub struct Ledger {
    dir: PathBuf,
    origin: Origin,
    entered: Vec<Choice>,
    failures: Vec<String>,
}

impl Ledger {
    pub fn open(args: &Args, dir: PathBuf, kafka_version: Option<String>) -> Result<Self> {
        fs::create_dir_all(&dir).with_context(|| format!("cannot create {dir:?}"))?;
        let words = std::env::args_os().skip(1);
        let words = Vec::from_iter(words.map(|word| without_directory(&word.to_string_lossy())));
        let origin = Origin {
            command: format!("cargo xtask {}", words.join(" ")),
            date: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            machine: Machine::describe()?,
            kafka_version,
            debug_build: args.debug,
            quick: args.quick,
        };
        Ok(Self {
            dir,
            origin,
            entered: Vec::new(),
            failures: Vec::new(),
        })
    }

    /// Writes a workload's files. What a failed one had measured goes to `target/xtask/failed`.
    pub fn enter(&mut self, findings: &mut Findings, outcome: Result<()>) {
        let choice = findings.choice;
        let seconds = findings.started.elapsed().as_secs();
        let seconds = *findings.seconds.get_or_insert(seconds);
        let written = match outcome {
            Ok(()) => {
                self.entered.push(choice);
                (self.write(&self.dir, findings, seconds)).and_then(|()| self.summarise())
            }
            Err(error) => {
                self.fail(choice, &error);
                workspace::scratch_dir("failed").and_then(|dir| self.write(&dir, findings, seconds))
            }
        };
        if let Err(error) = written {
            self.fail(choice, &error);
        }
    }

    pub fn fail(&mut self, choice: Choice, error: &Error) {
        let text = format!("{choice} failed: {error:#}");
        eprintln!("{text}");
        self.failures.push(text);
    }

    /// Prints this run's part of the summary, and fails if any workload did.
    pub fn close(self) -> Result<()> {
        let mut digests = self.digests()?;
        digests.retain(|(choice, _)| self.entered.contains(choice));
        if !digests.is_empty() {
            println!("{}", markdown::summary(&digests, false));
            eprintln!("The pages and plots are in {}", self.dir.display());
        }
        ensure!(self.failures.is_empty(), "{}", self.failures.join("\n"));
        Ok(())
    }

    fn write(&self, dir: &Path, findings: &Findings, seconds: u64) -> Result<()> {
        let stored = Stored {
            origin: &self.origin,
            seconds,
            summary: markdown::lines(findings),
            workloads: findings.outcome.as_slice(),
            sheets: &findings.sheets,
        };
        let (name, plot) = (findings.choice, plots::draw(&self.origin, findings));
        let page = markdown::page(&self.origin, findings, seconds, plot.is_some());
        let json = serde_json::to_string_pretty(&stored)? + "\n";
        write(&dir.join(format!("{name}.json")), &json)?;
        write(&dir.join(format!("{name}.md")), &page)?;
        plot.map_or(Ok(()), |svg| write(&dir.join(format!("{name}.svg")), &svg))
    }

    fn summarise(&self) -> Result<()> {
        let read = |choice| fs::read_to_string(self.dir.join(format!("{choice}.svg"))).ok();
        let panels = Vec::from_iter(Choice::QUICK.into_iter().filter_map(read));
        if !panels.is_empty() {
            write(&self.dir.join("headline.svg"), &plots::stack(&panels)?)?;
        }
        let page = markdown::summary(&self.digests()?, true);
        write(&self.dir.join("README.md"), &page)
    }

    fn digests(&self) -> Result<Vec<(Choice, Digest)>> {
        let paths =
            Choice::workloads().map(|choice| (choice, self.dir.join(format!("{choice}.json"))));
        let digests = paths
            .filter(|(_, path)| path.exists())
            .map(|(choice, path)| {
                let read = || Ok::<_, Error>(serde_json::from_slice(&fs::read(&path)?)?);
                Ok((
                    choice,
                    read().with_context(|| format!("cannot read {path:?}"))?,
                ))
            });
        digests.collect()
    }
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {path:?}"))
}

/// Results are published, so a path in their command keeps only its last part.
fn without_directory(word: &str) -> String {
    let value_at = word.find('=').filter(|_| word.starts_with("--"));
    let (flag, value) = word.split_at(value_at.map_or(0, |at| at + 1));
    let name = value.rsplit('/').find(|part| !part.is_empty());
    format!("{flag}{}", name.unwrap_or(value))
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::super::field::Kind;
    use super::super::sheet::Target;
    use super::*;

    #[test]
    fn a_recorded_command_names_no_directory() {
        let words = ["bulk", "--millrace", "/a/b=c/new", "--output=../d/out/"];
        let recorded = ["bulk", "--millrace", "new", "--output=out"];
        assert_eq!(words.map(without_directory), recorded);
    }

    /// A run of its own, in which the workload measures `value`.
    fn run(dir: &Path, choice: Choice, value: f64, outcome: Result<()>) -> Result<()> {
        let origin = Origin {
            command: "test".to_owned(),
            date: "2000-01-01T00:00:00Z".to_owned(),
            machine: Machine::describe()?,
            kafka_version: None,
            debug_build: false,
            quick: false,
        };
        let mut ledger = Ledger {
            dir: dir.to_owned(),
            origin,
            entered: Vec::new(),
            failures: Vec::new(),
        };
        let mut findings = Findings::new(choice);
        let sheet = Sheet::add(&mut findings.sheets, "", true);
        sheet.record(
            ("Pause, ms", Some(Target::AtMost(5.0))),
            Kind::Millrace,
            value,
        );
        ledger.enter(&mut findings, outcome);
        ledger.close()
    }

    #[test]
    fn a_workload_replaces_only_its_own_results_and_only_if_it_ends() {
        let dir = tempfile::tempdir().unwrap();
        run(dir.path(), Choice::Failover, 1.0, Ok(())).unwrap();
        run(dir.path(), Choice::Growth, 2.0, Ok(())).unwrap();
        run(dir.path(), Choice::Growth, 9.0, Ok(())).unwrap();
        let error = run(dir.path(), Choice::Failover, 3.0, Err(anyhow!("no"))).unwrap_err();
        assert_eq!(error.to_string(), "failover failed: no");
        let page = fs::read_to_string(dir.path().join("README.md")).unwrap();
        let rows = Vec::from_iter(page.lines().filter(|line| line.starts_with("| [")));
        assert_eq!(
            rows,
            [
                "| [growth](growth.md) | Pause, ms | 9.00 | ≤ 5 | **missed** |",
                "| [failover](failover.md) | Pause, ms | 1.00 | ≤ 5 | met |",
            ]
        );
    }
}
