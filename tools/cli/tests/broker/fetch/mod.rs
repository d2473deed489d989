//! Fetch. A topic's neighbouring partitions are on different shards.

mod odd_requests;
mod sessions;
mod waiting;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use millrace_proto::batch::Codec;

use crate::harness::Broker;
use crate::harness::records::*;

/// Each partition in the reply's order, with its batches' offsets or its error.
fn summary(reply: &FetchResponse) -> Vec<(i32, Result<Vec<i64>, ResponseError>)> {
    assert_eq!(reply.error_code, 0);
    let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
    partitions
        .map(|one| {
            let offsets = batches(one).iter().map(|b| b.base_offset().0).collect();
            (one.partition_index, checked(one.error_code, offsets))
        })
        .collect()
}

/// It would outlast a test's patience, so only an event can answer it.
fn long_poll(request: FetchRequest) -> FetchRequest {
    request.with_min_bytes(1).with_max_wait_ms(200_000)
}

#[test]
fn every_version_answers_each_partition_for_itself() {
    let broker = Broker::start();
    let (topic, connection) = (broker.topic("a", 5, &[]), &mut broker.connect());
    for index in [0, 0, 1, 1, 2, 3] {
        topic
            .append(connection, index, &timed(Codec::Gzip, &[1, 2, 3]))
            .unwrap();
    }
    let mut request = topic.fetch(&[(1, 4), (0, 0), (2, 3), (3, 4), (4, -1), (5, 0)]);
    request
        .topics
        .extend(Topic::missing().fetch(&[(0, 0)]).topics);
    for version in broker.versions::<FetchRequest>() {
        for isolation in [0, 1] {
            let request = long_poll(request.clone()).with_isolation_level(isolation);
            let reply = broker.call(version, &request);
            let missing = if version < 13 {
                UnknownTopicOrPartition
            } else {
                UnknownTopicId
            };
            let wanted = [
                (1, Ok(vec![3])),
                (0, Ok(vec![0, 3])),
                (2, Ok(vec![])),
                (3, Err(OffsetOutOfRange)),
                (4, Err(OffsetOutOfRange)),
                (5, Err(UnknownTopicOrPartition)),
                (0, Err(missing)),
            ];
            assert_eq!(summary(&reply), wanted, "version {version}");
            let [read, _, _, refused, ..] = &reply.responses[0].partitions[..] else {
                unreachable!()
            };
            assert_eq!((read.high_watermark, read.last_stable_offset), (6, 6));
            assert_eq!(read.log_start_offset, if version >= 5 { 0 } else { -1 });
            assert_eq!(read.aborted_transactions, (isolation == 1).then(Vec::new));
            assert_eq!((refused.high_watermark, reply.session_id), (-1, 0));
        }
    }
}

#[test]
fn one_budget_covers_all_shards_and_the_first_batch_is_whole_in_memory_and_on_disk() {
    let mut broker = Broker::start();
    let (topic, connection) = (broker.topic("a", 4, &[]), &mut broker.connect());
    let one = batch([7; 40_000]);
    let size = one.size() as i32;
    for index in [1, 2, 3].repeat(3) {
        topic.append(connection, index, &one).unwrap();
    }
    let check = |broker: &Broker, cases: &[(i32, i32, [usize; 4])]| {
        for &(reply_bytes, partition_bytes, wanted) in cases {
            let mut request = topic.fetch(&[(0, 0), (3, 0), (2, 0), (1, 0)]);
            for partition in &mut request.topics[0].partitions {
                partition.partition_max_bytes = partition_bytes;
            }
            let reply = broker.call(12, &request.with_max_bytes(reply_bytes));
            let counts = summary(&reply)
                .into_iter()
                .map(|(_, read)| read.unwrap().len());
            assert_eq!(
                counts.collect::<Vec<_>>(),
                wanted,
                "{reply_bytes}, {partition_bytes}"
            );
        }
    };
    let cases = [
        (0, 0, [0, 1, 0, 0]),
        (1, i32::MAX, [0, 1, 0, 0]),
        (i32::MAX, 1, [0, 1, 0, 0]),
        (i32::MAX, 2 * size, [0, 2, 2, 2]),
        (3 * size, size, [0, 1, 1, 1]),
        (5 * size - 1, i32::MAX, [0, 3, 1, 0]),
        (7 * size, i32::MAX, [0, 3, 3, 1]),
        (i32::MAX, i32::MAX, [0, 3, 3, 3]),
    ];
    check(&broker, &cases);
    broker.stop();
    broker.restart();
    check(&broker, &cases);
    broker.stop();
    broker.restart_with(&["--set", &format!("fetch.max.bytes={}", 4 * size)]);
    check(&broker, &[(i32::MAX, i32::MAX, [0, 3, 1, 0])]);
}

#[test]
fn a_topic_and_a_partition_appear_once() {
    let broker = Broker::start();
    let (a, b) = (broker.topic("a", 2, &[]), broker.topic("b", 1, &[]));
    let parts = [
        a.fetch(&[(0, 0)]),
        b.fetch(&[(0, 0)]),
        a.fetch(&[(1, 0), (0, 0)]),
    ];
    let topics = parts.into_iter().flat_map(|part| part.topics).collect();
    let request = FetchRequest::default().with_topics(topics);
    for version in [4, 12, 13] {
        let topics = broker.call(version, &request).responses;
        let counts: Vec<_> = topics.iter().map(|topic| topic.partitions.len()).collect();
        assert_eq!(counts, [2, 1]);
    }
}

#[test]
fn a_damaged_segment_is_the_error_of_its_partition_alone() {
    let mut broker = Broker::start();
    let (topic, connection) = (broker.topic("a", 3, &[]), &mut broker.connect());
    for index in [0, 1, 2].repeat(2) {
        topic
            .append(connection, index, &batch(vec![7; 200_000]))
            .unwrap();
    }
    broker.stop();
    let segment = format!("partitions/{}-0/0000000001.segment", topic.id.0.simple());
    let path = broker.data_dir().join(segment);
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[100_000] ^= 1;
    std::fs::write(path, bytes).unwrap();
    broker.restart();
    // Partition 2 is on the damaged one's shard, and the first fetch may leave no room for it.
    let (request, connection) = (
        topic.fetch(&[(0, 0), (1, 0), (2, 0)]),
        &mut broker.connect(),
    );
    let [first, second] = [(); 2].map(|()| summary(&connection.call(&request).unwrap()));
    assert_eq!(
        first[..2],
        [(0, Err(KafkaStorageError)), (1, Ok(vec![0, 1]))]
    );
    assert_eq!(second[1..], [(1, Ok(vec![0, 1])), (2, Ok(vec![0, 1]))]);
    // Clients as old as this do not know that code, and would not retry.
    let reply = broker.call(5, &topic.fetch(&[(0, 0)]));
    assert_eq!(summary(&reply), [(0, Err(NotLeaderOrFollower))]);
}
