//! `millrace cluster`, which works through a node's HTTP port.

mod latency;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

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

#[derive(Deserialize)]
struct Failure {
    error: String,
}

pub fn run(args: &Args) -> Result<()> {
    conclude(match args.command {
        Command::Status => status(args),
        Command::Latency { since_start } => latency::show(args, since_start),
        Command::Decommission { node, no_wait } => decommission(args, node, no_wait),
    })
}

fn status(args: &Args) -> Result<()> {
    let cluster: Cluster = ask(args, STATUS)?;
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
    args.remote.print(&cluster, || {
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

fn decommission(args: &Args, node: i32, no_wait: bool) -> Result<()> {
    let cluster = ask(args, Call::Post(&format!("/v1/nodes/{node}/decommission")))?;
    let mut text = format!("Node {node} is being emptied; see `millrace cluster status`");
    if !no_wait {
        follow(args, node, cluster)?;
        text = format!("Decommissioned node {node}");
    }
    (args.remote).print(&json!({ "node": node, "removed": !no_wait }), || text)
}

fn follow(args: &Args, node: i32, mut cluster: Cluster) -> Result<()> {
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
        match ask(args, STATUS) {
            Ok(newer) => (cluster, heard_at) = (newer, Instant::now()),
            // An empty node exits when it has been removed.
            Err(_) if cluster.answered_by == node && left == 0 => break,
            Err(_) if heard_at.elapsed() < args.remote.timeout => {}
            Err(error) => {
                return Err(error.context("the decommission goes on, but cannot be followed"));
            }
        }
    }
    Ok(())
}

enum Call<'a> {
    Get(&'a str),
    Post(&'a str),
}

fn ask<T: DeserializeOwned>(args: &Args, call: Call<'_>) -> Result<T> {
    let config = ureq::Agent::config_builder()
        .timeout_global(Some(args.remote.timeout))
        .http_status_as_error(false)
        .max_redirects(0)
        .proxy(None);
    let (agent, admin) = (config.build().new_agent(), &args.admin);
    let response = match call {
        Call::Get(path) => agent.get(format!("http://{admin}{path}")).call(),
        Call::Post(path) => (agent.post(format!("http://{admin}{path}")))
            .content_type("application/json")
            .send_empty(),
    };
    let advice = "give a node's HTTP port with --admin";
    let body = response.and_then(|mut response| response.body_mut().read_to_vec());
    let body = body.map_err(|error| anyhow!("cannot ask {admin}: {error}; {advice}"))?;
    if let Ok(Failure { error }) = serde_json::from_slice(&body) {
        bail!("{}", error.replace(char::is_control, " "));
    }
    let answer = serde_json::from_slice(&body).ok();
    answer.with_context(|| format!("{admin} does not answer as Millrace does; {advice}"))
}
