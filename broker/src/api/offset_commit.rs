//! OffsetCommit: stores a group's offsets, and answers when they are on disk.
//!
//! The partitions that are accepted are stored together or not at all. v2 to v4 may give a
//! retention time, which takes the place of the broker's. v6 adds the leader epoch, v7 static members, and
//! v9 the member epochs of consumer groups and an error of its own for an unknown group.

use std::iter::repeat;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use millrace_proto::{LeaderEpoch, Offset};
use millrace_shard::env::Env;

use super::Call;
use super::guard::sift;
use super::partition::merge_topics;
use crate::group::convert::{each, error_code, identity, text};
use crate::group::messages::{Command, Commit, PartitionOffset, Position};
use crate::security::acl::Operation::Read;
use crate::security::acl::ResourceType;
use crate::{Broker, group};

const BROKERS_RETENTION: i64 = -1;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    mut request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    merge_topics(&mut request.topics, |t| (&t.name, &mut t.partitions));
    let access = &call.access;
    let verdict = access.check(Read, ResourceType::Group, &request.group_id);
    let refused = sift(&mut request.topics, |topic| {
        verdict.and_then(|()| access.check(Read, ResourceType::Topic, &topic.name))
    });
    let is_all_refused = verdict.is_err() || (request.topics.is_empty() && !refused.is_empty());
    let refused = refused
        .into_iter()
        .map(|(topic, denied)| answer(topic, repeat(Err(denied.error()))));
    if is_all_refused {
        return OffsetCommitResponse::default().with_topics(refused.collect());
    }
    let commit = command(call.version, &request);
    let count = commit.offsets.len();
    let outcome = group::submit(&broker, text(&request.group_id), Command::Commit(commit)).await;
    let results = each(outcome).unwrap_or_else(|error| vec![Err(error); count]);
    let mut results = results.into_iter();
    let topics = request.topics.into_iter();
    let topics = topics.map(|topic| answer(topic, &mut results));
    OffsetCommitResponse::default().with_topics(refused.chain(topics).collect())
}

/// Takes a result for each partition.
fn answer(
    topic: OffsetCommitRequestTopic,
    results: impl Iterator<Item = Result<(), ResponseError>>,
) -> OffsetCommitResponseTopic {
    let partitions = topic.partitions.iter().zip(results);
    let partitions = partitions.map(|(partition, result)| {
        OffsetCommitResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_error_code(error_code(result))
    });
    OffsetCommitResponseTopic::default()
        .with_partitions(partitions.collect())
        .with_name(topic.name)
}

fn command(version: i16, request: &OffsetCommitRequest) -> Commit {
    let offsets = request.topics.iter().flat_map(|topic| {
        let name = text(&topic.name);
        topic.partitions.iter().map(move |partition| {
            let metadata = partition.committed_metadata.as_ref().map(text);
            PartitionOffset {
                topic: name.clone(),
                partition: partition.partition_index,
                position: Position {
                    offset: Offset(partition.committed_offset),
                    leader_epoch: LeaderEpoch(partition.committed_leader_epoch),
                    metadata: metadata.unwrap_or_default(),
                },
            }
        })
    });
    Commit {
        who: identity(&request.member_id, &request.group_instance_id),
        generation: request.generation_id_or_member_epoch,
        offsets: offsets.collect(),
        retention_ms: Some(request.retention_time_ms).filter(|&ms| ms != BROKERS_RETENTION),
        transaction: None,
        unknown_group: match version {
            ..9 => ResponseError::IllegalGeneration,
            _ => ResponseError::GroupIdNotFound,
        },
    }
}
