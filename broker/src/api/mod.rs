//! The Kafka APIs: one table, and a file for each row.
//!
//! A request is started at once, in arrival order, and gives a future that its connection drives
//! to the end, even if the client has gone.

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod admin;
mod alter_client_quotas;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_user_scram_credentials;
mod api_versions;
pub(crate) mod config_resources;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_acls;
mod create_partitions;
mod create_topics;
mod delete_acls;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_acls;
mod describe_client_quotas;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod describe_topic_partitions;
mod describe_transactions;
mod describe_user_scram_credentials;
mod elect_leaders;
mod end_txn;
mod errors;
mod fetch;
mod find_coordinator;
mod guard;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_config_resources;
mod list_groups;
mod list_offsets;
mod list_partition_reassignments;
mod list_transactions;
mod listeners;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
pub(crate) mod partition;
pub(crate) mod produce;
mod refused;
mod sasl_authenticate;
mod sasl_handshake;
mod sync_group;
mod transactional;
mod txn_offset_commit;
mod write_txn_markers;

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use kafka_protocol::messages::{self, ApiKey};
use kafka_protocol::protocol::{Request, StrBytes};
use millrace_proto::Instant;
use millrace_proto::wire::{self, Header, Response, WireError};
use millrace_shard::env::Env;

pub(crate) use self::errors::Errors;
use crate::Broker;
use crate::config::Listener;
use crate::connection::{Client, Close, Frame, Lease};
use crate::security::Principal;
use crate::security::acl::{Access, Operation, ResourceType};

macro_rules! api {
    ($request:ident, $versions:expr, [$($operation:ident $kind:ident),*]) => {
        Api {
            key: messages::$request::KEY,
            versions: $versions,
            needs: &[$((Operation::$operation, ResourceType::$kind)),*],
        }
    };
}

macro_rules! table {
    ($($request:ident, $versions:expr, $start:expr, $guard:ident $needs:tt;)*) => {
        /// Every API that the broker serves.
        pub const APIS: &[Api] = &[$(api!($request, $versions, $needs)),*];

        /// Decodes a request and starts on it.
        pub(crate) fn start<E: Env>(client: &Rc<Client<E>>, frame: Frame) -> Result<Work, Close> {
            let header = Header::peek(&frame.bytes)?;
            match header.key {
                $(messages::$request::KEY if $versions.contains(&header.version) => {
                    const API: &Api = &api!($request, $versions, $needs);
                    let incoming = Incoming::<messages::$request>::decode(client, API, header, frame)?;
                    Ok(guard::$guard(client, incoming, $start))
                })*
                _ => unsupported(header),
            }
        }
    };
}

