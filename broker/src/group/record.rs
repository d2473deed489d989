//! The records of `__consumer_offsets`, in Kafka's own formats, so that its tools can read them.
//!
//! A key starts with its type and a value with its version. One version of each value is written
//! and read: `OffsetCommitValue` 4, the first with a topic id, and `GroupMetadataValue` 3.
//! A null value deletes its key. The records of consumer groups have a module of their own.
//!
//! Kafka keeps an offset's own expiry time only in version 1, which has no topic id. Here it is a
//! tagged field that Kafka does not have, and that its tools skip.

use bytes::{Buf, BufMut};
use millrace_proto::{LeaderEpoch, Offset, Timestamp, TopicId};
use uuid::Uuid;

use super::consumer::record::Part;
use super::messages::{MemberView, Position, Text};
pub use crate::coordination::RecordError;
use crate::coordination::record::{Reader, put_compact_text, put_count, put_text};

const OFFSET_KEY: i16 = 1;
const GROUP_KEY: i16 = 2;
const OFFSET_VERSION: i16 = 4;
const GROUP_VERSION: i16 = 3;
/// An offset's tagged fields, each as its tag and its size. The second is optional.
const TOPIC_ID_TAG: [u8; 2] = [0, 16];
const EXPIRY_TAG: [u8; 2] = [100, 8];

/// At least the fixed fields and lengths of a record and its framing, or of a member within one.
pub const FIXED_BYTES: usize = 80;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Offset(OffsetKey, Option<OffsetValue>),
    /// A classic group.
    Group(Text, Option<GroupValue>),
    Consumer(Text, Part),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OffsetKey {
    pub group: Text,
    pub topic: Text,
    pub partition: i32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OffsetValue {
    pub position: Position,
    pub committed_at: Timestamp,
    pub topic_id: TopicId,
    /// Only if the commit gave a retention time.
    pub expires_at: Option<Timestamp>,
}

/// A generation with its assignment, or a group that has emptied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupValue {
    pub protocol_type: Text,
    pub generation: i32,
    pub protocol: Option<Text>,
    /// With members and no leader, the group owes a rebalance.
    pub leader: Option<Text>,
    pub written_at: Timestamp,
    pub members: Vec<MemberView>,
}

impl Record {
    pub fn group(&self) -> &Text {
        match self {
            Self::Offset(key, _) => &key.group,
            Self::Group(group, _) | Self::Consumer(group, _) => group,
        }
    }

    pub fn key(&self) -> Vec<u8> {
        let mut out = Vec::new();
        match self {
            Self::Offset(key, _) => {
                out.put_i16(OFFSET_KEY);
                put_text(&mut out, Some(&key.group));
                put_text(&mut out, Some(&key.topic));
                out.put_i32(key.partition);
            }
            Self::Group(group, _) => {
                out.put_i16(GROUP_KEY);
                put_text(&mut out, Some(group));
            }
            Self::Consumer(group, part) => return part.key(group),
        }
        out
    }

    pub fn value(&self) -> Option<Vec<u8>> {
        match self {
            Self::Offset(_, value) => value.as_ref().map(OffsetValue::encode),
            Self::Group(_, value) => value.as_ref().map(GroupValue::encode),
            Self::Consumer(_, part) => part.value(),
        }
    }

    /// The result shares no memory with the arguments.
    pub fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Self, RecordError> {
        let mut key = Reader(key);
        match key.0.try_get_i16()? {
            OFFSET_KEY => Ok(Self::Offset(
                OffsetKey {
                    group: key.text()?,
                    topic: key.text()?,
                    partition: key.0.try_get_i32()?,
                },
                value.map(OffsetValue::decode).transpose()?,
            )),
            GROUP_KEY => Ok(Self::Group(
                key.text()?,
                value.map(GroupValue::decode).transpose()?,
            )),
            other => Part::decode(other, key, value).map(|(id, part)| Self::Consumer(id, part)),
        }
    }
}

