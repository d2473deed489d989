//! DeleteTopics, v1-6. When the reply leaves, no shard serves the topic; its files go soon after.
//!
//! From v6 a topic may be given by its name or by its id, but not by both.

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::ResponseError::{
    InvalidRequest, TopicDeletionDisabled, UnknownTopicId, UnknownTopicOrPartition,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use millrace_proto::TopicId;
use millrace_shard::env::Env;
use uuid::Uuid;

use super::{Call, admin};
use crate::Broker;
use crate::controller::{DeleteTopic, Refusal};
use crate::metadata::Image;
use crate::security::acl::Operation::{Delete, Describe};
use crate::security::acl::{Access, ResourceType};

/// The first version whose clients know TOPIC_DELETION_DISABLED.
const KNOWS_DISABLED: i16 = 3;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: DeleteTopicsRequest,
) -> DeleteTopicsResponse {
    if !broker.config.delete_topics {
        return disabled(request, call.version);
    }
    let mut results = Vec::new();
    let mut wanted: Vec<_> = request
        .topic_names
        .into_iter()
        .map(|name| DeleteTopic::Named(name.0))
        .collect();
    for topic in request.topics {
        match command(&topic) {
            Ok(command) => wanted.push(command),
            Err(message) => results.push(result(
                topic.name,
                topic.topic_id,
                Some(Refusal::new(InvalidRequest, message)),
            )),
        }
    }
    let commands = sort_out(&broker.image(), &call.access, wanted, &mut results);

    let deadline = admin::deadline(&broker, request.timeout_ms);
    let outcomes = admin::submit(&broker, commands.clone(), deadline).await;
    results.extend(
        commands
            .into_iter()
            .zip(outcomes)
            .map(|(command, outcome)| match outcome {
                Ok((name, id)) => result(Some(name), id.0, None),
                Err(refusal) => refused(command, refusal),
            }),
    );
    DeleteTopicsResponse::default().with_responses(results)
}

/// Every entry gets the same answer, whatever else is wrong with it.
fn disabled(request: DeleteTopicsRequest, version: i16) -> DeleteTopicsResponse {
    let error = match version {
        ..KNOWS_DISABLED => InvalidRequest,
        _ => TopicDeletionDisabled,
    };
    let refusal = Refusal::new(
        error,
        "Topic deletion is disabled: delete.topic.enable is false.",
    );
    let names = (request.topic_names.into_iter()).map(|name| (Some(name), Uuid::nil()));
    let topics = (request.topics.into_iter()).map(|topic| (topic.name, topic.topic_id));
    let results = (names.chain(topics)).map(|(name, id)| result(name, id, Some(refusal.clone())));
    DeleteTopicsResponse::default().with_responses(results.collect())
}

fn command(topic: &DeleteTopicState) -> Result<DeleteTopic, &'static str> {
    match (&topic.name, topic.topic_id.is_nil()) {
        (Some(name), true) => Ok(DeleteTopic::Named(name.0.clone())),
        (None, false) => Ok(DeleteTopic::WithId(TopicId(topic.topic_id))),
        (None, true) => Err("Neither topic name nor id were specified."),
        (Some(_), false) => Err("You may not specify both topic name and topic id."),
    }
}

/// The reply, if the caller may not do it. That shows a topic only to one who may describe it.
fn forbid(image: &Image, access: &Access, command: &DeleteTopic) -> Option<DeletableTopicResult> {
    let kind = ResourceType::Topic;
    let refusal = match command {
        DeleteTopic::Named(name) => match access.check(Describe, kind, name) {
            Err(denied) => denied.into(),
            Ok(()) => match access.check(Delete, kind, name).err()? {
                denied if image.topic(name).is_some() => denied.into(),
                _ => Refusal::new(UnknownTopicOrPartition, "There is no such topic."),
            },
        },
        DeleteTopic::WithId(id) => match image.topic_by_id(*id) {
            // The controller may know it, but with no name there is nothing to check.
            None => Refusal::new(UnknownTopicId, "There is no topic with this id."),
            Some(topic) => {
                let denied = access.check(Delete, kind, &topic.name).err()?;
                let name = Some(topic.name.clone()).filter(|n| access.allows(Describe, kind, n));
                return Some(result(name, id.0, Some(denied.into())));
            }
        },
    };
    Some(refused(command.clone(), refusal))
}

/// The commands that may run. A topic that is given twice, in either form, is refused once.
fn sort_out(
    image: &Image,
    access: &Access,
    wanted: Vec<DeleteTopic>,
    results: &mut Vec<DeletableTopicResult>,
) -> Vec<DeleteTopic> {
    let (mut commands, repeated) = admin::split_duplicates(wanted, Clone::clone);
    results.extend(repeated.into_iter().map(|command| {
        let message = match command {
            DeleteTopic::Named(_) => "Duplicate topic name.",
            DeleteTopic::WithId(_) => "Duplicate topic id.",
        };
        refused(command, Refusal::new(InvalidRequest, message))
    }));
    if !access.allows_cluster(Delete) {
        commands.retain(|command| {
            forbid(image, access, command)
                .map(|r| results.push(r))
                .is_none()
        });
    }
    let resolve = |command: &DeleteTopic| match command {
        DeleteTopic::Named(name) => image.topic(name),
        DeleteTopic::WithId(id) => image.topic_by_id(*id),
    };
    let existing = commands.iter().filter_map(resolve).collect();
    let (_, twice) = admin::split_duplicates(existing, |topic| (topic.name.clone(), topic.id));
    let ids: BTreeSet<_> = twice.iter().map(|(_, id)| *id).collect();
    commands.retain(|command| resolve(command).is_none_or(|topic| !ids.contains(&topic.id)));
    results.extend(twice.into_iter().map(|(name, id)| {
        let message = "The provided topic name maps to an ID that was already supplied.";
        result(
            Some(name),
            id.0,
            Some(Refusal::new(InvalidRequest, message)),
        )
    }));
    commands
}

fn refused(command: DeleteTopic, refusal: Refusal) -> DeletableTopicResult {
    match command {
        DeleteTopic::Named(name) => result(Some(TopicName(name)), Uuid::nil(), Some(refusal)),
        DeleteTopic::WithId(id) => result(None, id.0, Some(refusal)),
    }
}

fn result(name: Option<TopicName>, id: Uuid, refusal: Option<Refusal>) -> DeletableTopicResult {
    DeletableTopicResult::default()
        .with_name(name)
        .with_topic_id(id)
        .with_error_code(refusal.as_ref().map_or(0, |refusal| refusal.error.code()))
        .with_error_message(refusal.map(|refusal| refusal.message.into()))
}
