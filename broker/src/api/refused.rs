//! The replies to requests that are refused whole, each in the form that Kafka gives it.

use std::collections::BTreeSet;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::guard::Whole;
use super::{alter_client_quotas, create_acls, delete_acls};
use crate::security::acl::{Denied, ResourceType};

/// For replies that have only a code, with the field that names the request's resource.
macro_rules! by_code {
    ($($request:ident $(. $field:ident)? => $response:ident;)*) => {$(
        impl Whole for $request {
            $(fn resource(&self, _: ResourceType) -> &str {
                &self.$field
            })?

            fn refusal(self, _: i16, denied: Denied) -> $response {
                $response::default().with_error_code(denied.code())
            }
        }
    )*};
}

by_code! {
    HeartbeatRequest.group_id => HeartbeatResponse;
    LeaveGroupRequest.group_id => LeaveGroupResponse;
    SyncGroupRequest.group_id => SyncGroupResponse;
    EndTxnRequest.transactional_id => EndTxnResponse;
    ListConfigResourcesRequest => ListConfigResourcesResponse;
}

impl Whole for JoinGroupRequest {
    fn resource(&self, _: ResourceType) -> &str {
        &self.group_id
    }

    fn refusal(self, version: i16, denied: Denied) -> JoinGroupResponse {
        JoinGroupResponse::default()
            .with_error_code(denied.code())
            .with_protocol_name((version < 7).then(StrBytes::default))
    }
}

impl Whole for AddOffsetsToTxnRequest {
    fn resource(&self, kind: ResourceType) -> &str {
        match kind {
            ResourceType::Group => self.group_id.as_str(),
            _ => self.transactional_id.as_str(),
        }
    }

    fn refusal(self, _: i16, denied: Denied) -> AddOffsetsToTxnResponse {
        AddOffsetsToTxnResponse::default().with_error_code(denied.code())
    }
}

impl Whole for DescribeLogDirsRequest {
    /// Before v3, clients take a reply with no directory for the refusal.
    fn refusal(self, version: i16, denied: Denied) -> DescribeLogDirsResponse {
        let code = if version >= 3 { denied.code() } else { 0 };
        DescribeLogDirsResponse::default().with_error_code(code)
    }
}

impl Whole for DescribeQuorumRequest {
    fn refusal(self, _: i16, denied: Denied) -> DescribeQuorumResponse {
        DescribeQuorumResponse::default()
            .with_error_code(denied.code())
            .with_error_message(denied.message())
    }
}

impl Whole for ElectLeadersRequest {
    fn refusal(self, version: i16, denied: Denied) -> ElectLeadersResponse {
        use elect_leaders_response::{PartitionResult, ReplicaElectionResult};
        let partition = PartitionResult::default()
            .with_error_code(denied.code())
            .with_error_message(denied.message());
        let topics = self.topic_partitions.into_iter().flatten().map(|topic| {
            let indexes = topic.partitions.into_iter();
            let partitions = indexes.map(|index| partition.clone().with_partition_id(index));
            ReplicaElectionResult::default()
                .with_topic(topic.topic)
                .with_partition_result(partitions.collect())
        });
        ElectLeadersResponse::default()
            .with_error_code(if version >= 1 { denied.code() } else { 0 })
            .with_replica_election_results(topics.collect())
    }
}

impl Whole for AlterPartitionReassignmentsRequest {
    fn refusal(self, _: i16, denied: Denied) -> AlterPartitionReassignmentsResponse {
        use alter_partition_reassignments_response::{
            ReassignablePartitionResponse, ReassignableTopicResponse,
        };
        let partition = ReassignablePartitionResponse::default()
            .with_error_code(denied.code())
            .with_error_message(denied.message());
        let topics = self.topics.into_iter().map(|topic| {
            let indexes = topic.partitions.iter().map(|asked| asked.partition_index);
            let partitions = indexes.map(|index| partition.clone().with_partition_index(index));
            ReassignableTopicResponse::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        AlterPartitionReassignmentsResponse::default()
            .with_error_code(denied.code())
            .with_error_message(denied.message())
            .with_responses(topics.collect())
    }
}

impl Whole for ListPartitionReassignmentsRequest {
    fn refusal(self, _: i16, denied: Denied) -> ListPartitionReassignmentsResponse {
        use list_partition_reassignments_response::{
            OngoingPartitionReassignment, OngoingTopicReassignment,
        };
        let partition = |index| OngoingPartitionReassignment::default().with_partition_index(index);
        let topics = self.topics.into_iter().flatten().map(|topic| {
            OngoingTopicReassignment::default()
                .with_name(topic.name)
                .with_partitions(topic.partition_indexes.into_iter().map(partition).collect())
        });
        ListPartitionReassignmentsResponse::default()
            .with_error_code(denied.code())
            .with_error_message(denied.message())
            .with_topics(topics.collect())
    }
}

impl Whole for DescribeUserScramCredentialsRequest {
    fn refusal(self, _: i16, denied: Denied) -> DescribeUserScramCredentialsResponse {
        use describe_user_scram_credentials_response::DescribeUserScramCredentialsResult;
        let result = DescribeUserScramCredentialsResult::default()
            .with_error_code(denied.code())
            .with_error_message(denied.message());
        DescribeUserScramCredentialsResponse::default()
            .with_error_code(denied.code())
            .with_error_message(denied.message())
            .with_results(vec![result; self.users.map_or(0, |users| users.len())])
    }
}

impl Whole for AlterUserScramCredentialsRequest {
    fn refusal(self, _: i16, denied: Denied) -> AlterUserScramCredentialsResponse {
        use alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
        let result = AlterUserScramCredentialsResult::default()
            .with_error_code(denied.code())
            .with_error_message(denied.message());
        let mut users = BTreeSet::from_iter(self.deletions.into_iter().map(|one| one.name));
        users.extend(self.upsertions.into_iter().map(|one| one.name));
        let results = users.into_iter().map(|user| result.clone().with_user(user));
        AlterUserScramCredentialsResponse::default().with_results(results.collect())
    }
}

impl Whole for DescribeAclsRequest {
    fn refusal(self, _: i16, denied: Denied) -> DescribeAclsResponse {
        DescribeAclsResponse::default()
            .with_error_code(denied.code())
            .with_error_message(denied.message())
    }
}

impl Whole for CreateAclsRequest {
    fn refusal(self, _: i16, denied: Denied) -> CreateAclsResponse {
        create_acls::refuse_all(&self, denied.into())
    }
}

impl Whole for DeleteAclsRequest {
    fn refusal(self, _: i16, denied: Denied) -> DeleteAclsResponse {
        delete_acls::refuse_all(&self, denied.into())
    }
}

impl Whole for DescribeClientQuotasRequest {
    fn refusal(self, _: i16, denied: Denied) -> DescribeClientQuotasResponse {
        DescribeClientQuotasResponse::default()
            .with_error_code(denied.code())
            .with_error_message(denied.message())
            .with_entries(None)
    }
}

impl Whole for AlterClientQuotasRequest {
    fn refusal(self, _: i16, denied: Denied) -> AlterClientQuotasResponse {
        alter_client_quotas::refuse_all(self, &denied.into())
    }
}
