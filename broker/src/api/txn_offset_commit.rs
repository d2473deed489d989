//! TxnOffsetCommit: stages a group's offsets, which count once their transaction commits.
//!
//! v2 adds the leader epoch and v3 the member that the producer works for. From v5 the request adds
//! the group's partition to the transaction by itself.

use std::future::ready;
use std::iter::repeat;
use std::rc::Rc;

use futures::FutureExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::txn_offset_commit_request::TxnOffsetCommitRequestTopic;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use millrace_proto::{LeaderEpoch, Offset, PartitionId};
use millrace_shard::env::Env;

use super::Call;
use super::guard::sift;
use super::partition::{self, merge_topics};
use super::transactional::abortable_for;
use crate::group::convert::{each, error_code, identity, text};
use crate::group::messages::{Command, Commit, Outcome, PartitionOffset, Position, Text};
use crate::security::acl::Operation::{Read, Write};
use crate::security::acl::ResourceType;
use crate::transaction::{self, Claim, Denial, Writer};
use crate::{Broker, group};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    mut request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    merge_topics(&mut request.topics, |t| (&t.name, &mut t.partitions));
    let access = &call.access;
    let verdict = (access.check(
        Write,
        ResourceType::TransactionalId,
        &request.transactional_id,
    ))
    .and_then(|()| access.check(Read, ResourceType::Group, &request.group_id));
    let refused = sift(&mut request.topics, |topic| {
        verdict.and_then(|()| access.check(Read, ResourceType::Topic, &topic.name))
    });
    let is_all_refused = verdict.is_err() || (request.topics.is_empty() && !refused.is_empty());
    let refused = refused
        .into_iter()
        .map(|(topic, denied)| answer(topic, repeat(Err(denied.error()))));
    if is_all_refused {
        return TxnOffsetCommitResponse::default().with_topics(refused.collect());
    }
    let claim = Claim {
        id: text(&request.transactional_id),
        writer: Writer::new(request.producer_id.0, request.producer_epoch),
        adds: call.version >= 5,
    };
    let (group, commit) = (text(&request.group_id), command(&request, claim.writer));
    let count = commit.offsets.len();
    let outcome = match group::partition_of(&broker.image(), &group) {
        Ok(id) => {
            let stage = move |owner: &Rc<Broker<E>>| stage(owner, id, claim, (group, commit));
            broker.mesh.call(id.shard(broker.mesh.count()), stage).await
        }
        Err(error) => Err(error),
    };
    let outcome = outcome.map_err(|error| abortable_for(error, call.version >= 4));
    let mut results = each(outcome)
        .unwrap_or_else(|error| vec![Err(error); count])
        .into_iter();
    let topics = request.topics.into_iter();
    let topics = topics.map(|topic| answer(topic, &mut results));
    TxnOffsetCommitResponse::default().with_topics(refused.chain(topics).collect())
}

/// Takes a result for each partition.
fn answer(
    topic: TxnOffsetCommitRequestTopic,
    results: impl Iterator<Item = Result<(), ResponseError>>,
) -> TxnOffsetCommitResponseTopic {
    let partitions = topic.partitions.iter().zip(results);
    let partitions = partitions.map(|(partition, result)| {
        TxnOffsetCommitResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_error_code(error_code(result))
    });
    TxnOffsetCommitResponseTopic::default()
        .with_partitions(partitions.collect())
        .with_name(topic.name)
}

/// Runs on the shard of the group's coordinator.
fn stage<E: Env>(
    broker: &Rc<Broker<E>>,
    id: PartitionId,
    claim: Claim,
    (group, commit): (Text, Commit),
) -> impl Future<Output = Outcome> + use<E> {
    transaction::pass(broker, id, claim, move |broker, verdict| {
        let host = broker.groups.host(id);
        match host.and_then(|host| verdict.map(|()| host).map_err(denied)) {
            Ok(host) => {
                let (reply, outcome) = broker.mesh.reply();
                host.submit(broker, &group, Command::Commit(commit), reply);
                (outcome.map(|sent| sent.unwrap_or(Err(ResponseError::NotCoordinator))))
                    .left_future()
            }
            Err(error) => ready(Err(error)).right_future(),
        }
    })
}

fn denied(denial: Denial) -> ResponseError {
    match denial {
        Denial::Partition(error) => match partition::error_code(error) {
            error if error.is_retriable() => ResponseError::NotCoordinator,
            error => error,
        },
        Denial::Refused(error) => error,
        // Clients ask the same node again after this one.
        Denial::Ending | Denial::NoCoordinator => ResponseError::CoordinatorLoadInProgress,
    }
}

fn command(request: &TxnOffsetCommitRequest, writer: Writer) -> Commit {
    let mut offsets = Vec::new();
    for topic in &request.topics {
        let name = text(&topic.name);
        offsets.extend(topic.partitions.iter().map(|asked| {
            PartitionOffset {
                topic: name.clone(),
                partition: asked.partition_index,
                position: Position {
                    offset: Offset(asked.committed_offset),
                    leader_epoch: LeaderEpoch(asked.committed_leader_epoch),
                    metadata: asked
                        .committed_metadata
                        .as_ref()
                        .map(text)
                        .unwrap_or_default(),
                },
            }
        }));
    }
    Commit {
        who: identity(&request.member_id, &request.group_instance_id),
        generation: request.generation_id,
        offsets,
        retention_ms: None,
        unknown_group: ResponseError::IllegalGeneration,
        transaction: Some((writer.producer, writer.epoch)),
    }
}
