//! ElectLeaders, v0-2: hands partitions to their preferred replicas, and waits until those lead.
//!
//! From v1 a client may ask for an unclean election, which Raft never holds. With no partitions
//! named, the reply leaves out those that needed nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError::{
    self, ElectionNotNeeded, EligibleLeadersNotAvailable, InvalidRequest,
    PreferredLeaderNotAvailable, UnknownTopicOrPartition,
};
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};
use millrace_proto::{Instant, NodeId, PartitionId};
use millrace_shard::env::{Env, timeout};

use super::{Call, admin};
use crate::{Broker, cluster};

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;
/// A hand-over takes milliseconds, and a leader gives one up after half a second.
const PATIENCE: Duration = Duration::from_secs(3);

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    _: Call,
    request: ElectLeadersRequest,
) -> ElectLeadersResponse {
    if !matches!(request.election_type, PREFERRED | UNCLEAN) {
        return ElectLeadersResponse::default().with_error_code(InvalidRequest.code());
    }
    let image = broker.image();
    let mut asked = BTreeSet::new();
    for topic in request.topic_partitions.iter().flatten() {
        asked.extend(topic.partitions.iter().map(|&index| (&topic.topic, index)));
    }
    for topic in image
        .topics()
        .filter(|_| request.topic_partitions.is_none())
    {
        asked.extend(
            topic
                .partitions_by_id()
                .map(|(id, _)| (&topic.name, id.index)),
        );
    }
    let plan = |&(name, index): &(&kafka_protocol::messages::TopicName, i32)| {
        let id = image
            .topic(name)
            .and_then(|topic| topic.partition_id(index));
        let id = id.ok_or(UnknownTopicOrPartition)?;
        let preferred = image.partition(id).expect("it exists").replicas[0].node();
        match (request.election_type, broker.metadata.leader(id)) {
            (UNCLEAN, None) => Err(EligibleLeadersNotAvailable),
            (UNCLEAN, Some(_)) => Err(ElectionNotNeeded),
            (_, Some(leader)) if leader.node == preferred => Err(ElectionNotNeeded),
            (_, Some(leader)) if leader.in_sync.contains(&preferred) => Ok((id, preferred)),
            _ => Err(PreferredLeaderNotAvailable),
        }
    };
    let plans: Vec<_> = asked.iter().map(plan).collect();
    let deadline = admin::deadline(&broker, request.timeout_ms).min(broker.env.now() + PATIENCE);
    elect(&broker, plans.iter().flatten().copied().collect(), deadline).await;

    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for ((name, index), plan) in asked.into_iter().zip(plans) {
        let error = match plan {
            Ok(plan) => (!leads(&broker, plan)).then_some(PreferredLeaderNotAvailable),
            Err(ElectionNotNeeded) if request.topic_partitions.is_none() => continue,
            Err(error) => Some(error),
        };
        topics
            .entry(name.clone())
            .or_default()
            .push(result(index, error));
    }
    let topics = topics.into_iter().map(|(name, partitions)| {
        ReplicaElectionResult::default()
            .with_topic(name)
            .with_partition_result(partitions)
    });
    ElectLeadersResponse::default().with_replica_election_results(topics.collect())
}

fn leads<E: Env>(broker: &Broker<E>, (id, node): (PartitionId, NodeId)) -> bool {
    (broker.metadata.leader(id)).is_some_and(|leader| leader.node == node)
}

async fn elect<E: Env>(broker: &Broker<E>, plans: Vec<(PartitionId, NodeId)>, deadline: Instant) {
    cluster::elect_preferred(broker, plans.iter().map(|(id, _)| *id));
    let all_lead = async {
        for &plan in &plans {
            while !leads(broker, plan) {
                broker.metadata.changed().await;
            }
        }
    };
    timeout(&broker.env, deadline, all_lead).await;
}

fn result(index: i32, error: Option<ResponseError>) -> PartitionResult {
    let message = error.map(|error| match error {
        ElectionNotNeeded => "Leader election not needed for topic partition.",
        PreferredLeaderNotAvailable => "The preferred leader was not available.",
        EligibleLeadersNotAvailable => {
            "A partition has a leader only while a majority of its replicas is up."
        }
        _ => "This server does not host this topic-partition.",
    });
    PartitionResult::default()
        .with_partition_id(index)
        .with_error_code(error.map_or(0, |error| error.code()))
        .with_error_message(message.map(Into::into))
}
