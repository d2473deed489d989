//! Long names, which a request gives once for many partitions.

use kafka_protocol::ResponseError::UnknownTopicOrPartition;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use millrace_client::encode_request;
use millrace_proto::wire::{MAX_REPEATED_NAME_BYTES, MAX_STRING_BYTES};

use super::{check, last_words};
use crate::harness::name;

const MOST_PARTITIONS: usize = MAX_REPEATED_NAME_BYTES / MAX_STRING_BYTES;

fn frame<R: Request>(version: i16, request: R) -> Vec<u8> {
    let mut frame = Vec::new();
    encode_request(&mut frame, 7, version, &request).unwrap();
    frame
}

fn reassign(topic: &TopicName, count: usize) -> AlterPartitionReassignmentsRequest {
    let topic = ReassignableTopic::default()
        .with_name(topic.clone())
        .with_partitions(vec![ReassignablePartition::default(); count]);
    AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])
}

/// Requests in versions that have compact strings, each for `count` partitions under one name.
fn frames(name_bytes: usize, count: usize) -> [Vec<u8>; 7] {
    let long = name(&"x".repeat(name_bytes));
    let indexes: Vec<_> = (0..count as i32).collect();
    let fetch = FetchTopic::default()
        .with_topic(long.clone())
        .with_partitions(vec![FetchPartition::default(); count]);
    let list = ListOffsetsTopic::default()
        .with_name(long.clone())
        .with_partitions(vec![ListOffsetsPartition::default(); count]);
    let elect = TopicPartitions::default()
        .with_topic(long.clone())
        .with_partitions(indexes.clone());
    let moving = ListPartitionReassignmentsTopics::default()
        .with_name(long.clone())
        .with_partition_indexes(indexes.clone());
    let offsets = |group: TopicName, topic, count| {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(topic)
            .with_partition_indexes(indexes[..count].to_vec());
        OffsetFetchRequest::default()
            .with_group_id(GroupId(group.0))
            .with_topics(Some(vec![topic]))
    };
    [
        frame(0, reassign(&long, count)),
        frame(12, FetchRequest::default().with_topics(vec![fetch])),
        frame(6, ListOffsetsRequest::default().with_topics(vec![list])),
        frame(
            2,
            ElectLeadersRequest::default().with_topic_partitions(Some(vec![elect])),
        ),
        frame(
            0,
            ListPartitionReassignmentsRequest::default().with_topics(Some(vec![moving])),
        ),
        frame(7, offsets(name(""), long.clone(), count)),
        // The topic is an element under the group's name too.
        frame(7, offsets(long, name(""), count - 1)),
    ]
}

#[test]
fn a_name_that_is_too_long_alone_or_times_its_partitions_closes_the_connection() {
    check(&[("offsets.topic.num.partitions", "2")], |broker| {
        for (name_bytes, count, is_answered) in [
            (MAX_STRING_BYTES, MOST_PARTITIONS, true),
            (MAX_STRING_BYTES, MOST_PARTITIONS + 1, false),
            (MAX_STRING_BYTES + 1, 1, false),
        ] {
            for (at, frame) in frames(name_bytes, count).iter().enumerate() {
                let reply = last_words(broker, frame);
                assert_eq!(
                    !reply.is_empty(),
                    is_answered,
                    "{at}: {name_bytes} x {count}"
                );
                assert!(reply.len() < 2 * name_bytes + 64 * count, "{at}");
            }
        }
        let reply = broker.call(0, &reassign(&name(&"x".repeat(MAX_STRING_BYTES)), 1));
        let code = reply.responses[0].partitions[0].error_code;
        assert_eq!(code, UnknownTopicOrPartition.code());
    });
}