impl OffsetKey {
    pub fn new(group: &Text, topic: &Text, partition: i32) -> Self {
        Self {
            group: group.clone(),
            topic: topic.clone(),
            partition,
        }
    }

    /// At least the size of its record, apart from the metadata.
    pub fn record_bytes(&self) -> usize {
        FIXED_BYTES + self.group.len() + self.topic.len()
    }
}

impl OffsetValue {
    fn encode(&self) -> Vec<u8> {
        let metadata = &self.position.metadata;
        let mut out = Vec::with_capacity(FIXED_BYTES + metadata.len());
        out.put_i16(OFFSET_VERSION);
        out.put_i64(self.position.offset.0);
        out.put_i32(self.position.leader_epoch.0);
        put_compact_text(&mut out, metadata);
        out.put_i64(self.committed_at.0);
        out.put_u8(1 + u8::from(self.expires_at.is_some()));
        out.put_slice(&TOPIC_ID_TAG);
        out.put_slice(self.topic_id.0.as_bytes());
        if let Some(expires_at) = self.expires_at {
            out.put_slice(&EXPIRY_TAG);
            out.put_i64(expires_at.0);
        }
        out
    }

    fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        let mut from = Reader::of_version(bytes, OFFSET_VERSION)?;
        let position = Position {
            offset: Offset(from.0.try_get_i64()?),
            leader_epoch: LeaderEpoch(from.0.try_get_i32()?),
            metadata: from.compact_text()?,
        };
        let committed_at = Timestamp(from.0.try_get_i64()?);
        let tags = from.0.try_get_u8()?;
        if tags == 0 || from.take(TOPIC_ID_TAG.len())? != TOPIC_ID_TAG {
            return Err(RecordError::Bad("topic id"));
        }
        let topic_id = TopicId(Uuid::from_u128(from.0.try_get_u128()?));
        let expires_at = match tags {
            1 => None,
            2 if from.take(EXPIRY_TAG.len())? == EXPIRY_TAG => {
                Some(Timestamp(from.0.try_get_i64()?))
            }
            _ => return Err(RecordError::Bad("tagged field")),
        };
        Ok(Self {
            position,
            committed_at,
            topic_id,
            expires_at,
        })
    }
}

impl GroupValue {
    pub fn bytes(&self) -> usize {
        self.encode().len()
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_i16(GROUP_VERSION);
        put_text(&mut out, Some(&self.protocol_type));
        out.put_i32(self.generation);
        put_text(&mut out, self.protocol.as_deref());
        put_text(&mut out, self.leader.as_deref());
        out.put_i64(self.written_at.0);
        put_count(&mut out, self.members.len());
        for member in &self.members {
            put_text(&mut out, Some(&member.id));
            put_text(&mut out, member.instance_id.as_deref());
            put_text(&mut out, Some(&member.client_id));
            put_text(&mut out, Some(&member.client_host));
            put_count(&mut out, member.rebalance_timeout.as_millis());
            put_count(&mut out, member.session_timeout.as_millis());
            for bytes in [&member.subscription, &member.assignment] {
                put_count(&mut out, bytes.len());
                out.put_slice(bytes);
            }
        }
        out
    }

    fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        let mut from = Reader::of_version(bytes, GROUP_VERSION)?;
        Ok(Self {
            protocol_type: from.text()?,
            generation: from.0.try_get_i32()?,
            protocol: from.nullable_text()?,
            leader: from.nullable_text()?,
            written_at: Timestamp(from.0.try_get_i64()?),
            members: (0..from.0.try_get_u32()?)
                .map(|_| member(&mut from))
                .collect::<Result<_, _>>()?,
        })
    }
}

fn member(from: &mut Reader<'_>) -> Result<MemberView, RecordError> {
    Ok(MemberView {
        id: from.text()?,
        instance_id: from.nullable_text()?,
        client_id: from.text()?,
        client_host: from.text()?,
        rebalance_timeout: from.millis()?,
        session_timeout: from.millis()?,
        subscription: from.bytes()?,
        assignment: from.bytes()?,
    })
}
