//! The coordinator of one partition of `__consumer_offsets`: a state machine with no I/O.
//!
//! `handle_*` takes input, `poll_*` gives output, and the time is an argument. There are two kinds
//! of state. [`Stored`] is the committed log, and offsets are read from it alone. The live groups
//! run ahead of it: a rebalance is not written until it has an outcome, and no member learns that
//! outcome before it commits. A write that fails ends the coordinator, so nothing is undone.
//!
//! Every group that has offsets once the writes in flight commit is a live group, if an empty one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Duration;

use kafka_protocol::ResponseError;
use millrace_proto::Instant;
use millrace_proto::batch::Marker;

use super::classic::{self, Step};
use super::consumer;
use super::footprint::{GROUP_BYTES, roster_bytes};
use super::kind::Group;
use super::limits::{
    MAX_GROUPS, MAX_LONG_IDS_BYTES, MAX_MEMBERSHIP_BYTES, MAX_SHORT_NAME_BYTES, MAX_STRING_BYTES,
    Settings,
};
use super::messages::{
    Absent, Answer, Command, Description, Now, Outcome, Summary, Text, Ticket, Topics,
};
use super::outbox::{Entry, Outbox, Then};
use super::stored::Stored;
use super::sweep::Sweep;
use crate::coordination::Footprint;

#[derive(Debug)]
pub struct Coordinator {
    pub(super) settings: Settings,
    pub(super) stored: Stored,
    pub(super) outbox: Outbox,
    pub(super) sweep: Sweep,
    /// What its shard has free.
    pub(super) free: Footprint,
    pub(super) rosters_bytes: usize,
    groups: BTreeMap<Text, Tracked>,
    /// At most one a group. It may be early, as a heartbeat does not move it, but is never late.
    deadlines: BTreeSet<(Instant, Text)>,
    membership_bytes: usize,
    long_ids_bytes: usize,
    /// It rises whenever a topic comes, goes or grows.
    topics_version: u64,
}

/// A group, and what it has put into the coordinator's deadlines and byte count.
#[derive(Debug)]
struct Tracked {
    group: Group,
    deadline: Option<Instant>,
    bytes: usize,
    roster_bytes: usize,
}

impl Coordinator {
    /// Takes over a loaded log. Its members' sessions start now.
    pub fn new(settings: Settings, stored: Stored, now: Now) -> Self {
        let mut groups = BTreeMap::new();
        let staging = stored.staged().keys().map(|key| &key.group);
        for id in stored.offsets().keys().chain(staging) {
            let group = classic::Group::new(id.clone(), now.instant);
            groups.insert(id, Group::Classic(group));
        }
        for (id, value) in stored.groups() {
            let group = classic::Group::restore(id.clone(), value, now.instant);
            groups.insert(id, Group::Classic(group));
        }
        for (id, value) in stored.consumer_groups() {
            let group = consumer::Group::restore(id.clone(), value, now.instant, &settings);
            groups.insert(id, Group::Consumer(Box::new(group)));
        }
        let groups: Vec<Group> = groups.into_values().collect();
        let mut coordinator = Self {
            settings,
            stored,
            outbox: Outbox::default(),
            sweep: Sweep::new(now.instant + settings.retention_check_interval),
            free: Footprint::UNLIMITED,
            rosters_bytes: 0,
            groups: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            membership_bytes: 0,
            long_ids_bytes: 0,
            topics_version: 0,
        };
        for group in groups {
            let id = group.id().clone();
            coordinator.track(group);
            coordinator.change_classic(now, &id, classic::Group::resume);
        }
        coordinator
    }

