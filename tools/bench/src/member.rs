//! One consumer's membership of its group, on a thread of its own: join, heartbeat, commit, leave.
//!
//! The assignment is fixed: the nth of `c` members has the partitions that are `n` modulo `c`. So
//! the load's thread fetches without asking this one, and goes on through a rebalance. Until all
//! the members have joined, the leader assigns nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError::{
    IllegalGeneration, MemberIdRequired, RebalanceInProgress, UnknownMemberId,
};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, FindCoordinatorRequest, GroupId,
    HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, OffsetCommitRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::{Encodable, Request, StrBytes};
use millrace_client::{Connection, Error, Result, Security, topic_name};

/// A fifth of the Java client's, so that a turn of a few seconds has several.
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// Between tries, and between heartbeats while members are missing.
pub const BACKOFF: Duration = Duration::from_millis(50);
/// How long a coordinator may hold a join for the other members.
pub const REBALANCE_TIMEOUT: Duration = Duration::from_secs(10);
/// The Java client's `session.timeout.ms`.
const SESSION_TIMEOUT_MS: i32 = 45_000;

/// What a group's members have in common.
pub struct Group {
    pub id: GroupId,
    pub topic: String,
    pub brokers: Vec<String>,
    pub security: Security,
    pub timeout: Duration,
    pub member_count: usize,
    /// By partition: the offset that the group is to fetch next.
    pub positions: Arc<[AtomicI64]>,
}

impl Group {
    pub fn check(&self, code: i16) -> Result<()> {
        Error::check(code, None, || format!("group {:?}", self.id.as_str()))
    }

    pub fn connect_to_coordinator(&self) -> Result<Connection> {
        let mut tries = self
            .brokers
            .iter()
            .map(|each| Connection::open_with(each, self.timeout, &self.security));
        let first = tries.next().expect("there is a broker");
        let mut any = first.or_else(|error| tries.find_map(Result::ok).ok_or(error))?;
        let found = call(
            &mut any,
            2,
            &FindCoordinatorRequest::default().with_key(self.id.0.clone()),
        )?;
        self.check(found.error_code)?;
        let address = match found.host.contains(':') {
            true => format!("[{}]:{}", found.host, found.port),
            false => format!("{}:{}", found.host, found.port),
        };
        Connection::open_with(&address, self.timeout + REBALANCE_TIMEOUT, &self.security)
    }

    fn share(&self, number: usize) -> impl Iterator<Item = usize> {
        (number..self.positions.len()).step_by(self.member_count)
    }

    fn assign(&self, members: &[JoinGroupResponseMember]) -> Vec<SyncGroupRequestAssignment> {
        // A subscription ends with its user data, which is the member's number.
        let number =
            |member: &JoinGroupResponseMember| member.metadata.last().copied().unwrap_or(0);
        if BTreeSet::from_iter(members.iter().map(number)).len() < self.member_count {
            return Vec::new();
        }
        let assignment = |member: &JoinGroupResponseMember| {
            let share = self.share(number(member).into()).map(|each| each as i32);
            let share = TopicPartition::default()
                .with_topic(topic_name(&self.topic))
                .with_partitions(share.collect());
            let assignment =
                ConsumerProtocolAssignment::default().with_assigned_partitions(vec![share]);
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(embed(&assignment))
        };
        members.iter().map(assignment).collect()
    }
}

pub struct Member {
    pub group: Arc<Group>,
    pub number: u8,
    /// Set once it has been given its partitions.
    pub assigned: Arc<AtomicBool>,
    /// It leaves when the other end is dropped.
    pub running: Receiver<()>,
    pub errors: Sender<Error>,
    /// Empty until the coordinator gives one.
    pub id: StrBytes,
}

impl Member {
    /// Reports each error, and stays a member through those that can pass.
    pub fn run(mut self) {
        let mut coordinator = None;
        while let Err(error) = self.serve(&mut coordinator) {
            match error.code() {
                Some(UnknownMemberId) => self.id = StrBytes::default(),
                Some(MemberIdRequired | RebalanceInProgress | IllegalGeneration) => {}
                _ => coordinator = None,
            }
            let goes_on = can_pass(&error);
            if self.errors.send(error).is_err() || !goes_on || !self.pause(BACKOFF) {
                break;
            }
        }
        if !self.id.is_empty() {
            let request = LeaveGroupRequest::default()
                .with_group_id(self.group.id.clone())
                .with_member_id(self.id);
            // If this fails, so does the group's deletion, which is reported.
            let _ = coordinator
                .map_or_else(|| self.group.connect_to_coordinator(), Ok)
                .and_then(|mut coordinator| call(&mut coordinator, 2, &request));
        }
    }

