use kafka_protocol::ResponseError::{
    InvalidReplicationFactor, InvalidRequest, InvalidTopicException, UnknownTopicId,
    UnknownTopicOrPartition,
};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{BrokerId, MetadataRequest};
use uuid::Uuid;

use super::{asking_for, describe};
use crate::harness::{Broker, Launch, name};

#[test]
fn every_version_creates_and_describes_a_topic() {
    let broker = Launch::new()
        .flag("rack", "r1")
        .set("num.partitions", "3")
        .start();
    assert_eq!(broker.versions::<MetadataRequest>(), 0..=13);
    for version in 0..=13 {
        let topic = format!("v{version}");
        let reply = broker.call(version, &asking_for(&[&topic, &topic]));
        let [node] = &reply.brokers[..] else {
            panic!("{reply:?}")
        };
        assert_eq!(format!("{}:{}", node.host, node.port), broker.address);
        assert_eq!(node.rack.as_deref(), (version >= 1).then_some("r1"));
        assert_eq!(reply.cluster_id.is_some(), version >= 2);
        let [described] = &reply.topics[..] else {
            panic!("{reply:?}")
        };
        assert_eq!((described.error_code, described.partitions.len()), (0, 3));
        assert_eq!(described.topic_id.is_nil(), version < 10);
        for (partition, index) in described.partitions.iter().zip(0..) {
            assert_eq!(
                (partition.error_code, partition.partition_index),
                (0, index)
            );
            assert_eq!(partition.leader_id, node.node_id);
            assert_eq!(partition.replica_nodes, [BrokerId(1)]);
            assert_eq!(partition.isr_nodes, [BrokerId(1)]);
            assert_eq!(partition.leader_epoch >= 0, version >= 7);
        }
    }
}

#[test]
fn an_empty_list_means_every_topic_in_v0_and_none_later() {
    let broker = Broker::start();
    broker.create_topic("a", 1, &[]);
    assert_eq!(broker.call(0, &asking_for(&[])).topics.len(), 1);
    assert_eq!(broker.call(1, &asking_for(&[])).topics.len(), 0);
    assert_eq!(
        broker
            .call(1, &MetadataRequest::default().with_topics(None))
            .topics
            .len(),
        1
    );
}

#[test]
fn auto_creation_needs_both_the_request_and_the_broker_to_allow_it() {
    assert_eq!(
        describe(&Broker::start(), "a").error_code,
        UnknownTopicOrPartition.code()
    );
    let broker = Broker::with(&[("auto.create.topics.enable", "false")]);
    assert_eq!(
        broker.call(12, &asking_for(&["a"])).topics[0].error_code,
        UnknownTopicOrPartition.code()
    );
}

#[test]
fn a_topic_that_cannot_be_auto_created_says_why() {
    let broker = Broker::with(&[("default.replication.factor", "2")]);
    let reply = broker.call(12, &asking_for(&["../x", "a"]));
    let errors: Vec<_> = reply.topics.iter().map(|topic| topic.error_code).collect();
    assert_eq!(
        errors,
        [
            InvalidTopicException.code(),
            InvalidReplicationFactor.code()
        ]
    );
}

#[test]
fn the_offsets_topic_is_auto_created_as_an_internal_one() {
    let broker = Broker::with(&[("offsets.topic.num.partitions", "5")]);
    let topic = broker
        .call(12, &asking_for(&["__consumer_offsets"]))
        .topics
        .remove(0);
    assert_eq!((topic.is_internal, topic.partitions.len()), (true, 5));
}

#[test]
fn topics_are_found_by_id_from_v12() {
    let broker = Broker::start();
    let id = broker.create_topic("a", 1, &[]).0;
    let ask = |version, id| {
        let topic = MetadataRequestTopic::default()
            .with_name(None)
            .with_topic_id(id);
        broker
            .call(
                version,
                &MetadataRequest::default().with_topics(Some(vec![topic])),
            )
            .topics
            .remove(0)
    };
    assert_eq!(ask(12, id).name, Some(name("a")));
    let unknown = ask(12, Uuid::from_u128(77));
    assert_eq!(
        (unknown.error_code, unknown.topic_id.as_u128()),
        (UnknownTopicId.code(), 77)
    );
    assert_eq!(ask(11, id).error_code, InvalidRequest.code());
}

#[test]
fn authorized_operations_come_only_when_asked_for() {
    let broker = Broker::start();
    broker.create_topic("a", 1, &[]);
    let operations = |asked| {
        let request = asking_for(&["a"])
            .with_include_cluster_authorized_operations(asked)
            .with_include_topic_authorized_operations(asked);
        let reply = broker.call(10, &request);
        (
            reply.cluster_authorized_operations,
            reply.topics[0].topic_authorized_operations,
        )
    };
    assert_eq!(operations(true), (8096, 3576));
    assert_eq!(operations(false), (i32::MIN, i32::MIN));
}