    pub fn handle_command(
        &mut self,
        now: Now,
        topics: &impl Topics,
        ticket: Ticket,
        group: &Text,
        command: Command,
    ) {
        let accepted = match command {
            Command::Commit(commit) => self.commit(now, topics, ticket, group, commit),
            Command::Delete => {
                let outcome = self.delete_group(group);
                return self.outbox.reply_when_durable(ticket, outcome);
            }
            Command::Beat(beat) => return self.beat(now, topics, ticket, group, beat),
            // Offsets may be kept under the empty name, but nobody can join it.
            _ if group.is_empty() => Err(ResponseError::InvalidGroupId),
            Command::DeleteOffsets(wanted) => {
                let outcome = self.delete_offsets(topics, group, wanted);
                return self.outbox.reply_when_durable(ticket, outcome);
            }
            Command::Join(join) => self.join(now, topics, ticket, group, join),
            Command::Sync(sync) => self.sync(now, topics, ticket, group, sync),
            Command::Leave(members) => return self.leave(now, topics, ticket, group, &members),
        };
        if let Err(error) = accepted {
            self.outbox.reply(ticket, Err(error));
        }
    }

    /// A topic has come, gone or grown. Each consumer group looks at its next heartbeat.
    pub fn handle_changed_topics(&mut self) {
        self.topics_version += 1;
    }

    pub fn set_assignment_interval(&mut self, interval: Duration) {
        self.settings.assignment_interval = interval;
    }

    /// Ends a transaction, in every group that it has staged offsets for.
    pub fn handle_marker(&mut self, ticket: Ticket, marker: Marker) {
        let reply = Then::Reply(ticket, Ok(Answer::Marked));
        self.outbox.write_entry(Entry::Marker(marker), Some(reply));
    }

    /// The oldest write from [`Self::poll_write`] has committed.
    pub fn handle_committed(&mut self, now: Now) {
        let write = self.outbox.take_committed();
        self.stored.apply(write.entry);
        for then in write.then {
            match then {
                Then::Reply(ticket, outcome) => self.outbox.reply(ticket, outcome),
                Then::Stabilise { group, generation } => {
                    self.change_classic(now, &group, |group, step| {
                        group.stabilise(step, generation)
                    });
                }
                Then::Sweep => self.sweep.resume(now.instant),
            }
        }
    }

    /// Serves the group whose deadline is first, and the sweep, if their time has come.
    pub fn handle_deadline(&mut self, now: Now, topics: &impl Topics) {
        if let Some((deadline, id)) = self.deadlines.first().cloned()
            && deadline <= now.instant
        {
            self.change(now, &id, |group, step| group.expire(step, topics));
        }
        if self.sweep.deadline().is_some_and(|at| at <= now.instant) {
            self.sweep(now, topics);
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let first = self.deadlines.first().map(|(deadline, _)| *deadline);
        first.into_iter().chain(self.sweep.deadline()).min()
    }

    pub fn poll_reply(&mut self) -> Option<(Ticket, Outcome)> {
        self.outbox.poll_reply()
    }

    /// The next batch to append.
    pub fn poll_write(&mut self) -> Option<&Entry> {
        self.outbox.poll_write()
    }

    pub fn list(&self) -> impl Iterator<Item = Summary> {
        self.groups.values().map(|tracked| tracked.group.summary())
    }

    pub fn describe(&self, group: &str) -> Result<Description, Absent> {
        match self.group(group) {
            Some(Group::Classic(group)) => Ok(group.describe()),
            Some(Group::Consumer(_)) => Err(Absent::NotClassic),
            None => Err(Absent::Unknown),
        }
    }

    pub fn describe_consumers(&self, id: &str) -> Result<consumer::messages::Description, Absent> {
        match (self.stored.consumer_groups().get(id), self.group(id)) {
            (Some(group), _) => Ok(group.describe(&self.settings)),
            (None, Some(Group::Classic(_))) => Err(Absent::NotConsumer),
            (None, _) => Err(Absent::Unknown),
        }
    }

    pub(super) fn group(&self, id: &str) -> Option<&Group> {
        Some(&self.groups.get(id)?.group)
    }

    pub(super) fn group_count(&self) -> usize {
        self.groups.len()
    }

    /// In order of id.
    pub(super) fn groups_from(&self, id: &str) -> impl Iterator<Item = &Group> + use<'_> {
        let range = (Bound::Included(id), Bound::Unbounded);
        (self.groups.range::<str, _>(range)).map(|(_, tracked)| &tracked.group)
    }

