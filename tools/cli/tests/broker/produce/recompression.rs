//! Topics that choose their own codec, or limit their records' decompressed size.

use kafka_protocol::ResponseError::*;
use millrace_proto::batch::{Batch, BatchBuilder, Codec};
use millrace_proto::{ProducerId, Timestamp};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::harness::records::*;
use crate::harness::settings::TOPIC;
use crate::harness::{Broker, Launch, PATIENCE, eventually};

const NAMES: [&str; 5] = ["uncompressed", "gzip", "snappy", "lz4", "zstd"];

fn words(bytes: usize) -> Vec<u8> {
    let word = |n: usize| format!("word{} ", n.wrapping_mul(n) % 997).into_bytes();
    (0..).flat_map(word).take(bytes).collect()
}

fn one(codec: Codec, value: &[u8]) -> Batch {
    (BatchBuilder::new(codec).push(Timestamp(1), None, Some(value), &[])).finish()
}

#[test]
fn every_codec_is_stored_as_the_topics_and_librdkafka_reads_it() {
    let broker = Broker::start();
    let (topic, value) = (broker.topic("a", 1, &[]), words(200_000));
    let connection = &mut broker.connect();
    for name in NAMES {
        broker.set((TOPIC, "a"), "compression.type", name);
        for codec in CODECS {
            topic.append(connection, 0, &one(codec, &value)).unwrap();
        }
    }
    let stored = topic.read(connection, 0);
    let codecs = Vec::from_iter(stored.iter().map(|batch| batch.codec().unwrap()));
    assert_eq!(codecs, CODECS.map(|codec| [codec; 5]).concat());

    let consumer: BaseConsumer = broker.rdkafka(&[
        ("group.id", "unused"),
        ("check.crcs", "true"),
        ("enable.auto.commit", "false"),
    ]);
    let mut start = TopicPartitionList::new();
    start
        .add_partition_offset("a", 0, Offset::Offset(0))
        .unwrap();
    consumer.assign(&start).unwrap();
    for offset in 0..25 {
        let message = consumer.poll(PATIENCE).unwrap().unwrap();
        assert!(message.offset() == offset && message.payload() == Some(&value));
    }
}

#[test]
fn each_level_setting_changes_the_stored_size_of_other_codecs_batches_only() {
    let broker = Broker::start();
    let (connection, value) = (&mut broker.connect(), words(50_000));
    for (name, codec, levels) in [
        ("gzip", Codec::Gzip, ["1", "9"]),
        ("lz4", Codec::Lz4, ["9", "12"]),
        ("zstd", Codec::Zstd, ["-50", "9"]),
    ] {
        let (topic, own) = (
            broker.topic(name, 1, &[("compression.type", name)]),
            one(codec, &value),
        );
        for level in levels {
            broker.set((TOPIC, name), &format!("compression.{name}.level"), level);
            topic.append(connection, 0, &batch(&value)).unwrap();
        }
        topic.append(connection, 0, &own).unwrap();
        let sizes = Vec::from_iter(topic.read(connection, 0).iter().map(Batch::size));
        assert!(
            sizes[0] > sizes[1] && sizes[2] == own.size(),
            "{name}: {sizes:?}"
        );
    }
}

#[test]
fn max_message_bytes_holds_before_and_after() {
    let broker = Broker::with(&[("message.max.bytes", "1000")]);
    let connection = &mut broker.connect();
    let plain = broker.topic("plain", 1, &[("compression.type", "uncompressed")]);
    let fitting = 1000 - (batch([0; 500]).size() - 500);
    let [fits, grows] = [fitting, fitting + 1].map(|bytes| one(Codec::Gzip, &vec![0; bytes]));
    let reply = connection.call(&plain.produce(&[(0, &grows), (0, &fits)]));
    assert_eq!(outcomes(&reply.unwrap()), [Err(MessageTooLarge), Ok(0)]);
    assert_eq!(plain.read(connection, 0)[0].size(), 1000);

    let packed = broker.topic("packed", 1, &[("compression.type", "zstd")]);
    assert_eq!(
        packed.append(connection, 0, &batch([0; 1000])),
        Err(MessageTooLarge)
    );
}

