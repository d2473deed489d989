//! A classic group, whose leader, one of the clients, works out the assignment.
//!
//! ```text
//! Empty --join--> Preparing --all joined--> Completing --assignment committed--> Stable
//!   ^--no members--'  ^-----------join, leave or expiry--'-------------------------'
//! ```
//!
//! Eager and cooperative rebalancing are the same here: the difference lies in bytes that only
//! clients read. Invariants: a group with members has a leader among them and a protocol that all
//! of them offer; members wait in a join only while it is preparing, and in a sync only while it
//! is completing; a member that waits is alive.

mod handover;
mod join;
mod liveness;
mod member;
mod rebalance;
mod retention;
mod sync;

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use millrace_proto::{Instant, Timestamp};

pub use self::handover::Roster;
pub use self::member::protocols_bytes;
use self::member::{Member, Members};
pub use self::retention::Subscribed;
use super::limits::{MAX_MEMBERS, MAX_WRITE_BYTES, Settings};
use super::messages::{Description, Identity, MemberView, Now, Summary, Text};
use super::outbox::{Outbox, Then};
use super::record::{FIXED_BYTES, GroupValue, Record};

/// What a group may use while it handles one input.
pub struct Step<'a> {
    pub now: Now,
    pub settings: &'a Settings,
    pub outbox: &'a mut Outbox,
    /// How much more the coordinator can hold.
    pub spare_bytes: usize,
    /// It rises whenever a topic comes, goes or grows.
    pub topics_version: u64,
}

impl Step<'_> {
    fn max_members(&self) -> usize {
        self.settings.max_members.min(MAX_MEMBERS)
    }
}

#[derive(Debug)]
pub struct Group {
    id: Text,
    state: State,
    /// When the state's time is up. `expire` says what that means in each but `Empty`.
    state_ends: Instant,
    /// When it last lost all its members, if it ever had any.
    emptied_at: Option<Timestamp>,
    generation: i32,
    protocol_type: Text,
    protocol: Option<Text>,
    leader: Option<Text>,
    members: Members,
    /// Member ids that are handed out and not used yet, and when each expires.
    pending_ids: BTreeMap<Text, Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Empty,
    Preparing(Option<InitialDelay>),
    /// `assigned`: the leader has synced, and its assignment is on the way to the log.
    Completing {
        assigned: bool,
    },
    Stable,
}

/// A group that was empty waits for more members, so that it does not rebalance for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct InitialDelay {
    /// Somebody joined during this round of waiting, which earns another.
    extend: bool,
    /// No round goes beyond this.
    limit: Instant,
}

impl Group {
    pub fn new(id: Text, now: Instant) -> Self {
        Self {
            id,
            state: State::Empty,
            state_ends: now,
            emptied_at: None,
            generation: 0,
            protocol_type: Text::default(),
            protocol: None,
            leader: None,
            members: Members::default(),
            pending_ids: BTreeMap::new(),
        }
    }

    pub fn restore(id: Text, value: &GroupValue, now: Instant) -> Self {
        let mut group = Self {
            generation: value.generation,
            protocol_type: value.protocol_type.clone(),
            protocol: value.protocol.clone(),
            leader: value.leader.clone(),
            emptied_at: value.members.is_empty().then_some(value.written_at),
            ..Self::new(id, now)
        };
        for view in &value.members {
            let member = Member::restore(view, group.protocol(), now);
            group.members.insert(member);
            group.state = State::Stable;
        }
        group
    }

    pub fn id(&self) -> &Text {
        &self.id
    }

    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    pub fn summary(&self) -> Summary {
        Summary {
            id: self.id.clone(),
            kind: "classic",
            state: match self.state {
                State::Empty => "Empty",
                State::Preparing(_) => "PreparingRebalance",
                State::Completing { .. } => "CompletingRebalance",
                State::Stable => "Stable",
            },
            protocol_type: self.protocol_type.clone(),
        }
    }

    pub fn describe(&self) -> Description {
        let mut description = Description {
            summary: self.summary(),
            protocol: self.protocol(),
            members: self.views(),
        };
        if self.state != State::Stable {
            description.protocol = Text::default();
            for member in &mut description.members {
                member.subscription = Bytes::new();
                if self.state == (State::Completing { assigned: true }) {
                    // It has not committed.
                    member.assignment = Bytes::new();
                }
            }
        }
        description
    }

    /// What the group counts for in memory.
    pub fn bytes(&self) -> usize {
        let pending = self.pending_ids.keys().map(|id| FIXED_BYTES + id.len());
        let members = self.members.iter().map(Member::bytes);
        FIXED_BYTES
            + self.id.len()
            + self.protocol_type.len()
            + pending.chain(members).sum::<usize>()
    }

    /// Whether there is room to put `new_bytes` in the place of `old_bytes`.
    fn has_room(&self, step: &Step<'_>, old_bytes: usize, new_bytes: usize) -> bool {
        let growth = new_bytes.saturating_sub(old_bytes);
        let fits = growth <= step.spare_bytes && self.bytes() + growth <= MAX_WRITE_BYTES;
        if growth > 0 && !fits {
            tracing::warn!(
                group = ?self.id,
                bytes = self.bytes() + growth,
                limit = MAX_WRITE_BYTES.min(self.bytes() + step.spare_bytes),
                "refused a request: the group's subscriptions and assignments are too large"
            );
        }
        growth == 0 || fits
    }

    fn protocol(&self) -> Text {
        self.protocol.clone().unwrap_or_default()
    }

    fn leads(&self, member_id: &Text) -> bool {
        self.leader.as_ref() == Some(member_id)
    }

    fn views(&self) -> Vec<MemberView> {
        let protocol = self.protocol();
        self.members.iter().map(|m| m.view(&protocol)).collect()
    }

    /// The member that `who` is, if it belongs to the current generation.
    fn current(&mut self, who: &Identity, generation: i32) -> Result<&mut Member, ResponseError> {
        let member = self.members.identify(who)?;
        if generation != self.generation {
            return Err(ResponseError::IllegalGeneration);
        }
        Ok(member)
    }

    /// Writes the group as it is now, which is how a restart will find it.
    fn store(&self, step: &mut Step<'_>, then: Option<Then>) {
        let value = GroupValue {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            written_at: step.now.wall,
            members: self.views(),
        };
        let record = Record::Group(self.id.clone(), Some(value));
        step.outbox.write(vec![record], then);
    }
}
