use bytes::{Buf, BufMut, Bytes};
use fastrand::Rng;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use uuid::Uuid;

use super::shapes::{self, Field, Kind};
use super::*;
use crate::batch::{Aborted, BatchBuilder, Codec, Placed, split};
use crate::{LeaderEpoch, Offset, ProducerId, Timestamp, TopicId};

/// Writes random requests from a shape alone. If the shape is wrong, kafka-protocol cannot
/// decode them and encode them back to the same bytes.
struct Writer<'a> {
    out: Vec<u8>,
    version: i16,
    flexible: bool,
    random: &'a mut Rng,
}

impl Writer<'_> {
    fn structure(&mut self, fields: &[Field]) {
        let present = fields.iter().filter(|field| field.is_in(self.version));
        let (tagged, plain): (Vec<_>, Vec<_>) = present.partition(|field| field.tag.is_some());
        plain.iter().for_each(|field| self.value(&field.kind));
        if !self.flexible {
            return;
        }
        self.out.push(tagged.len() as u8 + 1);
        for field in tagged {
            self.out.extend([field.tag.unwrap() as u8, 0]);
            let start = self.out.len();
            self.value(&field.kind);
            self.out[start - 1] = (self.out.len() - start) as u8;
        }
        self.out.extend([99, 2, 0xff, 0xff]);
    }

    fn value(&mut self, kind: &Kind) {
        let bytes = match *kind {
            Kind::Fixed(1) => return self.out.push(self.random.u8(0..2)),
            Kind::Fixed(bytes) => bytes,
            Kind::Text => self.length(2),
            Kind::Blob => self.length(4),
            Kind::Struct(fields) => return self.structure(fields),
            Kind::Optional(_) if self.random.bool() => return self.out.push(0xff),
            Kind::Optional(fields) => {
                self.out.push(1);
                return self.structure(fields);
            }
            Kind::Array(element) => return (0..self.length(4)).for_each(|_| self.value(element)),
        };
        (0..bytes).for_each(|_| self.out.push(self.random.u8(b'a'..=b'z')));
    }

    fn length(&mut self, width: usize) -> usize {
        let length = self.random.u8(0..4);
        if self.flexible {
            self.out.push(length + 1);
        } else {
            self.out.put_uint(length.into(), width);
        }
        length.into()
    }
}

fn header<R: Request>(version: i16) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_i16(R::KEY);
    out.put_i16(version);
    out.put_slice(b"\0\0\0\x07\0\x02me");
    if R::header_version(version) >= 2 {
        out.push(0);
    }
    out
}

fn check_shape<R: Request>() -> i16 {
    let random = &mut Rng::with_seed(R::KEY as u64);
    for version in R::VERSIONS.min..=R::VERSIONS.max {
        for _ in 0..20 {
            let mut writer = Writer {
                out: header::<R>(version),
                version,
                flexible: R::header_version(version) >= 2,
                random,
            };
            writer.structure(shapes::of(R::KEY).unwrap());
            let frame = Bytes::from(writer.out);
            let decoded = decode::<R>(frame.clone()).unwrap();
            assert_eq!(&decoded.client_id, "me");
            let mut again = header::<R>(version);
            decoded.request.encode(&mut again, version).unwrap();
            assert_eq!(again, frame, "API {} version {version}", R::KEY);
            check_mutants::<R>(&frame, random);
        }
    }
    R::KEY
}

/// A length that got past the guard would abort the test, or make the decoder run out of bytes.
fn check_mutants<R: Request>(frame: &Bytes, random: &mut Rng) {
    assert!(decode::<R>(frame.slice(..random.usize(..frame.len()))).is_err());
    for _ in 0..20 {
        let mut mutant = frame.to_vec();
        let position = random.usize(8..frame.len());
        let lies: [&[u8]; 3] = [
            &[random.u8(..)],
            b"\x7f\xff\xff\xff",
            b"\xff\xff\xff\xff\x07",
        ];
        let lie = lies[random.usize(..3)].iter().copied();
        mutant.splice(position..=position, lie);
        if let Err(WireError::Decode(reason)) = decode::<R>(mutant.into()) {
            assert!(!reason.contains("Not enough"), "{reason}");
        }
    }
}

