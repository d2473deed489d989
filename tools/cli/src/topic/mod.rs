//! `millrace topic`: topics and their records, on any Kafka broker.

mod admin;
mod consume;
mod input;
mod produce;

use anyhow::{Result, ensure};
use millrace_client::Topic;

use crate::remote::{Remote, conclude};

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
    /// Delete a topic and its records
    Delete {
        #[arg(value_parser = parse_name)]
        topic: String,
    },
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
        Command::Delete { topic } => admin::delete(remote, topic),
        Command::Produce(args) => produce::run(remote, args),
        Command::Consume(args) => consume::run(remote, args),
    })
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