    /// False if it is time to leave.
    fn pause(&self, time: Duration) -> bool {
        self.running.recv_timeout(time) == Err(RecvTimeoutError::Timeout)
    }

    /// One generation, until an error or the time to leave.
    fn serve(&mut self, coordinator: &mut Option<Connection>) -> Result<()> {
        let coordinator = match coordinator {
            Some(open) => open,
            None => coordinator.insert(self.group.connect_to_coordinator()?),
        };
        let (generation, assigned) = self.join(coordinator)?;
        self.assigned.fetch_or(assigned, Ordering::Relaxed);
        let heartbeat = HeartbeatRequest::default()
            .with_group_id(self.group.id.clone())
            .with_generation_id(generation)
            .with_member_id(self.id.clone());
        loop {
            let goes_on = self.pause(if assigned { COMMIT_INTERVAL } else { BACKOFF });
            if assigned {
                self.commit(coordinator, generation)?;
            }
            if !goes_on {
                return Ok(());
            }
            self.group
                .check(call(coordinator, 3, &heartbeat)?.error_code)?;
        }
    }

    /// The generation, and whether it gives this member its partitions.
    fn join(&mut self, coordinator: &mut Connection) -> Result<(i32, bool)> {
        let group = &self.group;
        let subscription = ConsumerProtocolSubscription::default()
            .with_topics(vec![topic_name(&group.topic).0])
            .with_user_data(Some(vec![self.number].into()));
        let protocol = JoinGroupRequestProtocol::default()
            .with_name("millrace-bench".into())
            .with_metadata(embed(&subscription));
        let request = JoinGroupRequest::default()
            .with_group_id(group.id.clone())
            .with_session_timeout_ms(SESSION_TIMEOUT_MS)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT.as_millis() as i32)
            .with_member_id(self.id.clone())
            .with_protocol_type("consumer".into())
            .with_protocols(vec![protocol]);
        let joined = call(coordinator, 5, &request)?;
        if !joined.member_id.is_empty() {
            self.id = joined.member_id;
        }
        group.check(joined.error_code)?;
        let request = SyncGroupRequest::default()
            .with_group_id(group.id.clone())
            .with_generation_id(joined.generation_id)
            .with_member_id(self.id.clone())
            .with_assignments(group.assign(&joined.members));
        let synced = call(coordinator, 3, &request)?;
        group.check(synced.error_code)?;
        Ok((joined.generation_id, !synced.assignment.is_empty()))
    }

    fn commit(&self, coordinator: &mut Connection, generation: i32) -> Result<()> {
        let group = &self.group;
        let offsets = group.share(self.number.into()).map(|partition| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition as i32)
                .with_committed_offset(group.positions[partition].load(Ordering::Relaxed))
        });
        let topic = OffsetCommitRequestTopic::default()
            .with_name(topic_name(&group.topic))
            .with_partitions(offsets.collect());
        let request = OffsetCommitRequest::default()
            .with_group_id(group.id.clone())
            .with_generation_id_or_member_epoch(generation)
            .with_member_id(self.id.clone())
            .with_topics(vec![topic]);
        let reply = call(coordinator, 7, &request)?;
        let mut results = reply.topics.iter().flat_map(|topic| &topic.partitions);
        results.try_for_each(|result| group.check(result.error_code))
    }
}

/// Whether a rebalance, a coordinator that moves or a broker's restart can explain it.
pub fn can_pass(error: &Error) -> bool {
    match error.code() {
        Some(MemberIdRequired | RebalanceInProgress | IllegalGeneration | UnknownMemberId) => true,
        Some(code) => code.is_retriable(),
        None => matches!(error, Error::Connect { .. } | Error::Disconnected { .. }),
    }
}

/// One round trip, at the newest common version up to `max_version`.
pub fn call<R: Request>(
    connection: &mut Connection,
    max_version: i16,
    request: &R,
) -> Result<R::Response> {
    connection.call_at(
        connection.versions_within::<R>(0, max_version)?.max,
        request,
    )
}

/// A message of the consumer protocol, at version 0.
fn embed(message: &impl Encodable) -> Bytes {
    let mut bytes = Vec::new();
    bytes.put_i16(0);
    message
        .encode(&mut bytes, 0)
        .expect("it has only version 0's fields");
    bytes.into()
}
