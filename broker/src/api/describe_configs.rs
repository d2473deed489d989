//! DescribeConfigs, v1-4, for topics and this broker, from the settings table.
//!
//! Synonyms list a setting's values from the one in force down to the default. Documentation comes
//! from v3. A resource that is asked for twice is answered once, which bounds the reply.

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::ResponseError::{InvalidRequest, UnknownTopicOrPartition};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult as Entry, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_shard::env::Env;

use super::Call;
use crate::Broker;
use crate::config::{Config, Overrides, SETTINGS, Setting};
use crate::controller::{Refusal, check_topic_name};
use crate::metadata::Image;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    _: Call,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let describer = Describer {
        config: &broker.config,
        image: &broker.image(),
        request: &request,
    };
    let mut seen = BTreeSet::new();
    let mut results = Vec::new();
    for resource in &request.resources {
        if !seen.insert((resource.resource_type, &resource.resource_name)) {
            continue;
        }
        let result = DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone());
        results.push(match describer.resource(resource) {
            Ok(entries) => result.with_configs(entries),
            Err(refusal) => result
                .with_error_code(refusal.error.code())
                .with_error_message(Some(refusal.message.into())),
        });
        broker.env.yield_if_needed().await;
    }
    DescribeConfigsResponse::default().with_results(results)
}

struct Describer<'a> {
    config: &'a Config,
    image: &'a Image,
    request: &'a DescribeConfigsRequest,
}

impl Describer<'_> {
    fn resource(&self, resource: &DescribeConfigsResource) -> Result<Vec<Entry>, Refusal> {
        let name = resource.resource_name.as_str();
        let mut entries = match resource.resource_type {
            TOPIC => self.topic(name),
            BROKER => self.broker(name),
            other => Err(Refusal::new(
                InvalidRequest,
                format!(
                    "Unsupported resource type {other}: only topics and brokers have settings."
                ),
            )),
        }?;
        if let Some(keys) = resource
            .configuration_keys
            .as_ref()
            .filter(|keys| !keys.is_empty())
        {
            entries.retain(|entry| keys.contains(&entry.name));
        }
        Ok(entries)
    }

    fn topic(&self, name: &str) -> Result<Vec<Entry>, Refusal> {
        check_topic_name(name)?;
        let topic = self.image.topic(name).ok_or_else(|| {
            Refusal::new(
                UnknownTopicOrPartition,
                format!("Topic '{name}' does not exist."),
            )
        })?;
        let entry =
            |setting: &Setting| Some(self.entry(setting.topic_name?, setting, &topic.overrides));
        Ok(SETTINGS.iter().filter_map(entry).collect())
    }

    fn broker(&self, name: &str) -> Result<Vec<Entry>, Refusal> {
        // The empty name asks for the defaults that were set while the cluster ran. None can be.
        if name.is_empty() {
            return Ok(Vec::new());
        }
        let id = self.config.node_id;
        if name.parse() != Ok(id.0) {
            let message = format!(
                "Unexpected broker id, expected {id} or empty string, but received {name:.249}"
            );
            return Err(Refusal::new(InvalidRequest, message));
        }
        let entry = |setting: &Setting| {
            Some(
                self.entry(setting.broker_name?, setting, &Overrides::new())
                    .with_read_only(true),
            )
        };
        Ok(SETTINGS.iter().filter_map(entry).collect())
    }

    fn entry(&self, name: &'static str, setting: &Setting, overrides: &Overrides) -> Entry {
        let text = |value: &str| Some(StrBytes::from(value.to_owned()));
        let in_force = self.config.in_force(setting, overrides);
        let mut entry = Entry::default()
            .with_name(name.into())
            .with_value(text(in_force.value))
            .with_config_source(in_force.source as i8)
            .with_config_type(setting.kind.code())
            .with_documentation(
                self.request
                    .include_documentation
                    .then(|| setting.documentation().into()),
            );
        if self.request.include_synonyms {
            entry
                .synonyms
                .extend(self.config.layers(setting, overrides).map(|layer| {
                    DescribeConfigsSynonym::default()
                        .with_name(layer.name.into())
                        .with_value(text(layer.value))
                        .with_source(layer.source as i8)
                }));
        }
        entry
    }
}
