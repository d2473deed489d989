//! A consumer group's records as bytes. Each constant has the name of its key in Kafka's schemas.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use millrace_proto::{PartitionId, Timestamp, TopicId};
use uuid::Uuid;

use super::fields::{
    int, length, list, nullable_text, put_list, put_nullable_text, put_tag, tag, tagged_long,
};
use super::{
    Classic, Epoch, Grants, Holding, Matches, Part, Partitions, Profile, Progress, Subscription,
    TargetEpoch, by_topic,
};
use crate::coordination::RecordError;
use crate::coordination::record::{Reader, put_compact_text, put_count, put_text, put_varint};
use crate::group::messages::{Protocol, Text};

const METADATA: i16 = 3;
const MEMBER_METADATA: i16 = 5;
const TARGET_ASSIGNMENT_METADATA: i16 = 6;
const TARGET_ASSIGNMENT_MEMBER: i16 = 7;
const CURRENT_MEMBER_ASSIGNMENT: i16 = 8;
const REGULAR_EXPRESSION: i16 = 16;
const VERSION: i16 = 0;
/// What starts a structure that could have been null.
const PRESENT: u8 = 1;

impl Part {
    pub fn key(&self, group: &str) -> Vec<u8> {
        let (kind, name) = match self {
            Self::Epoch(_) => (METADATA, None),
            Self::TargetEpoch(_) => (TARGET_ASSIGNMENT_METADATA, None),
            Self::Profile(member, _) => (MEMBER_METADATA, Some(member)),
            Self::Target(member, _) => (TARGET_ASSIGNMENT_MEMBER, Some(member)),
            Self::Holding(member, _) => (CURRENT_MEMBER_ASSIGNMENT, Some(member)),
            Self::Matches(pattern, _) => (REGULAR_EXPRESSION, Some(pattern)),
        };
        let mut out = kind.to_be_bytes().to_vec();
        put_text(&mut out, Some(group));
        if let Some(name) = name {
            put_text(&mut out, Some(name));
        }
        out
    }

    pub fn value(&self) -> Option<Vec<u8>> {
        match self {
            Self::Epoch(value) => value.as_ref().map(encode),
            Self::TargetEpoch(value) => value.as_ref().map(encode),
            Self::Profile(_, value) => value.as_deref().map(encode),
            Self::Target(_, value) => value.as_deref().map(encode),
            Self::Holding(_, value) => value.as_deref().map(encode),
            Self::Matches(_, value) => value.as_deref().map(encode),
        }
    }

    /// Gives the group's id too. `key` is what follows the key's type.
    pub fn decode(
        kind: i16,
        mut key: Reader<'_>,
        value: Option<&[u8]>,
    ) -> Result<(Text, Self), RecordError> {
        let group = key.text();
        let part = match kind {
            METADATA => Self::Epoch(decode(value)?),
            TARGET_ASSIGNMENT_METADATA => Self::TargetEpoch(decode(value)?),
            MEMBER_METADATA => Self::Profile(key.text()?, decode(value)?.map(Arc::new)),
            TARGET_ASSIGNMENT_MEMBER => Self::Target(key.text()?, decode(value)?.map(Arc::new)),
            CURRENT_MEMBER_ASSIGNMENT => Self::Holding(key.text()?, decode(value)?.map(Arc::new)),
            REGULAR_EXPRESSION => Self::Matches(key.text()?, decode(value)?.map(Arc::new)),
            other => return Err(RecordError::Unknown("key type", other)),
        };
        Ok((group?, part))
    }
}

trait Value: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn read(from: &mut Reader<'_>) -> Result<Self, RecordError>;
}

fn encode(value: &impl Value) -> Vec<u8> {
    let mut out = VERSION.to_be_bytes().to_vec();
    value.put(&mut out);
    out
}

fn decode<V: Value>(bytes: Option<&[u8]>) -> Result<Option<V>, RecordError> {
    let read = |bytes| V::read(&mut Reader::of_version(bytes, VERSION)?);
    bytes.map(read).transpose()
}

impl Value for Epoch {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_i32(self.number);
        let hash = self.topics_hash.to_be_bytes();
        put_tag(out, (self.topics_hash != 0).then_some(&hash));
    }

    fn read(from: &mut Reader<'_>) -> Result<Self, RecordError> {
        Ok(Self {
            number: int(from)?,
            topics_hash: tagged_long(from)?.unwrap_or(0),
        })
    }
}

impl Value for TargetEpoch {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_i32(self.number);
        let time = self.assigned_at.map(|time| time.0.to_be_bytes());
        put_tag(out, time.as_ref().map(|time| &time[..]));
    }

    fn read(from: &mut Reader<'_>) -> Result<Self, RecordError> {
        Ok(Self {
            number: int(from)?,
            assigned_at: tagged_long(from)?.map(Timestamp),
        })
    }
}

impl Value for Profile {
    fn put(&self, out: &mut Vec<u8>) {
        put_nullable_text(out, self.instance_id.as_deref());
        put_nullable_text(out, self.rack_id.as_deref());
        put_compact_text(out, &self.client_id);
        put_compact_text(out, &self.client_host);
        let topics = &self.subscription.topics;
        put_list(out, topics, |out, topic| put_compact_text(out, topic));
        put_compact_text(out, &self.subscription.pattern);
        put_count(out, self.rebalance_timeout.as_millis());
        put_nullable_text(out, self.assignor.as_deref());
        let classic = self.classic.as_ref().map(|classic| {
            let mut field = vec![PRESENT];
            classic.put(&mut field);
            field
        });
        put_tag(out, classic.as_deref());
    }

