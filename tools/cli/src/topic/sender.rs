//! Sends records idempotently and with `acks=all`.
//!
//! They gather until a request is full or the input pauses, and one request is in flight at a
//! time. So when the command fails, it can say how much of the input is safely stored.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use kafka_protocol::ResponseError;
use millrace_client::{Client, Producer, Topic};
use millrace_proto::Timestamp;
use millrace_proto::batch::{BatchBuilder, Codec, HEADER_BYTES};
use millrace_proto::partitioner::partition_of;

use crate::position::now;
use crate::progress::Progress;
use crate::remote::note;

/// Half of a broker's default limit on a batch, and enough to hide a round trip.
const REQUEST_BYTES: usize = 512 << 10;
/// More than the lengths and deltas of a record or a header take.
const FRAMING_BYTES: usize = 32;

pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

pub struct Outgoing<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
    /// One that the topic has. Without it, the key chooses.
    pub partition: Option<i32>,
    pub timestamp: Option<Timestamp>,
}

pub struct Sender {
    client: Client,
    pub topic: Topic,
    codec: Codec,
    producer: Producer,
    /// None while someone types.
    progress: Option<Progress>,
    /// The next sequence of each partition.
    sequences: Vec<i32>,
    /// Where records with no key go until the next flush.
    sticky_partition: i32,
    batches: BTreeMap<i32, BatchBuilder>,
    /// No less than what all the batches hold, and within the limit unless it is one record's.
    pending_bytes: usize,
    limit_bytes: usize,
    pending_count: u64,
    pub stored_count: u64,
}

impl Sender {
    pub fn new(mut client: Client, topic: Topic, codec: Codec) -> Result<Self> {
        let settings = match client.topic_settings(&topic.name) {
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
        Ok(Self {
            producer: client.new_producer()?,
            client,
            codec,
            progress: (!io::stdin().is_terminal()).then(Progress::new),
            sequences: vec![0; topic.partitions.len()],
            sticky_partition: 0,
            batches: BTreeMap::new(),
            pending_bytes: 0,
            limit_bytes: topic_limit.unwrap_or(usize::MAX).min(REQUEST_BYTES),
            pending_count: 0,
            stored_count: 0,
            topic,
        })
    }

    pub fn push(&mut self, record: &Outgoing<'_>) -> Result<()> {
        let &Outgoing {
            key,
            value,
            headers,
            ..
        } = record;
        let size = |key: &[u8], value: Option<&[u8]>| {
            FRAMING_BYTES + key.len() + value.map_or(0, <[u8]>::len)
        };
        let header_bytes = headers.iter().map(|&(key, value)| size(key, value));
        let bytes = size(key.unwrap_or_default(), value) + header_bytes.sum::<usize>();
        if HEADER_BYTES + self.pending_bytes + bytes > self.limit_bytes {
            self.flush()?;
        }
        let by_key = key.map(|key| partition_of(key, self.sequences.len()));
        let partition = record.partition.or(by_key).unwrap_or(self.sticky_partition);
        let sequence = &mut self.sequences[partition as usize];
        let batch = self.batches.entry(partition).or_insert_with(|| {
            let mut batch = BatchBuilder::new(self.codec);
            batch.producer(self.producer.id, self.producer.epoch, *sequence);
            batch
        });
        batch.push(record.timestamp.unwrap_or_else(now), key, value, headers);
        *sequence = sequence.checked_add(1).unwrap_or(0);
        self.pending_bytes += bytes;
        self.pending_count += 1;
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.batches.is_empty() {
            return Ok(());
        }
        let batches = std::mem::take(&mut self.batches).into_iter();
        let batches = batches.map(|(partition, mut batch)| (partition, batch.finish()));
        match self.client.produce(&self.topic.name, batches.collect()) {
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
        if let Some(progress) = &mut self.progress {
            progress.show(&format!("{} records stored", self.stored_count));
        }
        Ok(())
    }

    /// A line on standard error that does not run into the progress.
    pub fn note(&self, text: &str) {
        match &self.progress {
            Some(progress) => progress.note(text),
            None => note(text),
        }
    }
}
