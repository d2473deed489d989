//! A member of a classic group. It joins, looks up its partitions' offsets, commits new ones, and
//! at times leaves or falls silent. Every offset that it commits is unique, and so can be traced.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    FindCoordinatorRequest, GroupId, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse,
    LeaveGroupRequest, OffsetCommitRequest, OffsetFetchRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::{Request, StrBytes};
use millrace_history::{Commit, Event, Outcome, Partition};

use super::client::Client;
use super::view::Address;
use super::{by_topic, text, topic_name};
use crate::scene::Phase;

const SESSION_TIMEOUT_MS: i32 = 1500;
const REBALANCE_TIMEOUT_MS: i32 = 1500;
/// A JoinGroup waits for the rebalance.
const REQUEST_TIMEOUT: Duration = Duration::from_millis(REBALANCE_TIMEOUT_MS as u64 + 1000);
const COMMIT_VERSION: i16 = 8;
/// These say that a request had no effect, and that its member must join again.
const REJOIN: [ResponseError; 4] = [
    UnknownMemberId,
    IllegalGeneration,
    RebalanceInProgress,
    MemberIdRequired,
];

pub struct Member {
    pub client: Client,
    group: GroupId,
    coordinator: Option<Address>,
    id: StrBytes,
    /// Its generation and its partitions, while it believes that it has them.
    tenure: Option<(i32, Vec<Partition>)>,
}

pub async fn run(mut client: Client, group: &'static str) {
    client.wait_for_a_topic().await;
    client.request_timeout = REQUEST_TIMEOUT;
    let mut member = Member::new(client, group);
    while !member.client.scene.finished_groups.borrow().contains(group) {
        let is_healed = member.client.scene.phase() > Phase::Faults;
        match (member.tenure.clone(), member.client.rng.u8(..40)) {
            (None, _) => drop(member.join().await),
            (_, 0) if !is_healed => member.leave().await,
            (_, 1) if !is_healed => member.client.rest(2 * SESSION_TIMEOUT_MS as u64).await,
            (Some((generation, owned)), 2..24) if !owned.is_empty() => {
                member.commit(generation, &owned).await;
            }
            (Some((generation, _)), _) => drop(member.heartbeat(generation).await),
        }
        let longest_ms = if member.tenure.is_some() { 600 } else { 200 };
        member.client.rest(longest_ms).await;
    }
    member.leave().await;
}

impl Member {
    pub fn new(client: Client, group: &str) -> Self {
        Self {
            client,
            group: GroupId(text(group)),
            coordinator: None,
            id: StrBytes::default(),
            tenure: None,
        }
    }

    async fn find_coordinator(&mut self) -> Option<Address> {
        if self.coordinator.is_none() {
            let request = FindCoordinatorRequest::default().with_key(self.group.0.clone());
            let to = self.client.any_node();
            let reply = self.client.call(&to, 3, request).await?;
            self.check("FindCoordinator", reply.error_code)?;
            self.coordinator = Some(Address::new(&reply.host, reply.port));
        }
        self.coordinator.clone()
    }

    async fn call<R: Request>(&mut self, version: i16, request: R) -> Option<R::Response> {
        let to = self.find_coordinator().await?;
        let reply = self.client.call(&to, version, request).await;
        self.coordinator.take_if(|_| reply.is_none());
        reply
    }

    fn check(&mut self, what: &str, code: i16) -> Option<()> {
        match self.client.check(what, code, &REJOIN) {
            Ok(()) => return Some(()),
            Err(UnknownMemberId) => (self.id, self.tenure) = (StrBytes::default(), None),
            Err(error) if REJOIN.contains(&error) => self.tenure = None,
            Err(_) => self.coordinator = None,
        }
        None
    }

    async fn join(&mut self) -> Option<()> {
        let protocol = JoinGroupRequestProtocol::default().with_name(text("random"));
        let request = JoinGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_session_timeout_ms(SESSION_TIMEOUT_MS)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_protocol_type(text("simulator"))
            .with_protocols(vec![protocol]);
        let joined = self.call(5, request).await?;
        if !joined.member_id.is_empty() {
            self.id = joined.member_id.clone();
        }
        self.check("JoinGroup", joined.error_code)?;

        let (began, generation) = (self.client.now(), joined.generation_id);
        let request = SyncGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_generation_id(generation)
            .with_assignments(self.assign(&joined));
        let synced = self.call(3, request).await?;
        self.check("SyncGroup", synced.error_code)?;
        let owned: Vec<Partition> = match &synced.assignment[..] {
            [] => Vec::new(),
            json => serde_json::from_slice(json).expect("an assignment is as its leader made it"),
        };
        let assigned = Event::Assigned {
            group: self.group.to_string(),
            generation,
            member: self.id.to_string(),
            partitions: owned.clone(),
        };
        self.client.record(began, assigned);
        self.client.scene.count("assignments", 1);
        if !owned.is_empty() {
            self.fetch_offsets(&owned, Some(generation)).await;
        }
        self.tenure = Some((generation, owned));
        Some(())
    }

