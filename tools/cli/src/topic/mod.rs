//! `millrace topic`: topics and their records, on any Kafka broker.

mod admin;
mod config;
mod consume;
mod decode;
mod input;
mod json;
mod printer;
mod produce;
mod restore;
mod sender;
mod trim;

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use kafka_protocol::ResponseError::UnknownTopicOrPartition;
use millrace_client::{Client, Topic};

use crate::confirm::Confirm;
use crate::remote::{Remote, conclude};
use crate::suggest::hint;

/// Kafka's limit.
const MAX_NAME_BYTES: usize = 249;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create a topic
    Create(admin::Create),
    /// List the topics
    List {
        /// Include the broker's own topics
        #[arg(long)]
        internal: bool,
    },
    /// Show a topic's partitions, offsets and settings
    Describe {
        #[arg(value_parser = parse_name)]
        topic: String,
    },
    /// Show and change a topic's settings
    #[command(subcommand, alias = "configs")]
    Config(config::Command),
    /// Give a topic more partitions
    AddPartitions(admin::AddPartitions),
    /// Delete the records before an offset or a time
    Trim(trim::Args),
    /// Delete a topic and its records
    Delete {
        #[arg(value_parser = parse_name)]
        topic: String,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Make a tiered topic again from the remote store alone
    Restore(restore::Args),
    /// Send standard input, a record for each line
    Produce(produce::Args),
    /// Print a topic's records
    Consume(consume::Args),
}

pub fn run(args: &Args) -> Result<()> {
    let remote = &args.remote;
    conclude(match &args.command {
        Command::Create(args) => admin::create(remote, args),
        Command::List { internal } => admin::list(remote, *internal),
        Command::Describe { topic } => admin::describe(remote, topic),
        Command::Config(command) => config::run(remote, command),
        Command::AddPartitions(args) => admin::add_partitions(remote, args),
        Command::Trim(args) => trim::run(remote, args),
        Command::Delete { topic, confirm } => admin::delete(remote, topic, confirm),
        Command::Restore(args) => restore::run(remote, args),
        Command::Produce(args) => produce::run(remote, args),
        Command::Consume(args) => consume::run(remote, args),
    })
}

/// A topic that must exist.
pub fn find(client: &mut Client, name: &str) -> Result<Topic> {
    match client.topic(name) {
        Err(error) if error.code() == Some(UnknownTopicOrPartition) => bail!(
            "topic {name:?} does not exist{}; see `millrace topic list`, or make it with `millrace topic create`",
            nearest_hint(client, name)
        ),
        outcome => Ok(outcome?),
    }
}

fn nearest_hint(client: &mut Client, name: &str) -> String {
    let topics = client.topics().unwrap_or_default();
    let others = topics.iter().map(|topic| &topic.name);
    hint(name, others.filter(|other| *other != name))
}

/// The indexes of those that have a leader.
pub fn led_partitions(topic: &Topic) -> Vec<i32> {
    let all = (0..).zip(&topic.partitions);
    all.filter_map(|(index, each)| each.leader.map(|_| index))
        .collect()
}

#[derive(clap::Args)]
pub struct Partitions {
    /// Only these partitions [default: all]
    #[arg(long, short, value_name = "N,...", value_delimiter = ',')]
    partition: Vec<i32>,
}

impl Partitions {
    /// In order, and each once.
    pub fn of(&self, topic: &Topic) -> Result<Vec<i32>> {
        for &index in &self.partition {
            check_partition(topic, Some(index))?;
        }
        Ok(match self.partition.is_empty() {
            true => (0..).take(topic.partitions.len()).collect(),
            false => BTreeSet::from_iter(&self.partition)
                .into_iter()
                .copied()
                .collect(),
        })
    }
}

pub fn parse_name(text: &str) -> Result<String, &'static str> {
    let legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let legal = (1..=MAX_NAME_BYTES).contains(&text.len()) && text.chars().all(legal);
    if !legal || text == "." || text == ".." {
        return Err("a name is 1 to 249 ASCII letters, digits, '.', '_' or '-', and not . or ..");
    }
    Ok(text.to_owned())
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("give KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// Bytes that stand between records, or between a key and its value. Never empty.
#[derive(Clone, Debug)]
struct Separator(Vec<u8>);

impl std::str::FromStr for Separator {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut input = text.bytes();
        let mut bytes = Vec::new();
        while let Some(byte) = input.next() {
            bytes.push(match (byte == b'\\').then(|| input.next()) {
                None => byte,
                Some(Some(b'n')) => b'\n',
                Some(Some(b'r')) => b'\r',
                Some(Some(b't')) => b'\t',
                Some(Some(b'0')) => 0,
                Some(Some(b'\\')) => b'\\',
                Some(_) => return Err(r"the escapes are \n, \r, \t, \0 and \\"),
            });
        }
        (!bytes.is_empty())
            .then_some(Self(bytes))
            .ok_or("it cannot be empty")
    }
}

pub fn check_partition(topic: &Topic, partition: Option<i32>) -> Result<()> {
    let (name, count) = (&topic.name, topic.partitions.len() as i32);
    let index = partition.unwrap_or(0);
    ensure!(
        (0..count).contains(&index),
        "topic {name:?} has no partition {index}: its partitions are 0 to {}",
        count - 1
    );
    Ok(())
}
