//! DescribeTopicPartitions, v0: topics in order of name, a page of partitions at a time.
//!
//! No topics asks for all. The reply's cursor names the first partition that did not fit, and the
//! next request starts there. It never creates a topic, and a missing one takes no room on a page.

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as Described,
    DescribeTopicPartitionsResponseTopic as DescribedTopic,
};
use kafka_protocol::messages::{
    BrokerId, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, TopicName,
};
use millrace_proto::PartitionId;
use millrace_shard::env::Env;

use super::Call;
use super::admin::broker_ids;
use super::guard::sift;
use super::listeners::OutOfReach;
use crate::Broker;
use crate::controller::check_topic_name;
use crate::metadata::{Image, Partition};
use crate::security::acl::Operation::Describe;
use crate::security::acl::{Access, ResourceType};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let asked = request.topics.iter().map(|topic| &topic.name);
    let named: BTreeSet<_> = asked.clone().collect();
    if let Some(cursor) = &request.cursor
        && (cursor.partition_index < 0 || !(named.is_empty() || named.contains(&cursor.topic_name)))
    {
        let topics = asked.map(|name| failed(name, ResponseError::InvalidRequest));
        return DescribeTopicPartitionsResponse::default().with_topics(topics.collect());
    }
    let start = request.cursor.clone().unwrap_or_default();
    let start = (&start.topic_name, start.partition_index as usize);
    let room = (request.response_partition_limit.max(1) as usize)
        .min(broker.config.max_described_partitions);
    let image = broker.image();
    let access = &call.access;
    let as_reached = |mut response| {
        if let Some(nodes) = OutOfReach::of(&call, &image) {
            nodes.mark_in_partitions(&mut response);
        }
        response
    };
    if named.is_empty() {
        let names = image.topics().map(|topic| &topic.name);
        let names = names.filter(|name| access.allows(Describe, ResourceType::Topic, name));
        return as_reached(page(&broker, &image, access, names, start, room).await);
    }
    let mut names = Vec::from_iter(named.into_iter().filter(|name| *name >= start.0));
    let mut refused = sift(&mut names, |name| {
        access.check(Describe, ResourceType::Topic, name)
    });
    let mut response = page(&broker, &image, access, names.into_iter(), start, room).await;
    if let Some(next) = &response.next_cursor {
        refused.retain(|(name, _)| **name < next.topic_name);
    }
    let refused = refused
        .into_iter()
        .map(|(name, denied)| failed(name, denied.error()));
    response.topics.extend(refused);
    as_reached(response)
}

/// `names` are in order.
async fn page<E: Env>(
    broker: &Broker<E>,
    image: &Image,
    access: &Access,
    names: impl Iterator<Item = &TopicName>,
    (start_name, start_index): (&TopicName, usize),
    mut room: usize,
) -> DescribeTopicPartitionsResponse {
    let mut response = DescribeTopicPartitionsResponse::default();
    for name in names.skip_while(|name| *name < start_name) {
        broker.env.yield_if_needed().await;
        let cursor = |index| {
            let cursor = Cursor::default().with_topic_name(name.clone());
            Some(cursor.with_partition_index(index))
        };
        if room == 0 {
            return response.with_next_cursor(cursor(0));
        }
        let operations = access.operations(ResourceType::Topic, name);
        let Some(topic) = image.topic(name) else {
            let invalid = check_topic_name(name).err().map(|refusal| refusal.error);
            let missing = failed(
                name,
                invalid.unwrap_or(ResponseError::UnknownTopicOrPartition),
            );
            (response.topics).push(missing.with_topic_authorized_operations(operations));
            continue;
        };
        let first = if name == start_name { start_index } else { 0 };
        let mut rest = topic.partitions_by_id().skip(first);
        let fitting = rest.by_ref().take(room);
        let partitions = Vec::from_iter(fitting.map(|(id, p)| describe(broker, id, p)));
        room -= partitions.len();
        let described = DescribedTopic::default()
            .with_name(Some(name.clone()))
            .with_topic_id(topic.id.0)
            .with_is_internal(topic.internal)
            .with_topic_authorized_operations(operations);
        response.topics.push(described.with_partitions(partitions));
        if let Some((next, _)) = rest.next() {
            return response.with_next_cursor(cursor(next.index));
        }
    }
    response
}

fn failed(name: &TopicName, error: ResponseError) -> DescribedTopic {
    DescribedTopic::default()
        .with_name(Some(name.clone()))
        .with_error_code(error.code())
}

/// Having no leader is no error here. Raft needs no list of eligible leaders, so those are empty.
fn describe<E: Env>(broker: &Broker<E>, id: PartitionId, partition: &Partition) -> Described {
    let nodes = partition.hosted().map(|replica| replica.node());
    let offline = nodes.clone().filter(|&node| !broker.metadata.is_live(node));
    let described = Described::default()
        .with_partition_index(id.index)
        .with_replica_nodes(broker_ids(nodes))
        .with_offline_replicas(broker_ids(offline))
        .with_eligible_leader_replicas(Some(Vec::new()))
        .with_last_known_elr(Some(Vec::new()));
    match broker.metadata.leader(id) {
        Some(leader) => described
            .with_leader_id(BrokerId(leader.node.0))
            .with_leader_epoch(leader.epoch.0)
            .with_isr_nodes(broker_ids(leader.in_sync)),
        None => described.with_leader_id(BrokerId(-1)).with_leader_epoch(-1),
    }
}
