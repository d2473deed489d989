//! Committed offsets: writing them and reading them.
//!
//! An offset carries its topic's id and is visible only while that id has the name. So a topic
//! that is made again never inherits offsets, whether or not their tombstones reached the log.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use millrace_proto::{PartitionId, Timestamp, TopicId};

use super::coordinator::Coordinator;
use super::footprint::MIN_STAGED_BYTES;
use super::limits::{MAX_OFFSETS_BYTES, MAX_STAGED_BYTES, MAX_STRING_BYTES, MAX_WRITE_BYTES};
use super::messages::{Answer, Commit, Fetched, Now, Position, Read, Text, Ticket, Topics, Wanted};
use super::outbox::{Entry, Then};
use super::record::{OffsetKey, OffsetValue, Record};
use super::stored::offset_bytes;

impl Coordinator {
    pub(super) fn commit(
        &mut self,
        now: Now,
        topics: &impl Topics,
        ticket: Ticket,
        group: &Text,
        commit: Commit,
    ) -> Result<(), ResponseError> {
        let ids: Vec<_> = (commit.offsets.iter())
            .map(|o| id_of(topics, &o.topic, o.partition))
            .collect();
        let is_staged = commit.transaction.is_some();
        let is_new = self.group(group).is_none();
        // As in Kafka, a commit that names no real partition does not reach its group.
        let allowed = match ids.iter().any(Option::is_some) {
            true => self.allow_commit(now, group, &commit, &ids),
            false => Ok(()),
        };
        let expires_at = (commit.retention_ms).map(|ms| Timestamp(now.wall.0.saturating_add(ms)));
        let mut records = Vec::new();
        let mut write_bytes = 0;
        let mut results = Vec::with_capacity(ids.len());
        for (offset, topic_id) in commit.offsets.into_iter().zip(ids) {
            let key = OffsetKey {
                group: group.clone(),
                topic: offset.topic,
                partition: offset.partition,
            };
            let checked = topic_id
                .ok_or(ResponseError::UnknownTopicOrPartition)
                .and_then(|id| allowed.map(|()| id))
                .and_then(|id| {
                    self.check_size(&key, &offset.position, is_staged)
                        .map(|()| id)
                });
            results.push(checked.map(drop));
            if let Ok(topic_id) = checked {
                write_bytes += offset_bytes(&key, &offset.position);
                let value = OffsetValue {
                    position: offset.position,
                    committed_at: now.wall,
                    topic_id,
                    expires_at,
                };
                records.push(Record::Offset(key, Some(value)));
            }
        }
        if is_new && (records.is_empty() || write_bytes > MAX_WRITE_BYTES) {
            // A commit that stores nothing makes no group.
            self.untrack(group);
        }
        if write_bytes > MAX_WRITE_BYTES {
            return Err(ResponseError::InvalidCommitOffsetSize);
        }
        let outcome = Ok(Answer::Each(results));
        let entry = match commit.transaction {
            Some((producer, epoch)) => Entry::Staged(producer, epoch, records),
            None => Entry::Records(records),
        };
        match entry.records().is_empty() {
            true => self.outbox.reply(ticket, outcome),
            false => (self.outbox).write_entry(entry, Some(Then::Reply(ticket, outcome))),
        }
        Ok(())
    }

    fn allow_commit(
        &mut self,
        now: Now,
        id: &Text,
        commit: &Commit,
        topics: &[Option<TopicId>],
    ) -> Result<(), ResponseError> {
        if commit.generation < 0 {
            self.ensure_group(now, id)?;
        }
        let group = self.group_mut(id).ok_or(commit.unknown_group)?;
        let partitions = (commit.offsets.iter().zip(topics)).filter_map(|(offset, topic)| {
            let index = offset.partition;
            topic.map(|topic| PartitionId { topic, index })
        });
        group.allow_commit(now.instant, commit, partitions)
    }

