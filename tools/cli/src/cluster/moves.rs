//! `cluster move`: a partition's replicas go to other nodes, while clients carry on.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use millrace_client::{Client, Move};
use millrace_proto::NodeId;
use serde::Serialize;
use serde_json::json;

use super::{STANDSTILL, parse_node};
use crate::confirm::Confirm;
use crate::progress::Progress;
use crate::remote::{Remote, counted, joined, note, table};
use crate::topic::{self, check_partition, parse_name};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Give a partition other replicas, more or fewer
    Start {
        #[command(flatten)]
        subject: Subject,
        /// The nodes that are to have it, the preferred leader first
        #[arg(long, required = true, value_name = "NODE,...", value_delimiter = ',')]
        #[arg(value_parser = parse_node)]
        to: Vec<i32>,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Show the moves under way, those that the cluster makes by itself too
    List,
    /// Send a partition that is moving back to the nodes that it had
    Cancel(Subject),
}

#[derive(clap::Args)]
pub struct Subject {
    #[arg(value_parser = parse_name)]
    topic: String,
    /// The partition's index; a topic that has only one needs none
    #[arg(long, short, value_name = "N")]
    partition: Option<i32>,
    /// Return once it has begun
    #[arg(long)]
    no_wait: bool,
}

#[derive(Serialize)]
struct Row {
    topic: String,
    partition: i32,
    replicas: Vec<i32>,
    adding: Vec<i32>,
    removing: Vec<i32>,
    /// By the new replica that is furthest behind.
    copied_bytes: u64,
    total_bytes: u64,
    /// The nodes of the move that do not answer.
    down: Vec<i32>,
}

pub fn run(remote: &Remote, mut client: Client, command: &Command) -> Result<()> {
    let client = &mut client;
    match command {
        Command::Start {
            subject,
            to,
            confirm,
        } => start(remote, client, subject, to, confirm),
        Command::List => list(remote, client),
        Command::Cancel(subject) => cancel(remote, client, subject),
    }
}

fn start(
    remote: &Remote,
    client: &mut Client,
    subject: &Subject,
    to: &[i32],
    confirm: &Confirm,
) -> Result<()> {
    let (name, to) = (
        &subject.topic,
        Vec::from_iter(to.iter().copied().map(NodeId)),
    );
    let (index, old) = subject.find(client)?;
    if to.len() < old.len() {
        confirm.ask(&format!(
            "leave partition {index} of topic {name:?} with {} in place of {}",
            counted(to.len(), "replica"),
            old.len()
        ))?;
    }
    client.reassign(name, index, Some(&to))?;
    let live = client.live_nodes()?;
    for node in to.iter().filter(|n| !live.contains(n) && !old.contains(n)) {
        note(&format!(
            "warning: node {node} is down, and the move waits for it"
        ));
    }
    if !subject.no_wait {
        follow(client, name, index)?;
        let reached = subject.find(client)?.1;
        ensure!(
            reached == to,
            "the move was cancelled or replaced, and the partition is on {}",
            joined(&reached)
        );
    }
    subject.print(remote, index, &to)
}

fn cancel(remote: &Remote, client: &mut Client, subject: &Subject) -> Result<()> {
    let (name, index) = (&subject.topic, subject.find(client)?.0);
    ensure!(
        moving(client, name, index)?.is_some(),
        "partition {index} of topic {name:?} is not moving; see `millrace cluster move list`"
    );
    client.reassign(name, index, None)?;
    if !subject.no_wait {
        follow(client, name, index)?;
    }
    let nodes = match moving(client, name, index)? {
        Some(back) => back.replicas,
        None => subject.find(client)?.1,
    };
    subject.print(remote, index, &nodes)
}

fn list(remote: &Remote, client: &mut Client) -> Result<()> {
    let moves = client.moves()?;
    let rows = measure(client, &moves)?;
    let row = |row: &Row| {
        let size = |bytes| HumanBytes(bytes).to_string().replace(' ', "");
        vec![
            row.topic.clone(),
            row.partition.to_string(),
            joined(&row.replicas),
            joined(&row.adding),
            joined(&row.removing),
            size(row.copied_bytes),
            size(row.total_bytes),
            joined(&row.down),
        ]
    };
    let header = [
        "TOPIC",
        "PARTITION",
        "REPLICAS",
        "ADDING",
        "REMOVING",
        "COPIED",
        "SIZE",
        "DOWN",
    ];
    remote.print(&rows, || table(&header, rows.iter().map(row)))
}

