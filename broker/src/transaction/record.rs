//! The records of `__transaction_state`, in Kafka's own format, so that its tools can read them.
//!
//! The key is a transactional id, and the value is `TransactionLogValue` 1, or null once the id has
//! expired. The epoch before the current one is a tagged field that Kafka does not have.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::{Buf, BufMut};
use millrace_proto::batch::{Batch, Record};
use millrace_proto::{ProducerId, Timestamp};

use super::rules::Writer;
use crate::coordination::record::{Reader, put_compact_text, put_count, put_text, put_varint};
use crate::coordination::{RecordError, Replay, Text};

const KEY_TYPE: i16 = 0;
const VERSION: i16 = 1;
const PREVIOUS_PRODUCER_TAG: usize = 0;
const NEXT_PRODUCER_TAG: usize = 1;
const PROTOCOL_TAG: usize = 2;
const PREVIOUS_EPOCH_TAG: usize = 100;
/// Kafka's `transaction.version` with an epoch for each transaction.
const BUMPING_PROTOCOL: i16 = 2;

/// In the order of Kafka's numbers for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Empty,
    Ongoing,
    PrepareCommit,
    PrepareAbort,
    CompleteCommit,
    CompleteAbort,
}

impl Phase {
    pub const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::PrepareCommit,
        Self::PrepareAbort,
        Self::CompleteCommit,
        Self::CompleteAbort,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::PrepareCommit => "PrepareCommit",
            Self::PrepareAbort => "PrepareAbort",
            Self::CompleteCommit => "CompleteCommit",
            Self::CompleteAbort => "CompleteAbort",
        }
    }
}

/// A transactional id's producer, and its last transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    /// While markers are written, this is what they carry.
    pub writer: Writer,
    /// What the producer had before its last request gave it this, in case it missed the answer.
    pub previous: Option<Writer>,
    /// The producer's new id, while the markers use up the old one's last epoch.
    pub next: Option<ProducerId>,
    pub timeout: Duration,
    pub phase: Phase,
    /// By name, so a topic that is made again gets markers in place of the deleted one.
    pub partitions: BTreeMap<Text, BTreeSet<i32>>,
    pub updated: Timestamp,
    pub started: Timestamp,
    /// Whether it ends with a new epoch.
    pub bumps: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Stored(pub BTreeMap<Text, Transaction>);

impl Replay for Stored {
    fn replay_from(&mut self, _: &Batch, record: Record) -> Result<(), RecordError> {
        let key = record.key.unwrap_or_default();
        let id = Reader::of_version(&key, KEY_TYPE)?.text()?;
        match record.value {
            Some(value) => self.0.insert(id, Transaction::decode(&value)?),
            None => self.0.remove(&id),
        };
        Ok(())
    }
}

pub fn key(id: &str) -> Vec<u8> {
    let mut out = KEY_TYPE.to_be_bytes().to_vec();
    put_text(&mut out, Some(id));
    out
}

impl Transaction {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(128);
        out.put_i16(VERSION);
        out.put_i64(self.writer.producer.0);
        out.put_i16(self.writer.epoch);
        put_count(&mut out, self.timeout.as_millis());
        out.put_u8(self.phase as u8);
        let is_null = self.phase == Phase::Empty;
        put_varint(&mut out, self.partitions.len() + usize::from(!is_null));
        for (topic, indexes) in &self.partitions {
            put_compact_text(&mut out, topic);
            put_varint(&mut out, indexes.len() + 1);
            indexes.iter().for_each(|&index| out.put_i32(index));
            put_varint(&mut out, 0);
        }
        out.put_i64(self.updated.0);
        out.put_i64(self.started.0);

        let previous_id = self.previous.map(|previous| previous.producer);
        let previous_id = previous_id.filter(|&id| id != self.writer.producer);
        // Each with its width.
        let tagged = [
            (PREVIOUS_PRODUCER_TAG, 8, previous_id.map(|id| id.0)),
            (NEXT_PRODUCER_TAG, 8, self.next.map(|id| id.0)),
            (
                PROTOCOL_TAG,
                2,
                self.bumps.then_some(BUMPING_PROTOCOL.into()),
            ),
            (PREVIOUS_EPOCH_TAG, 2, self.previous.map(|w| w.epoch.into())),
        ];
        put_varint(
            &mut out,
            tagged.iter().filter(|tag| tag.2.is_some()).count(),
        );
        for (tag, width, value) in tagged {
            if let Some(value) = value {
                put_varint(&mut out, tag);
                put_varint(&mut out, width);
                out.put_int(value, width);
            }
        }
        out
    }

    fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        let mut from = Reader::of_version(bytes, VERSION)?;
        let writer = Writer::new(from.0.try_get_i64()?, from.0.try_get_i16()?);
        let timeout = from.millis()?;
        let phase = Phase::ALL.get(usize::from(from.0.try_get_u8()?));
        let mut partitions = BTreeMap::new();
        for _ in 1..from.varint()? {
            let topic = from.compact_text()?;
            let indexes = (1..from.varint()?).map(|_| from.0.try_get_i32());
            partitions.insert(topic, indexes.collect::<Result<_, _>>()?);
            if from.varint()? != 0 {
                return Err(RecordError::Bad("tagged field"));
            }
        }
        let mut decoded = Self {
            writer,
            previous: None,
            next: None,
            timeout,
            phase: *phase.ok_or(RecordError::Bad("state"))?,
            partitions,
            updated: Timestamp(from.0.try_get_i64()?),
            started: Timestamp(from.0.try_get_i64()?),
            bumps: false,
        };
        let mut previous_id = writer.producer.0;
        for _ in 0..from.varint()? {
            let (tag, width) = (from.varint()?, from.varint()?);
            let mut field = from.take(width)?;
            match tag {
                PREVIOUS_PRODUCER_TAG => previous_id = field.try_get_i64()?,
                NEXT_PRODUCER_TAG => decoded.next = Some(ProducerId(field.try_get_i64()?)),
                PROTOCOL_TAG => decoded.bumps = field.try_get_i16()? >= BUMPING_PROTOCOL,
                PREVIOUS_EPOCH_TAG => {
                    decoded.previous = Some(Writer::new(previous_id, field.try_get_i16()?));
                }
                _ => {}
            }
        }
        Ok(decoded)
    }
}
