//! DescribeConfigs, v1-4, from the settings table.
//!
//! Synonyms list a setting's values from the one in force down to the default. Documentation comes
//! from v3. A broker's empty name asks for what has been set for the whole cluster.

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::ResponseError::UnknownTopicOrPartition;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult as Entry, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_shard::env::Env;

use super::Call;
use super::config_resources::{
    BROKER, KINDS, LOGGER, ROOT_LOGGER, TOPIC, check, invalid, this_node,
};
use super::guard::sift;
use crate::Broker;
use crate::config::{
    Address, Config, Kind, Layer, NO_OVERRIDES, Overrides, SETTINGS, Setting, Source, split_key,
};
use crate::controller::{Refusal, check_topic_name};
use crate::metadata::Image;
use crate::security::acl::Operation::DescribeConfigs;

/// How often a request may ask again for a resource that it has named. It bounds the reply.
const MAX_REPEATS: usize = 100;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    mut request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let refused = sift(&mut request.resources, |one| {
        check(
            &call.access,
            DescribeConfigs,
            one.resource_type,
            &one.resource_name,
        )
    });
    let describer = Describer {
        config: &broker.config,
        image: &broker.image(),
        request: &request,
    };
    let mut kinds = request.resources.iter().map(|one| one.resource_type);
    let unknown_kind = kinds.find(|kind| !KINDS.contains(kind));
    let (mut seen, mut repeats, mut results) = (BTreeSet::new(), 0, Vec::new());
    for resource in &request.resources {
        let is_repeat = !seen.insert((resource.resource_type, identity(resource)));
        repeats += usize::from(is_repeat);
        let entries = match unknown_kind {
            // As in Kafka, it fails the whole request.
            Some(kind) => Err(invalid(format!("Unknown resource type {kind}"))),
            None if is_repeat && repeats > MAX_REPEATS => {
                Err(invalid("The request repeats too many resources."))
            }
            None => describer.resource(resource),
        };
        let result = DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone());
        results.push(match entries {
            Ok(entries) => result.with_configs(entries),
            Err(refusal) => result
                .with_error_code(refusal.error.code())
                .with_error_message(Some(refusal.message.into())),
        });
        broker.env.yield_if_needed().await;
    }
    results.extend(refused.into_iter().map(|(resource, denied)| {
        DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(denied.code())
            .with_error_message(denied.message())
    }));
    DescribeConfigsResponse::default().with_results(results)
}

/// A node's id can be written in any number of ways.
fn identity(resource: &DescribeConfigsResource) -> &str {
    match resource.resource_type {
        BROKER | LOGGER => resource.resource_name.trim_start_matches(['+', '-', '0']),
        _ => &resource.resource_name,
    }
}

struct Describer<'a> {
    config: &'a Config,
    image: &'a Image,
    request: &'a DescribeConfigsRequest,
}