    fn check_size(
        &self,
        key: &OffsetKey,
        position: &Position,
        is_staged: bool,
    ) -> Result<(), ResponseError> {
        let length = position.metadata.len();
        // Despite its name, Kafka's setting counts a Java string's units.
        let units = position.metadata.encode_utf16().count();
        if length > MAX_STRING_BYTES || units > self.settings.max_offset_metadata_bytes {
            return Err(ResponseError::OffsetMetadataTooLarge);
        }
        let is_shard_full = self.free.lasting_bytes == 0;
        let max_staged_bytes = if is_shard_full {
            MIN_STAGED_BYTES
        } else {
            MAX_STAGED_BYTES
        };
        if is_staged && self.stored.staged().bytes() >= max_staged_bytes {
            return Err(ResponseError::InvalidCommitOffsetSize);
        }
        if is_shard_full || self.stored.offsets_bytes() >= MAX_OFFSETS_BYTES {
            let old = self.stored.offset(&key.group, &key.topic, key.partition);
            if old.is_none_or(|old| old.position.metadata.len() < length) {
                return Err(ResponseError::InvalidCommitOffsetSize);
            }
        }
        Ok(())
    }

    /// Only a consumer group minds which member asks.
    pub fn allow_fetch(
        &self,
        group: &str,
        member: Option<(Text, i32)>,
    ) -> Result<(), ResponseError> {
        match self.stored.consumer_groups().get(group).zip(member) {
            Some((group, (member_id, epoch))) => group.allow_fetch(&member_id, epoch),
            None => Ok(()),
        }
    }

    /// The wanted offsets, or with `None` all that the group has.
    pub fn fetch(&self, topics: &impl Topics, group: &str, wanted: Option<Wanted>) -> Fetched {
        let Some(wanted) = wanted else {
            return self.fetch_all(topics, group);
        };
        let fetch_topic = |(topic, partitions): (Text, Vec<i32>)| {
            let id = topics.find(&topic).map(|(id, _)| id);
            let positions = partitions.into_iter().map(|partition| {
                let value = self.stored.offset(group, &topic, partition);
                let value = value.filter(|value| Some(value.topic_id) == id);
                (partition, value.map(|value| value.position.clone()))
            });
            (topic.clone(), positions.collect())
        };
        wanted.into_iter().map(fetch_topic).collect()
    }

    /// With `require_stable`, refuses the offsets that an open transaction may yet replace.
    pub fn withhold_unstable(&self, group: &Text, fetched: Fetched, require_stable: bool) -> Read {
        let mut unstable = BTreeSet::new();
        if require_stable {
            // One that is on its way was checked against a generation that may have ended since.
            let coming = (self.outbox.uncommitted_staged()).filter_map(|record| match record {
                Record::Offset(key, _) if key.group == *group => Some(key),
                _ => None,
            });
            let keys = self.stored.staged().keys_of(group).chain(coming);
            unstable.extend(keys.map(|key| (&*key.topic, key.partition)));
        }
        let topics = fetched.into_iter().map(|(topic, partitions)| {
            let partitions = partitions.into_iter().map(|(index, position)| {
                match unstable.contains(&(&*topic, index)) {
                    true => (index, Err(ResponseError::UnstableOffsetCommit)),
                    false => (index, Ok(position)),
                }
            });
            (topic.clone(), partitions.collect())
        });
        topics.collect()
    }

    fn fetch_all(&self, topics: &impl Topics, group: &str) -> Fetched {
        let stored = self.stored.offsets().get(group).into_iter().flatten();
        let fetched = stored.filter_map(|(topic, partitions)| {
            let (id, _) = topics.find(topic)?;
            let positions: Vec<_> = partitions
                .iter()
                .filter(|(_, value)| value.topic_id == id)
                .map(|(partition, value)| (*partition, Some(value.position.clone())))
                .collect();
            (!positions.is_empty()).then(|| (topic.clone(), positions))
        });
        fetched.collect()
    }
}

/// The topic's id, if it has this partition.
pub(super) fn id_of(topics: &impl Topics, topic: &str, partition: i32) -> Option<TopicId> {
    let (id, partition_count) = topics.find(topic)?;
    (usize::try_from(partition).ok()? < partition_count).then_some(id)
}
