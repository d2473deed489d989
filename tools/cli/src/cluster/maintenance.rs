//! `cluster maintenance`: takes a node's leadership away before it is stopped, and gives it back.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::http::{Admin, Call, Unavailable};
use super::parse_node;
use crate::progress::Progress;
use crate::remote::{Remote, counted, note};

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
}

pub fn run(remote: &Remote, admin: &Admin, command: &Command) -> Result<()> {
    let (Command::Enable { node, .. } | Command::Disable { node } | Command::Status { node }) =
        *command;
    let path = format!("/v1/nodes/{node}/maintenance");
    let report: Report = match command {
        Command::Enable { no_wait: true, .. } => admin.ask(Call::Put(&path, ""))?,
        Command::Enable { .. } => follow(admin, &path, admin.ask(Call::Put(&path, ""))?)?,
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
