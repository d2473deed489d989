//! Runs a suite under its language's own test runner, and counts the cases in what that prints.
//!
//! The exit status has the last word: a run that fails, overruns or has no case at all counts as a
//! failure even if no line says so.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use super::Tally;
use crate::process::Process;
use crate::workspace;

/// Several times what the slowest suite needs on two busy cores.
pub const SUITE_TIMEOUT: Duration = Duration::from_secs(10 * 60);

pub struct Runner {
    pub command: Command,
    pub marks: Marks,
    /// Where the suite looks for its brokers' addresses.
    pub brokers_variable: &'static str,
    pub timeout: Duration,
    /// Its output is for people to read, and is shown even if nothing failed.
    pub narrates: bool,
}

/// Words that appear on one line for each case.
#[derive(Clone, Copy)]
pub struct Marks {
    pub passed: &'static str,
    pub failed: &'static [&'static str],
}

impl Marks {
    fn count(self, output: &str, succeeded: bool) -> Tally {
        let mut tally = Tally::default();
        for line in output.lines() {
            let line = format!(" {line} ");
            let has = |words: &str| line.contains(&format!(" {words} "));
            if self.failed.iter().any(|words| has(words)) {
                tally.failed += 1;
            } else if has(self.passed) {
                tally.passed += 1;
            }
        }
        if !succeeded || tally.passed == 0 {
            tally.failed = tally.failed.max(1);
        }
        tally
    }
}

impl Runner {
    /// The output goes to a log, and is shown if anything failed.
    pub fn run(mut self, name: &str, brokers: &str) -> Result<Tally> {
        let log = workspace::scratch_dir("logs")?.join(format!("compat-{name}.log"));
        fs::write(&log, "")?;
        self.command.env(self.brokers_variable, brokers);
        let status = Process::spawn_logged(&mut self.command, &log)?.wait(self.timeout);

        let output = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
        let succeeded = status.as_ref().is_ok_and(|status| status.success());
        let tally = self.marks.count(&output, succeeded);
        if tally.failed > 0 || self.narrates {
            println!("{output}");
        }
        if let Err(overrun) = status {
            println!("FAILED: {name}: {overrun:#}");
        }
        Ok(tally)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(output: &str, succeeded: bool) -> (usize, usize) {
        let marks = Marks {
            passed: "ok",
            failed: &["not ok"],
        };
        let tally = marks.count(output, succeeded);
        (tally.passed, tally.failed)
    }

    #[test]
    fn each_case_is_counted_once() {
        assert_eq!(count("ok 1\nit took long\nok 2", true), (2, 0));
        assert_eq!(count("ok 1\nnot ok 2\nnot ok 3", false), (1, 2));
    }

    #[test]
    fn a_crashed_or_empty_run_is_a_failure() {
        assert_eq!(count("ok 1\nSegmentation fault", false), (1, 1));
        assert_eq!(count("", true), (0, 1));
    }
}
