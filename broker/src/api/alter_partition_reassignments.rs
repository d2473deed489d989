//! AlterPartitionReassignments, v0-1: gives partitions other replicas, or with none cancels that.
//!
//! The reply comes once the new placement is recorded, and the move goes on after it. v1 can forbid
//! a change of the replication factor.

use std::rc::Rc;

use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
};
use millrace_shard::env::Env;

use super::{Call, admin};
use crate::Broker;
use crate::controller::Reassign;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    _: Call,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let may_change_factor = request.allow_replication_factor_change;
    let commands = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| Reassign {
            topic: topic.name.0.clone(),
            index: partition.partition_index,
            nodes: partition.replicas.as_deref().map(admin::node_ids),
            may_change_factor,
        })
    });
    let deadline = admin::deadline(&broker, request.timeout_ms);
    let outcomes = admin::submit(&broker, commands.collect(), deadline).await;

    let mut outcomes = outcomes.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(outcomes.by_ref());
        let partitions = partitions.map(|(partition, outcome)| {
            let refusal = outcome.err();
            ReassignablePartitionResponse::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(refusal.as_ref().map_or(0, |refusal| refusal.error.code()))
                .with_error_message(refusal.map(|refusal| refusal.message.into()))
        });
        ReassignableTopicResponse::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(may_change_factor)
        .with_error_message(None)
        .with_responses(topics.collect())
}
