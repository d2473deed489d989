//! Whole frames whose insides lie, for every version of every API.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use millrace_broker::api::APIS;
use millrace_client::encode_request;
use millrace_proto::wire::{MAX_REQUEST_ELEMENTS, decode};

use super::{check, framed, last_words, send, until_closed};
use crate::harness::records::*;

/// A request that decodes, and has something in each of its arrays.
struct Sample {
    name: String,
    key: i16,
    flexible: bool,
    bytes: Vec<u8>,
    /// The last byte of each count: an array's, or that of a structure's tagged fields.
    counts: Vec<usize>,
}

impl Sample {
    /// A run of zeros is a request in the classic encoding, and a run of twos in the flexible one.
    /// A byte in it is a count if adding one to it adds elements.
    fn of<R: Request>(version: i16) -> Self {
        let flexible = R::header_version(version) >= 2;
        let mut bytes = [R::KEY, version, 0, 7, 0].map(i16::to_be_bytes).concat();
        let body = bytes.len();
        bytes.resize(1000, if flexible { 2 } else { 0 });
        let elements = |bytes: &[u8]| Some(decode::<R>(bytes.to_vec().into()).ok()?.elements);
        let (mut end, mut counts) = (body, Vec::new());
        while elements(&bytes[..end]).is_none() {
            let before = elements(&bytes).unwrap();
            bytes[end] += 1;
            let is_count = elements(&bytes).is_some_and(|n| (before + 1..before + 99).contains(&n));
            counts.extend(is_count.then_some(end));
            // Twos give each array an element as they are.
            bytes[end] -= u8::from(flexible || !is_count);
            end += 1;
        }
        bytes.truncate(end);
        let key = R::KEY;
        let name = format!("{:?} v{version}", ApiKey::try_from(key).unwrap());
        Self {
            name,
            key,
            flexible,
            bytes,
            counts,
        }
    }

    /// The request with a count that is the largest, merely too large, or no count at all.
    fn lies(&self, last: usize) -> [Vec<u8>; 3] {
        let (first, lies): (_, [&[u8]; 3]) = match self.flexible {
            true => (
                last,
                [
                    b"\xff\xff\xff\xff\x07",
                    b"\xff\x7f",
                    b"\xff\xff\xff\xff\xff",
                ],
            ),
            false => (
                last - 3,
                [b"\x7f\xff\xff\xff", b"\0\0\x3f\xff", b"\xff\xff\xff\xfe"],
            ),
        };
        lies.map(|lie| [&self.bytes[..first], lie, &self.bytes[last + 1..]].concat())
    }
}

fn samples_of<R: Request>() -> Vec<Sample> {
    let served = &APIS.iter().find(|api| api.key == R::KEY).unwrap().versions;
    let versions = served.clone().filter(|&version| version >= R::VERSIONS.min);
    versions.map(Sample::of::<R>).collect()
}

