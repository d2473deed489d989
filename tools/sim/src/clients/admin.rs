//! The administrator makes topics and changes their settings. In a cluster it also deletes records, moves replicas and asks
//! for preferred leaders.

use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, CreateTopicsRequest, DeleteRecordsRequest,
    ElectLeadersRequest, IncrementalAlterConfigsRequest, TopicName,
};
use millrace_history::{Event, Outcome, Partition};

use super::client::{Client, REQUEST_TIMEOUT_MS};
use super::view::Route;
use super::{text, topic_name};
use crate::scene::Phase;

/// The first is made only for transactions, and then before any other. It keeps all its records.
pub const TOPICS: [&str; 4] = [OUTPUTS, "topic-0", "topic-1", "topic-2"];
pub const OUTPUTS: &str = "outputs";
pub const SHORTEST_TOMBSTONE_LIFE: Duration = Duration::from_millis(300);

#[derive(Clone, Copy)]
enum Chore {
    CreateTopic,
    Alter,
    DeleteRecords,
    Reassign,
    ElectLeader,
}

pub fn replica_count(client: &Client) -> usize {
    client.scene.node_count.min(3)
}

pub async fn run(mut client: Client) {
    let mut chores = vec![Chore::CreateTopic, Chore::Alter];
    if client.scene.node_count > 1 {
        let more = [Chore::DeleteRecords, Chore::Reassign, Chore::ElectLeader];
        chores.extend(more.into_iter().filter(|_| client.rng.bool()));
    }
    let topics = &TOPICS[usize::from(!client.scene.has_transactions)..][..3];
    let (first_topics, later_topics) = topics.split_at(1 + usize::from(topics[0] == OUTPUTS));
    let mut later_topics = later_topics[..client.rng.usize(..=later_topics.len())].iter();
    for name in first_topics {
        create_topic(&mut client, name).await;
    }
    while client.scene.phase() == Phase::Faults {
        match (client.draw(&chores), client.any_route().await) {
            (Chore::CreateTopic, _) if client.rng.u8(..3) == 0 => {
                if let Some(name) = later_topics.next() {
                    create_topic(&mut client, name).await;
                }
            }
            (Chore::DeleteRecords, Some((p, route))) if p.topic != OUTPUTS => {
                delete_records(&mut client, p, &route).await
            }
            (Chore::Alter, Some((partition, _))) => alter(&mut client, &partition).await,
            (Chore::Reassign, Some((partition, _))) => reassign(&mut client, &partition).await,
            (Chore::ElectLeader, Some((partition, _))) => elect(&mut client, &partition).await,
            _ => {}
        }
        client.rest(1500).await;
    }
}

/// Some topics keep everything, and the others are compacted, expire, or both.
fn draw_cleanup(client: &mut Client, topic: &str) -> Vec<(&'static str, String)> {
    if topic == OUTPUTS {
        return Vec::new();
    }
    if client.scene.bait.retires_keys {
        let tombstone_ms = SHORTEST_TOMBSTONE_LIFE.as_millis().to_string();
        return vec![
            ("segment.ms", "100".to_owned()),
            ("cleanup.policy", "compact".to_owned()),
            ("min.cleanable.dirty.ratio", "0".to_owned()),
            ("delete.retention.ms", tombstone_ms),
        ];
    }
    let (is_compacted, expires) = (client.rng.u8(..5) < 2, client.rng.u8(..5) == 0);
    let mut settings = vec![("segment.ms", client.draw(&["100", "1000", "604800000"]))];
    if expires {
        settings.push(client.draw(&[("retention.ms", "2000"), ("retention.bytes", "30000")]));
    }
    let tombstone_ms = (SHORTEST_TOMBSTONE_LIFE.as_millis() * client.draw(&[1, 1, 5])).to_string();
    if is_compacted {
        settings.extend([
            (
                "cleanup.policy",
                if expires { "compact,delete" } else { "compact" },
            ),
            ("min.cleanable.dirty.ratio", client.draw(&["0", "0", "0.5"])),
            ("delete.retention.ms", &tombstone_ms),
            client.draw(&[
                ("min.compaction.lag.ms", "500"),
                ("min.compaction.lag.ms", "0"),
                ("max.compaction.lag.ms", "400"),
            ]),
        ]);
    }
    settings
        .into_iter()
        .map(|(name, value)| (name, value.to_owned()))
        .collect()
}

