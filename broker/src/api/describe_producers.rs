//! DescribeProducers, v0: the idempotent producers that partitions remember, each as of its last
//! committed batch. A follower answers too, with what it has.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_proto::PartitionId;
use millrace_shard::env::Env;
use millrace_shard::replicas::ActiveProducer;

use super::Call;
use super::partition::{Place, error_code};
use crate::Broker;
use crate::controller::check_topic_name;
use crate::metadata::{Image, Topic};
use crate::security::acl::Operation::Read;
use crate::security::acl::{Access, ResourceType};

/// Partitions are described until the reply has this many producers, which take about 4 MB.
const MAX_PRODUCERS: usize = 100_000;
const UNKNOWN_TOPIC: &str = "This server does not host this topic-partition.";

type Fault = (ResponseError, Option<StrBytes>);

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    let image = broker.image();
    let mut shares = vec![Vec::new(); broker.mesh.count()];
    let mut topics = Vec::new();
    for asked in request.topics {
        let topic = find(&image, &call.access, &asked.name);
        let mut partitions = Vec::new();
        for index in asked.partition_indexes {
            let place = Place {
                topic: topics.len(),
                partition: partitions.len(),
            };
            let mut answer = PartitionResponse::default().with_partition_index(index);
            let unknown = (ResponseError::UnknownTopicOrPartition, None);
            match (topic.clone()).and_then(|topic| topic.partition_id(index).ok_or(unknown)) {
                Ok(id) => shares[id.shard(broker.mesh.count()).0].push((place, id)),
                Err(fault) => fail(&mut answer, fault),
            }
            partitions.push(answer);
        }
        let topic = TopicResponse::default().with_name(asked.name);
        topics.push(topic.with_partitions(partitions));
    }
    // One shard after another, as each may use what room the others leave.
    let mut room = MAX_PRODUCERS;
    for (shard, share) in broker.shards().zip(shares) {
        let call = move |broker: &Rc<Broker<E>>| describe(broker.clone(), share, room);
        for (place, result) in broker.mesh.call(shard, call).await {
            let answer = &mut topics[place.topic].partitions[place.partition];
            match result {
                Ok(producers) => answer.active_producers = producers,
                Err(fault) => fail(answer, fault),
            }
            room = room.saturating_sub(answer.active_producers.len());
        }
    }
    DescribeProducersResponse::default().with_topics(topics)
}

fn find<'a>(image: &'a Image, access: &Access, name: &str) -> Result<&'a Topic, Fault> {
    check_topic_name(name).map_err(|refusal| (refusal.error, Some(refusal.message.into())))?;
    let verdict = access.check(Read, ResourceType::Topic, name);
    verdict.map_err(|denied| (denied.error(), denied.message()))?;
    let unknown = ResponseError::UnknownTopicOrPartition;
    (image.topic(name)).ok_or((unknown, Some(UNKNOWN_TOPIC.into())))
}

fn fail(answer: &mut PartitionResponse, (error, message): Fault) {
    (answer.error_code, answer.error_message) = (error.code(), message);
}

/// Runs on the partitions' shard.
async fn describe<E: Env>(
    broker: Rc<Broker<E>>,
    share: Vec<(Place, PartitionId)>,
    mut room: usize,
) -> Vec<(Place, Result<Vec<ProducerState>, Fault>)> {
    let full = format!("A reply ends at {MAX_PRODUCERS} producers: ask for fewer partitions.");
    let full: Fault = (ResponseError::PolicyViolation, Some(full.into()));
    let mut results = Vec::with_capacity(share.len());
    for (place, id) in share {
        let result = match room {
            0 => Err(full.clone()),
            _ => (broker.replicas.producers(id)).map_err(|error| (error_code(error), None)),
        };
        room = room.saturating_sub(result.as_ref().map_or(0, Vec::len));
        results.push((place, result.map(|all| all.iter().map(state).collect())));
        broker.env.yield_if_needed().await;
    }
    results
}

fn state(producer: &ActiveProducer) -> ProducerState {
    ProducerState::default()
        .with_producer_id(producer.id.0.into())
        .with_producer_epoch(producer.epoch.into())
        .with_last_sequence(producer.last_sequence)
        .with_last_timestamp(producer.last_timestamp.0)
        .with_coordinator_epoch(producer.coordinator_epoch)
        .with_current_txn_start_offset(producer.open_since.map_or(-1, |first| first.0))
}
