//! ListPartitionReassignments, v0: the partitions that are moving to other nodes.
//!
//! The moves that the cluster makes by itself are listed too. What is asked for and is not moving,
//! or does not exist, is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};
use millrace_shard::env::Env;

use super::Call;
use super::admin::{self, broker_ids};
use crate::Broker;
use crate::controller::Refresh;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    _: Call,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    // An empty list says that a move has ended, so it must not come from before the move began.
    let deadline = admin::deadline(&broker, request.timeout_ms);
    if let Some(Err(refusal)) = admin::submit(&broker, vec![Refresh], deadline).await.pop() {
        return ListPartitionReassignmentsResponse::default()
            .with_error_code(refusal.error.code())
            .with_error_message(Some(refusal.message.into()));
    }
    let _turn = broker.clients.memory.metadata_listings.acquire(1).await;
    let asked: Option<BTreeSet<_>> = request.topics.as_ref().map(|topics| {
        let partitions = topics
            .iter()
            .flat_map(|topic| (topic.partition_indexes.iter()).map(|&index| (&topic.name, index)));
        partitions.collect()
    });
    let image = broker.image();
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (id, partition) in image.moving() {
        let name = &image
            .topic_by_id(id.topic)
            .expect("it has a partition")
            .name;
        let is_asked = asked.as_ref().is_none_or(|a| a.contains(&(name, id.index)));
        if let Some(moving) = partition.reassignment().filter(|_| is_asked) {
            let adding = partition.nodes().filter(|node| !moving.from.contains(node));
            let ongoing = OngoingPartitionReassignment::default()
                .with_partition_index(id.index)
                .with_replicas(broker_ids(partition.hosted().map(|replica| replica.node())))
                .with_adding_replicas(broker_ids(adding))
                .with_removing_replicas(broker_ids(moving.leaving.iter().map(|r| r.node())));
            topics.entry(name.clone()).or_default().push(ongoing);
        }
    }
    let topics = topics.into_iter().map(|(name, partitions)| {
        OngoingTopicReassignment::default()
            .with_name(name)
            .with_partitions(partitions)
    });
    ListPartitionReassignmentsResponse::default()
        .with_error_message(None)
        .with_topics(topics.collect())
}
