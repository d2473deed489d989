//! Scenarios for the coordinator, with a clock and a log that the test drives.

mod consumer;
mod deletion;
mod expiry;
mod formats;
mod limits;
mod offsets;
mod random;
mod rebalancing;
mod staged;
mod static_members;
mod timeouts;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use millrace_proto::batch::Batch;
use millrace_proto::{Instant, LeaderEpoch, Offset, Timestamp, TopicId};
use uuid::Uuid;

use super::coordinator::Coordinator;
use super::limits::*;
use super::messages::*;
use super::outbox::Entry;
use super::record::Record;
use super::stored::Stored;
use crate::config::{Assignor, ConsumerGroups, Migration};
use crate::coordination::Replay;

const SESSION_S: u64 = 10;
const REBALANCE_S: u64 = 60;
const DELAY_S: u64 = 3;
const RETENTION_S: u64 = 7200;
const CHECK_S: u64 = 600;
const START: Timestamp = Timestamp(1_700_000_000_000);

impl Topics for BTreeMap<Text, (TopicId, usize)> {
    fn find(&self, name: &str) -> Option<(TopicId, usize)> {
        self.get(name).copied()
    }

    fn name(&self, id: TopicId) -> Option<&str> {
        let found = self.iter().find(|(_, topic)| topic.0 == id);
        found.map(|(name, _)| &**name)
    }

    fn names_from<'a>(&'a self, first: &'a str) -> Box<dyn Iterator<Item = &'a str> + 'a> {
        Box::new(self.range(Text::from(first)..).map(|(name, _)| &**name))
    }

    fn is_seen_by(&self, _: &super::messages::Viewer, _: &str) -> bool {
        true
    }
}

struct World {
    coordinator: Coordinator,
    /// The group that requests go to.
    group: Text,
    now: Now,
    topics: BTreeMap<Text, (TopicId, usize)>,
    /// Writes stay uncommitted until `commit_writes`.
    slow_log: bool,
    proposed: Vec<Entry>,
    log: Vec<Record>,
    /// The same, as it is stored.
    batches: Vec<Batch>,
    outcomes: BTreeMap<Ticket, Outcome>,
    serial: u64,
}

impl World {
    fn new() -> Self {
        let settings = Settings {
            min_session_timeout: Duration::from_secs(6),
            max_session_timeout: Duration::from_secs(1800),
            initial_rebalance_delay: Duration::from_secs(DELAY_S),
            max_members: usize::MAX,
            max_offset_metadata_bytes: 4096,
            offsets_retention: Duration::from_secs(RETENTION_S),
            retention_check_interval: Duration::from_secs(CHECK_S),
            assignment_interval: Duration::ZERO,
            consumer: ConsumerGroups {
                is_enabled: true,
                session_timeout: Duration::from_secs(SESSION_S),
                heartbeat_interval: Duration::from_secs(1),
                max_members: usize::MAX,
                assignors: &[Assignor::Uniform, Assignor::Range],
                migration: Migration::Bidirectional,
            },
        };
        let now = Now {
            instant: Instant::default(),
            wall: START,
        };
        let mut world = Self {
            coordinator: Coordinator::new(settings, Stored::default(), now),
            group: "g".into(),
            now,
            topics: BTreeMap::new(),
            slow_log: false,
            proposed: Vec::new(),
            log: Vec::new(),
            batches: Vec::new(),
            outcomes: BTreeMap::new(),
            serial: 0,
        };
        world.create_topic("t");
        world
    }

    /// A stable group in generation 1, led by the first. Each is assigned its own member id.
    fn stable<const N: usize>(joins: [Join; N]) -> (Self, [Identity; N]) {
        let mut world = Self::new();
        let tickets = joins.clone().map(|join| world.join(join));
        world.wait_s(2 * DELAY_S);
        let members = std::array::from_fn(|i| Identity {
            member_id: world.joined(tickets[i]).member_id,
            instance_id: joins[i].who.instance_id.clone(),
        });
        for member in &members {
            world.sync(member, 1, &members);
        }
        assert_eq!(world.state(), "Stable");
        (world, members)
    }

    /// With four partitions.
    fn create_topic(&mut self, name: &str) {
        self.serial += 1;
        let id = TopicId(Uuid::from_u64_pair(1, self.serial));
        self.topics.insert(name.into(), (id, 4));
        self.coordinator.handle_changed_topics();
    }

    fn grow_topic(&mut self, name: &str, partitions: usize) {
        self.topics.get_mut(name).unwrap().1 = partitions;
        self.coordinator.handle_changed_topics();
    }

    fn delete_topic(&mut self, name: &str) {
        self.topics.remove(name);
        self.coordinator.handle_changed_topics();
        self.coordinator.handle_deleted_topics(self.now);
        self.drain();
    }

