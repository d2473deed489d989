//! Requests that no client sends on purpose, with the replies that `cargo xtask conform` found.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{
    DeleteRecordsRequest, DeleteTopicsRequest, DescribeQuorumRequest, ElectLeadersRequest,
    MetadataRequest, OffsetForLeaderEpochRequest, describe_quorum_request, elect_leaders_request,
};
use millrace_proto::batch::Codec;
use uuid::Uuid;

use crate::harness::records::*;
use crate::harness::{Broker, name};

/// A broker whose topic `a` has five records in its one partition.
fn five_records() -> (Broker, Topic) {
    let broker = Broker::start();
    let (topic, batch) = (broker.topic("a", 1, &[]), timed(Codec::None, &[1; 5]));
    topic.append(&mut broker.connect(), 0, &batch).unwrap();
    (broker, topic)
}

/// An entry for each topic, with an entry in it for each offset, all of partition 0.
fn deletion(topics: &[(&str, &[i64])]) -> DeleteRecordsRequest {
    let topics = topics.iter().map(|(topic, offsets)| {
        let to = |&offset| DeleteRecordsPartition::default().with_offset(offset);
        DeleteRecordsTopic::default()
            .with_name(name(topic))
            .with_partitions(offsets.iter().map(to).collect())
    });
    DeleteRecordsRequest::default().with_topics(topics.collect())
}

#[test]
fn delete_records_takes_only_the_last_offset_of_a_partition() {
    let (broker, topic) = five_records();
    let reply = broker.call(2, &deletion(&[("a", &[4, 9]), ("empty", &[]), ("a", &[1])]));
    let [only] = &reply.topics[..] else {
        panic!("{reply:?}");
    };
    let partitions = only.partitions.iter();
    let starts = Vec::from_iter(partitions.map(|one| checked(one.error_code, one.low_watermark)));
    assert_eq!(starts, [Ok(1)]);
    let start = broker.call(7, &topic.list_offsets(&[(0, -2)]));
    assert_eq!(start.topics[0].partitions[0].offset, 1);
}

#[test]
fn list_offsets_has_one_entry_for_a_topic_and_none_for_an_empty_one() {
    let broker = Broker::start();
    let topic = broker.topic("a", 2, &[]);
    let mut request = topic.list_offsets(&[(0, -1)]);
    request
        .topics
        .extend(Topic::missing().list_offsets(&[]).topics);
    request.topics.extend(topic.list_offsets(&[(1, -1)]).topics);
    let reply = broker.call(7, &request);
    assert_eq!(
        (reply.topics.len(), reply.topics[0].partitions.len()),
        (1, 2)
    );
}

#[test]
fn an_epoch_before_all_others_ends_where_the_log_starts() {
    let (broker, topic) = five_records();
    broker.call(2, &deletion(&[("a", &[3])]));
    let asked = OffsetForLeaderTopic::default()
        .with_topic(topic.name)
        .with_partitions(vec![
            OffsetForLeaderPartition::default().with_leader_epoch(-2),
        ]);
    let reply = broker.call(
        4,
        &OffsetForLeaderEpochRequest::default().with_topics(vec![asked]),
    );
    let end = &reply.topics[0].partitions[0];
    assert_eq!(
        (end.error_code, end.leader_epoch, end.end_offset),
        (0, -2, 3)
    );
}

#[test]
fn bytes_that_are_no_batch_are_corrupt() {
    let (broker, topic) = five_records();
    let mut request = topic.produce(&[(0, &batch("v"))]);
    request.topic_data[0].partition_data[0].records = Some(vec![b'x'; 100].into());
    assert_eq!(outcomes(&broker.call(9, &request)), [Err(CorruptMessage)]);
}

#[test]
fn metadata_refuses_the_whole_request_for_a_topic_that_it_cannot_name() {
    let broker = Broker::start();
    let by_ids = |ids: &[u128]| {
        let topics = ids.iter().map(|&id| {
            MetadataRequestTopic::default()
                .with_name(None)
                .with_topic_id(Uuid::from_u128(id))
        });
        MetadataRequest::default()
            .with_topics(Some(topics.collect()))
            .with_include_topic_authorized_operations(true)
    };
    for (version, id) in [(11, 77), (12, 0), (13, 0)] {
        let reply = broker.call(version, &by_ids(&[id]));
        assert_eq!(reply.topics[0].error_code, InvalidRequest.code());
        assert_eq!((reply.brokers.len(), reply.cluster_id), (0, None));
        assert_eq!(reply.error_code == InvalidRequest.code(), version == 13);
    }
    let reply = broker.call(12, &by_ids(&[0, 77]));
    let topics = reply.topics.iter();
    let topics =
        Vec::from_iter(topics.map(|one| (one.error_code, one.topic_authorized_operations)));
    assert_eq!(topics, [(UnknownTopicId.code(), i32::MIN)]);
}

#[test]
fn an_election_is_answered_entry_by_entry() {
    let (broker, _) = five_records();
    let elect = |kind, topics: Option<&[&[i32]]>| {
        let entry = |indexes: &&[i32]| {
            elect_leaders_request::TopicPartitions::default()
                .with_topic(name("a"))
                .with_partitions(indexes.to_vec())
        };
        let request = ElectLeadersRequest::default()
            .with_election_type(kind)
            .with_topic_partitions(topics.map(|topics| topics.iter().map(entry).collect()));
        let topics = broker
            .call(2, &request)
            .replica_election_results
            .into_iter();
        Vec::from_iter(
            topics.map(|t| Vec::from_iter(t.partition_result.iter().map(|p| p.error_code))),
        )
    };
    let needless = ElectionNotNeeded.code();
    assert_eq!(elect(0, Some(&[&[0, 0], &[]])), [vec![needless; 2], vec![]]);
    assert_eq!(elect(0, None), [[0; 0]]);
    assert_eq!(elect(2, Some(&[&[0]])), [[InvalidRequest.code()]]);
}

#[test]
fn while_deletion_is_disabled_that_is_the_answer_to_every_entry() {
    let broker = Broker::with(&[("delete.topic.enable", "false")]);
    let twice = DeleteTopicsRequest::default().with_topic_names(vec![name("a"); 2]);
    let nameless = DeleteTopicsRequest::default().with_topics(vec![DeleteTopicState::default(); 2]);
    for (version, request) in [(5, twice), (6, nameless)] {
        let reply = broker.call(version, &request);
        let errors = Vec::from_iter(reply.responses.iter().map(|one| one.error_code));
        assert_eq!(errors, [TopicDeletionDisabled.code(); 2]);
    }
}

#[test]
fn a_quorum_that_does_not_exist_is_refused_with_a_reason() {
    let topic = describe_quorum_request::TopicData::default()
        .with_topic_name(name("a"))
        .with_partitions(vec![Default::default()]);
    let request = DescribeQuorumRequest::default().with_topics(vec![topic]);
    let reply = Broker::start().call(2, &request);
    let message = reply.topics[0].partitions[0].error_message.as_deref();
    assert!(
        message.is_some_and(|text| text.contains("__cluster_metadata")),
        "{reply:?}"
    );
}
