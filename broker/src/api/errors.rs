//! Where each response keeps its error codes, so that they can be counted.

use kafka_protocol::messages::*;
use millrace_proto::wire::FetchReply;

pub(crate) trait Errors {
    /// Gives every code: the response's own and each of its parts'. Most are 0.
    fn each_code(&self, see: impl FnMut(i16));
}

/// Follows a path such as `topics.partitions.error_code`, where every step but the last is a list.
macro_rules! follow {
    ($see:ident, $part:expr, $code:ident) => {
        $see($part.$code)
    };
    ($see:ident, $part:expr, $list:ident $($rest:ident)+) => {
        for part in &$part.$list {
            follow!($see, part, $($rest)+);
        }
    };
}

macro_rules! codes {
    ($($response:ident: $($($step:ident).+),+;)*) => {$(
        impl Errors for $response {
            fn each_code(&self, mut see: impl FnMut(i16)) {
                $(follow!(see, self, $($step)+);)+
            }
        }
    )*};
}

codes! {
    AddOffsetsToTxnResponse: error_code;
    AddPartitionsToTxnResponse: error_code,
        results_by_transaction.topic_results.results_by_partition.partition_error_code,
        results_by_topic_v3_and_below.results_by_partition.partition_error_code;
    AlterClientQuotasResponse: entries.error_code;
    AlterConfigsResponse: responses.error_code;
    AlterPartitionReassignmentsResponse: error_code, responses.partitions.error_code;
    AlterUserScramCredentialsResponse: results.error_code;
    ApiVersionsResponse: error_code;
    ConsumerGroupDescribeResponse: groups.error_code;
    ConsumerGroupHeartbeatResponse: error_code;
    CreateAclsResponse: results.error_code;
    CreatePartitionsResponse: results.error_code;
    CreateTopicsResponse: topics.error_code;
    DeleteAclsResponse: filter_results.error_code, filter_results.matching_acls.error_code;
    DeleteGroupsResponse: results.error_code;
    DeleteRecordsResponse: topics.partitions.error_code;
    DeleteTopicsResponse: responses.error_code;
    DescribeAclsResponse: error_code;
    DescribeClientQuotasResponse: error_code;
    DescribeClusterResponse: error_code;
    DescribeConfigsResponse: results.error_code;
    DescribeGroupsResponse: groups.error_code;
    DescribeLogDirsResponse: error_code, results.error_code;
    DescribeProducersResponse: topics.partitions.error_code;
    DescribeQuorumResponse: error_code, topics.partitions.error_code;
    DescribeTopicPartitionsResponse: topics.error_code, topics.partitions.error_code;
    DescribeTransactionsResponse: transaction_states.error_code;
    DescribeUserScramCredentialsResponse: error_code, results.error_code;
    ElectLeadersResponse: error_code, replica_election_results.partition_result.error_code;
    EndTxnResponse: error_code;
    FindCoordinatorResponse: error_code, coordinators.error_code;
    HeartbeatResponse: error_code;
    IncrementalAlterConfigsResponse: responses.error_code;
    InitProducerIdResponse: error_code;
    JoinGroupResponse: error_code;
    LeaveGroupResponse: error_code, members.error_code;
    ListConfigResourcesResponse: error_code;
    ListGroupsResponse: error_code;
    ListOffsetsResponse: topics.partitions.error_code;
    ListPartitionReassignmentsResponse: error_code;
    ListTransactionsResponse: error_code;
    MetadataResponse: error_code, topics.error_code, topics.partitions.error_code;
    OffsetCommitResponse: topics.partitions.error_code;
    OffsetDeleteResponse: error_code, topics.partitions.error_code;
    OffsetFetchResponse: error_code, topics.partitions.error_code,
        groups.error_code, groups.topics.partitions.error_code;
    OffsetForLeaderEpochResponse: topics.partitions.error_code;
    ProduceResponse: responses.partition_responses.error_code;
    SaslAuthenticateResponse: error_code;
    SaslHandshakeResponse: error_code;
    SyncGroupResponse: error_code;
    TxnOffsetCommitResponse: topics.partitions.error_code;
    WriteTxnMarkersResponse: markers.topics.partitions.error_code;
}

impl Errors for FetchReply {
    fn each_code(&self, see: impl FnMut(i16)) {
        let parts = self.partitions.iter().filter_map(|part| part.error);
        let errors = self.error.into_iter().chain(parts);
        errors.map(|error| error.code()).for_each(see);
    }
}
