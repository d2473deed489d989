//! A group's committed offsets, read and written from outside the group.

use std::collections::BTreeMap;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest};
use millrace_proto::Offset;

use crate::groups::{group_id, group_subject};
use crate::metadata::partition_subject;
use crate::{Client, Error, Result, topic_name};

/// The last version of OffsetFetch with a single group.
const ONE_GROUP_VERSION: i16 = 7;
/// The last version of OffsetCommit that takes a topic's name.
const COMMIT_BY_NAME_VERSION: i16 = 9;

/// By topic, and then by partition.
pub type Commits = BTreeMap<String, BTreeMap<i32, Offset>>;

impl Client {
    pub fn commits(&mut self, group: &str) -> Result<Commits> {
        let request = OffsetFetchRequest::default()
            .with_group_id(group_id(group))
            .with_topics(None);
        self.retry(|client| {
            let address = client.group_coordinator(group)?.address;
            let reply = client.call(&address, ONE_GROUP_VERSION, &request)?;
            Error::check(reply.error_code, None, || group_subject(group))?;
            let mut commits = Commits::new();
            for topic in &reply.topics {
                for each in &topic.partitions {
                    let (index, offset) = (each.partition_index, Offset(each.committed_offset));
                    Error::check(each.error_code, None, || {
                        partition_subject(&topic.name, index)
                    })?;
                    if offset >= Offset(0) {
                        let offsets = commits.entry(topic.name.to_string()).or_default();
                        offsets.insert(index, offset);
                    }
                }
            }
            Ok(commits)
        })
    }

    /// The broker refuses this while the group has members. After an error, some may be stored.
    pub fn commit(&mut self, group: &str, commits: &Commits) -> Result<()> {
        let topics = commits.iter().map(|(topic, offsets)| {
            let partitions = offsets.iter().map(|(&index, offset)| {
                OffsetCommitRequestPartition::default()
                    .with_partition_index(index)
                    .with_committed_offset(offset.0)
            });
            OffsetCommitRequestTopic::default()
                .with_name(topic_name(topic))
                .with_partitions(partitions.collect())
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(group_id(group))
            .with_topics(topics.collect());
        self.retry(|client| {
            let address = client.group_coordinator(group)?.address;
            for topic in client
                .call(&address, COMMIT_BY_NAME_VERSION, &request)?
                .topics
            {
                for each in &topic.partitions {
                    Error::check(each.error_code, None, || {
                        let partition = partition_subject(&topic.name, each.partition_index);
                        format!("{} in {partition}", group_subject(group))
                    })?;
                }
            }
            Ok(())
        })
    }
}
