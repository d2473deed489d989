//! CreateTopics, v2-7. Each topic succeeds or fails alone, and the reply waits until it serves.
//!
//! A count of -1 means the broker's default. From v5 the reply has the real counts and every
//! setting in force, and from v7 the topic's id. Counts and settings are only for a caller that may
//! describe the topic's settings.

use std::rc::Rc;

use kafka_protocol::ResponseError::{InvalidRequest, TopicAuthorizationFailed};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse, TopicName};
use millrace_shard::env::Env;

use super::guard::sift;
use super::{Call, admin};
use crate::Broker;
use crate::config::{Config, Layers, MAX_SUGGESTIONS, SETTINGS};
use crate::controller::{CreateTopic, CreatedTopic, Refusal, TopicLayout};
use crate::security::acl::Operation::{Create, DescribeConfigs};
use crate::security::acl::ResourceType;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let (mut topics, repeated) =
        admin::split_duplicates(request.topics, |topic| topic.name.clone());
    let duplicate = |name| refused(name, Refusal::new(InvalidRequest, "Duplicate topic name."));
    let mut results: Vec<_> = repeated.into_iter().map(duplicate).collect();
    let access = &call.access;
    if !access.allows_cluster(Create) {
        let denied = sift(&mut topics, |t| {
            access.check(Create, ResourceType::Topic, &t.name)
        });
        results.extend(
            denied
                .into_iter()
                .map(|(t, denied)| refused(t.name, denied.into())),
        );
    }

    let size = check_size(&broker.config, &topics);
    let (mut names, mut commands) = (Vec::new(), Vec::new());
    for topic in topics {
        let name = topic.name.clone();
        let suggest = commands.len() < MAX_SUGGESTIONS;
        match size
            .clone()
            .map(|()| command(topic, suggest, request.validate_only))
        {
            Ok(command) => {
                names.push(name);
                commands.push(command);
            }
            Err(refusal) => results.push(refused(name, refusal)),
        }
    }

    let deadline = admin::deadline(&broker, request.timeout_ms);
    let outcomes = admin::submit(&broker, commands, deadline).await;
    let ids = outcomes.iter().flatten().filter_map(|created| created.id);
    admin::until_serving(&broker, ids.collect(), deadline).await;
    let image = broker.image();
    for (name, outcome) in names.into_iter().zip(outcomes) {
        results.push(match outcome {
            Ok(topic) if !access.allows(DescribeConfigs, ResourceType::Topic, &name) => {
                bare(name, &topic).with_topic_config_error_code(TopicAuthorizationFailed.code())
            }
            Ok(topic) => created(broker.config.layers(&image.altered), name, &topic),
            Err(refusal) => refused(name, refusal),
        });
        broker.env.yield_if_needed().await;
    }
    CreateTopicsResponse::default().with_topics(results)
}

fn check_size(config: &Config, topics: &[CreatableTopic]) -> Result<(), Refusal> {
    let partitions = |topic: &CreatableTopic| match (topic.assignments.len(), topic.num_partitions)
    {
        (0, -1) => i64::from(config.num_partitions),
        (0, count) => i64::from(count),
        (assigned, _) => assigned as i64,
    };
    admin::check_new_partitions(topics.iter().map(partitions))
}

fn command(topic: CreatableTopic, suggest: bool, validate_only: bool) -> CreateTopic {
    let partitions = Some(topic.num_partitions).filter(|count| *count != -1);
    let replication_factor = Some(topic.replication_factor).filter(|count| *count != -1);
    let layout = if topic.assignments.is_empty() {
        TopicLayout::Counts {
            partitions,
            replication_factor,
        }
    } else if replication_factor.is_some() {
        TopicLayout::Both("replication factor")
    } else if partitions.is_some() {
        TopicLayout::Both("numPartitions")
    } else {
        let assigned = topic
            .assignments
            .iter()
            .map(|given| (given.partition_index, admin::node_ids(&given.broker_ids)));
        TopicLayout::Assigned(assigned.collect())
    };
    let configs = topic
        .configs
        .into_iter()
        .map(|config| (config.name, config.value));
    CreateTopic {
        name: topic.name.0,
        layout,
        configs: configs.collect(),
        suggest,
        validate_only,
    }
}

fn created(layers: Layers, name: TopicName, topic: &CreatedTopic) -> CreatableTopicResult {
    let configs = SETTINGS.iter().filter_map(|setting| {
        let (value, source) = layers.in_force(setting, &topic.overrides);
        let entry = CreatableTopicConfigs::default()
            .with_name(setting.topic_name?.into())
            .with_value(Some(value.into_owned().into()))
            .with_config_source(source as i8);
        Some(entry)
    });
    bare(name, topic)
        .with_num_partitions(topic.partitions)
        .with_replication_factor(topic.replication_factor)
        .with_configs(Some(configs.collect()))
}

fn bare(name: TopicName, topic: &CreatedTopic) -> CreatableTopicResult {
    CreatableTopicResult::default()
        .with_name(name)
        .with_topic_id(topic.id.map(|id| id.0).unwrap_or_default())
        .with_error_message(None)
}

fn refused(name: TopicName, refusal: Refusal) -> CreatableTopicResult {
    CreatableTopicResult::default()
        .with_name(name)
        .with_error_code(refusal.error.code())
        .with_error_message(Some(refusal.message.into()))
}