#[test]
fn max_decompressed_message_bytes_limits_each_record_of_a_compressed_batch() {
    let broker = Broker::start();
    let topic = broker.topic("a", 1, &[("max.decompressed.message.bytes", "200")]);
    // A value of 193 bytes makes a record of 200.
    let pair = |codec, bytes| {
        let mut builder = BatchBuilder::new(codec);
        builder.push(Timestamp(1), None, Some(&[0; 193]), &[]);
        builder
            .push(Timestamp(1), None, Some(&vec![0; bytes]), &[])
            .finish()
    };
    let batches = [
        pair(Codec::Gzip, 193),
        pair(Codec::Gzip, 194),
        pair(Codec::None, 194),
    ];
    let request = topic.produce(&batches.each_ref().map(|batch| (0, batch)));
    let reply = broker.connect().call(&request).unwrap();
    assert_eq!(outcomes(&reply), [Ok(0), Err(InvalidRecord), Ok(2)]);
}

#[test]
fn batches_that_need_no_work_do_not_overtake_those_that_do() {
    let broker = Broker::with(&[("compression.type", "gzip")]);
    let (topic, connection) = (broker.topic("a", 2, &[]), &mut broker.connect());
    let numbered = |sequence: i32| {
        let (codec, bytes) =
            [(Codec::None, 100_000), (Codec::Gzip, 10), (Codec::Gzip, 10)][sequence as usize % 3];
        let mut builder = BatchBuilder::new(codec);
        builder.producer(ProducerId(1), 0, sequence);
        builder
            .push(Timestamp(1), None, Some(&words(bytes)), &[])
            .finish()
    };
    let requests = (0..30).step_by(2).map(|first| {
        let [a, b] = [first, first + 1].map(numbered);
        topic.produce(&[(0, &a), (1, &a), (0, &b), (1, &b)])
    });
    let requests = Vec::from_iter(requests);
    let sent = Vec::from_iter(
        requests
            .iter()
            .map(|request| connection.send(9, request).unwrap()),
    );
    for (first, sent) in (0..).step_by(2).zip(sent) {
        let reply = connection.receive(sent).unwrap();
        assert_eq!(
            outcomes(&reply),
            [first, first, first + 1, first + 1].map(Ok)
        );
    }
    assert_eq!(
        topic.append(connection, 0, &numbered(27)),
        Ok(27),
        "a resend"
    );
}

#[test]
fn other_clients_of_the_shard_are_served_during_a_long_recompression() {
    let broker = Launch::new().flag("shards", "1").start();
    let settings = [
        ("compression.type", "zstd"),
        ("compression.zstd.level", "22"),
        ("max.message.bytes", "30000000"),
    ];
    let (slow, quick) = (
        broker.topic("slow", 1, &settings),
        broker.topic("quick", 2, &[]),
    );
    // At that level this takes so long that the test ends first.
    let value = (0..2_000_000_u64).flat_map(|n| (n * n % 99_999_989).to_string().into_bytes());
    // The first batch is stored at once, which shows that the request has been started.
    let mut request = quick.produce(&[(1, &batch("started"))]);
    let long = slow.produce(&[(0, &batch(Vec::from_iter(value)))]);
    request.topic_data.extend(long.topic_data);
    let (mut first, other) = (broker.connect(), &mut broker.connect());
    let _unanswered = first.send(9, &request).unwrap();
    eventually("the first batch", || quick.read(other, 1).pop());

    assert_eq!(quick.append(other, 0, &batch("meanwhile")), Ok(0));
    let end = other.call(&slow.list_offsets(&[(0, -1)])).unwrap();
    assert_eq!(end.topics[0].partitions[0].offset, 0);
}

#[test]
fn batches_that_swell_wait_for_memory() {
    let launch = Launch::new().flag("shards", "1").flag("memory", "64MiB");
    let broker = launch.set("compression.type", "uncompressed").start();
    let (topic, small) = (
        broker.topic("a", 1, &[]),
        one(Codec::Zstd, &vec![0; 1_000_000]),
    );
    let request = topic.produce(&[(0, &small); 50]);
    let before = broker.process.memory_bytes("VmHWM");
    let mut connections = [(); 4].map(|()| broker.connect());
    let sent = connections
        .each_mut()
        .map(|each| each.send(9, &request).unwrap());
    for (connection, sent) in connections.iter_mut().zip(sent) {
        assert!(
            outcomes(&connection.receive(sent).unwrap())
                .iter()
                .all(Result::is_ok)
        );
    }
    let growth = broker.process.memory_bytes("VmHWM") - before;
    assert!(growth < 64 << 20, "200 MB of batches took {growth} bytes");
}
