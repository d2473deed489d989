//! What a partition of `__consumer_offsets` says, up to its last committed record.
//!
//! [`Stored::replay`] is the only thing that changes it, both while loading and while serving.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::messages::{Position, Text};
use super::record::{GroupValue, OffsetKey, OffsetValue, Record};

/// One group's offsets, by topic and partition. No map in it is empty.
pub type GroupOffsets = BTreeMap<Text, BTreeMap<i32, OffsetValue>>;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Stored {
    groups: BTreeMap<Text, GroupValue>,
    offsets: BTreeMap<Text, GroupOffsets>,
    offsets_bytes: usize,
}

impl Stored {
    pub fn replay(&mut self, record: Record) {
        match record {
            Record::Group(id, Some(group)) => drop(self.groups.insert(id, group)),
            Record::Group(id, None) => drop(self.groups.remove(&id)),
            Record::Offset(key, value) => {
                if let Some(old) = self.offset(&key.group, &key.topic, key.partition) {
                    self.offsets_bytes -= offset_bytes(&key, &old.position);
                }
                match value {
                    Some(value) => self.put_offset(key, value),
                    None => self.remove_offset(&key),
                }
            }
        }
    }

    fn put_offset(&mut self, key: OffsetKey, value: OffsetValue) {
        self.offsets_bytes += offset_bytes(&key, &value.position);
        let topics = self.offsets.entry(key.group).or_default();
        let partitions = topics.entry(key.topic).or_default();
        partitions.insert(key.partition, value);
    }

    fn remove_offset(&mut self, key: &OffsetKey) {
        let Some(topics) = self.offsets.get_mut(&key.group) else {
            return;
        };
        if let Some(partitions) = topics.get_mut(&key.topic) {
            partitions.remove(&key.partition);
            if partitions.is_empty() {
                topics.remove(&key.topic);
            }
        }
        if topics.is_empty() {
            self.offsets.remove(&key.group);
        }
    }

    pub fn groups(&self) -> &BTreeMap<Text, GroupValue> {
        &self.groups
    }

    /// By group.
    pub fn offsets(&self) -> &BTreeMap<Text, GroupOffsets> {
        &self.offsets
    }

    pub fn offset(&self, group: &str, topic: &str, partition: i32) -> Option<&OffsetValue> {
        self.offsets.get(group)?.get(topic)?.get(&partition)
    }

    /// A group's offsets in order, from a topic and a partition on.
    pub fn offsets_from(
        &self,
        group: &str,
        (first_topic, first_partition): (&str, i32),
    ) -> impl Iterator<Item = (&Text, i32, &OffsetValue)> {
        let range = (Bound::Included(first_topic), Bound::Unbounded);
        let topics = self.offsets.get(group).into_iter();
        let topics = topics.flat_map(move |topics| topics.range::<str, _>(range));
        topics.flat_map(move |(topic, partitions)| {
            let first = if **topic == *first_topic {
                first_partition
            } else {
                0
            };
            (partitions.range(first..)).map(move |(&index, value)| (topic, index, value))
        })
    }

    /// All of a group's offsets, in order.
    pub fn offsets_of(&self, group: &str) -> impl Iterator<Item = (&Text, i32, &OffsetValue)> {
        self.offsets_from(group, ("", 0))
    }

    pub fn offsets_bytes(&self) -> usize {
        self.offsets_bytes
    }
}

/// What an offset counts for, in a write and in memory.
pub fn offset_bytes(key: &OffsetKey, position: &Position) -> usize {
    key.record_bytes() + position.metadata.len()
}
