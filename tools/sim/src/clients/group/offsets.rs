//! A group's committed offsets. One that a transaction commits has its number as metadata.

use std::collections::BTreeMap;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest};
use millrace_history::{Commit, Event, Outcome, Partition};

use super::{Member, OUTDATED};
use crate::clients::{by_topic, topic_name};

impl Member {
    /// Gives the offsets that are stable, with 0 for a partition that has none.
    pub async fn fetch_offsets(
        &mut self,
        partitions: &[Partition],
    ) -> Option<BTreeMap<Partition, i64>> {
        let topics = by_topic(partitions.iter().map(|p| (p, p.index)));
        let topics = topics.into_iter().map(|(first, indexes)| {
            OffsetFetchRequestTopics::default()
                .with_name(topic_name(first))
                .with_partition_indexes(indexes)
        });
        let mut group = OffsetFetchRequestGroup::default()
            .with_group_id(self.group_id())
            .with_topics(Some(topics.collect()));
        let generation = self.tenure.as_ref().map(|tenure| tenure.generation);
        if let Some(epoch) = generation.filter(|_| !self.is_classic()) {
            (group.member_id, group.member_epoch) = (Some(self.id.clone()), epoch);
        }
        let request = OffsetFetchRequest::default()
            .with_groups(vec![group])
            .with_require_stable(true);
        let began = self.client.now();
        let reply = self.call(9, request).await?.groups.pop()?;
        self.check("OffsetFetch", reply.error_code).ok()?;
        let mut offsets = BTreeMap::new();
        for topic in &reply.topics {
            for answer in &topic.partitions {
                if self.check("OffsetFetch", answer.error_code).is_err() {
                    self.client.scene.count("offsets withheld", 1);
                    continue;
                }
                let partition = Partition {
                    topic: topic.name.to_string(),
                    index: answer.partition_index,
                };
                offsets.insert(partition.clone(), answer.committed_offset.max(0));
                let committed = Event::Committed {
                    group: self.group.name.to_owned(),
                    partition,
                    offset: Some(answer.committed_offset).filter(|offset| *offset >= 0),
                    generation,
                    transaction: answer.metadata.as_ref().and_then(|text| text.parse().ok()),
                };
                self.client.record(began, committed);
            }
        }
        Some(offsets)
    }

    /// True if it is acknowledged.
    pub async fn commit(&mut self, generation: i32, partition: &Partition, offset: i64) -> bool {
        let Some(to) = self.coordinator.find(&mut self.client).await else {
            return false;
        };
        let position = OffsetCommitRequestPartition::default()
            .with_partition_index(partition.index)
            .with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default()
            .with_name(topic_name(partition))
            .with_partitions(vec![position]);
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group_id())
            .with_member_id(self.id.clone())
            .with_generation_id_or_member_epoch(generation)
            .with_topics(vec![topic]);
        let (began, version) = (self.client.now(), if self.is_classic() { 8 } else { 9 });
        let is_repeated =
            (self.client).perhaps_repeat(&to, version, std::slice::from_ref(&request));
        let reply = self.call(version, request).await;
        let code = reply.map(|reply| reply.topics[0].partitions[0].error_code);
        let outcome = match code.map(|code| self.check("OffsetCommit", code)) {
            Some(Ok(())) => Outcome::Done,
            Some(Err(error)) if OUTDATED.contains(&error) => Outcome::Failed,
            _ => Outcome::Unknown,
        };
        let repeat = is_repeated.then_some(Outcome::Unknown);
        for outcome in repeat.into_iter().chain([outcome]) {
            let commit = Commit {
                group: self.group.name.to_owned(),
                partition: partition.clone(),
                offset,
                generation: Some(generation),
                outcome,
                transaction: None,
            };
            self.client.record(began, Event::Commit(commit));
        }
        let is_done = outcome == Outcome::Done;
        self.client.scene.count("commits done", is_done.into());
        is_done
    }
}
