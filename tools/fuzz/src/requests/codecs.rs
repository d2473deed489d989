//! Each API's own decoder and encoder, by its key.

use bytes::Bytes;
use kafka_protocol::messages::{self, ResponseHeader};
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};
use millrace_proto::wire::{self, Header, WireError};

use crate::meter;

/// An element or a tagged field can be a byte or two on the wire.
const DECODED_BYTES_PER_BYTE: usize = 512;
/// For an error and its backtrace.
const SPARE_BYTES: usize = 256 << 10;

pub struct Codec {
    /// Returns whether the frame decodes.
    pub check_request: fn(&Bytes, Header) -> bool,
    pub check_reply: fn(Bytes, Header),
}

macro_rules! codecs {
    ($($request:ident)*) => {
        pub fn of(key: i16) -> Option<Codec> {
            match key {
                $(messages::$request::KEY => Some(Codec {
                    check_request: check_request::<messages::$request>,
                    check_reply: check_reply::<messages::$request>,
                }),)*
                _ => None,
            }
        }
    };
}

codecs! {
    AddOffsetsToTxnRequest AddPartitionsToTxnRequest AlterClientQuotasRequest AlterConfigsRequest
    AlterPartitionReassignmentsRequest AlterUserScramCredentialsRequest ApiVersionsRequest
    ConsumerGroupDescribeRequest ConsumerGroupHeartbeatRequest CreateAclsRequest
    CreatePartitionsRequest CreateTopicsRequest DeleteAclsRequest DeleteGroupsRequest
    DeleteRecordsRequest DeleteTopicsRequest DescribeAclsRequest DescribeClientQuotasRequest
    DescribeClusterRequest DescribeConfigsRequest DescribeGroupsRequest DescribeLogDirsRequest
    DescribeProducersRequest DescribeQuorumRequest DescribeTopicPartitionsRequest
    DescribeTransactionsRequest DescribeUserScramCredentialsRequest ElectLeadersRequest
    EndTxnRequest FetchRequest FindCoordinatorRequest HeartbeatRequest
    IncrementalAlterConfigsRequest InitProducerIdRequest JoinGroupRequest LeaveGroupRequest
    ListConfigResourcesRequest ListGroupsRequest ListOffsetsRequest
    ListPartitionReassignmentsRequest ListTransactionsRequest MetadataRequest OffsetCommitRequest
    OffsetDeleteRequest OffsetFetchRequest OffsetForLeaderEpochRequest ProduceRequest
    SaslAuthenticateRequest SaslHandshakeRequest SyncGroupRequest TxnOffsetCommitRequest
    WriteTxnMarkersRequest
}

fn check_request<R: Request>(frame: &Bytes, header: Header) -> bool {
    let limit_bytes = SPARE_BYTES + DECODED_BYTES_PER_BYTE * frame.len();
    let decoded = match meter::within(limit_bytes, || wire::decode::<R>(frame.clone())) {
        Ok(decoded) => decoded,
        Err(WireError::Decode(reason)) if reason.contains("Not enough") => {
            panic!("the guard and the decoder read {header:?} differently: {reason}")
        }
        Err(_) => return false,
    };
    // Requests are compared as bytes, since a quota may be NaN.
    let encode = |request: &R| {
        let mut frame = [&frame[..8], b"\0\0"].concat();
        frame.extend((R::header_version(header.version) >= 2).then_some(0));
        let encoded = request.encode(&mut frame, header.version);
        encoded.unwrap_or_else(|error| panic!("{header:?} cannot be encoded again: {error}"));
        Bytes::from(frame)
    };
    let once = encode(&decoded.request);
    let again = wire::decode::<R>(once.clone()).expect("what was encoded decodes");
    assert!(
        encode(&again.request) == once,
        "{header:?} changes on a round trip"
    );
    true
}

fn check_reply<R: Request>(mut reply: Bytes, header: Header) {
    let head = ResponseHeader::decode(&mut reply, R::Response::header_version(header.version));
    assert_eq!(
        head.ok().map(|head| head.correlation_id),
        Some(header.correlation_id)
    );
    let body = R::Response::decode(&mut reply, header.version);
    assert!(
        body.is_ok() && reply.is_empty(),
        "the reply to {header:?} is malformed"
    );
}
