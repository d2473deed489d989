//! The subscriptions and assignments of classic consumers, which a classic group passes on unread.
//!
//! Each version of them only adds fields at the end, so a newer one is read as the last known.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut, Bytes};
use millrace_proto::PartitionId;

use super::record::{Partitions, by_topic};
use crate::coordination::RecordError;
use crate::coordination::record::{Reader, put_count, put_text};
use crate::group::messages::{Text, Topics};

pub const PROTOCOL_TYPE: &str = "consumer";
const LAST_VERSION: i16 = 3;

pub struct Subscription {
    pub topics: BTreeSet<Text>,
    /// What a cooperative consumer keeps while it rejoins. An eager one keeps nothing.
    pub owned: Partitions,
    pub rack_id: Option<Text>,
}

#[derive(Default)]
pub struct Assignment {
    pub partitions: Partitions,
    /// The assignor has something to tell the member besides.
    pub has_user_data: bool,
}

impl Subscription {
    pub fn read(bytes: &[u8], topics: &dyn Topics) -> Result<Self, RecordError> {
        let mut from = Reader(bytes);
        let version = version(&mut from)?;
        let names = (0..from.0.try_get_u32()?).map(|_| from.text());
        let mut subscription = Self {
            topics: names.collect::<Result<_, _>>()?,
            owned: Partitions::new(),
            rack_id: None,
        };
        user_data(&mut from)?;
        // Some clients say version 1 and write version 0.
        if version >= 1 && !from.0.is_empty() {
            subscription.owned = partitions(&mut from, topics)?;
        }
        if version >= 3 {
            let _generation = from.0.try_get_i32()?;
            subscription.rack_id = from.nullable_text()?.filter(|rack| !rack.is_empty());
        }
        Ok(subscription)
    }
}

impl Assignment {
    /// No bytes at all are an empty assignment.
    pub fn read(bytes: &[u8], topics: &dyn Topics) -> Result<Self, RecordError> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let mut from = Reader(bytes);
        version(&mut from)?;
        Ok(Self {
            partitions: partitions(&mut from, topics)?,
            has_user_data: !user_data(&mut from)?.is_empty(),
        })
    }

    /// In the version of the member's `subscription`. Deleted topics are left out.
    pub fn write<'a>(
        subscription: &[u8],
        partitions: impl IntoIterator<Item = &'a PartitionId>,
        topics: &dyn Topics,
    ) -> Bytes {
        let named = by_topic(partitions).into_iter();
        let named = Vec::from_iter(named.filter_map(|(id, all)| Some((topics.name(id)?, all))));
        let mut out = Vec::new();
        out.put_i16(version(&mut Reader(subscription)).unwrap_or(0));
        put_count(&mut out, named.len());
        for (name, indexes) in named {
            put_text(&mut out, Some(name));
            put_count(&mut out, indexes.len());
            indexes.into_iter().for_each(|index| out.put_i32(index));
        }
        out.put_i32(-1);
        out.into()
    }
}

fn version(from: &mut Reader<'_>) -> Result<i16, RecordError> {
    match from.0.try_get_i16()? {
        version @ 0.. => Ok(version.min(LAST_VERSION)),
        _ => Err(RecordError::Bad("version")),
    }
}

fn user_data<'a>(from: &mut Reader<'a>) -> Result<&'a [u8], RecordError> {
    let length = usize::try_from(from.0.try_get_i32()?).unwrap_or(0);
    from.take(length)
}

/// Only those that exist.
fn partitions(from: &mut Reader<'_>, topics: &dyn Topics) -> Result<Partitions, RecordError> {
    let mut partitions = Partitions::new();
    for _ in 0..from.0.try_get_i32()? {
        let found = topics.find(&from.text()?);
        for _ in 0..from.0.try_get_i32()? {
            let index = from.0.try_get_i32()?;
            let found = found.filter(|(_, count)| (0..*count as i32).contains(&index));
            partitions.extend(found.map(|(topic, _)| PartitionId { topic, index }));
        }
    }
    Ok(partitions)
}
