//! The Fetch response. It has its own encoder because kafka-protocol would copy every record.

use std::collections::BTreeMap;

use bytes::BufMut;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::{Response, WireError};
use crate::batch::{Aborted, Placed, STAMP_BYTES};
use crate::{NodeId, Offset, TopicId};

/// A shorter batch is cheaper to copy than to give two more slices of a vectored write.
const MIN_SHARED_BATCH_BYTES: usize = 2048;
/// No version's fixed fields take more, for the whole response, a topic or a partition.
const MAX_FIXED_BYTES: usize = 48;
const ABORTED_BYTES: usize = 17;
const FIRST_FLEXIBLE_VERSION: i16 = 12;

/// A topic as a request names it. Newer versions use the id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicKey {
    Name(StrBytes),
    Id(TopicId),
}

impl TopicKey {
    /// A copy that does not keep the request's frame alive.
    pub fn detached(&self) -> Self {
        match self {
            Self::Name(name) => Self::Name(name.to_string().into()),
            Self::Id(id) => Self::Id(*id),
        }
    }
}

#[derive(Clone, Debug)]
pub struct FetchedPartition {
    pub topic: TopicKey,
    pub index: i32,
    pub error: Option<ResponseError>,
    pub high_watermark: Offset,
    pub last_stable: Offset,
    pub log_start: Offset,
    /// A follower that the client should fetch from instead.
    pub read_from: Option<NodeId>,
    pub batches: Vec<Placed>,
    /// For a reader of committed transactions.
    pub aborted: Vec<Aborted>,
}

#[derive(Clone, Debug, Default)]
pub struct FetchReply {
    pub error: Option<ResponseError>,
    pub throttle_ms: i32,
    pub session_id: i32,
    pub read_committed: bool,
    pub partitions: Vec<FetchedPartition>,
}

impl FetchReply {
    /// Each topic appears once, where its first partition stands.
    pub fn encode(mut self, correlation_id: i32, version: i16) -> Result<Response, WireError> {
        self.gather_topics();
        let flexible = version >= FIRST_FLEXIBLE_VERSION;
        let mut encoder = Encoder {
            response: Response::start(correlation_id, flexible, self.max_own_bytes())?,
            version,
            flexible,
        };
        let out = &mut encoder.response.own;
        out.put_i32(self.throttle_ms);
        if version >= 7 {
            out.put_i16(self.error.map_or(0, |error| error.code()));
            out.put_i32(self.session_id);
        }
        encoder.length(Some(self.topics().count()));
        for topic in self.topics() {
            encoder.topic_key(&topic[0].topic);
            encoder.length(Some(topic.len()));
            for partition in topic {
                encoder.partition(partition, self.read_committed);
            }
            encoder.end_structure();
        }
        encoder.end_structure();
        encoder.response.finish()
    }

    fn topics(&self) -> impl Iterator<Item = &[FetchedPartition]> {
        self.partitions.chunk_by(|a, b| a.topic == b.topic)
    }

    fn gather_topics(&mut self) {
        // It takes three runs for a topic to come twice.
        if self.topics().nth(2).is_none() {
            return;
        }
        let mut ranks = BTreeMap::new();
        self.partitions.sort_by_cached_key(|partition| {
            let next = ranks.len();
            *ranks.entry(partition.topic.clone()).or_insert(next)
        });
    }

    fn max_own_bytes(&self) -> usize {
        let names = self.topics().map(|topic| match &topic[0].topic {
            TopicKey::Name(name) => MAX_FIXED_BYTES + name.len(),
            TopicKey::Id(_) => MAX_FIXED_BYTES,
        });
        let batches = self.partitions.iter().flat_map(|p| &p.batches);
        let copied = batches.map(|placed| match placed.batch.size() {
            MIN_SHARED_BATCH_BYTES.. => STAMP_BYTES,
            size => size,
        });
        let partitions = self.partitions.iter();
        let partitions = partitions.map(|p| MAX_FIXED_BYTES + p.aborted.len() * ABORTED_BYTES);
        MAX_FIXED_BYTES + names.chain(partitions).chain(copied).sum::<usize>()
    }
}

struct Encoder {
    response: Response,
    version: i16,
    flexible: bool,
}

impl Encoder {
    fn topic_key(&mut self, topic: &TopicKey) {
        match topic {
            TopicKey::Id(id) => self.response.own.put_slice(id.0.as_bytes()),
            TopicKey::Name(name) => {
                if self.flexible {
                    self.length(Some(name.len()));
                } else {
                    self.response.own.put_u16(name.len() as u16);
                }
                self.response.own.put_slice(name.as_bytes());
            }
        }
    }

    fn partition(&mut self, partition: &FetchedPartition, read_committed: bool) {
        let out = &mut self.response.own;
        out.put_i32(partition.index);
        out.put_i16(match partition.error {
            // As in Kafka: clients this old do not know that error, and retry after this one.
            Some(ResponseError::KafkaStorageError) if self.version <= 5 => {
                ResponseError::NotLeaderOrFollower.code()
            }
            error => error.map_or(0, |error| error.code()),
        });
        out.put_i64(partition.high_watermark.0);
        let aborted_count = match partition.error {
            None => read_committed.then_some(partition.aborted.len()),
            // As in Kafka, though no client reads it beside an error.
            Some(
                ResponseError::UnknownTopicOrPartition
                | ResponseError::UnknownTopicId
                | ResponseError::TopicAuthorizationFailed,
            ) => Some(0),
            Some(_) => None,
        };
        out.put_i64(partition.last_stable.0);
        if self.version >= 5 {
            out.put_i64(partition.log_start.0);
        }
        self.length(aborted_count);
        for aborted in partition.aborted.iter().take(aborted_count.unwrap_or(0)) {
            self.response.own.put_i64(aborted.producer.0);
            self.response.own.put_i64(aborted.first.0);
            self.end_structure();
        }
        if self.version >= 11 {
            let preferred_read_replica = partition.read_from.map_or(-1, |node| node.0);
            self.response.own.put_i32(preferred_read_replica);
        }
        self.length(Some(partition.batches.iter().map(|p| p.batch.size()).sum()));
        for placed in &partition.batches {
            self.batch(placed);
        }
        self.end_structure();
    }

    fn batch(&mut self, placed: &Placed) {
        let bytes = placed.batch.bytes();
        self.response.own.extend_from_slice(&placed.stamp());
        if bytes.len() < MIN_SHARED_BATCH_BYTES {
            self.response.own.extend_from_slice(&bytes[STAMP_BYTES..]);
        } else {
            self.response.share(bytes.slice(STAMP_BYTES..));
        }
    }

    /// The length of an array or of bytes, or a null.
    fn length(&mut self, length: Option<usize>) {
        let out = &mut self.response.own;
        if !self.flexible {
            return out.put_i32(length.map_or(-1, |length| length as i32));
        }
        let mut rest = length.map_or(0, |length| length + 1);
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    fn end_structure(&mut self) {
        if self.flexible {
            self.response.own.push(0);
        }
    }
}