// A row ends with the ACLs that it needs, after the function of `guard` that holds it to them.
table! {
    // Versions 0 to 2 are refused, as in Kafka, but old librdkafka compresses only if it sees them.
    ProduceRequest, 0..=13, produce::start,
        each[Write Topic, Write TransactionalId];
    FetchRequest, 4..=18, fetch::start,
        each[Read Topic];
    ListOffsetsRequest, 1..=10, serial(list_offsets::handle),
        each[Describe Topic];
    OffsetForLeaderEpochRequest, 2..=4, serial(offset_for_leader_epoch::handle),
        each[Describe Topic, ClusterAction Cluster];
    ApiVersionsRequest, 0..=4, serial(api_versions::handle),
        open[];
    MetadataRequest, 0..=13, serial(metadata::handle),
        each[Describe Topic, Create Topic, Create Cluster];
    DescribeClusterRequest, 0..=2, serial(describe_cluster::handle),
        open[];
    DescribeTopicPartitionsRequest, 0..=0, serial(describe_topic_partitions::handle),
        each[Describe Topic];
    DescribeLogDirsRequest, 1..=4, serial(describe_log_dirs::handle),
        whole[Describe Cluster];
    DescribeProducersRequest, 0..=0, serial(describe_producers::handle),
        each[Read Topic];
    CreateTopicsRequest, 2..=7, serial(create_topics::handle),
        each[Create Topic, Create Cluster, DescribeConfigs Topic];
    DeleteTopicsRequest, 1..=6, serial(delete_topics::handle),
        each[Delete Topic, Delete Cluster, Describe Topic];
    CreatePartitionsRequest, 0..=3, serial(create_partitions::handle),
        each[Alter Topic];
    DeleteRecordsRequest, 0..=2, serial(delete_records::handle),
        each[Delete Topic];
    AlterPartitionReassignmentsRequest, 0..=1, serial(alter_partition_reassignments::handle),
        whole[Alter Cluster];
    ListPartitionReassignmentsRequest, 0..=0, serial(list_partition_reassignments::handle),
        whole[Describe Cluster];
    ElectLeadersRequest, 0..=2, serial(elect_leaders::handle),
        whole[Alter Cluster];
    DescribeQuorumRequest, 0..=2, serial(describe_quorum::handle),
        whole[Describe Cluster];
    DescribeConfigsRequest, 1..=4, serial(describe_configs::handle),
        each[DescribeConfigs Topic, DescribeConfigs Group, DescribeConfigs Cluster];
    AlterConfigsRequest, 0..=2, serial(alter_configs::handle),
        each[AlterConfigs Topic, AlterConfigs Group, AlterConfigs Cluster];
    IncrementalAlterConfigsRequest, 0..=1, serial(incremental_alter_configs::handle),
        each[AlterConfigs Topic, AlterConfigs Group, AlterConfigs Cluster];
    ListConfigResourcesRequest, 0..=1, serial(list_config_resources::handle),
        whole[DescribeConfigs Cluster];
    InitProducerIdRequest, 0..=5, serial(init_producer_id::handle),
        each[Write TransactionalId, Write Topic, IdempotentWrite Cluster];
    FindCoordinatorRequest, 0..=6, serial(find_coordinator::handle),
        each[Describe Group, Describe TransactionalId];
    JoinGroupRequest, 0..=9, parked(join_group::handle),
        whole[Read Group];
    SyncGroupRequest, 0..=5, parked(sync_group::handle),
        whole[Read Group];
    HeartbeatRequest, 0..=4, serial(heartbeat::handle),
        whole[Read Group];
    LeaveGroupRequest, 0..=5, serial(leave_group::handle),
        whole[Read Group];
    OffsetCommitRequest, 2..=9, serial(offset_commit::handle),
        each[Read Group, Read Topic];
    OffsetFetchRequest, 1..=9, serial(offset_fetch::handle),
        each[Describe Group, Describe Topic];
    ListGroupsRequest, 0..=5, serial(list_groups::handle),
        each[Describe Group, Describe Cluster];
    DescribeGroupsRequest, 0..=6, serial(describe_groups::handle),
        each[Describe Group];
    DeleteGroupsRequest, 0..=2, serial(delete_groups::handle),
        each[Delete Group];
    OffsetDeleteRequest, 0..=0, serial(offset_delete::handle),
        each[Delete Group, Read Topic];
    ConsumerGroupHeartbeatRequest, 0..=1, serial(consumer_group_heartbeat::handle),
        each[Read Group, Describe Topic];
    ConsumerGroupDescribeRequest, 0..=1, serial(consumer_group_describe::handle),
        each[Describe Group, Describe Topic];
    AddPartitionsToTxnRequest, 0..=5, serial(add_partitions_to_txn::handle),
        each[Write TransactionalId, Write Topic, ClusterAction Cluster];
    AddOffsetsToTxnRequest, 0..=4, serial(add_offsets_to_txn::handle),
        whole[Write TransactionalId, Read Group];
    TxnOffsetCommitRequest, 0..=5, serial(txn_offset_commit::handle),
        each[Write TransactionalId, Read Group, Read Topic];
    EndTxnRequest, 0..=5, serial(end_txn::handle),
        whole[Write TransactionalId];
    WriteTxnMarkersRequest, 1..=1, serial(write_txn_markers::handle),
        each[Alter Cluster, ClusterAction Cluster];
    DescribeTransactionsRequest, 0..=0, serial(describe_transactions::handle),
        each[Describe TransactionalId, Describe Topic];
    ListTransactionsRequest, 0..=2, serial(list_transactions::handle),
        each[Describe TransactionalId];
    SaslHandshakeRequest, 0..=1, sasl_handshake::start,
        open[];
    SaslAuthenticateRequest, 0..=2, sasl_authenticate::start,
        open[];
    DescribeUserScramCredentialsRequest, 0..=0, serial(describe_user_scram_credentials::handle),
        whole[Describe Cluster];
    AlterUserScramCredentialsRequest, 0..=0, serial(alter_user_scram_credentials::handle),
        whole[Alter Cluster];
    DescribeAclsRequest, 1..=3, serial(describe_acls::handle),
        whole[Describe Cluster];
    CreateAclsRequest, 1..=3, serial(create_acls::handle),
        whole[Alter Cluster];
    DeleteAclsRequest, 1..=3, serial(delete_acls::handle),
        whole[Alter Cluster];
    DescribeClientQuotasRequest, 0..=1, serial(describe_client_quotas::handle),
        whole[DescribeConfigs Cluster];
    AlterClientQuotasRequest, 0..=1, serial(alter_client_quotas::handle),
        whole[AlterConfigs Cluster];
}