impl Subject {
    /// The partition's index, and its nodes.
    fn find(&self, client: &mut Client) -> Result<(i32, Vec<NodeId>)> {
        let mut topic = topic::find(client, &self.topic)?;
        let count = topic.partitions.len();
        let index = self
            .partition
            .or((count == 1).then_some(0))
            .with_context(|| {
                format!(
                    "topic {:?} has {count} partitions; choose one with --partition",
                    self.topic
                )
            })?;
        check_partition(&topic, Some(index))?;
        Ok((index, topic.partitions.swap_remove(index as usize).replicas))
    }

    fn print(&self, remote: &Remote, index: i32, nodes: &[NodeId]) -> Result<()> {
        let (topic, nodes) = (&self.topic, numbers(nodes));
        let json =
            json!({ "topic": topic, "partition": index, "replicas": nodes, "done": !self.no_wait });
        remote.print(&json, || {
            let (subject, nodes) = (
                format!("Partition {index} of topic {topic:?}"),
                joined(&nodes),
            );
            match self.no_wait {
                true => format!("{subject} is moving to {nodes}; see `millrace cluster move list`"),
                false => format!("{subject} is on {nodes}"),
            }
        })
    }
}

fn moving(client: &mut Client, topic: &str, index: i32) -> Result<Option<Move>> {
    let mut moves = client.moves()?.into_iter();
    Ok(moves.find(|each| each.topic == topic && each.partition == index))
}

fn follow(client: &mut Client, topic: &str, index: i32) -> Result<()> {
    let lost = "the move goes on, but cannot be followed";
    let (mut progress, mut has_advised) = (Progress::new(), false);
    while let Some(found) = moving(client, topic, index).context(lost)? {
        let row = measure(client, &[found]).context(lost)?.remove(0);
        let (copied, total) = (HumanBytes(row.copied_bytes), HumanBytes(row.total_bytes));
        let state = match row.adding.is_empty() {
            true => "changing its members".to_owned(),
            false => format!("{copied} of {total} copied"),
        };
        let down = (!row.down.is_empty()).then(|| format!(" (down: {})", joined(&row.down)));
        progress.pause(&format!(
            "Partition {index} of {topic}: {state}{}",
            down.unwrap_or_default()
        ));
        if progress.standstill() >= STANDSTILL && !std::mem::replace(&mut has_advised, true) {
            progress.note(&format!(
                "It has not moved for {STANDSTILL:?}; see `millrace cluster health`. Ctrl-C leaves it going, and \
                 `millrace cluster move cancel {topic} --partition {index}` ends it"
            ));
        }
    }
    Ok(())
}

fn measure(client: &mut Client, moves: &[Move]) -> Result<Vec<Row>> {
    let nodes_of = |each: &Move| [&each.replicas[..], &each.removing[..]].concat();
    let (live, mut sizes) = (client.live_nodes()?, BTreeMap::new());
    for node in BTreeSet::from_iter(moves.iter().flat_map(nodes_of)) {
        if live.contains(&node)
            && let Ok(bytes) = client.replica_bytes(node, moves)
        {
            sizes.insert(node, bytes);
        }
    }
    let row = |each: &Move| {
        let key = (each.topic.clone(), each.partition);
        let size = |node: &NodeId| {
            sizes
                .get(node)
                .and_then(|all| all.get(&key))
                .map_or(0, |&bytes| bytes)
        };
        let mut nodes = nodes_of(each);
        let total_bytes = nodes.iter().map(size).max().unwrap_or(0);
        nodes.retain(|node| !sizes.contains_key(node));
        Row {
            topic: each.topic.clone(),
            partition: each.partition,
            replicas: numbers(&each.replicas),
            adding: numbers(&each.adding),
            removing: numbers(&each.removing),
            copied_bytes: each.adding.iter().map(size).min().unwrap_or(total_bytes),
            total_bytes,
            down: numbers(&nodes),
        }
    };
    Ok(moves.iter().map(row).collect())
}

fn numbers(nodes: &[NodeId]) -> Vec<i32> {
    nodes.iter().map(|node| node.0).collect()
}