#[test]
fn every_shape_agrees_with_the_codec_at_every_version() {
    let mut checked = [
        check_shape::<ProduceRequest>(),
        check_shape::<FetchRequest>(),
        check_shape::<ListOffsetsRequest>(),
        check_shape::<MetadataRequest>(),
        check_shape::<OffsetCommitRequest>(),
        check_shape::<OffsetFetchRequest>(),
        check_shape::<FindCoordinatorRequest>(),
        check_shape::<JoinGroupRequest>(),
        check_shape::<HeartbeatRequest>(),
        check_shape::<LeaveGroupRequest>(),
        check_shape::<SyncGroupRequest>(),
        check_shape::<DescribeGroupsRequest>(),
        check_shape::<ListGroupsRequest>(),
        check_shape::<ApiVersionsRequest>(),
        check_shape::<CreateTopicsRequest>(),
        check_shape::<DeleteTopicsRequest>(),
        check_shape::<DeleteRecordsRequest>(),
        check_shape::<InitProducerIdRequest>(),
        check_shape::<OffsetForLeaderEpochRequest>(),
        check_shape::<AddPartitionsToTxnRequest>(),
        check_shape::<AddOffsetsToTxnRequest>(),
        check_shape::<EndTxnRequest>(),
        check_shape::<WriteTxnMarkersRequest>(),
        check_shape::<TxnOffsetCommitRequest>(),
        check_shape::<DescribeConfigsRequest>(),
        check_shape::<AlterConfigsRequest>(),
        check_shape::<DescribeLogDirsRequest>(),
        check_shape::<CreatePartitionsRequest>(),
        check_shape::<DeleteGroupsRequest>(),
        check_shape::<ElectLeadersRequest>(),
        check_shape::<IncrementalAlterConfigsRequest>(),
        check_shape::<AlterPartitionReassignmentsRequest>(),
        check_shape::<ListPartitionReassignmentsRequest>(),
        check_shape::<OffsetDeleteRequest>(),
        check_shape::<DescribeQuorumRequest>(),
        check_shape::<DescribeClusterRequest>(),
        check_shape::<DescribeProducersRequest>(),
        check_shape::<DescribeTransactionsRequest>(),
        check_shape::<ListTransactionsRequest>(),
        check_shape::<ConsumerGroupHeartbeatRequest>(),
        check_shape::<ConsumerGroupDescribeRequest>(),
        check_shape::<ListConfigResourcesRequest>(),
        check_shape::<DescribeTopicPartitionsRequest>(),
        check_shape::<SaslHandshakeRequest>(),
        check_shape::<SaslAuthenticateRequest>(),
        check_shape::<DescribeUserScramCredentialsRequest>(),
        check_shape::<AlterUserScramCredentialsRequest>(),
        check_shape::<DescribeAclsRequest>(),
        check_shape::<CreateAclsRequest>(),
        check_shape::<DeleteAclsRequest>(),
        check_shape::<DescribeClientQuotasRequest>(),
        check_shape::<AlterClientQuotasRequest>(),
    ];
    checked.sort_unstable();
    let shaped = (0..i16::MAX).filter(|&key| shapes::of(key).is_some());
    assert_eq!(shaped.collect::<Vec<_>>(), checked);
}

#[test]
fn an_array_longer_than_its_bytes_is_refused() {
    let mut frame = header::<MetadataRequest>(1);
    frame.put_i32(i32::MAX);
    let result = decode::<MetadataRequest>(frame.into());
    assert_eq!(result.unwrap_err(), WireError::Length);
}

#[test]
fn elements_are_capped_even_when_they_are_all_there() {
    let topics = |count: usize| {
        let mut frame = header::<MetadataRequest>(1);
        frame.put_i32(count as i32);
        frame.put_bytes(0, 2 * count);
        decode::<MetadataRequest>(frame.into()).map(|decoded| decoded.elements)
    };
    assert_eq!(topics(MAX_REQUEST_ELEMENTS), Ok(MAX_REQUEST_ELEMENTS));
    assert_eq!(
        topics(MAX_REQUEST_ELEMENTS + 1),
        Err(WireError::TooManyElements)
    );
}

/// Decodes a request for topics with names of this length, and this many partitions each.
fn elect(topics: usize, name_bytes: usize, partitions: usize) -> Result<(), WireError> {
    let topic = elect_leaders_request::TopicPartitions::default()
        .with_topic(TopicName("x".repeat(name_bytes).into()))
        .with_partitions(vec![0; partitions]);
    let request = ElectLeadersRequest::default().with_topic_partitions(Some(vec![topic; topics]));
    let mut frame = header::<ElectLeadersRequest>(2);
    request.encode(&mut frame, 2).unwrap();
    decode::<ElectLeadersRequest>(frame.into()).map(drop)
}

#[test]
fn a_compact_string_is_no_longer_than_a_classic_one() {
    assert_eq!(elect(1, 32_767, 1), Ok(()));
    assert_eq!(elect(1, 32_768, 1), Err(WireError::LongString));
}

#[test]
fn a_string_that_is_not_utf8_is_refused() {
    let metadata = |client_id: u8, topic: u8| {
        let frame = [
            b"\0\x03\0\x01\0\0\0\x07\0\x01",
            &[client_id][..],
            b"\0\0\0\x01\0\x01",
            &[topic],
        ];
        decode::<MetadataRequest>(frame.concat().into())
    };
    assert!(metadata(b'a', b'a').is_ok());
    assert!(matches!(metadata(0xff, b'a'), Err(WireError::Decode(_))));
    assert!(matches!(metadata(b'a', 0xff), Err(WireError::Decode(_))));
}

