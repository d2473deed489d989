//! `/v1/topics`: listing, describing, creating and deleting them, and changing their settings.

use std::collections::BTreeMap;

use hyper::StatusCode;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest,
    IncrementalAlterConfigsRequest, MetadataRequest,
};
use kafka_protocol::protocol::StrBytes;
use millrace_proto::{PartitionId, TopicId};
use millrace_shard::env::Env;
use serde::Deserialize;
use serde_json::{Value, json};

use super::call::{Call, MAX_PAGE, Page};
use super::kafka::{END, Offsets, START, TIMEOUT_MS, check, only, text, topic_name};
use super::reply::{Answer, Failure, Reply};
use super::sheet::{List, sheet};
use crate::api::config_resources::{DELETE, SET, TOPIC};
use crate::config::Source;
use crate::metadata::{Ailing, Partition, Topic};
use crate::security::acl::Operation::{Describe, DescribeConfigs};
use crate::security::acl::ResourceType;

type Settings = BTreeMap<String, Value>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewTopic {
    name: String,
    partitions: Option<i32>,
    replication_factor: Option<i16>,
    #[serde(default)]
    configs: Settings,
}

pub(super) async fn list<E: Env>(call: &Call<E>) -> Answer {
    let page = Page::of(call)?;
    call.reserve().await;
    let (image, access) = (call.broker.image(), call.access::<MetadataRequest>());
    let (mut topics, mut names, mut next) = (List::default(), Vec::new(), None);
    for topic in image.topics() {
        call.broker.env.yield_if_needed().await;
        if !page.has(&topic.name) || !access.allows(Describe, ResourceType::Topic, &topic.name) {
            continue;
        }
        if names.len() == page.limit {
            next = names.pop();
            break;
        }
        names.push(topic.name.as_str());
        topics.push(&summary(call, topic).await);
    }
    Ok(sheet(&json!({ "next": next }), [("topics", topics)]))
}

async fn summary<E: Env>(call: &Call<E>, topic: &Topic) -> Value {
    let mut ailing = Ailing::default();
    ailing.add(&call.broker, topic).await;
    json!({
        "name": topic.name.as_str(),
        "id": topic.id.to_string(),
        "internal": topic.internal,
        "partition_count": topic.partitions.len(),
        "replication_factor": topic.partitions.first().map_or(0, |one| one.nodes().count()),
        "leaderless": ailing.leaderless,
        "under_replicated": ailing.under_replicated,
    })
}

pub(super) async fn describe<E: Env>(call: &Call<E>) -> Answer {
    let after = call.query::<i32>("after")?.unwrap_or(-1);
    let limit = call.query_in("limit", 1..=MAX_PAGE)?.unwrap_or(MAX_PAGE);
    call.reserve().await;
    let image = call.broker.image();
    let topic = call.topic::<MetadataRequest>(&image, Describe)?;
    let mut rest = topic.partitions_by_id().filter(|(id, _)| id.index > after);
    let page = Vec::from_iter(rest.by_ref().take(limit));
    let ids = || page.iter().map(|(id, _)| *id);
    let starts = call.offsets(&image, ids(), (START, false)).await;
    let ends = call.offsets(&image, ids(), (END, false)).await;
    let partition = |&(id, placed): &(PartitionId, &Partition)| {
        let leader = call.broker.metadata.leader(id);
        let offset = |offsets: &Offsets| Some(offsets[&id].as_ref().ok()?.as_ref()?.0);
        json!({
            "partition": id.index,
            "leader": leader.as_ref().map(|leader| leader.node.0),
            "replicas": Vec::from_iter(placed.nodes().map(|node| node.0)),
            "in_sync": Vec::from_iter(leader.iter().flat_map(|l| &l.in_sync).map(|node| node.0)),
            "moving": placed.moving.is_some(),
            "start_offset": offset(&starts),
            "end_offset": offset(&ends),
        })
    };
    let partitions = List::of(&call.broker.env, page.iter().map(partition)).await;
    let mut head = summary(call, topic).await;
    head["next"] = json!(rest.next().map(|(id, _)| id.index - 1));
    head["configs"] = configs(call).await?;
    Ok(sheet(&head, [("partitions", partitions)]))
}

