//! `cluster decommission`: begins to empty a node, and follows that until the node is gone.

use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::json;

use super::http::{Admin, Call};
use super::status::Cluster;
use super::{STANDSTILL, parse_node};
use crate::confirm::Confirm;
use crate::progress::Progress;
use crate::remote::{Remote, counted};

#[derive(clap::Args)]
pub struct Args {
    /// The node's id
    #[arg(value_parser = parse_node)]
    node: i32,
    /// Return once it has begun
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    confirm: Confirm,
}

pub fn run(remote: &Remote, admin: &Admin, args: &Args) -> Result<()> {
    let (node, cluster) = (args.node, Cluster::ask(admin)?);
    let found = cluster.node(node);
    let found =
        found.with_context(|| format!("there is no node {node}; see `millrace cluster status`"))?;
    args.confirm.ask(&format!(
        "move the {} of node {node} ({}) to the others, and remove it for good",
        counted(found.replicas, "replica"),
        found.address()
    ))?;
    let cluster = admin.ask(Call::Post(&format!("/v1/nodes/{node}/decommission")))?;
    let mut text = format!("Node {node} is being emptied; see `millrace cluster status`");
    if !args.no_wait {
        follow(admin, node, cluster)?;
        text = format!("Decommissioned node {node}");
    }
    remote.print(&json!({ "node": node, "removed": !args.no_wait }), || text)
}

fn follow(admin: &Admin, node: i32, mut cluster: Cluster) -> Result<()> {
    let replicas = |cluster: &Cluster| Some(cluster.node(node)?.replicas);
    let total = replicas(&cluster).unwrap_or(0);
    let (mut progress, mut heard_at, mut told_at) =
        (Progress::new(), Instant::now(), Instant::now());
    while let Some(left) = replicas(&cluster) {
        let moved = total.saturating_sub(left);
        progress.pause(&format!("Node {node}: {moved} of {total} replicas moved"));
        if progress.standstill().min(told_at.elapsed()) >= STANDSTILL {
            let down = cluster.nodes.iter().filter(|node| !node.live).count();
            progress.note(&format!(
                "Node {node}: {left} replicas left (moving: {}, leaderless: {}, nodes down: {down}); see `millrace cluster move list`",
                cluster.moving, cluster.leaderless
            ));
            told_at = Instant::now();
        }
        match Cluster::ask(admin) {
            Ok(newer) => (cluster, heard_at) = (newer, Instant::now()),
            // An empty node exits when it has been removed.
            Err(_) if cluster.answered_by == node && left == 0 => break,
            Err(_) if heard_at.elapsed() < admin.timeout => {}
            Err(error) => {
                return Err(error.context("the decommission goes on, but cannot be followed"));
            }
        }
    }
    Ok(())
}
