//! Creating, growing, trimming and deleting topics.

use std::collections::BTreeMap;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest,
};
use kafka_protocol::protocol::StrBytes;
use millrace_proto::Offset;

use crate::metadata::{partition_subject, topic_subject};
use crate::{Client, Edge, Error, Result, Topic, topic_name};

/// The last version of DeleteTopics with a plain list of names.
const DELETE_BY_NAME_VERSION: i16 = 5;

/// A topic to create. What is `None` takes the broker's default.
#[derive(Clone, Debug, Default)]
pub struct NewTopic {
    pub name: String,
    pub partitions: Option<i32>,
    pub replicas: Option<i16>,
    pub settings: Vec<(String, String)>,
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

    /// Gives a topic `count` partitions in all, and waits until each serves.
    pub fn grow_topic(&mut self, name: &str, count: i32) -> Result<()> {
        let topic = CreatePartitionsTopic::default()
            .with_name(topic_name(name))
            .with_count(count)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.timeout_ms());
        self.retry(|client| {
            let reply = client.call_any(i16::MAX, &request)?;
            reply.results.iter().try_for_each(|result| {
                let message = result.error_message.as_deref();
                Error::check(result.error_code, message, || topic_subject(name))
            })
        })?;
        self.offsets_of(name, &[count - 1], Edge::End)?;
        self.offsets(name, Edge::End).map(drop)
    }

    /// Deletes each partition's records below its offset. After an error, some may be gone.
    pub fn trim(&mut self, name: &str, offsets: &BTreeMap<i32, Offset>) -> Result<()> {
        self.retry(|client| {
            for (address, led) in client.route(name, offsets.clone())? {
                let partitions = led.iter().map(|&(index, offset)| {
                    DeleteRecordsPartition::default()
                        .with_partition_index(index)
                        .with_offset(offset.0)
                });
                let topic = DeleteRecordsTopic::default()
                    .with_name(topic_name(name))
                    .with_partitions(partitions.collect());
                let request = DeleteRecordsRequest::default()
                    .with_topics(vec![topic])
                    .with_timeout_ms(client.timeout_ms());
                let reply = client.call(&address, i16::MAX, &request)?;
                for result in reply.topics.iter().flat_map(|each| &each.partitions) {
                    let subject = || partition_subject(name, result.partition_index);
                    Error::check(result.error_code, None, subject)?;
                }
            }
            Ok(())
        })
    }
}