/// Tries until it is told that the topic is made, or sees it in Metadata.
pub async fn create(client: &mut Client, name: &str, partitions: i32, settings: &[(&str, String)]) {
    let configs = settings.iter().map(|(name, value)| {
        CreatableTopicConfig::default()
            .with_name(text(name))
            .with_value(Some(text(value)))
    });
    let topic = CreatableTopic::default()
        .with_name(TopicName(text(name)))
        .with_num_partitions(partitions)
        .with_replication_factor(replica_count(client) as i16)
        .with_configs(configs.collect());
    let request = CreateTopicsRequest::default()
        .with_timeout_ms(REQUEST_TIMEOUT_MS)
        .with_topics(vec![topic]);
    loop {
        let to = client.any_node();
        if let Some(reply) = client.call(&to, 7, request.clone()).await {
            // The second comes while too few nodes are up.
            let expected = [TopicAlreadyExists, InvalidReplicationFactor];
            match client.check("CreateTopics", reply.topics[0].error_code, &expected) {
                Ok(()) => break,
                Err(_) => drop(client.metadata_from(&to).await),
            }
        }
        if client.view.routes.keys().any(|known| known.topic == name) {
            break;
        }
        client.rest(200).await;
    }
}

async fn create_topic(client: &mut Client, name: &str) {
    let (began, name) = (client.now(), name.to_owned());
    let most_partitions = if name == OUTPUTS { 2 } else { 3 };
    let (partitions, replicas) = (client.rng.i32(1..=most_partitions), replica_count(client));
    let mut settings = draw_cleanup(client, &name);
    if client.scene.has_tiers && settings.iter().all(|(name, _)| *name != "cleanup.policy") {
        let local = client.draw(&[
            ("local.retention.bytes", "0"),
            ("local.retention.bytes", "10000"),
            ("local.retention.ms", "500"),
        ]);
        let tiered = [
            ("remote.storage.enable", "true"),
            ("remote.log.delete.on.disable", "true"),
            local,
        ];
        settings.extend(tiered.map(|(name, value)| (name, value.to_owned())));
    }
    settings.push((
        "min.insync.replicas",
        client.rng.usize(1..=replicas).to_string(),
    ));
    let has = |wanted: &str| settings.iter().any(|(name, _)| name.starts_with(wanted));
    let (is_compacted, expires) = (has("cleanup.policy"), has("retention."));
    let is_switchable = expires && has("remote.");
    create(client, &name, partitions, &settings).await;
    if is_compacted {
        client
            .scene
            .compacted_topics
            .borrow_mut()
            .insert(name.clone());
    }
    (client.scene.switchable_topics.borrow_mut()).extend(is_switchable.then(|| name.clone()));
    for index in (0..partitions).filter(|_| expires) {
        let partition = Partition {
            topic: name.clone(),
            index,
        };
        client.record(began, Event::Expires { partition });
    }
    let topic = name;
    client.record(began, Event::Created { topic, partitions });
}