#[derive(Clone, Debug)]
pub struct Api {
    pub key: i16,
    pub versions: RangeInclusive<i16>,
    /// Every operation that it may ask ACLs about. Some stand in for others.
    pub needs: &'static [(Operation, ResourceType)],
}

/// What a handler knows besides the request's body.
pub struct Call {
    pub api: &'static Api,
    pub version: i16,
    pub client_id: StrBytes,
    pub peer: SocketAddr,
    pub principal: Principal,
    pub(crate) access: Access,
    pub listener: Arc<Listener>,
    pub arrived: Instant,
}

/// A started request. It ends with its response, if it has one.
pub(crate) type Work = LocalBoxFuture<'static, Result<Option<Response>, Close>>;

pub(crate) struct Incoming<R> {
    correlation_id: i32,
    call: Call,
    request: R,
    /// Keep it as long as any part of the request.
    lease: Lease,
}

impl<R: Request> Incoming<R> {
    fn decode<E: Env>(
        client: &Client<E>,
        api: &'static Api,
        header: Header,
        frame: Frame,
    ) -> Result<Self, WireError> {
        let Frame {
            bytes,
            arrived,
            mut lease,
        } = frame;
        let decoded = wire::decode::<R>(bytes)?;
        lease.add_elements(decoded.elements);
        let principal = client.login.principal();
        Ok(Self {
            correlation_id: header.correlation_id,
            call: Call {
                api,
                version: header.version,
                client_id: decoded.client_id,
                peer: client.peer,
                access: Access::new(&client.broker, (&principal, client.peer), api, arrived),
                principal,
                listener: client.listener.clone(),
                arrived,
            },
            request: decoded.request,
            lease,
        })
    }
}

/// Whether requests like this one may be in flight together. Any other runs alone.
pub(crate) fn is_pipelined(frame: &Frame) -> bool {
    Header::peek(&frame.bytes).is_ok_and(|header| header.key == ApiKey::Produce as i16)
}

/// Starts a handler that needs nothing of its connection.
fn serial<
    E: Env,
    R: Request<Response: Errors> + 'static,
    F: Future<Output = R::Response> + 'static,
>(
    handle: impl FnOnce(Rc<Broker<E>>, Call, R) -> F,
) -> impl FnOnce(&Rc<Client<E>>, Incoming<R>) -> Work {
    |client, incoming| {
        let Incoming {
            correlation_id,
            call,
            request,
            lease,
        } = incoming;
        let (broker, version, arrived) = (client.broker.clone(), call.version, call.arrived);
        let body = handle(client.broker.clone(), call, request);
        Box::pin(body.map(move |body| {
            drop(lease);
            broker.count_request(R::KEY, arrived, &body);
            Ok(Some(Response::encode(correlation_id, version, &body)?))
        }))
    }
}

/// Starts a handler that may wait minutes for other clients, who need request memory to end that
/// wait. So it holds none: it copies what it needs, which counts against its group's limits.
fn parked<
    E: Env,
    R: Request<Response: Errors> + 'static,
    F: Future<Output = R::Response> + 'static,
>(
    handle: impl FnOnce(Rc<Broker<E>>, &Call, &R) -> F,
) -> impl FnOnce(&Rc<Client<E>>, Incoming<R>) -> Work {
    |client, incoming| {
        let (correlation_id, version) = (incoming.correlation_id, incoming.call.version);
        let body = handle(client.broker.clone(), &incoming.call, &incoming.request);
        let (broker, arrived) = (client.broker.clone(), incoming.call.arrived);
        Box::pin(body.map(move |body| {
            broker.count_request(R::KEY, arrived, &body);
            Ok(Some(Response::encode(correlation_id, version, &body)?))
        }))
    }
}

fn unsupported(
    Header {
        key,
        version,
        correlation_id,
    }: Header,
) -> Result<Work, Close> {
    if key != ApiKey::ApiVersions as i16 {
        return Err(WireError::Unsupported { key, version }.into());
    }
    let response = Response::encode(correlation_id, 0, &api_versions::too_new())?;
    Ok(Box::pin(std::future::ready(Ok(Some(response)))))
}
