//! The records of `__consumer_offsets`, in Kafka's own formats, so that its tools can read them.
//!
//! A key starts with its type and a value with its version. One version of each value is written
//! and read: `OffsetCommitValue` 4, the first with a topic id, and `GroupMetadataValue` 3.
//! A null value deletes its key.
//!
//! Kafka keeps an offset's own expiry time only in version 1, which has no topic id. Here it is a
//! tagged field that Kafka does not have, and that its tools skip.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, TryGetError};
use millrace_proto::{LeaderEpoch, Offset, Timestamp, TopicId};
use uuid::Uuid;

use super::messages::{MemberView, Position, Text};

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
    Group(Text, Option<GroupValue>),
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
    pub leader: Option<Text>,
    pub written_at: Timestamp,
    pub members: Vec<MemberView>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("the record is cut short")]
    Short,
    #[error("the record has a bad {0}")]
    Bad(&'static str),
    #[error("the record has the unknown {0} {1}; a newer release may have written it")]
    Unknown(&'static str, i16),
}

impl From<TryGetError> for RecordError {
    fn from(_: TryGetError) -> Self {
        Self::Short
    }
}

impl Record {
    pub fn group(&self) -> &Text {
        match self {
            Self::Offset(key, _) => &key.group,
            Self::Group(group, _) => group,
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
        }
        out
    }

    pub fn value(&self) -> Option<Vec<u8>> {
        match self {
            Self::Offset(_, value) => value.as_ref().map(OffsetValue::encode),
            Self::Group(_, value) => value.as_ref().map(GroupValue::encode),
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
            other => Err(RecordError::Unknown("key type", other)),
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
        let metadata = self.position.metadata.as_bytes();
        let mut out = Vec::with_capacity(FIXED_BYTES + metadata.len());
        out.put_i16(OFFSET_VERSION);
        out.put_i64(self.position.offset.0);
        out.put_i32(self.position.leader_epoch.0);
        // Kafka's unsigned varint is protobuf's.
        prost::encode_length_delimiter(metadata.len() + 1, &mut out).expect("a Vec grows");
        out.put_slice(metadata);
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
                .map(|_| from.member())
                .collect::<Result<_, _>>()?,
        })
    }
}

fn put_text(out: &mut Vec<u8>, text: Option<&str>) {
    let Some(text) = text else {
        return out.put_i16(-1);
    };
    out.put_i16(i16::try_from(text.len()).expect("long strings are refused"));
    out.put_slice(text.as_bytes());
}

fn put_count(out: &mut Vec<u8>, count: impl TryInto<i32, Error: std::fmt::Debug>) {
    out.put_i32(count.try_into().expect("it came from a 32-bit field"));
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn of_version(mut bytes: &'a [u8], version: i16) -> Result<Self, RecordError> {
        match bytes.try_get_i16()? {
            found if found == version => Ok(Self(bytes)),
            other => Err(RecordError::Unknown("value version", other)),
        }
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], RecordError> {
        self.0.split_off(..length).ok_or(RecordError::Short)
    }

    fn utf8(&mut self, length: usize) -> Result<Text, RecordError> {
        let text = str::from_utf8(self.take(length)?);
        text.map(Text::from).map_err(|_| RecordError::Bad("string"))
    }

    fn nullable_text(&mut self) -> Result<Option<Text>, RecordError> {
        let length = usize::try_from(self.0.try_get_i16()?).ok();
        length.map(|length| self.utf8(length)).transpose()
    }

    fn text(&mut self) -> Result<Text, RecordError> {
        self.nullable_text()?.ok_or(RecordError::Bad("string"))
    }

    fn compact_text(&mut self) -> Result<Text, RecordError> {
        match prost::decode_length_delimiter(&mut self.0) {
            Ok(length @ 1..) => self.utf8(length - 1),
            _ => Err(RecordError::Bad("string")),
        }
    }

    fn bytes(&mut self) -> Result<Bytes, RecordError> {
        let length = self.0.try_get_u32()? as usize;
        self.take(length).map(Bytes::copy_from_slice)
    }

    fn millis(&mut self) -> Result<Duration, RecordError> {
        let millis = u64::try_from(self.0.try_get_i32()?);
        millis
            .map(Duration::from_millis)
            .map_err(|_| RecordError::Bad("timeout"))
    }

    fn member(&mut self) -> Result<MemberView, RecordError> {
        Ok(MemberView {
            id: self.text()?,
            instance_id: self.nullable_text()?,
            client_id: self.text()?,
            client_host: self.text()?,
            rebalance_timeout: self.millis()?,
            session_timeout: self.millis()?,
            subscription: self.bytes()?,
            assignment: self.bytes()?,
        })
    }
}
