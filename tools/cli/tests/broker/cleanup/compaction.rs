//! Compacted topics, as clients see them.

use std::time::Duration;

use millrace_proto::ProducerId;
use millrace_proto::batch::Codec;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::{EAGER, HOUR_MS, OFTEN, keyed, now_ms, row};
use crate::groups::requests::{Member, commit, fetch};
use crate::harness::records::{CODECS, Topic, batch};
use crate::harness::settings::TOPIC;
use crate::harness::{Broker, Launch, eventually, name};

#[test]
fn librdkafka_reads_what_is_left_in_every_codec_and_reaches_the_end() {
    let mut broker = Broker::with(&OFTEN);
    let topic = broker.topic("t", 1, &[EAGER[0], EAGER[1], ("delete.retention.ms", "0")]);
    let (time, mut rows) = (now_ms() - HOUR_MS, Vec::new());
    for (at, codec) in (0..).zip(CODECS) {
        let key = format!("{codec:?}");
        let records = [
            ("hot", Some("old")),
            (&key[..], Some("kept")),
            ("hot", Some("old")),
        ];
        let batch = keyed(codec, time + at, &records).finish();
        topic.append(&mut broker.connect(), 0, &batch).unwrap();
        rows.push(row(3 * at + 1, &key, Some("kept")));
    }
    let deletion = keyed(Codec::Lz4, time + 9, &[("hot", None)]).finish();
    topic.append(&mut broker.connect(), 0, &deletion).unwrap();
    topic.until_rows(&broker, &rows);

    broker.stop();
    broker.restart();
    let found = [-2, -1, -3, time + 1, time + 5].map(|time| topic.find(&broker, time).0);
    assert_eq!(found, [0, 16, 13, 4, -1]);
    let settings = [
        ("group.id", "g"),
        ("enable.partition.eof", "true"),
        ("check.crcs", "true"),
    ];
    let (consumer, mut start) = (
        broker.rdkafka::<BaseConsumer>(&settings),
        TopicPartitionList::new(),
    );
    start
        .add_partition_offset("t", 0, Offset::Offset(2))
        .unwrap();
    consumer.assign(&start).unwrap();
    let mut offsets = Vec::new();
    eventually("the end", || {
        match consumer.poll(Duration::from_millis(50))? {
            Err(KafkaError::PartitionEOF(_)) => Some(()),
            message => {
                offsets.push(message.unwrap().offset());
                None
            }
        }
    });
    assert_eq!(offsets, [4, 7, 10, 13]);
}

#[test]
fn more_keys_than_the_cleaner_has_memory_for() {
    let launch = Launch::new().set_all(&OFTEN);
    let broker = launch
        .set("log.cleaner.dedupe.buffer.size", "48000")
        .start();
    let (topic, connection) = (broker.topic("t", 1, &EAGER), &mut broker.connect());
    let keys = Vec::from_iter((0..5000).map(|key| key.to_string()));
    for value in ["old", "new"] {
        let records = Vec::from_iter(keys.iter().map(|key| (&key[..], Some(value))));
        let batch = keyed(Codec::Zstd, now_ms(), &records).finish();
        topic.append(connection, 0, &batch).unwrap();
    }
    let rows = (5000..)
        .zip(&keys)
        .map(|(offset, key)| row(offset, key, Some("new")));
    topic.until_rows(&broker, &Vec::from_iter(rows));
}

#[test]
fn a_topic_with_both_policies_loses_old_keys_and_old_values() {
    let broker = Broker::with(&OFTEN);
    let settings = [
        ("cleanup.policy", "compact,delete"),
        EAGER[1],
        ("retention.ms", "7200000"),
    ];
    let topic = broker.topic("t", 1, &settings);
    for (hours, key) in [(3, "expired"), (1, "k"), (0, "k")] {
        let batch = keyed(Codec::None, now_ms() - hours * HOUR_MS, &[(key, Some("v"))]).finish();
        topic.append(&mut broker.connect(), 0, &batch).unwrap();
    }
    eventually("the old key and value to go", || {
        let start = topic.find(&broker, -2).0;
        (start > 0 && topic.find(&broker, 0).0 == 2).then_some(())
    });
}

#[test]
fn a_resend_is_known_after_its_records_have_gone() {
    let mut broker = Broker::with(&OFTEN);
    let topic = broker.topic("t", 1, &EAGER);
    let sent = |sequence| {
        let mut builder = keyed(Codec::None, now_ms(), &[("k", Some("v"))]);
        builder.producer(ProducerId(9), 0, sequence).finish()
    };
    for sequence in 0..8 {
        topic
            .append(&mut broker.connect(), 0, &sent(sequence))
            .unwrap();
    }
    topic.until_rows(&broker, &[row(7, "k", Some("v"))]);
    broker.kill();
    broker.restart();
    assert_eq!(topic.append(&mut broker.connect(), 0, &sent(3)), Ok(3));
}

#[test]
fn the_offsets_topic_stays_small_and_keeps_the_last_commit() {
    let launch = Launch::new()
        .set_all(&OFTEN)
        .set("offsets.topic.num.partitions", "1");
    let mut broker = launch.set("offsets.topic.segment.bytes", "1048576").start();
    broker.create_topic("t", 100, &[]);
    let member = Member::outside(&broker, &"g".repeat(200));
    // About 6 MiB.
    for offset in 0..250 {
        let offsets = Vec::from_iter((0..100).map(|index| ("t", index, offset)));
        assert_eq!(commit(&broker, 8, &member.commit(&offsets)), [None; 100]);
    }
    let log = Topic {
        name: name("__consumer_offsets"),
        ..Topic::missing()
    };
    eventually("compaction", || {
        (log.find(&broker, 0).0 > 20_000).then_some(())
    });
    eventually("the files to go", || {
        (broker.stored_bytes("partitions") < 3 << 19).then_some(())
    });

    broker.kill();
    broker.restart();
    let committed = eventually("the offsets", || {
        fetch(&broker, 8, &"g".repeat(200), None).ok()
    });
    assert_eq!(
        Vec::from_iter(committed.iter().map(|row| row.1)),
        [249; 100]
    );
}

#[test]
fn a_topic_that_becomes_compacted_keeps_its_records_with_no_key() {
    let broker = Broker::with(&OFTEN);
    let (topic, connection) = (
        broker.topic("t", 1, &[EAGER[1], ("retention.ms", "-1")]),
        &mut broker.connect(),
    );
    let twice = keyed(Codec::None, 1, &[("k", Some("old")), ("k", Some("new"))]).finish();
    for batch in [batch("no key"), twice] {
        topic.append(connection, 0, &batch).unwrap();
    }
    broker.set((TOPIC, "t"), "cleanup.policy", "compact");
    topic.until_rows(
        &broker,
        &[row(0, "", Some("no key")), row(2, "k", Some("new"))],
    );
}
