//! What a partition of `__consumer_offsets` says, up to its last committed record.
//!
//! [`Stored::apply`] is the only thing that changes it, both while loading and while serving.

use std::collections::BTreeMap;
use std::ops::Bound;

use millrace_proto::batch::{self, Batch, Marker};

use super::consumer;
use super::messages::{Position, Text};
use super::outbox::Entry;
use super::record::{GroupValue, OffsetKey, OffsetValue, Record};
use super::staged::Staged;
use crate::coordination::{RecordError, Replay};

/// One group's offsets, by topic and partition. No map in it is empty.
pub type GroupOffsets = BTreeMap<Text, BTreeMap<i32, OffsetValue>>;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Stored {
    groups: BTreeMap<Text, GroupValue>,
    consumer_groups: BTreeMap<Text, consumer::stored::Group>,
    offsets: BTreeMap<Text, GroupOffsets>,
    offsets_bytes: usize,
    /// Of all groups' topics.
    topic_count: usize,
    staged: Staged,
}

impl Replay for Stored {
    fn replay_from(&mut self, batch: &Batch, record: batch::Record) -> Result<(), RecordError> {
        if batch.is_control() {
            let marker = Marker::of(batch).ok_or(RecordError::Bad("marker"))?;
            self.apply(Entry::Marker(marker));
            return Ok(());
        }
        let key = record.key.unwrap_or_default();
        let record = Record::decode(&key, record.value.as_deref())?;
        match batch.producer_id().filter(|_| batch.is_transactional()) {
            Some(id) => self.apply(Entry::Staged(id, batch.producer_epoch(), vec![record])),
            None => self.replay(record),
        }
        Ok(())
    }
}

impl Stored {
    pub fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Records(records) => records.into_iter().for_each(|record| self.replay(record)),
            Entry::Staged(producer, _, records) => {
                for record in records {
                    if let Record::Offset(key, Some(value)) = record {
                        self.staged.add(producer, key, value);
                    }
                }
            }
            Entry::Marker(marker) => {
                for (key, value) in self.staged.end(marker.producer, marker.commits) {
                    self.put_offset(key, value);
                }
            }
        }
    }

    fn replay(&mut self, record: Record) {
        match record {
            Record::Group(id, Some(group)) => drop(self.groups.insert(id, group)),
            Record::Group(id, None) => drop(self.groups.remove(&id)),
            Record::Consumer(id, part) => {
                let group = self.consumer_groups.entry(id.clone()).or_default();
                group.replay(part);
                if group.is_gone() {
                    self.consumer_groups.remove(&id);
                }
            }
            Record::Offset(key, Some(value)) => {
                self.staged.overtake(&key);
                self.put_offset(key, value);
            }
            Record::Offset(key, None) => {
                self.staged.forget(&key);
                self.remove_offset(&key);
            }
        }
    }

    fn discount(&mut self, key: &OffsetKey) {
        if let Some(old) = self.offset(&key.group, &key.topic, key.partition) {
            self.offsets_bytes -= offset_bytes(key, &old.position);
        }
    }

    fn put_offset(&mut self, key: OffsetKey, value: OffsetValue) {
        self.discount(&key);
        self.offsets_bytes += offset_bytes(&key, &value.position);
        let topics = self.offsets.entry(key.group).or_default();
        let partitions = topics.entry(key.topic).or_default();
        self.topic_count += usize::from(partitions.is_empty());
        partitions.insert(key.partition, value);
    }

    fn remove_offset(&mut self, key: &OffsetKey) {
        self.discount(key);
        let Some(topics) = self.offsets.get_mut(&key.group) else {
            return;
        };
        if let Some(partitions) = topics.get_mut(&key.topic) {
            partitions.remove(&key.partition);
            if partitions.is_empty() {
                topics.remove(&key.topic);
                self.topic_count -= 1;
            }
        }
        if topics.is_empty() {
            self.offsets.remove(&key.group);
        }
    }

    /// The classic ones.
    pub fn groups(&self) -> &BTreeMap<Text, GroupValue> {
        &self.groups
    }

    pub fn consumer_groups(&self) -> &BTreeMap<Text, consumer::stored::Group> {
        &self.consumer_groups
    }

    pub fn staged(&self) -> &Staged {
        &self.staged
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

    pub fn topic_count(&self) -> usize {
        self.topic_count
    }

    pub fn offsets_bytes(&self) -> usize {
        self.offsets_bytes
    }
}

/// What an offset counts for, in a write and in memory.
pub fn offset_bytes(key: &OffsetKey, position: &Position) -> usize {
    key.record_bytes() + position.metadata.len()
}
