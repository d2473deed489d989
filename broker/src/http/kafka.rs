//! The admin API as a Kafka client: it asks the node that leads, in its caller's name.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use futures::future::join_all;
use hyper::StatusCode;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{ListOffsetsRequest, RequestHeader, ResponseHeader, TopicName};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use millrace_proto::wire::{self, TopicKey};
use millrace_proto::{NodeId, Offset, PartitionId};
use millrace_shard::env::{Env, timeout};

use super::call::Call;
use super::reply::Failure;
use crate::api::APIS;
use crate::api::partition::find_topic;
use crate::cluster::{Desk, run_errand};
use crate::controller::Refusal;
use crate::metadata::{Image, Topic};
use crate::security::acl::{Access, Denied, Operation, ResourceType};

/// What quotas know these requests by.
pub(super) const CLIENT_ID: StrBytes = StrBytes::from_static_str("millrace-admin-api");
/// For the requests that carry a timeout.
pub(super) const TIMEOUT_MS: i32 = 8_000;
/// The times that stand for a log's ends in ListOffsets.
pub(super) const START: i64 = -2;
pub(super) const END: i64 = -1;
/// Room for an election.
const LEADER_PATIENCE: Duration = Duration::from_secs(3);

/// For each partition: an offset, or `None` if no record is as late as the time.
pub(super) type Offsets = BTreeMap<PartitionId, Result<Option<Offset>, Failure>>;

impl<E: Env> Call<E> {
    pub async fn ask<R: Request>(
        &self,
        node: NodeId,
        version: i16,
        request: &R,
    ) -> Result<R::Response, Failure> {
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_client_id(Some(CLIENT_ID));
        let mut frame = BytesMut::new();
        (header.encode(&mut frame, R::header_version(version)))
            .and_then(|()| request.encode(&mut frame, version))
            .map_err(Failure::bad_request)?;
        let frame = frame.freeze();
        // A name that the protocol cannot carry is the caller's mistake, and no node's.
        wire::decode::<R>(frame.clone()).map_err(Failure::bad_request)?;
        let outcome = run_errand(
            &self.broker,
            (node, Desk::Kafka),
            self.caller.clone(),
            frame,
        )
        .await;
        let failed = |cause: String| Failure::unavailable(format!("node {node} {cause}"));
        let mut frame = outcome.map_err(failed)?;
        _ = frame.try_get_i32();
        ResponseHeader::decode(&mut frame, R::Response::header_version(version))
            .and_then(|_| R::Response::decode(&mut frame, version))
            .map_err(|cause| failed(format!("gave an answer that cannot be read: {cause}")))
    }

    /// For what any node can do.
    pub async fn ask_here<R: Request>(
        &self,
        version: i16,
        request: &R,
    ) -> Result<R::Response, Failure> {
        self.ask(self.broker.config.node_id, version, request).await
    }

    /// What the caller may do, as the API `R` would judge it.
    pub fn access<R: Request>(&self) -> Access {
        let api = APIS.iter().find(|api| api.key == R::KEY);
        let (who, now) = ((&self.caller.0, self.caller.1), self.broker.env.now());
        Access::new(&self.broker, who, api.expect("the API is served"), now)
    }