fn samples() -> Vec<Sample> {
    let apis = [
        samples_of::<ProduceRequest>(),
        samples_of::<FetchRequest>(),
        samples_of::<ListOffsetsRequest>(),
        samples_of::<MetadataRequest>(),
        samples_of::<OffsetCommitRequest>(),
        samples_of::<OffsetFetchRequest>(),
        samples_of::<FindCoordinatorRequest>(),
        samples_of::<JoinGroupRequest>(),
        samples_of::<HeartbeatRequest>(),
        samples_of::<LeaveGroupRequest>(),
        samples_of::<SyncGroupRequest>(),
        samples_of::<DescribeGroupsRequest>(),
        samples_of::<ListGroupsRequest>(),
        samples_of::<ApiVersionsRequest>(),
        samples_of::<CreateTopicsRequest>(),
        samples_of::<DeleteTopicsRequest>(),
        samples_of::<DeleteRecordsRequest>(),
        samples_of::<InitProducerIdRequest>(),
        samples_of::<OffsetForLeaderEpochRequest>(),
        samples_of::<AddPartitionsToTxnRequest>(),
        samples_of::<AddOffsetsToTxnRequest>(),
        samples_of::<EndTxnRequest>(),
        samples_of::<WriteTxnMarkersRequest>(),
        samples_of::<TxnOffsetCommitRequest>(),
        samples_of::<DescribeConfigsRequest>(),
        samples_of::<AlterConfigsRequest>(),
        samples_of::<IncrementalAlterConfigsRequest>(),
        samples_of::<ListConfigResourcesRequest>(),
        samples_of::<DescribeLogDirsRequest>(),
        samples_of::<CreatePartitionsRequest>(),
        samples_of::<DeleteGroupsRequest>(),
        samples_of::<ElectLeadersRequest>(),
        samples_of::<AlterPartitionReassignmentsRequest>(),
        samples_of::<ListPartitionReassignmentsRequest>(),
        samples_of::<OffsetDeleteRequest>(),
        samples_of::<DescribeQuorumRequest>(),
        samples_of::<DescribeClusterRequest>(),
        samples_of::<DescribeProducersRequest>(),
        samples_of::<DescribeTransactionsRequest>(),
        samples_of::<ListTransactionsRequest>(),
        samples_of::<ConsumerGroupHeartbeatRequest>(),
        samples_of::<ConsumerGroupDescribeRequest>(),
        samples_of::<DescribeTopicPartitionsRequest>(),
        samples_of::<SaslHandshakeRequest>(),
        samples_of::<SaslAuthenticateRequest>(),
        samples_of::<DescribeUserScramCredentialsRequest>(),
        samples_of::<AlterUserScramCredentialsRequest>(),
        samples_of::<DescribeAclsRequest>(),
        samples_of::<CreateAclsRequest>(),
        samples_of::<DeleteAclsRequest>(),
        samples_of::<DescribeClientQuotasRequest>(),
        samples_of::<AlterClientQuotasRequest>(),
    ];
    for api in APIS {
        // That one has no array, and no version with tagged fields.
        let needs_none = api.key == SaslHandshakeRequest::KEY;
        let has_counts =
            |sample: &Sample| sample.key == api.key && (needs_none || !sample.counts.is_empty());
        assert!(
            apis.iter().flatten().any(has_counts),
            "list API {} here",
            api.key
        );
    }
    apis.into_iter().flatten().collect()
}

#[test]
fn a_lying_count_or_an_early_end_closes_the_connection() {
    let samples = samples();
    check(&[("offsets.topic.num.partitions", "2")], |broker| {
        for sample in &samples {
            let Sample { name, bytes, .. } = sample;
            // Zeros say `acks=0`.
            let is_answered = sample.flexible || sample.key != ProduceRequest::KEY;
            let reply = last_words(broker, &framed(bytes));
            assert_eq!(!reply.is_empty(), is_answered, "{name}");

            let lies = sample.counts.iter().flat_map(|&last| sample.lies(last));
            let cuts = [bytes.len() / 2, bytes.len() - 1].map(|end| bytes[..end].to_vec());
            for bad in lies.chain(cuts) {
                let reply = until_closed(send(broker, &framed(&bad)));
                assert_eq!(reply, b"", "{name}: {bad:?}");
            }
        }
    });
}

#[test]
fn more_elements_than_the_limit_close_the_connection_though_all_are_there() {
    check(&[], |broker| {
        let of_names = |count: usize| {
            let header = b"\0\x03\0\x01\0\0\0\x07\0\0";
            framed(
                &[
                    &header[..],
                    &(count as u32).to_be_bytes(),
                    &vec![0; 2 * count],
                ]
                .concat(),
            )
        };
        assert_ne!(last_words(broker, &of_names(MAX_REQUEST_ELEMENTS)), b"");
        for count in [MAX_REQUEST_ELEMENTS + 1, 8_000_000] {
            assert_eq!(until_closed(send(broker, &of_names(count))), b"");
        }
    });
}

#[test]
fn an_extreme_number_anywhere_in_a_request_for_a_real_partition_harms_nothing() {
    check(&[], |broker| {
        let topic = broker.topic("a", 1, &[]);
        topic
            .append(&mut broker.connect(), 0, &batch("first"))
            .unwrap();
        let mut frames: [_; 3] = Default::default();
        encode_request(&mut frames[0], 7, 8, &topic.produce(&[(0, &batch("next"))])).unwrap();
        encode_request(&mut frames[1], 7, 11, &topic.fetch(&[(0, 0)])).unwrap();
        encode_request(&mut frames[2], 7, 5, &topic.list_offsets(&[(0, 1)])).unwrap();
        for frame in frames {
            for bad in super::extremes(&frame[4..]) {
                let reply = last_words(broker, &framed(&bad));
                assert!(reply.is_empty() || reply == framed(&reply[4..]), "{bad:?}");
            }
        }
        assert_eq!(values(&topic.read(&mut broker.connect(), 0))[0], "first");
    });
}