    fn drain(&mut self) {
        while let Some(entry) = self.coordinator.poll_write() {
            self.proposed.push(entry.clone());
        }
        while let Some((ticket, outcome)) = self.coordinator.poll_reply() {
            let earlier = self.outcomes.insert(ticket, outcome);
            assert_eq!(earlier, None, "a command is answered once");
        }
        if !self.slow_log {
            self.commit_writes();
        }
    }

    fn commit_writes(&mut self) {
        let writes = std::mem::take(&mut self.proposed);
        if writes.is_empty() {
            return;
        }
        for entry in writes {
            self.log.extend_from_slice(entry.records());
            self.batches.push(entry.batch(self.now.wall));
            self.coordinator.handle_committed(self.now);
        }
        self.drain();
    }

    /// Loses what is not committed, and loads the rest from its bytes.
    fn restart(&mut self) {
        let mut stored = Stored::default();
        for batch in &self.batches {
            for record in batch.records().unwrap() {
                stored.replay_from(batch, record.unwrap()).unwrap();
            }
        }
        assert_eq!(stored, self.coordinator.stored);
        self.proposed.clear();
        self.coordinator = Coordinator::new(self.coordinator.settings, stored, self.now);
        self.coordinator.handle_deleted_topics(self.now);
        self.drain();
    }

    fn wait_s(&mut self, seconds: u64) {
        self.wait(Duration::from_secs(seconds));
    }

    fn wait(&mut self, time: Duration) {
        let end = self.now.instant + time;
        while let Some(deadline) = self.coordinator.next_deadline().filter(|d| *d <= end) {
            self.advance_to(deadline);
            self.coordinator.handle_deadline(self.now, &self.topics);
            self.drain();
        }
        self.advance_to(end);
    }

    fn advance_to(&mut self, instant: Instant) {
        self.now.instant = self.now.instant.max(instant);
        self.now.wall = Timestamp(START.0 + self.now.instant.0.as_millis() as i64);
    }

    /// Waits while `who` sends heartbeats and does nothing else.
    fn idle_s(&mut self, seconds: u64, who: &Identity, generation: i32) {
        for _ in 0..seconds {
            let result = self.heartbeat(who, generation);
            assert!(matches!(result, Ok(()) | Err(RebalanceInProgress)));
            self.wait_s(1);
        }
    }

    fn send(&mut self, command: Command) -> Ticket {
        self.serial += 1;
        let ticket = Ticket(self.serial);
        self.coordinator
            .handle_command(self.now, &self.topics, ticket, &self.group, command);
        self.drain();
        ticket
    }

    fn join(&mut self, join: Join) -> Ticket {
        let nonce = Uuid::from_u64_pair(0, self.serial);
        self.send(Command::Join(Join { nonce, ..join }))
    }

    fn rejoin(&mut self, who: &Identity) -> Ticket {
        let who = who.clone();
        self.join(Join { who, ..dynamic() })
    }

    fn ask_for_id(&mut self) -> Identity {
        let ticket = self.join(modern(dynamic()));
        match &self.outcomes[&ticket] {
            Ok(Answer::MemberIdRequired(id)) => named(id),
            other => panic!("no id was handed out: {other:?}"),
        }
    }

    fn sync(&mut self, who: &Identity, generation: i32, assigned: &[Identity]) -> Ticket {
        let assignments = assigned.iter().map(|m| (m.member_id.clone(), share(m)));
        self.send(Command::Sync(SyncGroup {
            assignments: assignments.collect(),
            ..sync(who, generation)
        }))
    }

    fn heartbeat(&mut self, who: &Identity, generation: i32) -> Result<(), ResponseError> {
        let (now, topics) = (self.now, &self.topics);
        let result = (self.coordinator).handle_heartbeat(now, topics, &self.group, who, generation);
        self.drain();
        result
    }

    fn leave(&mut self, members: &[Identity]) -> Ticket {
        self.send(Command::Leave(members.to_vec()))
    }

    fn commit(&mut self, who: &Identity, generation: i32, offsets: Vec<PartitionOffset>) -> Ticket {
        self.send(Command::Commit(Commit {
            who: who.clone(),
            generation,
            offsets,
            retention_ms: None,
            unknown_group: GroupIdNotFound,
            transaction: None,
        }))
    }

    fn simple_commit(&mut self, offsets: Vec<PartitionOffset>) -> Ticket {
        self.commit(&Identity::default(), -1, offsets)
    }

    /// From outside the group, with a retention time of its own.
    fn commit_for(&mut self, offset: PartitionOffset, retention_ms: i64) {
        self.send(Command::Commit(Commit {
            who: Identity::default(),
            generation: -1,
            offsets: vec![offset],
            retention_ms: Some(retention_ms),
            unknown_group: GroupIdNotFound,
            transaction: None,
        }));
    }