    /// The path's `{topic}`. A refusal does not show whether it exists.
    pub fn topic<'a, R: Request>(
        &self,
        image: &'a Image,
        operation: Operation,
    ) -> Result<&'a Topic, Failure> {
        let name = self.argument("topic");
        (self.access::<R>()).check(operation, ResourceType::Topic, name)?;
        find_topic(image, &TopicKey::Name(text(name)))
            .map_err(|_| Failure::not_found(format!("there is no topic {name:?}")))
    }

    /// Waits a little for one, if there is none.
    pub async fn leader(&self, id: PartitionId) -> Result<NodeId, Failure> {
        let (env, view) = (&self.broker.env, &self.broker.metadata);
        let elected = async {
            loop {
                match view.leader(id) {
                    Some(leader) => return leader.node,
                    None => view.changed().await,
                }
            }
        };
        let leader = timeout(env, env.now() + LEADER_PATIENCE, elected).await;
        leader.ok_or_else(leaderless)
    }

    /// Those that have no leader are under `None`.
    pub fn by_leader(
        &self,
        ids: impl IntoIterator<Item = PartitionId>,
    ) -> BTreeMap<Option<NodeId>, Vec<PartitionId>> {
        let mut shares = BTreeMap::<_, Vec<_>>::new();
        for id in ids {
            let leader = self.broker.metadata.leader(id).map(|leader| leader.node);
            shares.entry(leader).or_default().push(id);
        }
        shares
    }

    /// The offset at a time, or at `START` or `END`, in each of these partitions of the image.
    pub async fn offsets(
        &self,
        image: &Image,
        ids: impl IntoIterator<Item = PartitionId>,
        (time, read_committed): (i64, bool),
    ) -> Offsets {
        let ask = async |(node, ids): (Option<NodeId>, Vec<PartitionId>)| {
            let request =
                list_offsets(image, &ids, time).with_isolation_level(read_committed.into());
            let response = match node {
                Some(node) => self.ask(node, 7, &request).await,
                None => Err(leaderless()),
            };
            let unanswered = (response.as_ref().err().cloned()).unwrap_or_else(leaderless);
            let mut offsets =
                Offsets::from_iter(ids.iter().map(|&id| (id, Err(unanswered.clone()))));
            for answer in response.iter().flat_map(|response| &response.topics) {
                let topic = image.topic(&answer.name);
                for one in &answer.partitions {
                    let id = topic.and_then(|topic| topic.partition_id(one.partition_index));
                    let offset = (one.offset >= 0).then_some(Offset(one.offset));
                    offsets.extend(id.map(|id| (id, check(one.error_code, None).map(|()| offset))));
                }
                self.broker.env.yield_if_needed().await;
            }
            offsets
        };
        let shares = join_all(self.by_leader(ids).into_iter().map(ask)).await;
        shares.into_iter().flatten().collect()
    }
}

fn list_offsets(image: &Image, ids: &[PartitionId], time: i64) -> ListOffsetsRequest {
    let partition = |id: &PartitionId| {
        ListOffsetsPartition::default()
            .with_partition_index(id.index)
            .with_timestamp(time)
    };
    let topics = ids.chunk_by(|a, b| a.topic == b.topic).filter_map(|ids| {
        let name = image.topic_by_id(ids[0].topic)?.name.clone();
        let topic = ListOffsetsTopic::default().with_name(name);
        Some(topic.with_partitions(ids.iter().map(partition).collect()))
    });
    ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_topics(topics.collect())
}

pub(super) fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

pub(super) fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

pub(super) fn leaderless() -> Failure {
    Failure::unavailable("the partition has no leader that this node can reach; see /v1/health")
}

pub(super) fn throttled(wait_ms: i32) -> Failure {
    let message = format!("the caller is over its quota; try again in {wait_ms} ms");
    Failure::new(StatusCode::TOO_MANY_REQUESTS, message)
}

/// The answer to a request that asked about one thing.
pub(super) fn only<T>(answers: Vec<T>) -> Result<T, Failure> {
    let answer = answers.into_iter().next();
    answer.ok_or_else(|| Failure::unavailable("a node left the question unanswered"))
}

/// Turns a response's error code into a status.
pub(super) fn check(code: i16, message: Option<&StrBytes>) -> Result<(), Failure> {
    use ResponseError::*;
    let Some(error) = ResponseError::try_from_code(code) else {
        return Ok(());
    };
    let status = match error {
        TopicAuthorizationFailed | GroupAuthorizationFailed | ClusterAuthorizationFailed => {
            StatusCode::FORBIDDEN
        }
        UnknownTopicOrPartition | GroupIdNotFound => StatusCode::NOT_FOUND,
        TopicAlreadyExists | TopicDeletionDisabled => StatusCode::CONFLICT,
        MessageTooLarge | RecordListTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        CorruptMessage => StatusCode::BAD_REQUEST,
        _ if error.is_retriable() => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::BAD_REQUEST,
    };
    Err(
        match (message.filter(|message| !message.is_empty()), error) {
            (Some(message), _) => Failure::new(status, message.as_str()),
            (None, TopicDeletionDisabled) => Failure::new(status, "delete.topic.enable is false"),
            (None, NotLeaderOrFollower | NotCoordinator | CoordinatorLoadInProgress) => {
                Failure::new(status, "its leader is changing; try again")
            }
            (None, _) => Failure::new(status, format!("the broker answered {error:?}")),
        },
    )
}

impl From<Denied> for Failure {
    fn from(denied: Denied) -> Self {
        Self::forbidden(Refusal::from(denied).message)
    }
}
