//! ConsumerGroupHeartbeat: joins a consumer group, stays in it or leaves it, and gets the member's
//! partitions. The answer waits until what it says is on disk.
//!
//! In v0 a client may leave the choice of its member id to the broker. v1 adds regular expressions.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use millrace_proto::{PartitionId, TopicId};
use millrace_shard::env::Env;

use super::Call;
use crate::group::MAX_OWNED_PARTITIONS;
use crate::group::consumer::messages::{Beat, Heard, JOINING};
use crate::group::consumer::record::{Partitions, by_topic};
use crate::group::convert::{DISABLED, client_host, identity, millis, nonce, string, text};
use crate::group::messages::{Answer, Command};
use crate::security::acl::Operation::{Describe, Read};
use crate::security::acl::{Access, Denied, ResourceType};
use crate::{Broker, group};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let refused = |error: ResponseError, message: Option<String>| {
        ConsumerGroupHeartbeatResponse::default()
            .with_error_code(error.code())
            .with_error_message(message.map(Into::into))
    };
    let settings = &broker.config.consumer_groups;
    if !settings.is_enabled {
        return refused(ResponseError::UnsupportedVersion, Some(DISABLED.to_owned()));
    }
    if let Err(denied) = check(&call.access, &request) {
        return refused(denied.error(), None).with_error_message(denied.message());
    }
    let command = Command::Beat(command(&broker.env, &call, &request));
    match group::submit(&broker, text(&request.group_id), command).await {
        Ok(Answer::Heard(heard)) => response(heard, settings.heartbeat_interval.as_millis() as i32),
        Ok(Answer::Refused(refusal)) => refused(refusal.error, Some(refusal.message)),
        Ok(other) => unreachable!("a heartbeat was answered with {other:?}"),
        Err(error) => refused(error, None),
    }
}

/// An expression is not refused. It matches only what its member may describe.
fn check(access: &Access, request: &ConsumerGroupHeartbeatRequest) -> Result<(), Denied> {
    access.check(Read, ResourceType::Group, &request.group_id)?;
    let mut topics = request.subscribed_topic_names.iter().flatten();
    topics.try_for_each(|name| access.check(Describe, ResourceType::Topic, name))
}

fn command(env: &impl Env, call: &Call, request: &ConsumerGroupHeartbeatRequest) -> Beat {
    let owned = request.topic_partitions.as_ref().map(|topics| {
        let partitions = topics.iter().flat_map(|owned| {
            let topic = TopicId(owned.topic_id);
            (owned.partitions.iter()).map(move |&index| PartitionId { topic, index })
        });
        // One too many is enough for a refusal.
        let mut owned = Partitions::new();
        for partition in partitions {
            if owned.insert(partition) && owned.len() > MAX_OWNED_PARTITIONS {
                break;
            }
        }
        owned
    });
    let topics = request.subscribed_topic_names.as_ref();
    Beat {
        who: identity(&request.member_id, &request.instance_id),
        epoch: request.member_epoch,
        client_id: text(&call.client_id),
        client_host: client_host(call.peer),
        rack_id: request.rack_id.as_ref().map(text),
        rebalance_timeout: millis(request.rebalance_timeout_ms),
        topics: topics.map(|names| names.iter().map(|name| text(name)).collect()),
        pattern: request.subscribed_topic_regex.as_ref().map(text),
        assignor: request.server_assignor.as_ref().map(text),
        owned,
        viewer: call.access.viewer(),
        nonce: (call.version == 0 && request.member_id.is_empty()).then(|| nonce(env)),
    }
}

fn response(heard: Heard, interval_ms: i32) -> ConsumerGroupHeartbeatResponse {
    let assignment = heard.assignment.map(|partitions| {
        let topics = by_topic(&partitions).into_iter().map(|(topic, indexes)| {
            TopicPartitions::default()
                .with_topic_id(topic.0)
                .with_partitions(indexes)
        });
        Assignment::default().with_topic_partitions(topics.collect())
    });
    let has_left = heard.epoch < JOINING;
    ConsumerGroupHeartbeatResponse::default()
        .with_member_id(Some(string(&heard.member_id)))
        .with_member_epoch(heard.epoch)
        .with_heartbeat_interval_ms(if has_left { 0 } else { interval_ms })
        .with_assignment(assignment)
}
