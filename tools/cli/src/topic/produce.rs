//! `topic produce`: standard input to a topic, idempotently and with `acks=all`.
//!
//! Records gather until a request is full or the input pauses, and one request is in flight at a
//! time. So when the command fails, it can say how much of the input is safely stored.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow};
use kafka_protocol::ResponseError;
use millrace_client::{Client, Producer};
use millrace_proto::Timestamp;
use millrace_proto::batch::{BatchBuilder, Codec, HEADER_BYTES};
use millrace_proto::partitioner::partition_of;
use serde_json::json;

use super::input::{Input, find, surprise};
use super::{Separator, check_partition, parse_name, parse_pair};
use crate::remote::{Remote, note};

/// Half of a broker's default limit on a batch, and enough to hide a round trip.
const REQUEST_BYTES: usize = 512 << 10;
/// More than the lengths and deltas of a record or a header take.
const FRAMING_BYTES: usize = 32;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = parse_name)]
    topic: String,
    /// What ends a record; it takes the escapes \n, \r, \t, \0 and \\
    #[arg(long, value_name = "TEXT", default_value = r"\n")]
    delimiter: Separator,
    /// Send the whole input as one record
    #[arg(long, conflicts_with = "delimiter")]
    whole: bool,
    /// The key of every record
    #[arg(long)]
    key: Option<String>,
    /// Take each record's key from before the first TEXT in it
    #[arg(long, value_name = "TEXT", conflicts_with = "key")]
    key_separator: Option<Separator>,
    /// A header for every record
    #[arg(long = "header", value_name = "KEY=VALUE", value_parser = parse_pair)]
    headers: Vec<(String, String)>,
    /// Send everything to this partition [default: by key as Java does, or else each in turn]
    #[arg(long, value_name = "N")]
    partition: Option<i32>,
    /// How to compress the batches
    #[arg(long, default_value = "none")]
    compression: Compression,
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
    let mut sender = Sender::new(remote.connect()?, args)?;
    if io::stdin().is_terminal() {
        note("Type the records, and Ctrl-D to end.");
    }
    let sent = send_input(&mut sender, args);
    let count = sender.stored_count;
    sent.with_context(|| format!("stopped with {count} records stored"))?;
    let summary = json!({ "topic": args.topic, "records": count });
    remote.print(&summary, || {
        format!("Records produced to {}: {count}", args.topic)
    })
}

fn send_input(sender: &mut Sender, args: &Args) -> Result<()> {
    let delimiter = if args.whole {
        &[][..]
    } else {
        &args.delimiter.0
    };
    let mut input = Input::new(io::stdin(), delimiter);
    let mut blank_count = 0u64;
    while let Some((number, record)) = input.next_record()? {
        if number == 1
            && delimiter == b"\n"
            && let Some(warning) = surprise(record)
        {
            note(&format!("warning: {warning}"));
        }
        match &args.key_separator {
            None => sender.push(args.key.as_ref().map(String::as_bytes), record)?,
            Some(Separator(separator)) => match find(record, separator) {
                Some(at) => sender.push(Some(&record[..at]), &record[at + separator.len()..])?,
                None if record.trim_ascii().is_empty() => blank_count += 1,
                None => {
                    sender.flush()?;
                    let separator = separator.escape_ascii();
                    return Err(anyhow!(
                        "record {number} has no key separator \"{separator}\""
                    ));
                }
            },
        }
        if input.would_wait() {
            sender.flush()?;
        }
    }
    if blank_count > 0 {
        note(&format!("Blank lines passed over: {blank_count}"));
    }
    sender.flush()
}

struct Sender<'a> {
    client: Client,
    args: &'a Args,
    producer: Producer,
    headers: Vec<(&'a [u8], Option<&'a [u8]>)>,
    /// The next sequence of each partition.
    sequences: Vec<i32>,
    /// Where records with no key go until the next flush.
    sticky_partition: i32,
    batches: BTreeMap<i32, BatchBuilder>,
    /// No less than what all the batches hold, and within the limit unless it is one record's.
    pending_bytes: usize,
    limit_bytes: usize,
    pending_count: u64,
    stored_count: u64,
}

impl<'a> Sender<'a> {
    fn new(mut client: Client, args: &'a Args) -> Result<Self> {
        let topic = client.topic_or_auto_create(&args.topic)?;
        check_partition(&topic, args.partition)?;
        let settings = match client.topic_settings(&args.topic) {
            // An ACL to write does not let one read the settings.
            Err(error) if error.code() == Some(ResponseError::TopicAuthorizationFailed) => {
                Vec::new()
            }
            outcome => outcome?,
        };
        let topic_limit = settings
            .into_iter()
            .find(|each| each.name == "max.message.bytes");
        let topic_limit = topic_limit.and_then(|setting| setting.value?.parse::<usize>().ok());
        let headers = args.headers.iter();
        Ok(Self {
            producer: client.new_producer()?,
            client,
            args,
            headers: headers
                .map(|(key, value)| (key.as_bytes(), Some(value.as_bytes())))
                .collect(),
            sequences: vec![0; topic.partitions.len()],
            sticky_partition: 0,
            batches: BTreeMap::new(),
            pending_bytes: 0,
            limit_bytes: topic_limit.unwrap_or(usize::MAX).min(REQUEST_BYTES),
            pending_count: 0,
            stored_count: 0,
        })
    }

    fn push(&mut self, key: Option<&[u8]>, value: &[u8]) -> Result<()> {
        let size = |key: &[u8], value: &[u8]| FRAMING_BYTES + key.len() + value.len();
        let headers = self
            .headers
            .iter()
            .map(|(key, value)| size(key, value.unwrap_or_default()));
        let bytes = size(key.unwrap_or_default(), value) + headers.sum::<usize>();
        if HEADER_BYTES + self.pending_bytes + bytes > self.limit_bytes {
            self.flush()?;
        }
        let by_key = key.map(|key| partition_of(key, self.sequences.len()));
        let partition = self
            .args
            .partition
            .or(by_key)
            .unwrap_or(self.sticky_partition);
        let sequence = &mut self.sequences[partition as usize];
        let batch = self.batches.entry(partition).or_insert_with(|| {
            let mut batch = BatchBuilder::new(self.args.compression.into());
            batch.producer(self.producer.id, self.producer.epoch, *sequence);
            batch
        });
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
        batch.push(
            Timestamp(now.as_millis() as i64),
            key,
            Some(value),
            &self.headers,
        );
        *sequence = sequence.checked_add(1).unwrap_or(0);
        self.pending_bytes += bytes;
        self.pending_count += 1;
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if self.batches.is_empty() {
            return Ok(());
        }
        let batches = std::mem::take(&mut self.batches).into_iter();
        let batches = batches.map(|(partition, mut batch)| (partition, batch.finish()));
        match self.client.produce(&self.args.topic, batches.collect()) {
            Ok(_) => {}
            Err(error) if error.code() == Some(ResponseError::MessageTooLarge) => {
                let number = self.stored_count + 1;
                let advice = "a topic's limit is its max.message.bytes";
                return Err(error).context(format!("record {number} is too large ({advice})"));
            }
            Err(error) => {
                let count = self.pending_count;
                return Err(error).context(format!("the next {count} are not confirmed"));
            }
        }
        self.stored_count += self.pending_count;
        (self.pending_bytes, self.pending_count) = (0, 0);
        self.sticky_partition = (self.sticky_partition + 1) % self.sequences.len() as i32;
        Ok(())
    }
}
