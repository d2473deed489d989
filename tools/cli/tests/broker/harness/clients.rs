//! Clients of a test's broker: raw typed requests, Millrace's small client, and librdkafka.

pub use futures::executor::block_on;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreateTopicsRequest, TopicName};
use kafka_protocol::protocol::{Request, StrBytes};
use millrace_client::{Client, Connection};
use millrace_proto::TopicId;
use rdkafka::ClientConfig;
use rdkafka::config::FromClientConfig;

use super::Broker;

pub fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

pub fn name(topic: &str) -> TopicName {
    TopicName(text(topic))
}

impl Broker {
    /// For raw requests: `call_at(version, &request)`, pipelining and plain bytes.
    pub fn connect(&self) -> Connection {
        self.connect_with(self.security()).unwrap()
    }

    /// One request at one version, on a connection of its own, and so on any shard.
    pub fn call<R: Request>(&self, version: i16, request: &R) -> R::Response {
        self.connect().call_at(version, request).unwrap()
    }

    /// The versions of `R` that the broker advertises.
    pub fn versions<R: Request>(&self) -> std::ops::RangeInclusive<i16> {
        let versions = self.connect().versions::<R>().unwrap();
        versions.min..=versions.max
    }

    pub fn client(&self) -> Client {
        self.client_with(self.security())
    }

    /// A librdkafka producer, consumer or admin client with these settings.
    pub fn rdkafka<T: FromClientConfig>(&self, settings: &[(&str, &str)]) -> T {
        self.rdkafka_config(settings).create().unwrap()
    }

    pub fn rdkafka_config(&self, settings: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address);
        for (key, value) in settings {
            config.set(*key, *value);
        }
        config
    }

    /// Returns when the topic serves.
    pub fn create_topic(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) -> TopicId {
        let configs = settings.iter().map(|(key, value)| {
            CreatableTopicConfig::default()
                .with_name(text(key))
                .with_value(Some(text(value)))
        });
        let topic = CreatableTopic::default()
            .with_name(name(topic))
            .with_num_partitions(partitions)
            .with_replication_factor(1)
            .with_configs(configs.collect());
        let reply = self.call(7, &CreateTopicsRequest::default().with_topics(vec![topic]));
        let created = &reply.topics[0];
        assert_eq!(created.error_code, 0, "{:?}", created.error_message);
        TopicId(created.topic_id)
    }
}
