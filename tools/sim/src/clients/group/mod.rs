//! Membership of a consumer group, under either protocol.

mod classic;
mod incremental;
mod offsets;

use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::GroupId;
use kafka_protocol::protocol::{Request, StrBytes};
use millrace_history::{Event, Partition, Protocol};
use millrace_proto::Instant;

use super::client::Client;
use super::coordinator::Coordinator;
use super::text;
use incremental::Incremental;

pub const SESSION_TIMEOUT_MS: i32 = 1500;
const REBALANCE_TIMEOUT_MS: i32 = 1500;
/// A JoinGroup waits for the rebalance.
const REQUEST_TIMEOUT: Duration = Duration::from_millis(REBALANCE_TIMEOUT_MS as u64 + 1000);
/// These say that a request had no effect, as its member is out of date.
pub const OUTDATED: [ResponseError; 7] = [
    UnknownMemberId,
    IllegalGeneration,
    RebalanceInProgress,
    MemberIdRequired,
    FencedMemberEpoch,
    StaleMemberEpoch,
    GroupIdNotFound,
];

#[derive(Clone, Copy)]
pub struct Group {
    pub name: &'static str,
    /// In a mixed group, each member draws one whenever it has left.
    pub protocol: Protocol,
    /// Some of them may never be made.
    pub topics: &'static [&'static str],
}

pub struct Member {
    pub client: Client,
    pub group: Group,
    pub coordinator: Coordinator,
    pub id: StrBytes,
    /// While it believes that it is in the group.
    pub tenure: Option<Tenure>,
    /// `None` while it speaks the classic protocol.
    incremental: Option<Incremental>,
}

#[derive(Clone)]
pub struct Tenure {
    /// Or its own epoch.
    pub generation: i32,
    /// In order.
    pub owned: Vec<Partition>,
}

impl Member {
    pub fn new(mut client: Client, group: Group) -> Self {
        client.request_timeout = REQUEST_TIMEOUT;
        Self {
            incremental: Incremental::draw(&mut client, group.protocol),
            client,
            group,
            coordinator: Coordinator::of_group(group.name),
            id: StrBytes::default(),
            tenure: None,
        }
    }

    pub fn is_classic(&self) -> bool {
        self.incremental.is_none()
    }

    /// Joins, or sends a heartbeat. Gives the partitions that are new to it, in order.
    pub async fn keep_up(&mut self) -> Vec<Partition> {
        let gained = match (&self.incremental, &self.tenure) {
            (Some(_), _) => self.reconcile().await,
            (None, None) => self.join().await,
            (None, Some(tenure)) => self.heartbeat(tenure.generation).await.map(|()| Vec::new()),
        };
        gained.unwrap_or_default()
    }

    pub async fn leave(&mut self) {
        match self.incremental {
            _ if self.id.is_empty() => None,
            Some(_) => self.send_last_heartbeat().await,
            None => self.send_leave_group().await,
        };
        (self.id, self.tenure) = (StrBytes::default(), None);
        self.incremental = Incremental::draw(&mut self.client, self.group.protocol);
    }

    pub fn group_id(&self) -> GroupId {
        GroupId(text(self.group.name))
    }

    /// Whether the group has made a commit since the faults.
    pub fn is_group_finished(&self) -> bool {
        let finished = self.client.scene.finished_groups.borrow();
        finished.contains(self.group.name)
    }

    pub fn finish_group(&self) {
        let mut finished = self.client.scene.finished_groups.borrow_mut();
        finished.insert(self.group.name);
    }

    async fn call<R: Request>(&mut self, version: i16, request: R) -> Option<R::Response> {
        (self.coordinator.call(&mut self.client, version, request)).await
    }

    fn check(&mut self, what: &str, code: i16) -> Result<(), ResponseError> {
        let result = self.client.check(what, code, &OUTDATED);
        match result {
            // The next heartbeat brings the epoch.
            Ok(()) | Err(StaleMemberEpoch | UnstableOffsetCommit) => {}
            Err(UnknownMemberId) => (self.id, self.tenure) = (StrBytes::default(), None),
            Err(error) if OUTDATED.contains(&error) => self.tenure = None,
            Err(_) => self.coordinator.forget(),
        }
        result
    }

    fn note_assignment(&self, began: Instant, generation: i32, partitions: &[Partition]) {
        let assigned = Event::Assigned {
            group: self.group.name.to_owned(),
            generation,
            member: self.id.to_string(),
            partitions: partitions.to_vec(),
            protocol: self.group.protocol,
        };
        self.client.record(began, assigned);
        let name = match (self.group.protocol, self.is_classic()) {
            (Protocol::Classic, _) => "assignments in classic groups",
            (Protocol::Incremental, _) => "assignments in KIP-848 groups",
            (Protocol::Mixed, true) => "assignments in mixed groups, classic",
            (Protocol::Mixed, false) => "assignments in mixed groups, KIP-848",
        };
        self.client.scene.count(name, 1);
    }
}
