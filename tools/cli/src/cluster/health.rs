//! `cluster health`: one node's verdict, as the exit status.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::Value;

use super::http::{Admin, Call, Unavailable};
use crate::progress::Progress;
use crate::remote::{Remote, counted, parse_timeout, table};

/// However little of the wait is left, a node has this long to answer.
const LAST_CHANCE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Wait up to this long for the node to answer and the cluster to be healthy, such as 5m
    #[arg(long, value_name = "TIME", value_parser = parse_timeout)]
    wait: Option<Duration>,
}

#[derive(Deserialize)]
struct Health {
    healthy: bool,
    answered_by: i32,
    problems: Vec<Problem>,
}

#[derive(Deserialize)]
struct Problem {
    kind: String,
    message: String,
}

pub fn run(remote: &Remote, admin: &Admin, args: &Args) -> Result<()> {
    let (json, health) = match args.wait {
        Some(wait) => wait_for(admin, wait)?,
        None => ask(admin)?,
    };
    let (node, problems) = (health.answered_by, &health.problems);
    remote.print(&json, || {
        let rows = problems
            .iter()
            .map(|p| vec![p.kind.clone(), p.message.clone()]);
        match (health.healthy, problems.is_empty()) {
            (true, true) => format!("Healthy, as node {node} sees it"),
            _ => table(&["PROBLEM", "DETAIL"], rows),
        }
    })?;
    if !health.healthy {
        let count = counted(problems.len(), "problem");
        let waited = (args.wait).map(|wait| format!(" after {}", humantime::format_duration(wait)));
        bail!(
            "the cluster is not healthy{}: node {node} sees {count}",
            waited.unwrap_or_default()
        );
    }
    Ok(())
}

fn ask(admin: &Admin) -> Result<(Value, Health)> {
    let json = admin.ask(Call::Get("/v1/health"))?;
    let health = Health::deserialize(&json)
        .ok()
        .with_context(|| admin.strange())?;
    Ok((json, health))
}

/// The last answer. A node that is starting may give none at first.
fn wait_for(admin: &Admin, wait: Duration) -> Result<(Value, Health)> {
    let (mut progress, deadline) = (Progress::new(), Instant::now() + wait);
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let outcome = ask(&Admin {
            timeout: admin.timeout.min(left.max(LAST_CHANCE)),
            ..admin.clone()
        });
        let obstacle = match &outcome {
            _ if Instant::now() >= deadline => return outcome,
            Ok((_, health)) if !health.healthy => {
                let messages = health.problems.iter().map(|each| each.message.as_str());
                Vec::from_iter(messages).join("; ")
            }
            Err(error) if error.is::<Unavailable>() => error.to_string(),
            _ => return outcome,
        };
        progress.pause(&format!("Waiting: {obstacle}"));
    }
}
