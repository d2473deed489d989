//! `topic produce`: standard input to a topic, as lines of text or of JSON.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::ResponseError::UnknownTopicOrPartition;
use millrace_client::{Client, Topic};
use millrace_proto::batch::Codec;
use serde_json::json;

use super::input::{Input, find, surprise};
use super::sender::{Header, Outgoing, Sender};
use super::{Separator, check_partition, nearest_hint, parse_name, parse_pair};
use crate::remote::{Format, Remote, note};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = parse_name)]
    topic: String,
    /// With json, each line is a record as `consume --format json` prints it
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    input_format: Format,
    /// In JSON input, pass over these fields, and choose them as for text
    #[arg(long, value_name = "FIELD,...", value_delimiter = ',')]
    ignore: Vec<Field>,
    /// What ends a record; it takes the escapes \n, \r, \t, \0 and \\
    #[arg(long, value_name = "TEXT", default_value = r"\n")]
    delimiter: Separator,
    /// Send the whole input as one record
    #[arg(long, conflicts_with = "delimiter")]
    whole: bool,
    /// The key of every record
    #[arg(long, short)]
    key: Option<String>,
    /// Take each record's key from before the first TEXT in it
    #[arg(long, value_name = "TEXT", conflicts_with = "key")]
    key_separator: Option<Separator>,
    /// Send an empty value as null, which deletes its key from a compacted topic
    #[arg(long)]
    tombstone: bool,
    /// A header for every record
    #[arg(long = "header", short = 'H', value_name = "KEY=VALUE", value_parser = parse_pair)]
    headers: Vec<(String, String)>,
    /// Send everything to this partition [default: by key as Java does, or else each in turn]
    #[arg(long, short, value_name = "N")]
    partition: Option<i32>,
    /// How to compress the batches
    #[arg(long, default_value = "none")]
    compression: Compression,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Field {
    Partition,
    Timestamp,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Compression {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl From<Compression> for Codec {
    fn from(compression: Compression) -> Self {
        match compression {
            Compression::None => Self::None,
            Compression::Gzip => Self::Gzip,
            Compression::Snappy => Self::Snappy,
            Compression::Lz4 => Self::Lz4,
            Compression::Zstd => Self::Zstd,
        }
    }
}

pub fn run(remote: &Remote, args: &Args) -> Result<()> {
    match args.input_format {
        Format::Text => ensure!(
            args.ignore.is_empty(),
            "--ignore is for --input-format json"
        ),
        Format::Json => ensure!(
            args.key.is_none() && args.key_separator.is_none() && !args.tombstone,
            "--key, --key-separator and --tombstone are for text; in JSON, each record has its own key and value"
        ),
    }
    let mut client = remote.connect()?;
    let topic = find_or_create(&mut client, &args.topic)?;
    check_partition(&topic, args.partition)?;
    let mut sender = Sender::new(client, topic, args.compression.into())?;
    if io::stdin().is_terminal() {
        note("Type the records, and Ctrl-D to end.");
    }
    let read = send_input(&mut sender, args);
    // What came before a bad record is stored, so the count says where to go on from.
    let sent = sender.flush().and(read);
    let count = sender.stored_count;
    drop(sender);
    sent.with_context(|| format!("stopped with {count} records stored"))?;
    let summary = json!({ "topic": args.topic, "records": count });
    remote.print(&summary, || {
        format!("Records produced to {}: {count}", args.topic)
    })
}

fn find_or_create(client: &mut Client, name: &str) -> Result<Topic> {
    let hint = match client.topic(name) {
        Ok(topic) => return Ok(topic),
        Err(error) if error.code() == Some(UnknownTopicOrPartition) => nearest_hint(client, name),
        Err(_) => String::new(),
    };
    if !hint.is_empty() {
        note(&format!("warning: topic {name:?} is new{hint}"));
    }
    Ok(client.topic_or_auto_create(name)?)
}

fn send_input(sender: &mut Sender, args: &Args) -> Result<()> {
    let delimiter = if args.whole {
        &[][..]
    } else {
        &args.delimiter.0
    };
    let headers = args.headers.iter();
    let headers =
        Vec::from_iter(headers.map(|(key, value)| (key.as_bytes(), Some(value.as_bytes()))));
    let mut input = Input::new(io::stdin(), delimiter);
    let mut blank_count = 0u64;
    while let Some((number, line)) = input.next_record()? {
        let is_sent = match args.input_format {
            Format::Text => send_text(sender, args, &headers, number, line)?,
            Format::Json => send_json(sender, args, &headers, number, line)?,
        };
        blank_count += u64::from(!is_sent);
        if input.would_wait() {
            sender.flush()?;
        }
    }
    if blank_count > 0 {
        sender.note(&format!("Blank lines passed over: {blank_count}"));
    }
    Ok(())
}

/// False for a blank line that cannot be a record.
fn send_text(
    sender: &mut Sender,
    args: &Args,
    headers: &[Header<'_>],
    number: u64,
    line: &[u8],
) -> Result<bool> {
    if number == 1
        && !args.whole
        && args.delimiter.0 == b"\n"
        && let Some(warning) = surprise(line)
    {
        sender.note(&format!("warning: {warning}"));
    }
    let (key, value) = match &args.key_separator {
        None => (args.key.as_ref().map(String::as_bytes), line),
        Some(Separator(separator)) => match find(line, separator) {
            Some(at) => (Some(&line[..at]), &line[at + separator.len()..]),
            None if line.trim_ascii().is_empty() => return Ok(false),
            None => bail!(
                "record {number} has no key separator \"{}\"",
                separator.escape_ascii()
            ),
        },
    };
    sender.push(&Outgoing {
        key,
        value: Some(value).filter(|value| !(args.tombstone && value.is_empty())),
        headers,
        partition: args.partition,
        timestamp: None,
    })?;
    Ok(true)
}

/// False for a blank line.
fn send_json(
    sender: &mut Sender,
    args: &Args,
    headers: &[Header<'_>],
    number: u64,
    line: &[u8],
) -> Result<bool> {
    let Some(record) = super::json::read(line).with_context(|| format!("line {number}"))? else {
        return Ok(false);
    };
    let keeps = |field| !args.ignore.contains(&field);
    let partition = args
        .partition
        .or(record.partition.filter(|_| keeps(Field::Partition)));
    if let Err(error) = check_partition(&sender.topic, partition) {
        bail!("line {number}: {error}; add --ignore partition to choose by key");
    }
    let own = record.headers.iter();
    let own = own.map(|(key, value)| (key.as_slice(), value.as_deref()));
    sender.push(&Outgoing {
        key: record.key.as_deref(),
        value: record.value.as_deref(),
        headers: &Vec::from_iter(own.chain(headers.iter().copied())),
        partition,
        timestamp: record.timestamp.filter(|_| keeps(Field::Timestamp)),
    })?;
    Ok(true)
}
