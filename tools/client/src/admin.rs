//! Creating, deleting and describing topics.

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest};
use kafka_protocol::protocol::StrBytes;

use crate::metadata::topic_subject;
use crate::{Client, Edge, Error, Result, Topic, topic_name};

/// The last version of DeleteTopics with a plain list of names.
const DELETE_BY_NAME_VERSION: i16 = 5;
const TOPIC_RESOURCE: i8 = 2;
/// Kafka's `DYNAMIC_TOPIC_CONFIG`.
const SET_ON_TOPIC: i8 = 1;

/// A topic to create. What is `None` takes the broker's default.
#[derive(Clone, Debug, Default)]
pub struct NewTopic {
    pub name: String,
    pub partitions: Option<i32>,
    pub replicas: Option<i16>,
    pub settings: Vec<(String, String)>,
}

#[derive(Clone, Debug)]
pub struct Setting {
    pub name: String,
    pub value: Option<String>,
    /// False for a value that comes from the broker.
    pub set_on_topic: bool,
}

impl Client {
    /// Creates a topic, and waits until every partition's leader serves it.
    pub fn create_topic(&mut self, new: &NewTopic) -> Result<Topic> {
        let settings = new.settings.iter().map(|(name, value)| {
            CreatableTopicConfig::default()
                .with_name(StrBytes::from(name.clone()))
                .with_value(Some(StrBytes::from(value.clone())))
        });
        let topic = CreatableTopic::default()
            .with_name(topic_name(&new.name))
            .with_num_partitions(new.partitions.unwrap_or(-1))
            .with_replication_factor(new.replicas.unwrap_or(-1))
            .with_configs(settings.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.timeout_ms());
        self.retry(|client| {
            let reply = client.call_any(i16::MAX, &request)?;
            reply.topics.iter().try_for_each(|result| {
                let message = result.error_message.as_deref();
                Error::check(result.error_code, message, || topic_subject(&new.name))
            })
        })?;
        self.offsets(&new.name, Edge::End)?;
        Ok(self.topics[&new.name].clone())
    }

    pub fn delete_topic(&mut self, name: &str) -> Result<()> {
        // Kafka calls a missing topic retriable, but here there is nothing to wait for.
        self.topic(name)?;
        self.topics.remove(name);
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(name)])
            .with_timeout_ms(self.timeout_ms());
        self.retry(|client| {
            let reply = client.call_any(DELETE_BY_NAME_VERSION, &request)?;
            reply.responses.iter().try_for_each(|result| {
                let message = result.error_message.as_deref();
                Error::check(result.error_code, message, || topic_subject(name))
            })
        })
    }

    /// Every setting in effect on a topic, by name.
    pub fn topic_settings(&mut self, name: &str) -> Result<Vec<Setting>> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(topic_name(name).0)
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        self.retry(|client| {
            let mut settings = Vec::new();
            for result in client.call_any(i16::MAX, &request)?.results {
                let message = result.error_message.as_deref();
                Error::check(result.error_code, message, || topic_subject(name))?;
                settings.extend(result.configs.iter().map(|config| Setting {
                    name: config.name.to_string(),
                    value: config.value.as_deref().map(str::to_owned),
                    set_on_topic: config.config_source == SET_ON_TOPIC,
                }));
            }
            settings.sort_by(|a, b| a.name.cmp(&b.name));
            Ok(settings)
        })
    }
}
