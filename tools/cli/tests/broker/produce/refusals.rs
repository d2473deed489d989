//! Batches that must not be stored.

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use millrace_proto::batch::{Batch, BatchBuilder, Codec};
use millrace_proto::{ProducerId, Timestamp};

use super::now_ms;
use crate::harness::Broker;
use crate::harness::records::*;

/// Where a header's fields end, so that a small value is set by its last byte.
const BASE_OFFSET: usize = 7;
const MAGIC: usize = 16;
const ATTRIBUTES: usize = 22;
const LAST_OFFSET_DELTA: usize = 26;
const RECORD_COUNT: usize = 60;

fn faults(codec: Codec) -> Vec<(&'static str, Option<Bytes>, ResponseError)> {
    let good = timed(codec, &[1, 2]);
    let whole = |batch: Batch| Some(batch.into_bytes());
    let set = |fields: &[(usize, u8)]| {
        whole(edited(&good, |bytes| {
            fields.iter().for_each(|&(at, to)| bytes[at] = to)
        }))
    };
    let raw = |at: usize, to: u8| {
        let mut bytes = good.bytes().to_vec();
        bytes[at] = to;
        Some(bytes.into())
    };
    let flag = |flag: u8| set(&[(ATTRIBUTES, codec as u8 | flag)]);
    let count = |count: u8| set(&[(RECORD_COUNT, count), (LAST_OFFSET_DELTA, count - 1)]);
    let future = timed(codec, &[1, now_ms() + 7_200_000]);
    let unsequenced = BatchBuilder::new(codec)
        .producer(ProducerId(1), 0, -1)
        .push(Timestamp(1), None, None, &[])
        .finish();
    let mut faults = vec![
        ("CRC", raw(17, !good.bytes()[17]), CorruptMessage),
        ("short length", raw(11, 5), CorruptMessage),
        ("magic 1", raw(MAGIC, 1), InvalidRecord),
        ("magic 3", raw(MAGIC, 3), CorruptMessage),
        ("base offset", raw(BASE_OFFSET, 1), InvalidRecord),
        ("cut off", Some(good.bytes().slice(..70)), InvalidRecord),
        ("empty", Some(Bytes::new()), InvalidRecord),
        ("null", None, InvalidRecord),
        (
            "two batches",
            Some(good.bytes().repeat(2).into()),
            InvalidRecord,
        ),
        ("no records", set(&[(RECORD_COUNT, 0)]), InvalidRecord),
        ("last delta", set(&[(LAST_OFFSET_DELTA, 5)]), InvalidRecord),
        ("too few records", count(3), InvalidRecord),
        ("too many records", count(1), InvalidRecord),
        ("codec 6", set(&[(ATTRIBUTES, 6)]), InvalidRecord),
        (
            "junk",
            whole(with_body(&good, |_| vec![0x55; 40])),
            InvalidRecord,
        ),
        ("control", flag(1 << 5), InvalidRecord),
        ("transactional", flag(1 << 4), InvalidRecord),
        ("append time", flag(1 << 3), InvalidTimestamp),
        ("future", whole(future), InvalidTimestamp),
        ("no sequence", whole(unsequenced), InvalidRecord),
    ];
    if matches!(codec, Codec::None | Codec::Gzip | Codec::Zstd) {
        // These codecs' streams can be joined, which gives two records with delta 0.
        let one = timed(codec, &[1]);
        let twice = with_body(&good, |_| one.bytes()[RECORD_COUNT + 1..].repeat(2));
        faults.push(("offset deltas", whole(twice), InvalidRecord));
    }
    faults
}

#[test]
fn a_faulty_batch_gets_its_error_and_its_neighbour_is_stored() {
    let broker = Broker::start();
    let (topic, connection) = (broker.topic("a", 2, &[]), &mut broker.connect());
    let mut request = topic.produce(&[(0, &batch("")), (1, &batch("good"))]);
    let faults = CODECS.map(|codec| faults(codec).into_iter().map(move |fault| (codec, fault)));
    for (offset, (codec, (fault, records, error))) in (0..).zip(faults.into_iter().flatten()) {
        request.topic_data[0].partition_data[0].records = records;
        let reply = connection.call(&request).unwrap();
        assert_eq!(
            outcomes(&reply),
            [Err(error), Ok(offset)],
            "{codec:?}: {fault}"
        );
        assert!(
            reply.responses[0].partition_responses[0]
                .error_message
                .is_some()
        );
    }
    assert_eq!(topic.read(connection, 0), []);
}

#[test]
fn the_rules_of_the_topic_and_the_request_are_applied() {
    let broker = Broker::start();
    let small = batch("v");
    let limit = small.size().to_string();
    let (zstd, large) = (timed(Codec::Zstd, &[1]), batch("vv"));
    let (size, in_sync) = (("max.message.bytes", &*limit), ("min.insync.replicas", "2"));
    let (compact, recent) = (
        ("cleanup.policy", "compact"),
        ("message.timestamp.before.max.ms", "9"),
    );
    let plain = ("cleanup.policy", "delete");
    let cases = [
        (size, 9, -1, &small, Ok(0)),
        (size, 9, -1, &large, Err(MessageTooLarge)),
        (in_sync, 9, -1, &small, Ok(0)),
        (compact, 9, -1, &zstd, Ok(0)),
        (compact, 9, -1, &small, Err(InvalidRecord)),
        (recent, 9, -1, &small, Err(InvalidTimestamp)),
        (plain, 7, -1, &zstd, Ok(0)),
        (plain, 6, -1, &zstd, Err(UnsupportedCompressionType)),
        (plain, 9, 2, &small, Err(InvalidRequiredAcks)),
    ];
    for (case, (setting, version, acks, batch, wanted)) in cases.into_iter().enumerate() {
        let topic = broker.topic(&format!("t{case}"), 1, &[setting]);
        let reply = broker.call(version, &topic.produce(&[(0, batch)]).with_acks(acks));
        assert_eq!(outcomes(&reply), [wanted], "case {case}");
        let blamed = reply.responses[0].partition_responses[0]
            .record_errors
            .len();
        let is_a_record = matches!(wanted, Err(InvalidRecord | InvalidTimestamp));
        assert_eq!(blamed, usize::from(is_a_record), "case {case}");
    }
}