    /// For changes that bring no deadline forward and add no bytes.
    pub(super) fn group_mut(&mut self, id: &str) -> Option<&mut Group> {
        Some(&mut self.groups.get_mut(id)?.group)
    }

    pub(super) fn ensure_group(&mut self, now: Now, id: &Text) -> Result<(), ResponseError> {
        if self.groups.contains_key(id) {
            return Ok(());
        }
        if id.len() > MAX_STRING_BYTES {
            return Err(ResponseError::InvalidGroupId);
        }
        let group = Group::Classic(classic::Group::new(id.clone(), now.instant));
        if self.groups.len() >= MAX_GROUPS
            || self.free.lasting_bytes < GROUP_BYTES
            || self.membership_bytes + group.bytes() > MAX_MEMBERSHIP_BYTES
            || long_id_bytes(id) > MAX_LONG_IDS_BYTES.saturating_sub(self.long_ids_bytes)
        {
            tracing::warn!(
                group = ?id,
                groups = self.groups.len(),
                bytes = self.membership_bytes,
                long_ids_bytes = self.long_ids_bytes,
                shard_free_bytes = self.free.lasting_bytes,
                "refused a new group: its coordinator is full, or the node needs more --memory"
            );
            return Err(ResponseError::PolicyViolation);
        }
        self.track(group);
        Ok(())
    }

    /// Runs `change` on the group, if it exists, and takes note of its new deadline and size.
    pub(super) fn change<R>(
        &mut self,
        now: Now,
        id: &str,
        change: impl FnOnce(&mut Group, &mut Step<'_>) -> R,
    ) -> Option<R> {
        let spare_bytes = MAX_MEMBERSHIP_BYTES.saturating_sub(self.membership_bytes);
        let mut group = self.untrack(id)?;
        let spare_bytes = spare_bytes.min(self.room_for_members(&group));
        let mut step = Step {
            now,
            settings: &self.settings,
            outbox: &mut self.outbox,
            spare_bytes,
            topics_version: self.topics_version,
        };
        let result = change(&mut group, &mut step);
        self.track(group);
        Some(result)
    }

    fn change_classic(
        &mut self,
        now: Now,
        id: &str,
        change: impl FnOnce(&mut classic::Group, &mut Step<'_>),
    ) {
        self.change(now, id, |group, step| {
            if let Group::Classic(group) = group {
                change(group, step);
            }
        });
    }

    fn track(&mut self, group: Group) {
        let (id, deadline, bytes) = (group.id().clone(), group.deadline(), group.bytes());
        self.deadlines.extend(deadline.map(|at| (at, id.clone())));
        self.membership_bytes += bytes;
        self.long_ids_bytes += long_id_bytes(&id);
        let roster_bytes = roster_bytes(&group, bytes);
        self.rosters_bytes += roster_bytes;
        let tracked = Tracked {
            group,
            deadline,
            bytes,
            roster_bytes,
        };
        self.groups.insert(id, tracked);
    }

    pub(super) fn untrack(&mut self, id: &str) -> Option<Group> {
        let (id, tracked) = self.groups.remove_entry(id)?;
        self.long_ids_bytes -= long_id_bytes(&id);
        if let Some(deadline) = tracked.deadline {
            self.deadlines.remove(&(deadline, id));
        }
        self.membership_bytes -= tracked.bytes;
        self.rosters_bytes -= tracked.roster_bytes;
        Some(tracked.group)
    }
}

fn long_id_bytes(id: &str) -> usize {
    match id.len() {
        ..=MAX_SHORT_NAME_BYTES => 0,
        bytes => bytes,
    }
}