    fn delete_offsets(&mut self, partitions: &[(&str, i32)]) -> Ticket {
        let wanted = partitions
            .iter()
            .map(|&(topic, index)| (topic.into(), vec![index]));
        self.send(Command::DeleteOffsets(wanted.collect()))
    }

    fn position(&self, topic: &str, partition: i32) -> Option<Position> {
        let wanted = Some(vec![(topic.into(), vec![partition])]);
        let fetched = self.coordinator.fetch(&self.topics, &self.group, wanted);
        fetched[0].1[0].1.clone()
    }

    fn offset(&self, topic: &str, partition: i32) -> Option<i64> {
        self.position(topic, partition).map(|p| p.offset.0)
    }

    fn is_waiting(&self, ticket: Ticket) -> bool {
        !self.outcomes.contains_key(&ticket)
    }

    #[track_caller]
    fn answer(&self, ticket: Ticket) -> Answer {
        let outcome = self.outcomes.get(&ticket).expect("it has an answer");
        outcome.clone().expect("it succeeded")
    }

    #[track_caller]
    fn error(&self, ticket: Ticket) -> ResponseError {
        let outcome = self.outcomes.get(&ticket).expect("it has an answer");
        outcome.clone().expect_err("it failed")
    }

    #[track_caller]
    fn refusal(&mut self, join: Join) -> ResponseError {
        let ticket = self.join(join);
        self.error(ticket)
    }

    #[track_caller]
    fn joined(&self, ticket: Ticket) -> Joined {
        match self.answer(ticket) {
            Answer::Joined(joined) => joined,
            other => panic!("it did not join: {other:?}"),
        }
    }

    #[track_caller]
    fn assignment(&self, ticket: Ticket) -> Bytes {
        match self.answer(ticket) {
            Answer::Synced(synced) => synced.assignment,
            other => panic!("it did not sync: {other:?}"),
        }
    }

    #[track_caller]
    fn results(&self, ticket: Ticket) -> Vec<Result<(), ResponseError>> {
        match self.answer(ticket) {
            Answer::Each(results) => results,
            other => panic!("it has no results: {other:?}"),
        }
    }

    fn state(&self) -> &'static str {
        let description = self.coordinator.describe(&self.group);
        description.map_or("Dead", |d| d.summary.state)
    }

    fn member_count(&self) -> usize {
        let description = self.coordinator.describe(&self.group);
        description.map_or(0, |d| d.members.len())
    }
}

/// A first join that is admitted at once, as old clients' are.
fn dynamic() -> Join {
    Join {
        who: Identity::default(),
        client_id: "client".into(),
        client_host: "/127.0.0.1".into(),
        session_timeout: Duration::from_secs(SESSION_S),
        rebalance_timeout: Duration::from_secs(REBALANCE_S),
        protocol_type: "consumer".into(),
        protocols: vec![protocol("range", "topics")],
        nonce: Uuid::nil(),
        can_rejoin_with_id: false,
        can_skip_assignment: false,
    }
}

fn instance(id: &str) -> Join {
    let mut join = dynamic();
    join.who.instance_id = Some(id.into());
    join
}

fn modern(join: Join) -> Join {
    Join {
        can_rejoin_with_id: true,
        can_skip_assignment: true,
        ..join
    }
}

fn offering(names: &[&str], join: Join) -> Join {
    let protocols = names.iter().map(|name| protocol(name, name)).collect();
    Join { protocols, ..join }
}

fn protocol(name: &str, metadata: &str) -> Protocol {
    Protocol {
        name: name.into(),
        metadata: Bytes::copy_from_slice(metadata.as_bytes()),
    }
}

/// A consumer whose subscription is in version 0 of the clients' format.
fn reading(topics: &[&str]) -> Join {
    let mut bytes = vec![0, 0, 0, 0, 0, topics.len() as u8];
    for topic in topics {
        bytes.extend([&[0, topic.len() as u8], topic.as_bytes()].concat());
    }
    bytes.extend((-1_i32).to_be_bytes());
    let mut join = dynamic();
    join.protocols[0].metadata = bytes.into();
    join
}

fn sync(who: &Identity, generation: i32) -> SyncGroup {
    SyncGroup {
        who: who.clone(),
        generation,
        protocol_type: None,
        protocol: None,
        assignments: BTreeMap::new(),
    }
}

fn named(member_id: &str) -> Identity {
    Identity {
        member_id: member_id.into(),
        instance_id: None,
    }
}

fn share(who: &Identity) -> Bytes {
    Bytes::copy_from_slice(who.member_id.as_bytes())
}

fn at(topic: &str, partition: i32, offset: i64) -> PartitionOffset {
    PartitionOffset {
        topic: topic.into(),
        partition,
        position: Position {
            offset: Offset(offset),
            leader_epoch: LeaderEpoch(-1),
            metadata: Text::default(),
        },
    }
}