/// Null for a caller that may not see them.
async fn configs<E: Env>(call: &Call<E>) -> Result<Value, Failure> {
    let (name, access) = (
        call.argument("topic"),
        call.access::<DescribeConfigsRequest>(),
    );
    if !access.allows(DescribeConfigs, ResourceType::Topic, name) {
        return Ok(Value::Null);
    }
    let resource = DescribeConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(text(name))
        .with_configuration_keys(None);
    let request = DescribeConfigsRequest::default()
        .with_resources(vec![resource])
        .with_include_documentation(true);
    let mut result = only(call.ask_here(4, &request).await?.results)?;
    check(result.error_code, result.error_message.as_ref())?;
    result.configs.sort_by(|a, b| a.name.cmp(&b.name));
    let entry = |entry: &DescribeConfigsResourceResult| {
        let sources = [
            (Source::Topic, "topic"),
            (Source::Cluster, "cluster"),
            (Source::Default, "default"),
        ];
        let source = sources.iter().find(|it| it.0 as i8 == entry.config_source);
        json!({
            "name": entry.name.as_str(),
            "value": entry.value.as_deref(),
            "source": source.map_or("node", |(_, name)| name),
            "documentation": entry.documentation.as_deref(),
        })
    };
    Ok(result.configs.iter().map(entry).collect())
}

pub(super) async fn create<E: Env>(call: &Call<E>) -> Answer {
    let new: NewTopic = call.json().await?;
    if new.partitions.is_some_and(|n| n < 1) || new.replication_factor.is_some_and(|n| n < 1) {
        let message = "partitions and replication_factor must be 1 or more, or be left out";
        return Err(Failure::bad_request(message));
    }
    let config = |(name, value)| {
        CreatableTopicConfig::default()
            .with_name(name)
            .with_value(value)
    };
    let topic = CreatableTopic::default()
        .with_name(topic_name(&new.name))
        .with_num_partitions(new.partitions.unwrap_or(-1))
        .with_replication_factor(new.replication_factor.unwrap_or(-1))
        .with_configs(as_text(new.configs)?.into_iter().map(config).collect());
    let request = CreateTopicsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(TIMEOUT_MS);
    let made = only(call.ask_here(7, &request).await?.topics)?;
    check(made.error_code, made.error_message.as_ref())?;
    let reply = Reply::json(&json!({
        "name": new.name,
        "id": TopicId(made.topic_id).to_string(),
        "partition_count": (made.num_partitions > 0).then_some(made.num_partitions),
        "replication_factor": (made.replication_factor > 0).then_some(made.replication_factor),
    }));
    Ok(reply.with_status(StatusCode::CREATED))
}

pub(super) async fn alter<E: Env>(call: &Call<E>) -> Answer {
    let change = |(name, value): (StrBytes, Option<StrBytes>)| {
        AlterableConfig::default()
            .with_name(name)
            .with_config_operation(if value.is_some() { SET } else { DELETE })
            .with_value(value)
    };
    let changes = as_text(call.json().await?)?.into_iter().map(change);
    let resource = AlterConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(text(call.argument("topic")))
        .with_configs(changes.collect());
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    let result = only(call.ask_here(1, &request).await?.responses)?;
    check(result.error_code, result.error_message.as_ref())?;
    Ok(Reply::json(&json!({ "configs": configs(call).await? })))
}

/// Kafka's settings are text, but JSON's writers leave the quotes off numbers and booleans.
fn as_text(settings: Settings) -> Result<Vec<(StrBytes, Option<StrBytes>)>, Failure> {
    let setting = |(name, value): (String, Value)| {
        let value = match value {
            Value::Null => None,
            Value::String(text) => Some(text),
            Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
            Value::Array(_) | Value::Object(_) => {
                let message = format!("{name:?} must be a string, a number, a boolean or null");
                return Err(Failure::bad_request(message));
            }
        };
        Ok((name.into(), value.map(StrBytes::from)))
    };
    settings.into_iter().map(setting).collect()
}

pub(super) async fn delete<E: Env>(call: &Call<E>) -> Answer {
    let name = call.argument("topic");
    let request = DeleteTopicsRequest::default()
        .with_topic_names(vec![topic_name(name)])
        .with_timeout_ms(TIMEOUT_MS);
    let result = only(call.ask_here(5, &request).await?.responses)?;
    check(result.error_code, result.error_message.as_ref())?;
    Ok(Reply::json(&json!({ "name": name })))
}
