//! A client that makes a topic, writes to it for a while and deletes it, again and again.
//!
//! Its topics are in no history. What counts is that the others are not harmed, and that
//! nothing of its topics is left on a node or in the remote store.

use std::time::Duration;

use kafka_protocol::ResponseError::UnknownTopicOrPartition;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{DeleteTopicsRequest, ProduceRequest, TopicName};
use millrace_proto::batch::Codec;
use millrace_shard::env::Env;

use super::client::{Client, REQUEST_TIMEOUT_MS};
use super::{admin, records, text};
use crate::scene::Phase;

/// A CreateTopics that arrives late makes another topic of the same name, with its own epochs.
pub const PREFIX: &str = "passing-";

pub async fn run(mut client: Client) {
    client.wait_for_a_topic().await;
    while client.scene.phase() == Phase::Faults {
        let name = format!("{PREFIX}{}", client.scene.new_number());
        let mut settings = vec![("segment.ms", "100".to_owned())];
        if client.scene.has_tiers {
            settings.push(("remote.storage.enable", "true".to_owned()));
            settings.push(("local.retention.bytes", "0".to_owned()));
        }
        let partitions = client.rng.i32(1..=2);
        admin::create(&mut client, &name, partitions, &settings).await;
        let end = client.now() + Duration::from_millis(client.rng.u64(..3000));
        while client.now() < end {
            write(&mut client, &name).await;
            client.rest(300).await;
        }
        delete(&mut client, &name).await;
        client.rest(3000).await;
    }
}

async fn write(client: &mut Client, name: &str) -> Option<()> {
    client.routes().await;
    let mut routes = client.view.routes.clone();
    routes.retain(|partition, _| partition.topic == name);
    let Some((partition, route)) = client.rng.choice(routes) else {
        client.doubt_view();
        return None;
    };
    let mut batch = records::build(&[0], &[], 2000, Codec::None, client.env.wall_clock());
    let data = PartitionProduceData::default()
        .with_index(partition.index)
        .with_records(Some(batch.finish().bytes().clone()));
    let topic = TopicProduceData::default()
        .with_name(TopicName(text(name)))
        .with_partition_data(vec![data]);
    let request = ProduceRequest::default()
        .with_acks(1)
        .with_timeout_ms(REQUEST_TIMEOUT_MS)
        .with_topic_data(vec![topic]);
    let reply = client.call(&client.leader_of(&route), 9, request).await?;
    let code = reply.responses[0].partition_responses[0].error_code;
    client.check("Produce", code, &[]).ok()
}

/// A node that has yet to hear of the topic may say that there is none, and then it stays.
async fn delete(client: &mut Client, name: &str) {
    let request = DeleteTopicsRequest::default()
        .with_timeout_ms(REQUEST_TIMEOUT_MS)
        .with_topic_names(vec![TopicName(text(name))]);
    loop {
        let to = client.any_node();
        if let Some(reply) = client.call(&to, 5, request.clone()).await {
            match client.check("DeleteTopics", reply.responses[0].error_code, &[]) {
                Ok(()) => return client.scene.count("topics deleted", 1),
                Err(UnknownTopicOrPartition) => return,
                Err(_) => {}
            }
        }
        client.rest(200).await;
    }
}
