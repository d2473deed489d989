//! ElectLeaders, v0-2: hands partitions to their preferred replicas, and waits until those lead.
//!
//! From v1 a client may ask for an unclean election, which Raft never holds. With no partitions
//! named, the reply has every topic, without the partitions that needed nothing.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError::{
    self, ElectionNotNeeded, EligibleLeadersNotAvailable, InvalidRequest,
    PreferredLeaderNotAvailable, UnknownTopicOrPartition,
};
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};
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
    let image = broker.image();
    let is_valid = matches!(request.election_type, PREFERRED | UNCLEAN);
    let plan = |name: &TopicName, index: i32| {
        if !is_valid {
            return Err(InvalidRequest);
        }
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
    let is_for_all = request.topic_partitions.is_none();
    let asked = match request.topic_partitions {
        Some(topics) => Vec::from_iter(topics.into_iter().map(|t| (t.topic, t.partitions))),
        None if is_valid => Vec::from_iter(image.topics().map(|topic| {
            let indexes = topic.partitions_by_id().map(|(id, _)| id.index);
            (topic.name.clone(), indexes.collect())
        })),
        None => Vec::new(),
    };
    let plans = asked
        .iter()
        .flat_map(|(name, indexes)| indexes.iter().map(|&index| plan(name, index)));
    let plans = Vec::from_iter(plans);
    let deadline = admin::deadline(&broker, request.timeout_ms).min(broker.env.now() + PATIENCE);
    elect(&broker, plans.iter().flatten().copied().collect(), deadline).await;

    let mut plans = plans.into_iter();
    let topics = asked.into_iter().map(|(name, indexes)| {
        let planned = indexes.into_iter().zip(&mut plans);
        let partitions = planned.filter_map(|(index, plan)| match plan {
            Ok(plan) if leads(&broker, plan) => Some(result(index, None)),
            Ok(_) => Some(result(index, Some(PreferredLeaderNotAvailable))),
            Err(ElectionNotNeeded) if is_for_all => None,
            Err(error) => Some(result(index, Some(error))),
        });
        ReplicaElectionResult::default()
            .with_topic(name)
            .with_partition_result(partitions.collect())
    });
    ElectLeadersResponse::default()
        .with_error_code(if is_valid { 0 } else { InvalidRequest.code() })
        .with_replica_election_results(topics.collect())
}

fn leads<E: Env>(broker: &Broker<E>, (id, node): (PartitionId, NodeId)) -> bool {
    (broker.metadata.leader(id)).is_some_and(|leader| leader.node == node)
}

async fn elect<E: Env>(
    broker: &Broker<E>,
    plans: BTreeSet<(PartitionId, NodeId)>,
    deadline: Instant,
) {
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
        InvalidRequest => "The election type must be 0 (preferred) or 1 (unclean).",
        _ => "This server does not host this topic-partition.",
    });
    PartitionResult::default()
        .with_partition_id(index)
        .with_error_code(error.map_or(0, |error| error.code()))
        .with_error_message(message.map(Into::into))
}