impl Describer<'_> {
    fn resource(&self, resource: &DescribeConfigsResource) -> Result<Vec<Entry>, Refusal> {
        let own = self.config.node_id;
        let mut entries = match (resource.resource_type, resource.resource_name.as_str()) {
            (TOPIC, name) => self.topic(name)?,
            (BROKER, "") => self.cluster(),
            (_, "") => return Err(invalid("The resource's name must not be empty")),
            (BROKER, name) => this_node(name, own).map(|_| self.node())?,
            (LOGGER, name) => this_node(name, own).map(|_| vec![self.logger()])?,
            // Groups and client metrics have no settings.
            _ => Vec::new(),
        };
        let keys = resource.configuration_keys.as_ref();
        if let Some(keys) = keys.filter(|keys| !keys.is_empty()) {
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
        let layers = self.config.layers(&self.image.altered);
        let entry = |setting: &Setting| {
            let name = setting.topic_name?;
            let (value, _) = layers.in_force(setting, &topic.overrides);
            let entry = self.entry(name, setting, &self.synonyms(setting, &topic.overrides));
            Some(entry.with_value(text(&value)))
        };
        Ok(SETTINGS.iter().filter_map(entry).collect())
    }

    fn cluster(&self) -> Vec<Entry> {
        let entry = |setting: &Setting| {
            let name = setting.broker_name?;
            let layer = Layer {
                name,
                value: self.image.altered.of(None).get(name)?,
                source: Source::Cluster,
            };
            Some(self.entry(name, setting, &[layer]))
        };
        SETTINGS.iter().filter_map(entry).collect()
    }

    fn node(&self) -> Vec<Entry> {
        let entry = |setting: &Setting| {
            let name = setting.broker_name?;
            Some(self.entry(name, setting, &self.synonyms(setting, &NO_OVERRIDES)))
        };
        let own = self.config.given_settings().filter_map(|(key, value)| {
            let (name, source) = (split_key(key)?.1, Source::StartUp);
            let entry = self.entry(
                name,
                Setting::of_broker(name)?,
                &[Layer {
                    name,
                    value,
                    source,
                }],
            );
            Some(entry.with_name(key.to_owned().into()).with_read_only(true))
        });
        let options = self.options();
        let mut settings = Vec::from_iter(SETTINGS.iter().filter_map(entry));
        settings.retain(|entry| options.iter().all(|option| option.name != entry.name));
        settings.into_iter().chain(own).chain(options).collect()
    }

    /// The node's flags under Kafka's names, which consoles show.
    fn options(&self) -> [Entry; 6] {
        let (config, node) = (self.config, self.image.node(self.config.node_id));
        let named = |name: &str, address: &Address| format!("{name}://{address}");
        let listeners = (config.listeners.iter()).map(|each| named(&each.name, &each.address));
        let listeners = Vec::from_iter(listeners).join(",");
        let advertised = node.map(|node| {
            let endpoints = node.endpoints.iter().map(|each| {
                let (host, port) = (each.host.to_string(), each.port);
                named(&each.listener, &Address { host, port })
            });
            Vec::from_iter(endpoints).join(",")
        });
        let id = Some(config.node_id.to_string());
        let directory = Some(config.data_dir.display().to_string());
        let (number, word, list) = (Kind::Int(0, 0), Kind::OneOf(&[]), Kind::ListOf(&[]));
        [
            ("node.id", "node-id", number, id.clone()),
            ("broker.id", "node-id", number, id),
            ("broker.rack", "rack", word, config.rack.clone()),
            ("log.dirs", "data-dir", list, directory),
            ("listeners", "listen", list, Some(listeners)),
            ("advertised.listeners", "advertise", list, advertised),
        ]
        .map(|(name, flag, kind, value)| {
            let layer = value.as_deref().map(|value| Layer {
                name,
                value,
                source: Source::StartUp,
            });
            self.bare_entry(name, layer.as_slice(), || format!("The node's --{flag}."))
                .with_config_type(kind.code())
        })
    }

    fn logger(&self) -> Entry {
        Entry::default()
            .with_name(ROOT_LOGGER.into())
            .with_value(text(crate::logging::level(self.config).as_str()))
            .with_config_source(Source::Logger as i8)
            .with_read_only(true)
    }

    /// As in Kafka, what a setting falls back on is listed only after a value of its broker's name.
    fn synonyms<'a>(&'a self, setting: &Setting, overrides: &'a Overrides) -> Vec<Layer<'a>> {
        let layers = self.config.layers(&self.image.altered);
        let mut synonyms: Vec<_> = layers.named(setting, overrides).collect();
        if synonyms.iter().any(|layer| layer.source != Source::Topic) {
            synonyms.extend(layers.fallbacks(setting).map(|(layer, _)| layer));
        }
        synonyms
    }

    fn entry(&self, name: &'static str, setting: &Setting, layers: &[Layer]) -> Entry {
        self.bare_entry(name, layers, || setting.documentation())
            .with_config_type(setting.kind.code())
            .with_read_only(!setting.is_live)
    }

    fn bare_entry(
        &self,
        name: &'static str,
        layers: &[Layer],
        documentation: impl FnOnce() -> String,
    ) -> Entry {
        let synonym = |layer: &Layer| {
            DescribeConfigsSynonym::default()
                .with_name(layer.name.into())
                .with_value(text(layer.value))
                .with_source(layer.source as i8)
        };
        let (first, request) = (layers.first(), self.request);
        let synonyms = layers.iter().filter(|_| request.include_synonyms);
        Entry::default()
            .with_name(name.into())
            .with_value(first.and_then(|layer| text(layer.value)))
            .with_config_source(first.map_or(Source::Default, |layer| layer.source) as i8)
            .with_read_only(true)
            .with_synonyms(synonyms.map(synonym).collect())
            .with_documentation((request.include_documentation).then(|| documentation().into()))
    }
}

fn text(value: &str) -> Option<StrBytes> {
    Some(value.to_owned().into())
}