    /// At random, so that two leaders of one generation would disagree. Only a leader is told the
    /// members.
    fn assign(&mut self, joined: &JoinGroupResponse) -> Vec<SyncGroupRequestAssignment> {
        let mut shares = vec![Vec::new(); joined.members.len()];
        for partition in self.client.scene.partitions() {
            if let Some(share) = self.client.rng.choice(&mut shares) {
                share.push(partition);
            }
        }
        let assignments = joined.members.iter().zip(shares).map(|(member, share)| {
            let json = serde_json::to_vec(&share).expect("partitions are plain data");
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(Bytes::from(json))
        });
        assignments.collect()
    }

    pub async fn fetch_offsets(
        &mut self,
        partitions: &[Partition],
        generation: Option<i32>,
    ) -> Option<()> {
        let topics = by_topic(
            partitions
                .iter()
                .map(|partition| (partition, partition.index)),
        );
        let topics = topics.into_iter().map(|(first, indexes)| {
            OffsetFetchRequestTopic::default()
                .with_name(topic_name(first))
                .with_partition_indexes(indexes)
        });
        let request = OffsetFetchRequest::default()
            .with_group_id(self.group.clone())
            .with_topics(Some(topics.collect()));
        let began = self.client.now();
        let reply = self.call(7, request).await?;
        self.check("OffsetFetch", reply.error_code)?;
        for topic in &reply.topics {
            for answer in &topic.partitions {
                self.check("OffsetFetch", answer.error_code)?;
                let committed = Event::Committed {
                    group: self.group.to_string(),
                    partition: Partition {
                        topic: topic.name.to_string(),
                        index: answer.partition_index,
                    },
                    offset: Some(answer.committed_offset).filter(|offset| *offset >= 0),
                    generation,
                };
                self.client.record(began, committed);
            }
        }
        Some(())
    }

    async fn heartbeat(&mut self, generation: i32) -> Option<()> {
        let request = HeartbeatRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_generation_id(generation);
        let reply = self.call(4, request).await?;
        self.check("Heartbeat", reply.error_code)
    }

    async fn commit(&mut self, generation: i32, owned: &[Partition]) {
        let Some(to) = self.find_coordinator().await else {
            return;
        };
        let partition = &owned[self.client.rng.usize(..owned.len())];
        let offset = self.client.scene.new_number() as i64;
        let position = OffsetCommitRequestPartition::default()
            .with_partition_index(partition.index)
            .with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default()
            .with_name(topic_name(partition))
            .with_partitions(vec![position]);
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_generation_id_or_member_epoch(generation)
            .with_topics(vec![topic]);
        let (began, phase) = (self.client.now(), self.client.scene.phase());
        let is_repeated =
            (self.client).perhaps_repeat(&to, COMMIT_VERSION, std::slice::from_ref(&request));
        let reply = self.call(COMMIT_VERSION, request).await;
        let code = reply.map(|reply| reply.topics[0].partitions[0].error_code);
        let outcome = match code {
            Some(code) if self.check("OffsetCommit", code).is_some() => Outcome::Done,
            Some(_) if self.tenure.is_none() => Outcome::Failed,
            _ => Outcome::Unknown,
        };
        for outcome in is_repeated
            .then_some(Outcome::Unknown)
            .into_iter()
            .chain([outcome])
        {
            let commit = Commit {
                group: self.group.to_string(),
                partition: partition.clone(),
                offset,
                generation: Some(generation),
                outcome,
            };
            self.client.record(began, Event::Commit(commit));
        }
        let scene = &self.client.scene;
        scene.count("commits done", (outcome == Outcome::Done).into());
        if outcome == Outcome::Done && phase >= Phase::LastWrites {
            let group = self.group.to_string();
            scene.finished_groups.borrow_mut().insert(group);
        }
    }

    async fn leave(&mut self) {
        let request = LeaveGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(std::mem::take(&mut self.id));
        self.tenure = None;
        if let Some(reply) = self.call(2, request).await {
            self.check("LeaveGroup", reply.error_code);
        }
    }
}
