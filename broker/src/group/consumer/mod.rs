//! A consumer group (KIP-848), whose coordinator works out the assignment.
//!
//! Three kinds of epoch follow each other. The group's rises when its members, their subscriptions
//! or their topics change. The `target` assignment is then worked out for that epoch. Each member
//! moves to the target by itself, in its heartbeats, and takes on its epoch once it has given up
//! what is no longer its own. So there is no moment at which the whole group stops.
//!
//! Invariants: a partition is held by one member at most, until that member says that it has let
//! go or is removed; an instance id has one holder; the classic members share a protocol; a request
//! that is refused changes nothing. Every change leaves its records in `changes`, and those of one
//! input go to the log as one batch.

mod assignor;
mod classic;
pub mod embedded;
mod heartbeat;
mod liveness;
mod members;
pub mod messages;
mod migration;
mod offsets;
mod pattern;
mod reconcile;
pub mod record;
pub mod stored;
mod target;

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_proto::Instant;

use self::members::{Member, Members};
use self::pattern::{Pattern, Scan};
use self::record::{Epoch, Holding, Part, Progress, TargetEpoch};
use super::limits::{MAX_WRITE_BYTES, Settings};
use super::messages::{Now, Summary, Text, Topics, Viewer};
use super::record::{FIXED_BYTES, GroupValue, Record};

/// What a group may look at while it handles one input.
pub struct Context<'a> {
    pub now: Now,
    pub settings: &'a Settings,
    pub topics: &'a dyn Topics,
    /// It rises whenever a topic comes, goes or grows, and when ACLs change.
    pub topics_version: u64,
    /// How much more the coordinator can hold.
    pub spare_bytes: usize,
}

#[derive(Debug)]
pub struct Group {
    id: Text,
    epoch: Epoch,
    target: TargetEpoch,
    members: Members,
    /// The members' regular expressions, from when they have first been matched.
    patterns: BTreeMap<Text, Pattern>,
    /// For each, the member that was last heard. It is not stored, so a scan waits for one.
    viewers: BTreeMap<Text, Viewer>,
    scan: Option<Scan>,
    /// The version of the topics that was last compared with the epoch's hash.
    topics_version: Option<u64>,
    /// What the partitions that its coordinator had no room for would count for.
    lacks_bytes: Option<usize>,
    changes: Vec<Record>,
    /// The classic group that takes its place after this input.
    successor: Option<GroupValue>,
}

impl Group {
    fn new(id: Text, epoch: Epoch, target: TargetEpoch) -> Self {
        Self {
            id,
            epoch,
            target,
            members: Members::default(),
            patterns: BTreeMap::new(),
            viewers: BTreeMap::new(),
            scan: None,
            topics_version: None,
            lacks_bytes: None,
            changes: Vec::new(),
            successor: None,
        }
    }

    pub fn restore(id: Text, value: &stored::Group, now: Instant, settings: &Settings) -> Self {
        let (epoch, target) = value.epochs();
        let mut group = Self::new(id, epoch, target);
        for (id, parts) in &value.members {
            let mut member = Member::new(parts.profile(), now, settings);
            (member.target, member.holding) = (parts.target(), parts.holding());
            member.expect_revocation(now);
            group.members.put(id, Some(member));
        }
        for (pattern, matches) in &value.matches {
            let restored = Pattern::restore(matches.clone());
            group.patterns.insert(pattern.clone(), restored);
        }
        group
    }

    pub fn id(&self) -> &Text {
        &self.id
    }

    pub fn is_empty(&self) -> bool {
        self.members.len() == 0
    }

    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    pub fn summary(&self) -> Summary {
        Summary {
            id: self.id.clone(),
            kind: "consumer",
            state: self.state(),
            protocol_type: embedded::PROTOCOL_TYPE.into(),
        }
    }

    fn state(&self) -> &'static str {
        let holdings = self.members.iter().map(|(_, member)| &*member.holding);
        state(self.epoch, self.target, holdings)
    }

    /// What the group counts for in memory.
    pub fn bytes(&self) -> usize {
        self.subscriptions_bytes() + self.members.assignment_bytes()
    }

    /// At least the size of its records, but for the partitions in them.
    fn subscriptions_bytes(&self) -> usize {
        let patterns = self.patterns.iter();
        let patterns = patterns.map(|(text, pattern)| self.key_bytes(text) + pattern.bytes);
        2 * self.key_bytes("")
            + self.members.len() * members::RECORDS * self.key_bytes("")
            + self.members.profile_bytes()
            + patterns.sum::<usize>()
    }

    /// What a record costs whose key has the group's id and `name`.
    fn key_bytes(&self, name: &str) -> usize {
        FIXED_BYTES + self.id.len() + name.len()
    }

    fn has_room(&self, cx: &Context<'_>, growth: usize) -> bool {
        growth == 0
            || (growth <= cx.spare_bytes && self.subscriptions_bytes() + growth <= MAX_WRITE_BYTES)
    }

    fn write(&mut self, part: Part) {
        self.changes.push(Record::Consumer(self.id.clone(), part));
    }

    /// Adds or replaces a member, and writes the parts of it that are new.
    fn put(&mut self, id: &Text, member: Member) {
        let old = self.members.put(id, Some(member.clone()));
        let old = old.as_ref();
        if old.is_none_or(|old| !Arc::ptr_eq(&old.profile, &member.profile)) {
            self.write(Part::Profile(id.clone(), Some(member.profile)));
        }
        if old.is_none_or(|old| !Arc::ptr_eq(&old.target, &member.target)) {
            self.write(Part::Target(id.clone(), Some(member.target)));
        }
        if old.is_none_or(|old| !Arc::ptr_eq(&old.holding, &member.holding)) {
            self.write(Part::Holding(id.clone(), Some(member.holding)));
        }
    }

    fn remove(&mut self, id: &Text) -> Option<Member> {
        let member = self.members.put(id, None)?;
        self.write(Part::Holding(id.clone(), None));
        self.write(Part::Target(id.clone(), None));
        self.write(Part::Profile(id.clone(), None));
        Some(member)
    }

    /// Takes out every member, and leaves a tombstone for each of the group's keys.
    pub fn dissolve(&mut self) {
        let ids = Vec::from_iter(self.members.iter().map(|(id, _)| id.clone()));
        for id in &ids {
            self.remove(id);
        }
        self.drop_unused_patterns();
        self.write(Part::TargetEpoch(None));
        self.write(Part::Epoch(None));
    }

    /// The records of the last input, which must go into one batch.
    pub fn take_changes(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.changes)
    }

    pub fn take_successor(&mut self) -> Option<GroupValue> {
        self.successor.take()
    }
}

fn state<'a>(
    epoch: Epoch,
    target: TargetEpoch,
    holdings: impl Iterator<Item = &'a Holding>,
) -> &'static str {
    let mut holdings = holdings.peekable();
    if holdings.peek().is_none() {
        "Empty"
    } else if epoch.number > target.number {
        "Assigning"
    } else if holdings.all(|h| h.epoch == target.number && h.progress == Progress::Stable) {
        "Stable"
    } else {
        "Reconciling"
    }
}
