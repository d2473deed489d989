//! `millrace cluster`, which works through a node's HTTP port.

mod http;
mod latency;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::http::{Admin, Call};
use crate::remote::{Remote, conclude, note, parse_address, table};

const STATUS: Call<'_> = Call::Get("/v1/cluster");
const POLL: Duration = Duration::from_millis(250);
/// With no progress for this long, it says what may be in the way.
const STANDSTILL: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: Remote,
    /// The HTTP port of any of the cluster's nodes
    #[arg(long, global = true, value_name = "HOST:PORT")]
    #[arg(default_value = "127.0.0.1:9644", value_parser = parse_address)]
    admin: String,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the nodes, and the partitions that are not at rest
    Status,
    /// Show where the node's produce requests spend their time
    Latency {
        /// Cover all since the node started, not just the last one to two minutes
        #[arg(long)]
        since_start: bool,
    },
    /// Move a node's replicas to the others, and remove it for good
    Decommission {
        /// The node's id
        #[arg(value_parser = clap::value_parser!(i32).range(0..))]
        node: i32,
        /// Return once it has begun
        #[arg(long)]
        no_wait: bool,
    },
}

#[derive(Deserialize, Serialize)]
struct Cluster {
    cluster_id: String,
    answered_by: i32,
    metadata_leader: Option<i32>,
    nodes: Vec<Node>,
    partitions: usize,
    leaderless: usize,
    under_replicated: usize,
    moving: usize,
}

#[derive(Deserialize, Serialize)]
struct Node {
    id: i32,
    host: String,
    port: u16,
    peer: Option<String>,
    rack: Option<String>,
    live: bool,
    state: String,
    replicas: usize,
    leaders: usize,
}

pub fn run(args: &Args) -> Result<()> {
    let remote = &args.remote;
    let admin = &Admin {
        address: args.admin.clone(),
        timeout: remote.timeout,
        security: remote.credentials.load()?,
    };
    conclude(match args.command {
        Command::Status => status(remote, admin),
        Command::Latency { since_start } => latency::show(remote, admin, since_start),
        Command::Decommission { node, no_wait } => decommission(remote, admin, node, no_wait),
    })
}

fn status(remote: &Remote, admin: &Admin) -> Result<()> {
    let cluster: Cluster = admin.ask(STATUS)?;
    let row = |node: &Node| {
        vec![
            node.id.to_string(),
            format!("{}:{}", node.host.escape_debug(), node.port),
            (node.rack.as_ref()).map_or("-".to_owned(), |rack| rack.escape_debug().to_string()),
            if node.live { "up" } else { "down" }.to_owned(),
            node.state.clone(),
            node.replicas.to_string(),
            node.leaders.to_string(),
        ]
    };
    let header = [
        "NODE", "ADDRESS", "RACK", "STATUS", "STATE", "REPLICAS", "LEADERS",
    ];
    remote.print(&cluster, || {
        format!(
            "Cluster {} (metadata leader: {})\nPartitions: {} (leaderless: {}, under-replicated: {}, moving: {})\n\n{}",
            cluster.cluster_id,
            (cluster.metadata_leader).map_or("none".to_owned(), |node| node.to_string()),
            cluster.partitions,
            cluster.leaderless,
            cluster.under_replicated,
            cluster.moving,
            table(&header, cluster.nodes.iter().map(row)),
        )
    })
}

fn decommission(remote: &Remote, admin: &Admin, node: i32, no_wait: bool) -> Result<()> {
    let cluster = admin.ask(Call::Post(&format!("/v1/nodes/{node}/decommission")))?;
    let mut text = format!("Node {node} is being emptied; see `millrace cluster status`");
    if !no_wait {
        follow(admin, node, cluster)?;
        text = format!("Decommissioned node {node}");
    }
    remote.print(&json!({ "node": node, "removed": !no_wait }), || text)
}

fn follow(admin: &Admin, node: i32, mut cluster: Cluster) -> Result<()> {
    let replicas = |cluster: &Cluster| Some(cluster.nodes.iter().find(|n| n.id == node)?.replicas);
    let total = replicas(&cluster).unwrap_or(0);
    let (mut shown, mut shown_at, mut heard_at) = (None, Instant::now(), Instant::now());
    while let Some(left) = replicas(&cluster) {
        if shown.replace(left) != Some(left) {
            note(&format!(
                "Node {node}: {} of {total} replicas moved",
                total.saturating_sub(left)
            ));
            shown_at = Instant::now();
        } else if shown_at.elapsed() >= STANDSTILL {
            let down = cluster.nodes.iter().filter(|node| !node.live).count();
            note(&format!(
                "Node {node}: {left} replicas left (moving: {}, leaderless: {}, nodes down: {down})",
                cluster.moving, cluster.leaderless
            ));
            shown_at = Instant::now();
        }
        thread::sleep(POLL);
        match admin.ask(STATUS) {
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