    fn read(from: &mut Reader<'_>) -> Result<Self, RecordError> {
        let classic = |mut field: Reader<'_>| match field.0.try_get_u8()? {
            PRESENT => Classic::read(&mut field),
            _ => Err(RecordError::Bad("classic member")),
        };
        Ok(Self {
            instance_id: nullable_text(from)?,
            rack_id: nullable_text(from)?,
            client_id: from.compact_text()?,
            client_host: from.compact_text()?,
            subscription: Arc::new(Subscription {
                topics: list(from, Reader::compact_text)?,
                pattern: nullable_text(from)?.unwrap_or_default(),
            }),
            rebalance_timeout: from.millis()?,
            assignor: nullable_text(from)?,
            classic: tag(from)?.map(classic).transpose()?,
        })
    }
}

impl Value for Classic {
    fn put(&self, out: &mut Vec<u8>) {
        put_count(out, self.session_timeout.as_millis());
        put_list(out, &self.protocols, |out, protocol| {
            put_compact_text(out, &protocol.name);
            put_varint(out, protocol.metadata.len() + 1);
            out.put_slice(&protocol.metadata);
            put_tag(out, None);
        });
        put_tag(out, None);
    }

    fn read(from: &mut Reader<'_>) -> Result<Self, RecordError> {
        let session_timeout = from.millis()?;
        let protocols: Vec<_> = list(from, |from| {
            let (name, size) = (from.compact_text()?, length(from)?);
            let metadata = Bytes::copy_from_slice(from.take(size)?);
            tag(from).map(|_| Protocol { name, metadata })
        })?;
        if protocols.is_empty() {
            return Err(RecordError::Bad("classic member"));
        }
        tag(from).map(|_| Self {
            session_timeout,
            protocols,
        })
    }
}

impl Value for Partitions {
    fn put(&self, out: &mut Vec<u8>) {
        put_list(out, by_topic(self), |out, (topic, indexes)| {
            put_topic(out, topic, &indexes);
            put_tag(out, None);
        });
        put_tag(out, None);
    }

    fn read(from: &mut Reader<'_>) -> Result<Self, RecordError> {
        let topics: Vec<_> = list(from, |from| {
            let partitions = topic(from)?;
            tag(from).map(|_| partitions)
        })?;
        tag(from).map(|_| topics.into_iter().flatten().collect())
    }
}

impl Value for Holding {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_i32(self.epoch);
        out.put_i32(self.previous_epoch);
        out.put_u8(self.progress as u8);
        self.assigned.put(out);
        self.revoking.put(out);
        put_tag(out, None);
    }

    fn read(from: &mut Reader<'_>) -> Result<Self, RecordError> {
        let holding = Self {
            epoch: int(from)?,
            previous_epoch: int(from)?,
            progress: match from.0.try_get_u8()? {
                0 => Progress::Stable,
                1 => Progress::Revoking,
                2 => Progress::Waiting,
                other => return Err(RecordError::Unknown("member state", other.into())),
            },
            assigned: Grants::read(from)?,
            revoking: Grants::read(from)?,
        };
        tag(from).map(|_| holding)
    }
}

impl Value for Grants {
    fn put(&self, out: &mut Vec<u8>) {
        let mut epochs = self.values();
        put_list(out, by_topic(self.keys()), |out, (topic, indexes)| {
            put_topic(out, topic, &indexes);
            let (mut field, epochs) = (Vec::new(), epochs.by_ref().take(indexes.len()));
            put_list(&mut field, epochs, |field, epoch| field.put_i32(*epoch));
            put_tag(out, Some(&field));
        });
    }

    fn read(from: &mut Reader<'_>) -> Result<Self, RecordError> {
        let topics: Vec<_> = list(from, |from| {
            let partitions = topic(from)?;
            let epochs = tag(from)?.map(|mut field| list::<_, Vec<_>>(&mut field, int));
            match epochs.transpose()? {
                Some(epochs) if epochs.len() == partitions.len() => {
                    Ok(partitions.into_iter().zip(epochs))
                }
                _ => Err(RecordError::Bad("list of assignment epochs")),
            }
        })?;
        Ok(topics.into_iter().flatten().collect())
    }
}

impl Value for Matches {
    fn put(&self, out: &mut Vec<u8>) {
        put_list(out, &self.topics, |out, topic| put_compact_text(out, topic));
        // The version of Kafka's metadata. A coordinator here matches again after every load.
        out.put_i64(0);
        out.put_i64(self.found_at.0);
        put_tag(out, None);
    }

    fn read(from: &mut Reader<'_>) -> Result<Self, RecordError> {
        let topics = list(from, Reader::compact_text)?;
        from.0.try_get_i64()?;
        let found_at = Timestamp(from.0.try_get_i64()?);
        tag(from).map(|_| Self { topics, found_at })
    }
}

fn put_topic(out: &mut Vec<u8>, topic: TopicId, indexes: &[i32]) {
    out.put_slice(topic.0.as_bytes());
    put_list(out, indexes, |out, index| out.put_i32(*index));
}

fn topic(from: &mut Reader<'_>) -> Result<Vec<PartitionId>, RecordError> {
    let topic = TopicId(Uuid::from_u128(from.0.try_get_u128()?));
    list(from, |from| {
        int(from).map(|index| PartitionId { topic, index })
    })
}
