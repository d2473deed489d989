//! Records and producers that are past keeping.

use kafka_protocol::ResponseError::*;
use millrace_proto::ProducerId;
use millrace_proto::batch::Codec;

use super::{HOUR_MS, OFTEN, keyed, now_ms};
use crate::cluster::requests::delete_records;
use crate::groups::requests::{Member, commit};
use crate::harness::records::{Topic, timed};
use crate::harness::settings::TOPIC;
use crate::harness::{Broker, eventually, name};

#[test]
fn old_segments_expire_and_a_topic_that_keeps_all_loses_nothing() {
    let mut broker = Broker::with(&OFTEN);
    let kept = broker.topic("kept", 1, &[("retention.ms", "-1"), ("segment.ms", "1000")]);
    let compacted = [("cleanup.policy", "compact"), ("retention.ms", "1")];
    let compacted = broker.topic("compacted", 1, &compacted);
    let topic = broker.topic(
        "t",
        1,
        &[("retention.ms", "7200000"), ("segment.ms", "1000")],
    );
    let (now, connection) = (now_ms(), &mut broker.connect());
    // The third starts a segment, and keeps the fourth in it.
    for topic in [&kept, &compacted, &topic] {
        for hours in [9, 3, 1, 5] {
            let batch = timed(Codec::None, &[now - hours * HOUR_MS]);
            topic.append(connection, 0, &batch).unwrap();
        }
    }
    topic.until_start(&broker, 2);
    assert_eq!(topic.rows(&broker), Err(OffsetOutOfRange));
    assert_eq!(topic.find(&broker, 0), (2, now - HOUR_MS));

    broker.kill();
    broker.restart();
    let starts = [&kept, &compacted, &topic].map(|topic| topic.find(&broker, -2).0);
    assert_eq!(starts, [0, 0, 2]);
}

#[test]
fn a_log_that_has_all_expired_numbers_on_and_knows_its_producers() {
    let mut broker = Broker::with(&OFTEN);
    let topic = broker.topic("t", 1, &[("retention.ms", "1")]);
    let value = "v".repeat(200_000);
    let sent = |sequence| {
        let mut builder = keyed(Codec::None, now_ms(), &[("k", Some(&value))]);
        builder.producer(ProducerId(9), 0, sequence).finish()
    };
    for sequence in 0..5 {
        topic
            .append(&mut broker.connect(), 0, &sent(sequence))
            .unwrap();
    }
    topic.until_start(&broker, 5);
    eventually("the files to go", || {
        (broker.stored_bytes("partitions") < 100_000).then_some(())
    });

    broker.kill();
    broker.restart();
    assert_eq!(
        [-2, -1, -3].map(|mark| topic.find(&broker, mark).0),
        [5, 5, -1]
    );
    let offsets = [0, 5].map(|sequence| topic.append(&mut broker.connect(), 0, &sent(sequence)));
    assert_eq!(offsets, [Ok(0), Ok(5)]);
}

#[test]
fn a_size_limit_bounds_the_files_however_much_is_written() {
    let broker = Broker::with(&OFTEN);
    let settings = [("retention.bytes", "2097152"), ("segment.bytes", "1048576")];
    let (topic, connection) = (broker.topic("t", 1, &settings), &mut broker.connect());
    // Four fill a segment.
    let batch = keyed(Codec::None, now_ms(), &[("k", Some(&"v".repeat(260_000)))]).finish();
    for _ in 0..82 {
        topic.append(connection, 0, &batch).unwrap();
    }
    topic.until_start(&broker, 72);
    eventually("the files to go", || {
        (broker.stored_bytes("partitions") < 3 << 20).then_some(())
    });
}

#[test]
fn an_idle_producer_is_forgotten_by_its_last_records_time() {
    let broker = Broker::with(&OFTEN);
    let topic = broker.topic("t", 1, &[]);
    let send = |producer, hours: i64, sequence| {
        let mut builder = keyed(Codec::None, now_ms() - hours * HOUR_MS, &[("k", None)]);
        let batch = builder.producer(ProducerId(producer), 0, sequence).finish();
        topic.append(&mut broker.connect(), 0, &batch)
    };
    assert_eq!([send(1, 23, 0), send(2, 25, 0)], [Ok(0), Ok(1)]);
    // One that is unknown may start anywhere.
    assert_eq!(
        eventually("the producer to expire", || send(2, 0, 7).ok()),
        2
    );
    assert_eq!(send(1, 0, 7), Err(OutOfOrderSequenceNumber));
}

#[test]
fn a_shorter_retention_applies_to_a_running_topic() {
    let broker = Broker::with(&OFTEN);
    let topic = broker.topic("t", 1, &[]);
    let batch = timed(Codec::None, &[now_ms() - HOUR_MS]);
    topic.append(&mut broker.connect(), 0, &batch).unwrap();
    broker.set((TOPIC, "t"), "retention.ms", "60000");
    topic.until_start(&broker, 1);
}

#[test]
fn the_greatest_timestamp_is_that_of_the_records_that_are_left() {
    let broker = Broker::start();
    let topic = broker.topic("t", 1, &[("retention.ms", "-1")]);
    // The large one takes the others to a segment, which the log start then divides.
    let large = keyed(Codec::None, 10, &[("k", Some(&"v".repeat(200_000)))]).finish();
    let batches = [
        timed(Codec::Gzip, &[90, 20, 80, 30]),
        timed(Codec::None, &[70]),
        large,
        timed(Codec::None, &[40]),
    ];
    for batch in &batches {
        topic.append(&mut broker.connect(), 0, batch).unwrap();
    }
    for (start, found) in [
        (0, (0, 90)),
        (1, (2, 80)),
        (3, (4, 70)),
        (5, (6, 40)),
        (7, (-1, -1)),
    ] {
        assert_eq!(delete_records(&broker, 2, ("t", 0), start), Ok(start));
        assert_eq!(topic.find(&broker, -3), found);
    }
}

#[test]
fn committed_offsets_are_never_under_retention() {
    let mut settings = OFTEN.to_vec();
    settings.extend([
        ("offsets.topic.num.partitions", "1"),
        ("log.retention.ms", "1"),
    ]);
    let broker = Broker::with(&settings);
    let topic = broker.topic("t", 1, &[]);
    let member = Member::outside(&broker, "g");
    assert_eq!(commit(&broker, 8, &member.commit(&[("t", 0, 1)])), [None]);
    broker.unset((TOPIC, "__consumer_offsets"), "cleanup.policy");
    // By the time that these have expired in turn, the other shard has had its looks too.
    for end in 1..=5 {
        topic
            .append(&mut broker.connect(), 0, &timed(Codec::None, &[1]))
            .unwrap();
        topic.until_start(&broker, end);
    }
    let log = Topic {
        name: name("__consumer_offsets"),
        ..Topic::missing()
    };
    assert_eq!(log.find(&broker, -2).0, 0);
}