/// None of these changes what the history checker may expect.
async fn alter(client: &mut Client, partition: &Partition) {
    const TOPIC: i8 = 2;
    let (mut name, mut value) = client.draw(&[
        ("segment.ms", "100"),
        ("segment.ms", "604800000"),
        ("min.cleanable.dirty.ratio", "0"),
        ("min.cleanable.dirty.ratio", "0.9"),
        ("compression.type", "uncompressed"),
        ("compression.type", "snappy"),
        ("compression.type", "producer"),
    ]);
    if client
        .scene
        .switchable_topics
        .borrow()
        .contains(&partition.topic)
    {
        (name, value) = ("remote.storage.enable", client.draw(&["false", "true"]));
        client.scene.count("tiering switched", 1);
    }
    let setting = AlterableConfig::default()
        .with_name(text(name))
        .with_value(Some(text(value)));
    let resource = AlterConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(text(&partition.topic))
        .with_configs(vec![setting]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    let to = client.any_node();
    if let Some(reply) = client.call(&to, 1, request).await {
        let codes = reply.responses.iter().map(|result| result.error_code);
        conclude(client, "IncrementalAlterConfigs", 0, codes);
    }
}

async fn delete_records(client: &mut Client, partition: Partition, route: &Route) {
    let end = client.scene.acknowledged_end(&partition);
    let before = client.rng.i64(end / 2..=end);
    let asked = DeleteRecordsPartition::default()
        .with_partition_index(partition.index)
        .with_offset(before);
    let topic = DeleteRecordsTopic::default()
        .with_name(topic_name(&partition))
        .with_partitions(vec![asked]);
    let request = DeleteRecordsRequest::default()
        .with_timeout_ms(REQUEST_TIMEOUT_MS)
        .with_topics(vec![topic]);
    let (began, to) = (client.now(), client.leader_of(route));
    let reply = client.call(&to, 2, request).await;
    let code = reply.map(|reply| reply.topics[0].partitions[0].error_code);
    // A deposed leader has not got that far.
    let mut expected = vec![OffsetOutOfRange];
    expected.extend(
        client
            .scene
            .is_compacted(&partition)
            .then_some(PolicyViolation),
    );
    let is_done = code.is_some_and(|code| client.check("DeleteRecords", code, &expected).is_ok());
    client.scene.count("DeleteRecords done", is_done.into());
    let trim = Event::Trim {
        partition,
        before,
        outcome: if is_done {
            Outcome::Done
        } else {
            Outcome::Unknown
        },
    };
    client.record(began, trim);
}

/// Until a node has joined, this only changes the preferred leader. At times it adds a replica.
async fn reassign(client: &mut Client, partition: &Partition) {
    let mut nodes = Vec::from_iter(client.view.nodes.keys().map(|&id| BrokerId(id)));
    if nodes.len() < replica_count(client) {
        return;
    }
    client.rng.shuffle(&mut nodes);
    nodes.truncate(replica_count(client) + usize::from(client.rng.u8(..4) == 0));
    tracing::info!(%partition, ?nodes, "reassigning");
    let asked = ReassignablePartition::default()
        .with_partition_index(partition.index)
        .with_replicas(Some(nodes));
    let topic = ReassignableTopic::default()
        .with_name(topic_name(partition))
        .with_partitions(vec![asked]);
    let request = AlterPartitionReassignmentsRequest::default()
        .with_timeout_ms(REQUEST_TIMEOUT_MS)
        .with_topics(vec![topic]);
    let to = client.any_node();
    if let Some(reply) = client.call(&to, 0, request).await {
        let results = reply.responses.iter().flat_map(|topic| &topic.partitions);
        let codes = results.map(|result| result.error_code);
        conclude(
            client,
            "AlterPartitionReassignments",
            reply.error_code,
            codes,
        );
    }
}

async fn elect(client: &mut Client, partition: &Partition) {
    let topic = TopicPartitions::default()
        .with_topic(topic_name(partition))
        .with_partitions(vec![partition.index]);
    let request = ElectLeadersRequest::default()
        .with_timeout_ms(REQUEST_TIMEOUT_MS)
        .with_topic_partitions(Some(vec![topic]));
    let to = client.any_node();
    if let Some(reply) = client.call(&to, 2, request).await {
        let topics = reply.replica_election_results.iter();
        let results = topics.flat_map(|topic| &topic.partition_result);
        let codes = results.map(|result| result.error_code);
        conclude(client, "ElectLeaders", reply.error_code, codes);
    }
}

fn conclude(client: &mut Client, api: &str, overall: i16, mut codes: impl Iterator<Item = i16>) {
    let code = match overall {
        0 => codes.next().unwrap_or(UnknownServerError.code()),
        error => error,
    };
    let expected = [
        InvalidReplicaAssignment,
        ReassignmentInProgress,
        ElectionNotNeeded,
    ];
    let is_done = client.check(api, code, &expected).is_ok();
    client.scene.count(&format!("{api} done"), is_done.into());
}
