//! ListOffsets and OffsetForLeaderEpoch.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest,
};

use crate::harness::Broker;
use crate::harness::records::*;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIME: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

/// Each partition's offset and time.
fn found(reply: &ListOffsetsResponse) -> Vec<Result<(i64, i64), ResponseError>> {
    let partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
    partitions
        .inspect(|one| assert!(one.error_code == 0 || one.offset == -1))
        .map(|one| checked(one.error_code, (one.offset, one.timestamp)))
        .collect()
}

#[test]
fn every_form_is_answered_at_every_version_under_every_codec() {
    let mut broker = Broker::start();
    // A partition for each codec, and an empty one.
    let (topic, connection) = (broker.topic("a", 6, &[]), &mut broker.connect());
    for (index, codec) in (0..).zip(CODECS) {
        for times in [
            [100, 300, 200],
            [150, 150, 150],
            [400, 900, 900],
            [500, 900, 600],
        ] {
            topic
                .append(connection, index, &timed(codec, &times))
                .unwrap();
        }
    }
    let none = (-1, -1);
    let cases = [
        // The first version that has the form, and the answers of a full and an empty log.
        (LATEST, 1, (12, -1), (0, -1)),
        (EARLIEST, 1, (0, -1), (0, -1)),
        (0, 1, (0, 100), none),
        (100, 1, (0, 100), none),
        (150, 1, (1, 300), none),
        (301, 1, (6, 400), none),
        (500, 1, (7, 900), none),
        (901, 1, none, none),
        (MAX_TIME, 7, (7, 900), none),
        (EARLIEST_LOCAL, 8, (0, -1), (0, -1)),
        (LATEST_TIERED, 9, none, none),
        (-99, i16::MAX, none, none),
    ];
    let check = |broker: &Broker| {
        let connection = &mut broker.connect();
        for version in broker.versions::<ListOffsetsRequest>() {
            for (time, since, full, empty) in cases {
                let request = topic.list_offsets(&[0, 1, 2, 3, 4, 5].map(|index| (index, time)));
                let request = request.with_isolation_level(i8::from(version % 2 == 0));
                let wanted = [full, full, full, full, full, empty].map(|answer| {
                    (version >= since)
                        .then_some(answer)
                        .ok_or(UnsupportedVersion)
                });
                let reply = connection.call_at(version, &request).unwrap();
                assert_eq!(found(&reply), wanted, "{time} at version {version}");
            }
        }
    };
    check(&broker);
    for stop in [Broker::kill, Broker::stop] {
        stop(&mut broker);
        broker.restart();
        check(&broker);
    }
}

#[test]
fn an_unknown_or_repeated_partition_is_refused_alone() {
    let broker = Broker::start();
    let topic = broker.topic("a", 2, &[]);
    let mut request = topic.list_offsets(&[(0, LATEST), (1, LATEST), (1, EARLIEST), (2, LATEST)]);
    request
        .topics
        .extend(Topic::missing().list_offsets(&[(0, LATEST)]).topics);
    let (twice, unknown) = (Err(InvalidRequest), Err(UnknownTopicOrPartition));
    assert_eq!(
        found(&broker.call(7, &request)),
        [Ok((0, -1)), twice, unknown, unknown]
    );
}

pub fn epoch_end(
    broker: &Broker,
    version: i16,
    topic: &Topic,
    [current, wanted]: [i32; 2],
) -> Result<(i32, i64), ResponseError> {
    let partition = OffsetForLeaderPartition::default()
        .with_current_leader_epoch(current)
        .with_leader_epoch(wanted);
    let topic = OffsetForLeaderTopic::default()
        .with_topic(topic.name.clone())
        .with_partitions(vec![partition]);
    let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
    let answer = &broker.call(version, &request).topics[0].partitions[0];
    checked(answer.error_code, (answer.leader_epoch, answer.end_offset))
}

#[test]
fn each_restart_is_an_epoch_that_fences_the_ones_before() {
    let mut broker = Broker::start();
    let topic = broker.topic("a", 1, &[]);
    // Epoch 1 has offsets 0 and 1, epoch 2 has none, and epoch 3 has offset 2.
    for (epoch, times) in [(1, &[10, 20][..]), (2, &[]), (3, &[30])] {
        for &time in times {
            topic
                .append(&mut broker.connect(), 0, &timed(CODECS[0], &[time]))
                .unwrap();
        }
        if epoch == 2 {
            broker.stop()
        } else {
            broker.kill()
        }
        broker.restart();
    }
    let stored = topic.read(&mut broker.connect(), 0);
    let epochs: Vec<_> = stored.iter().map(|batch| batch.leader_epoch().0).collect();
    assert_eq!(epochs, [1, 1, 3]);
    for (time, epoch) in [
        (EARLIEST, 1),
        (20, 1),
        (21, 3),
        (MAX_TIME, 3),
        (LATEST, 4),
        (31, -1),
    ] {
        let reply = broker.call(7, &topic.list_offsets(&[(0, time)]));
        assert_eq!(
            reply.topics[0].partitions[0].leader_epoch, epoch,
            "at {time}"
        );
    }
    let claims = [
        (-1, Ok(())),
        (4, Ok(())),
        (3, Err(FencedLeaderEpoch)),
        (5, Err(UnknownLeaderEpoch)),
    ];
    for version in broker.versions::<OffsetForLeaderEpochRequest>() {
        let ends = [(-1, -1), (0, 0), (1, 2), (2, 2), (3, 3), (4, 3), (-1, -1)];
        for (epoch, end) in (-1..).zip(ends) {
            assert_eq!(
                epoch_end(&broker, version, &topic, [4, epoch]),
                Ok(end),
                "{epoch}"
            );
        }
        for (current, wanted) in claims {
            assert_eq!(
                epoch_end(&broker, version, &topic, [current, 1]).map(drop),
                wanted
            );
        }
        let missing = epoch_end(&broker, version, &Topic::missing(), [-1, 1]);
        assert_eq!(missing, Err(UnknownTopicOrPartition));
    }
    for (current, wanted) in claims {
        let (mut fetch, mut list) = (topic.fetch(&[(0, 0)]), topic.list_offsets(&[(0, LATEST)]));
        fetch.topics[0].partitions[0].current_leader_epoch = current;
        list.topics[0].partitions[0].current_leader_epoch = current;
        let fetched = broker.call(9, &fetch).responses[0].partitions[0].error_code;
        assert_eq!(checked(fetched, ()), wanted);
        assert_eq!(found(&broker.call(4, &list))[0].map(drop), wanted);
    }
}
