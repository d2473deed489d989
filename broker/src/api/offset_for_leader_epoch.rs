//! OffsetForLeaderEpoch tells a consumer where an epoch ended, so that it can detect truncation.
//!
//! The answer is the newest epoch that is not after the one asked for, or -1 and -1.

use std::future::ready;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use millrace_proto::LeaderEpoch;
use millrace_proto::wire::TopicKey;
use millrace_shard::env::Env;

use super::Call;
use super::partition::{
    Place, Scatter, claimed_epoch, error_code, find_allowed, find_partition, find_topic,
};
use crate::Broker;
use crate::security::acl::Operation::{ClusterAction, Describe};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let image = broker.image();
    let mut lookups = Scatter::new(&broker);
    let mut topics = Vec::new();
    let sees_all = call.access.allows_cluster(ClusterAction);
    for asked in request.topics {
        let key = TopicKey::Name(asked.topic.0.clone());
        let topic = match sees_all {
            true => find_topic(&image, &key),
            false => find_allowed(&image, &key, &call.access, Describe),
        };
        let mut partitions = Vec::new();
        for asked in asked.partitions {
            let place = Place {
                topic: topics.len(),
                partition: partitions.len(),
            };
            let mut answer = EpochEndOffset::default().with_partition(asked.partition);
            let epochs = (
                claimed_epoch(asked.current_leader_epoch),
                claimed_epoch(asked.leader_epoch),
            );
            match find_partition(topic, asked.partition) {
                Ok(id) => lookups.push(id, place, epochs),
                Err(error) => answer.error_code = error.code(),
            }
            partitions.push(answer);
        }
        let topic = OffsetForLeaderTopicResult::default().with_topic(asked.topic);
        topics.push(topic.with_partitions(partitions));
    }
    let results = lookups.send(&broker, |broker, id, (current, wanted)| {
        let fenced = broker.replicas.position(id, current);
        ready(fenced.and_then(|position| match wanted {
            None => Ok(None),
            // As in Kafka, an epoch before all others ends where the log starts.
            Some(epoch @ LeaderEpoch(..0)) => Ok(Some((epoch, position.log_start))),
            Some(epoch) => broker.replicas.epoch_end(id, epoch),
        }))
    });
    for (place, result) in results.await {
        let answer = &mut topics[place.topic].partitions[place.partition];
        match result {
            Ok(Some((LeaderEpoch(epoch), end))) => {
                (answer.leader_epoch, answer.end_offset) = (epoch, end.0)
            }
            Ok(None) => {}
            Err(error) => answer.error_code = error_code(error).code(),
        }
    }
    // As in Kafka, refused topics come last.
    let refused = ResponseError::TopicAuthorizationFailed.code();
    topics.sort_by_key(|topic| topic.partitions.iter().any(|p| p.error_code == refused));
    OffsetForLeaderEpochResponse::default().with_topics(topics)
}
