//! The admin APIs, at every advertised version and through librdkafka.

mod cluster;
mod librdkafka;
pub mod log_dirs;
mod metadata;
pub mod pages;
mod producer_ids;
pub mod producers;
mod topics;

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;

use crate::harness::{Broker, name};

pub fn asking_for(topics: &[&str]) -> MetadataRequest {
    let topics = topics
        .iter()
        .map(|topic| MetadataRequestTopic::default().with_name(Some(name(topic))));
    MetadataRequest::default().with_topics(Some(topics.collect()))
}

/// What Metadata says of a topic, without creating it.
fn describe(broker: &Broker, topic: &str) -> MetadataResponseTopic {
    let request = asking_for(&[topic]).with_allow_auto_topic_creation(false);
    broker.call(12, &request).topics.remove(0)
}

/// How many partitions of a topic have a leader.
fn serving(broker: &Broker, topic: &str) -> usize {
    let partitions = describe(broker, topic).partitions;
    partitions
        .iter()
        .filter(|partition| partition.leader_id.0 == 1)
        .count()
}
