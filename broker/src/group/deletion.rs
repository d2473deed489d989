//! Deleting a group, or some of its offsets, on request.
//!
//! A key is judged by its last write, committed or not, or a commit in flight would outlive the
//! deletion that follows it. Every answer waits for the writes that it rests on.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;

use super::coordinator::Coordinator;
use super::kind::Group;
use super::messages::{Answer, Outcome, Text, Topics, Wanted};
use super::offsets::id_of;
use super::record::{OffsetKey, Record};

impl Coordinator {
    /// The group's own tombstones come last, so a crash among many batches leaves a group that has
    /// lost some offsets, and can be deleted again.
    pub(super) fn delete_group(&mut self, id: &Text) -> Outcome {
        let group = self.group(id).ok_or(ResponseError::GroupIdNotFound)?;
        if !group.is_empty() {
            return Err(ResponseError::NonEmptyGroup);
        }
        let stored = self.stored.offsets_of(id);
        let mut keys = self.unsettled_offsets(id);
        keys.extend(stored.map(|(topic, index, _)| OffsetKey::new(id, topic, index)));
        tracing::info!(group = ?id, offsets = keys.len(), "deleting a group");
        let offsets = keys.into_iter().map(|key| Record::Offset(key, None));
        let group = self.forget(id);
        self.outbox.write_tombstones(offsets.chain(group));
        Ok(Answer::Deleted)
    }

    pub(super) fn delete_offsets(
        &mut self,
        topics: &impl Topics,
        id: &Text,
        wanted: Wanted,
    ) -> Outcome {
        let group = self.group(id).ok_or(ResponseError::GroupIdNotFound)?;
        let subscribed = group.subscribed().ok_or(ResponseError::NonEmptyGroup)?;
        let unsettled = self.unsettled_offsets(id);
        let (mut keys, mut results) = (BTreeSet::new(), Vec::new());
        for (topic, partitions) in &wanted {
            for &partition in partitions {
                let result = match id_of(topics, topic, partition) {
                    None => Err(ResponseError::UnknownTopicOrPartition),
                    Some(_) if subscribed.has(topic) => Err(ResponseError::GroupSubscribedToTopic),
                    Some(_) => Ok(()),
                };
                let key = OffsetKey::new(id, topic, partition);
                let is_stored = self.stored.offset(id, topic, partition).is_some();
                if result.is_ok() && (is_stored || unsettled.contains(&key)) {
                    keys.insert(key);
                }
                results.push(result);
            }
        }
        let tombstones = keys.into_iter().map(|key| Record::Offset(key, None));
        self.outbox.write_tombstones(tombstones);
        Ok(Answer::Each(results))
    }

    /// The group's keys that have a write on its way to the log, or one in an open transaction.
    pub(super) fn unsettled_offsets(&self, id: &Text) -> BTreeSet<OffsetKey> {
        let keys = self
            .outbox
            .uncommitted(id)
            .filter_map(|record| match record {
                Record::Offset(key, _) => Some(key.clone()),
                Record::Group(..) | Record::Consumer(..) => None,
            });
        let staged = self.stored.staged().keys_of(id).cloned();
        keys.chain(staged).collect()
    }

    /// Drops a live group, and gives tombstones for the records that the log may have of it.
    pub(super) fn forget(&mut self, id: &Text) -> Vec<Record> {
        let mut tombstones = self.untrack(id).map(Group::dissolve).unwrap_or_default();
        self.outbox.cancel_stabilising(id);
        let is_written = self.stored.groups().contains_key(id)
            || (self.outbox.uncommitted(id)).any(|record| matches!(record, Record::Group(..)));
        tombstones.extend(is_written.then(|| Record::Group(id.clone(), None)));
        tombstones
    }
}
