//! `millrace doctor`: whether a node with these flags would run here, for this user, and run well.
//!
//! It leaves nothing behind, and opens no port.

mod disk;
mod process;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use millrace_broker::config::Config;
use millrace_broker::process::{Needs, machine};
use serde::Serialize;

use crate::remote::size;
use crate::remote::{Format, conclude};
use crate::start;

/// The exit status when a check fails. 1 is a failure to check, and 2 a wrong argument.
const UNFIT: i32 = 3;

#[derive(clap::Args)]
#[group(skip)]
#[command(
    after_help = "Run it as the node's user, with the node's flags or file. \
    The exit status is 0 if no check fails, and 3 if one does."
)]
pub struct Args {
    /// Warn if one durable write in a hundred takes longer than this
    #[arg(long, value_name = "TIME", default_value = "25ms")]
    #[arg(value_parser = humantime::parse_duration)]
    disk_p99: Duration,
    /// Let a warning count as a failure
    #[arg(long)]
    strict: bool,
    /// How to print the result
    #[arg(long, default_value = "text")]
    format: Format,
    /// Only start this many shards, and print how that went
    #[arg(long, hide = true)]
    try_shards: Option<usize>,
    #[command(flatten, next_help_heading = "The node, as for `millrace start`")]
    node: start::Args,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Warning,
    Failure,
    /// Another check's finding is in the way.
    Skipped,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    status: Status,
    found: String,
    fix: Option<String>,
}

impl Check {
    fn ok(name: &'static str, found: impl Into<String>) -> Self {
        Self {
            name,
            status: Status::Ok,
            found: found.into(),
            fix: None,
        }
    }

    fn skipped(name: &'static str, reason: &str) -> Self {
        Self {
            status: Status::Skipped,
            ..Self::ok(name, reason)
        }
    }

    fn warn_if(self, is_so: bool, fix: impl Into<String>) -> Self {
        self.judge(is_so, Status::Warning, fix.into())
    }

    fn fail_if(self, is_so: bool, fix: impl Into<String>) -> Self {
        self.judge(is_so, Status::Failure, fix.into())
    }

    /// The first judgement that applies stands.
    fn judge(self, is_so: bool, status: Status, fix: String) -> Self {
        match is_so && self.status == Status::Ok {
            true => Self {
                status,
                fix: Some(fix),
                ..self
            },
            false => self,
        }
    }
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    failures: usize,
    warnings: usize,
    checks: Vec<Check>,
}

pub fn run(args: &Args) -> Result<()> {
    if let Some(count) = args.try_shards {
        return process::be_the_trial(count);
    }
    let checks = check(args)?;
    let count = |status| checks.iter().filter(|check| check.status == status).count();
    let (failures, warnings) = (count(Status::Failure), count(Status::Warning));
    let report = Report {
        ok: failures == 0 && !(args.strict && warnings > 0),
        failures,
        warnings,
        checks,
    };
    let output = match args.format {
        Format::Text => text(&report),
        Format::Json => serde_json::to_string_pretty(&report)?,
    };
    conclude(writeln!(io::stdout(), "{output}").map_err(Into::into))?;
    if !report.ok {
        std::process::exit(UNFIT);
    }
    Ok(())
}

fn check(args: &Args) -> Result<Vec<Check>> {
    let read = start::gather(&args.node)
        .and_then(|(given, strays)| Ok((Config::new(&given, machine())?, strays)));
    let (config, strays) = match read {
        Ok(read) => read,
        Err(error) => {
            let check = Check::ok("configuration", format!("{error:#}"));
            return Ok(vec![
                check.fail_if(true, "correct that, as the other checks depend on it"),
            ]);
        }
    };
    let found = format!(
        "valid, with --shards {} --memory {}",
        config.shards,
        size(config.memory.total_bytes).replace(' ', "")
    );
    let strays = Vec::from_iter(
        strays
            .iter()
            .map(|stray| format!("a node ignores an {stray}")),
    );
    let mut checks =
        vec![Check::ok("configuration", found).warn_if(!strays.is_empty(), strays.join("; "))];
    let needs = Needs::of(&config);
    checks.extend(process::check(&config, &needs)?);
    checks.extend(disk::check(
        &std::path::absolute(&config.data_dir)?,
        &needs,
        args.disk_p99,
    ));
    Ok(checks)
}

fn text(report: &Report) -> String {
    let mut text = String::new();
    for Check {
        name,
        status,
        found,
        fix,
    } in &report.checks
    {
        let status = match status {
            Status::Ok => "ok",
            Status::Warning => "WARNING",
            Status::Failure => "FAILURE",
            Status::Skipped => "skipped",
        };
        text += &format!("{status:9}{name:15}{found}\n");
        text.extend(fix.as_ref().map(|fix| format!("{:24}-> {fix}\n", "")));
    }
    text + match (report.failures, report.warnings) {
        (0, 0) => "\nA node can run here.",
        (0, _) => "\nA node can run here, but mind the warnings.",
        _ => "\nA node would not start here, or not keep running.",
    }
}