#[test]
fn a_name_counts_once_for_each_element_under_it_and_for_no_other() {
    assert_eq!(elect(1, 249, MAX_REQUEST_ELEMENTS - 1), Ok(()));
    assert_eq!(elect(MAX_REQUEST_ELEMENTS / 20, 249, 19), Ok(()));
    assert_eq!(elect(2, 16 << 10, 2048), Ok(()));
    assert_eq!(elect(2, 16 << 10, 2049), Err(WireError::RepeatedNames));
}

fn chunks(response: Response) -> Vec<Bytes> {
    let mut chunks = Vec::new();
    response.into_chunks(|chunk| chunks.push(chunk));
    chunks
}

fn read<R: Decodable + HeaderVersion>(chunks: &[Bytes], version: i16) -> R {
    let mut frame = Bytes::from(chunks.concat());
    assert_eq!(frame.get_i32() as usize, frame.len());
    let header = ResponseHeader::decode(&mut frame, R::header_version(version)).unwrap();
    assert_eq!(header.correlation_id, 7);
    let body = R::decode(&mut frame, version).unwrap();
    assert!(frame.is_empty());
    body
}

#[test]
fn a_response_that_cannot_be_encoded_is_an_error() {
    let body = HeartbeatResponse::default().with_error_code(27);
    for version in 0..=4 {
        let response = Response::encode(7, version, &body).unwrap();
        assert_eq!(read::<HeartbeatResponse>(&chunks(response), version), body);
    }
    let result = Response::encode(7, 5, &body);
    assert!(matches!(result, Err(WireError::Encode(_))));
}

fn placed(offset: i64, value_bytes: usize) -> Placed {
    let mut builder = BatchBuilder::new(Codec::None);
    builder.push(Timestamp(1), None, Some(&vec![3; value_bytes]), &[]);
    Placed {
        offset: Offset(offset),
        epoch: LeaderEpoch(4),
        batch: builder.finish(),
    }
}

#[test]
fn a_fetch_reply_decodes_at_every_version_and_shares_large_batches() {
    let batches = vec![placed(10, 5), placed(11, 50_000), placed(12, 5)];
    for version in 4..=18 {
        let partition = |name: &'static str, index, batches: &[Placed]| FetchedPartition {
            read_from: None,
            topic: match version {
                ..13 => TopicKey::Name(name.into()),
                _ => TopicKey::Id(TopicId(Uuid::from_u128(name.len() as u128))),
            },
            index,
            error: (index == 2).then_some(ResponseError::OffsetOutOfRange),
            high_watermark: Offset(13),
            last_stable: Offset(12),
            log_start: Offset(2),
            aborted: vec![Aborted {
                producer: ProducerId(3),
                first: Offset(4),
                marker: Offset(11),
            }],
            batches: batches.to_vec(),
        };
        let reply = FetchReply {
            throttle_ms: 0,
            error: None,
            session_id: 9,
            read_committed: version % 2 == 0,
            partitions: vec![
                partition("zz", 0, &batches),
                partition("a", 1, &[]),
                partition("zz", 2, &[]),
            ],
        };
        let chunks = chunks(reply.encode(7, version).unwrap());
        assert_eq!(chunks[1].as_ptr(), batches[1].batch.bytes()[16..].as_ptr());

        let body: FetchResponse = read(&chunks, version);
        assert_eq!(body.session_id, if version >= 7 { 9 } else { 0 });
        let [zz, a] = &body.responses[..] else {
            panic!("a topic appears once: {body:?}");
        };
        assert!(&zz.topic.0 == "zz" || zz.topic_id.as_u128() == 2);
        assert_eq!(a.partitions[0].records, Some(Bytes::new()));
        assert_eq!(
            (
                zz.partitions[1].partition_index,
                zz.partitions[1].error_code
            ),
            (2, 1)
        );
        let first = &zz.partitions[0];
        let aborted = first.aborted_transactions.iter().flatten();
        let aborted = Vec::from_iter(aborted.map(|a| (a.producer_id.0, a.first_offset)));
        assert_eq!(
            aborted,
            Vec::from_iter((version % 2 == 0).then_some((3, 4)))
        );
        assert_eq!((first.high_watermark, first.last_stable_offset), (13, 12));
        assert_eq!(first.log_start_offset, if version >= 5 { 2 } else { -1 });
        assert_eq!(first.aborted_transactions.is_some(), version % 2 == 0);
        let stamped = batches
            .iter()
            .map(|p| Ok(p.batch.copy_to(p.offset, p.epoch)));
        assert!(split(first.records.clone().unwrap()).eq(stamped));
    }
}
