//! `cluster maintenance`: takes a node's leadership away before it is stopped, and gives it back.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::http::{Admin, Call, Unavailable};
use super::parse_node;
use crate::progress::Progress;
use crate::remote::{Remote, counted, note};

/// A new leader counts no follower as in sync until that has answered it. One that takes longer
/// than this is really behind.
const CATCH_UP: Duration = Duration::from_secs(5);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Have a node hand over all that it leads, and take none back, even after a restart
    Enable {
        /// The node's id
        #[arg(value_parser = parse_node)]
        node: i32,
        /// Return once it has begun
        #[arg(long)]
        no_wait: bool,
    },
    /// Let the node lead again
    Disable {
        /// The node's id
        #[arg(value_parser = parse_node)]
        node: i32,
    },
    /// Show what a node has yet to hand over, and what would stop with it
    Status {
        /// The node's id
        #[arg(value_parser = parse_node)]
        node: i32,
    },
}

#[derive(Deserialize, Serialize)]
struct Report {
    node: i32,
    maintenance: bool,
    to_hand_over: usize,
    metadata_handed_over: bool,
    sole_replicas: usize,
    needed_for_majority: usize,
    needed_by_topics: Vec<String>,
    catching_up: usize,
}

pub fn run(remote: &Remote, admin: &Admin, command: &Command) -> Result<()> {
    let (Command::Enable { node, .. } | Command::Disable { node } | Command::Status { node }) =
        *command;
    let path = format!("/v1/nodes/{node}/maintenance");
    let report: Report = match command {
        Command::Enable { no_wait: true, .. } => admin.ask(Call::Put(&path, ""))?,
        Command::Enable { .. } => {
            let report = follow(admin, &path, admin.ask(Call::Put(&path, ""))?)?;
            settle(report, CATCH_UP, || admin.ask(Call::Get(&path)))
        }
        Command::Disable { .. } => admin.ask(Call::Delete(&path))?,
        Command::Status { .. } => admin.ask(Call::Get(&path))?,
    };
    remote.print(&report, || report.text())?;
    if !matches!(command, Command::Disable { .. }) && report.needed_for_majority > 0 {
        note(&format!(
            "warning: stopping node {node} now would stop {}, with too few other replicas in sync \
             (topics include {}); it takes three replicas to spare one, and `millrace cluster move start` adds them",
            counted(report.needed_for_majority, "partition"),
            report.needed_by_topics.join(", ")
        ));
    }
    Ok(())
}

fn follow(admin: &Admin, path: &str, mut report: Report) -> Result<Report> {
    let (mut progress, node, mut heard_at) = (Progress::new(), report.node, Instant::now());
    while let Some(left) = report.left() {
        progress.pause(&format!("Node {node}: {left} to hand over"));
        match admin.ask(Call::Get(path)) {
            Ok(newer) => (report, heard_at) = (newer, Instant::now()),
            Err(error) if error.is::<Unavailable>() && heard_at.elapsed() < admin.timeout => {
                continue;
            }
            Err(error) => {
                return Err(error.context("the hand-over goes on, but cannot be followed"));
            }
        }
        ensure!(
            report.maintenance,
            "someone else has ended the maintenance of node {node}"
        );
        ensure!(
            progress.standstill() < admin.timeout || report.left().is_none(),
            "node {node} is in maintenance, but still has {left} to hand over, as no other replica \
             is in sync and fit to lead; see `millrace cluster health`, and run this again to go on waiting"
        );
    }
    Ok(report)
}

/// Waits while the new leaders' followers come into sync, so that the warning is about the rest.
fn settle(
    mut report: Report,
    patience: Duration,
    mut ask: impl FnMut() -> Result<Report>,
) -> Report {
    let (mut progress, mut least) = (Progress::new(), report.catching_up);
    while report.catching_up > 0 {
        // A count that goes up and down is no progress.
        least = least.min(report.catching_up);
        let left = counted(least, "partition");
        progress.pause(&format!("Node {}: {left} to come into sync", report.node));
        // The hand-over has ended, so the last report stands if there is no newer.
        let Ok(newer) = ask() else { break };
        report = newer;
        if progress.standstill() >= patience {
            break;
        }
    }
    report
}

impl Report {
    fn left(&self) -> Option<String> {
        let partitions = counted(self.to_hand_over, "partition");
        match (self.to_hand_over, self.metadata_handed_over) {
            (0, true) => None,
            (0, false) => Some("the metadata".to_owned()),
            (_, true) => Some(partitions),
            (_, false) => Some(format!("{partitions} and the metadata")),
        }
    }

    fn text(&self) -> String {
        let node = self.node;
        match (self.left(), self.sole_replicas) {
            _ if !self.maintenance => format!("Node {node} is not in maintenance"),
            (Some(left), _) => {
                format!("Node {node} is in maintenance, with {left} yet to hand over")
            }
            (None, 0) => format!("Node {node} is in maintenance, and leads nothing"),
            (None, count) => format!(
                "Node {node} is in maintenance, and leads only the {} with no other replica",
                counted(count, "partition")
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use anyhow::Context;

    use super::*;

    /// How many partitions the warning is about, if the reports have these counts catching up.
    fn needed(counts: &[usize], patience: Duration) -> usize {
        let mut reports = counts.iter().map(|&catching_up| Report {
            node: 1,
            maintenance: true,
            to_hand_over: 0,
            metadata_handed_over: true,
            sole_replicas: 1,
            needed_for_majority: 1 + catching_up,
            needed_by_topics: Vec::new(),
            catching_up,
        });
        let first = reports.next().unwrap();
        settle(first, patience, || reports.next().context("no reply")).needed_for_majority
    }

    #[test]
    fn the_warning_waits_for_followers_that_are_only_catching_up() {
        assert_eq!(needed(&[2, 2, 1, 0, 9], Duration::MAX), 1);
        assert_eq!(needed(&[0, 9], Duration::MAX), 1);
        assert_eq!(needed(&[2, 2, 0], Duration::ZERO), 3, "they stay behind");
        assert_eq!(needed(&[2, 1], Duration::MAX), 2, "the node goes silent");
    }
}
