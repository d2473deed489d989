//! Batches that are damaged, or made to cost far more than their size.

use kafka_protocol::ResponseError::*;
use millrace_proto::batch::{Batch, BatchBuilder, CHECKED_FROM, Codec};
use millrace_proto::{ProducerId, Timestamp};

use super::{check, extremes};
use crate::harness::records::*;

#[test]
fn a_flipped_bit_anywhere_under_the_crc_is_caught() {
    check(&[], |broker| {
        let (topic, connection) = (broker.topic("a", 1, &[]), &mut broker.connect());
        for good in CODECS.map(|codec| timed(codec, &[1, 2])) {
            for at in CHECKED_FROM - 4..good.size() {
                let mut bytes = good.bytes().to_vec();
                bytes[at] ^= 1 << (at % 8);
                let bad = Batch::new(bytes.into()).unwrap();
                assert_eq!(
                    topic.append(connection, 0, &bad),
                    Err(CorruptMessage),
                    "byte {at}"
                );
            }
        }
        assert_eq!(topic.read(connection, 0), []);
    });
}

#[test]
fn a_batch_with_a_right_crc_over_extreme_numbers_is_refused_or_can_be_read() {
    check(&[], |broker| {
        let (topic, connection) = (broker.topic("a", 1, &[]), &mut broker.connect());
        let mut end = 0;
        for (producer, codec) in (0..).zip(CODECS) {
            let good = BatchBuilder::new(codec)
                .producer(ProducerId(producer), 0, 0)
                .push(
                    Timestamp(1),
                    Some(b"key"),
                    Some(b"value"),
                    &[(b"h", Some(b"1"))],
                )
                .finish();
            for checked in extremes(&good.bytes()[CHECKED_FROM..]) {
                let bad = edited(&good, |bytes| {
                    bytes[CHECKED_FROM..].copy_from_slice(&checked)
                });
                if let Ok(offset) = topic.append(connection, 0, &bad) {
                    end = end.max(offset + 1);
                }
            }
        }
        let stored = topic.read(connection, 0);
        let records = stored.iter().flat_map(|batch| batch.records().unwrap());
        assert_eq!(records.map(Result::unwrap).count() as i64, end);
        assert!(end > 0);
        let reply = connection.call(&topic.list_offsets(&[(0, 0)])).unwrap();
        assert_eq!(reply.topics[0].partitions[0].error_code, 0);
    });
}

#[test]
fn a_compression_bomb_is_too_large_under_every_codec() {
    // Each bomb repeats a compressed 64 KiB until it is 40 MiB.
    const TIMES: usize = 640;
    let bomb = |codec, repeat: fn(&[u8]) -> Vec<u8>| {
        let mut builder = BatchBuilder::new(codec);
        builder.push(Timestamp(1), None, Some(&[0; 65_500]), &[]);
        with_body(&builder.finish(), repeat)
    };
    let bombs = [
        bomb(Codec::Gzip, |member| member.repeat(TIMES)),
        bomb(Codec::Zstd, |frame| frame.repeat(TIMES)),
        bomb(Codec::Snappy, |block| xerial(&[block; TIMES])),
        bomb(Codec::Snappy, |_| {
            b"\xff\xff\xff\xff\x07 claims 2 GiB".into()
        }),
        bomb(Codec::Lz4, |frame| {
            let (header, block) = frame[..frame.len() - 4].split_at(7);
            [header, &block.repeat(TIMES), &[0; 4]].concat()
        }),
    ];
    check(&[("message.max.bytes", "4000000")], |broker| {
        let (topic, connection) = (broker.topic("a", 1, &[]), &mut broker.connect());
        for bomb in &bombs {
            let reply = connection.call(&topic.produce(&[(0, bomb)])).unwrap();
            assert_eq!(outcomes(&reply), [Err(MessageTooLarge)]);
            let reason = &reply.responses[0].partition_responses[0].error_message;
            assert!(reason.as_ref().unwrap().contains("decompresses"));
        }
        assert_eq!(
            topic.append(connection, 0, &timed(Codec::Gzip, &[1])),
            Ok(0)
        );
    });
}

#[test]
fn many_batches_that_each_decompress_within_the_limit_share_one_for_their_request() {
    let large = BatchBuilder::new(Codec::Zstd)
        .push(Timestamp(1), None, Some(&vec![0; 30 << 20]), &[])
        .finish();
    check(&[], |broker| {
        let (topic, connection) = (broker.topic("a", 1, &[]), &mut broker.connect());
        let reply = connection
            .call(&topic.produce(&[(0, &large); 1000]))
            .unwrap();
        let mut wanted: Vec<_> = (0..5).map(Ok).collect();
        wanted.resize(1000, Err(MessageTooLarge));
        assert_eq!(outcomes(&reply), wanted);
        assert_eq!(topic.append(connection, 0, &large), Ok(5));
    });
}
