//! Produce: what is stored, and what is answered.

mod durability;
mod idempotence;
mod librdkafka;
mod recompression;
mod refusals;

use std::time::{SystemTime, UNIX_EPOCH};

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{FetchRequest, ProduceRequest};
use millrace_proto::Timestamp;
use millrace_proto::batch::{BatchBuilder, Codec, STAMP_BYTES};

use crate::harness::Broker;
use crate::harness::records::*;

fn now_ms() -> i64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.unwrap().as_millis() as i64
}

#[test]
fn every_version_appends_and_answers_each_partition_for_itself() {
    let broker = Broker::start();
    let topic = broker.topic("a", 2, &[]);
    let two = timed(Codec::None, &[1, 2]);
    let mut request = topic.produce(&[(1, &two), (2, &two), (0, &two), (-1, &two)]);
    let missing = Topic::missing().produce(&[(0, &two)]);
    request.topic_data.extend(missing.topic_data);
    let mut end = 0;
    for version in 3..=*broker.versions::<ProduceRequest>().end() {
        for acks in [1, -1] {
            let mut reply = broker.call(version, &request.clone().with_acks(acks));
            reply.responses.sort_by_key(|t| t.partition_responses.len());
            let partitions = &mut reply.responses[1].partition_responses;
            partitions.sort_by_key(|one| one.index);
            let log_start = if version >= 5 { 0 } else { -1 };
            let stored = &partitions[1];
            assert_eq!(
                (stored.log_start_offset, stored.log_append_time_ms),
                (log_start, -1)
            );
            let unknown = Err(UnknownTopicOrPartition);
            let missing = if version < 13 {
                unknown
            } else {
                Err(UnknownTopicId)
            };
            let wanted = [missing, unknown, Ok(end), Ok(end), unknown];
            assert_eq!(outcomes(&reply), wanted, "version {version}");
            end += 2;
        }
    }
}

#[test]
fn batches_of_every_codec_come_back_byte_for_byte_at_every_fetch_version() {
    let broker = Broker::start();
    let (topic, connection) = (broker.topic("a", 1, &[]), &mut broker.connect());
    let mut random = fastrand::Rng::with_seed(1);
    let mut sent = Vec::new();
    // The sizes are on both sides of those at which a batch is shared, and is written once.
    for size in [10, 3_000, 40_000, 140_000] {
        let value: Vec<_> = (0..size).map(|_| random.u8(..)).collect();
        for codec in CODECS {
            let headers: [(&[u8], Option<&[u8]>); 3] =
                [(b"h", Some(b"1")), (b"h", None), (b"", Some(b""))];
            let batch = BatchBuilder::new(codec)
                .push(Timestamp(5), Some(b"key"), Some(&value), &headers)
                .push(Timestamp(9), None, Some(b""), &[])
                .push(Timestamp(2), Some(b""), None, &[])
                .finish();
            if codec == Codec::Snappy {
                sent.push(with_body(&batch, |raw| xerial(&[raw])));
            }
            sent.push(batch);
        }
    }
    for (offset, batch) in (0..).step_by(3).zip(&sent) {
        assert_eq!(topic.append(connection, 0, batch), Ok(offset));
    }
    for version in broker.versions::<FetchRequest>() {
        let reply = broker.call(version, &topic.fetch(&[(0, 0)]));
        let read = batches(&reply.responses[0].partitions[0]);
        assert_eq!(read.len(), sent.len());
        for ((offset, sent), read) in (0..).step_by(3).zip(&sent).zip(read) {
            assert_eq!(read.base_offset().0, offset);
            assert!(read.bytes()[STAMP_BYTES..] == sent.bytes()[STAMP_BYTES..]);
        }
    }
}

#[test]
fn a_batch_gets_its_greatest_time_or_the_time_of_the_broker() {
    let broker = Broker::start();
    let connection = &mut broker.connect();
    let created = broker.topic("created", 1, &[]);
    let appended = broker.topic(
        "appended",
        1,
        &[("message.timestamp.type", "LogAppendTime")],
    );
    for codec in CODECS {
        let unset = edited(&timed(codec, &[5, 9, 2]), |bytes| bytes[35..43].fill(0xff));
        created.append(connection, 0, &unset).unwrap();
        let stored = created.read(connection, 0).pop().unwrap();
        assert_eq!(stored.max_timestamp(), Timestamp(9));
        assert!(!stored.has_log_append_time());

        let before = now_ms();
        let reply = connection.call(&appended.produce(&[(0, &unset)])).unwrap();
        let time = reply.responses[0].partition_responses[0].log_append_time_ms;
        assert!((before..=now_ms()).contains(&time));
        let stored = appended.read(connection, 0).pop().unwrap();
        assert_eq!(stored.max_timestamp(), Timestamp(time));
        assert!(stored.has_log_append_time());
    }
}

#[test]
fn acks_0_gets_no_reply_and_its_error_closes_the_connection_after_earlier_replies() {
    let broker = Broker::start();
    let (topic, connection) = (broker.topic("a", 1, &[]), &mut broker.connect());
    let quiet = |index| topic.produce(&[(index, &batch("quiet"))]).with_acks(0);
    connection.send(9, &quiet(0)).unwrap();
    assert_eq!(topic.append(connection, 0, &batch("loud")), Ok(1));

    let mut frames = Vec::new();
    for request in [quiet(0).with_acks(1), quiet(7), quiet(7).with_acks(1)] {
        millrace_client::encode_request(&mut frames, 0, 9, &request).unwrap();
    }
    connection.write_bytes(&frames).unwrap();
    connection.read_frame().unwrap();
    assert_closed(connection);
}

#[test]
fn what_came_with_acks_0_is_stored_though_the_client_has_gone() {
    let broker = Broker::start();
    let (topic, mut connection) = (broker.topic("a", 1, &[]), broker.connect());
    for size in [10, 100_000].repeat(10) {
        let request = topic.produce(&[(0, &batch(vec![1; size]))]);
        connection.send(9, &request.with_acks(0)).unwrap();
    }
    drop(connection);
    let connection = &mut broker.connect();
    crate::harness::eventually("all the batches", || {
        (topic.read(connection, 0).len() == 20).then_some(())
    });
}

#[test]
fn pipelined_requests_take_effect_and_are_answered_in_order() {
    let broker = Broker::start();
    let (topic, connection) = (broker.topic("a", 2, &[]), &mut broker.connect());
    let value = |number: usize| vec![number as u8; [5, 5, 50_000, 5, 5, 5, 150_000][number % 7]];
    let mut rounds = Vec::new();
    // The long round has more requests than one connection may have in flight.
    for numbers in [0..4, 4..6, 6..206] {
        let end = numbers.end as i64 / 2;
        let appends = numbers.map(|number| {
            let request = topic.produce(&[(number as i32 % 2, &batch(value(number)))]);
            (number as i64 / 2, connection.send(9, &request).unwrap())
        });
        let appends: Vec<_> = appends.collect();
        let latest = connection.send(7, &topic.list_offsets(&[(1, -1)]));
        rounds.push((appends, end, latest.unwrap()));
    }
    for (appends, end, latest) in rounds {
        for (offset, sent) in appends {
            assert_eq!(outcomes(&connection.receive(sent).unwrap()), [Ok(offset)]);
        }
        let reply = connection.receive(latest).unwrap();
        assert_eq!(reply.topics[0].partitions[0].offset, end);
    }
    let odd: Vec<_> = (1..206).step_by(2).map(value).collect();
    assert!(values(&topic.read(connection, 1)) == odd);
}
