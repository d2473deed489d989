//! One replica's member of its Raft group.
//!
//! - `input` takes messages, ticks and news of other nodes, and has the rules of sleep.
//! - `lead` is what only a leader does: who is in sync, membership, and handing over.
//! - `output` gives the steps, and holds back what may not be said before it is durable.
//! - `sparse` takes the compacted part of a log to a follower.

mod input;
mod lead;
mod output;
mod sparse;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::time::Duration;

use millrace_proto::peer::{self, RaftKind};
use millrace_proto::{Entry, LogIndex, Payload, ReplicaId, Term};
use raft::eraftpb::{ConfState, HardState};
use raft::{Config, RaftState, RawNode, StateRole};

pub use self::input::Lost;
use self::lead::Lead;
pub use self::output::{Reset, Step, Ticket};
use self::sparse::Taken;
use crate::message::to_raft;
use crate::window::Window;
use crate::{Members, Wanted};

/// How often a group that is awake must be ticked.
pub const TICK: Duration = Duration::from_millis(100);
const HEARTBEAT_TICKS: usize = 2;
/// A follower refuses votes for this long after it hears its leader, and a leader that hears no
/// majority in this long steps down.
const LEASE_TICKS: usize = 10;
/// Past this, a message's entries end. One entry may be larger.
const MESSAGE_BYTES: u64 = 512 << 10;
/// Unanswered messages to one follower. After that, entries gather for the next.
const MESSAGES_IN_FLIGHT: usize = 16;

/// The crate logs each election in several lines, which is too much for thousands of groups.
static NO_LOG: LazyLock<slog::Logger> =
    LazyLock::new(|| slog::Logger::root(slog::Discard, slog::o!()));

/// What a replica has on disk.
#[derive(Debug)]
pub struct Restored {
    pub replica: ReplicaId,
    /// As of `applied`.
    pub members: Members,
    pub term: Term,
    pub vote: Option<ReplicaId>,
    pub first_index: LogIndex,
    /// Where each term starts.
    pub terms: Vec<(LogIndex, Term)>,
    /// The last entry that is applied, and so known to be committed.
    pub applied: LogIndex,
    /// The entries after it.
    pub unapplied: Vec<Entry>,
    /// Spreads the election timeouts.
    pub seed: u64,
}

impl Restored {
    /// A replica that has nothing yet.
    pub fn empty(replica: ReplicaId, members: Members, seed: u64) -> Self {
        Self {
            replica,
            members,
            term: Term(0),
            vote: None,
            first_index: LogIndex(1),
            terms: Vec::new(),
            applied: LogIndex(0),
            unapplied: Vec::new(),
            seed,
        }
    }

    /// The stored commit index may be far behind, and a replica that voted by members two changes
    /// old could elect a second leader. But a change is proposed only once the last has committed.
    fn known_commit(&self) -> LogIndex {
        let is_change = |entry: &&Entry| matches!(entry.payload, Payload::Membership(_));
        let second_last = self.unapplied.iter().rev().filter(is_change).nth(1);
        second_last.map_or(self.applied, |entry| entry.index)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this replica does not lead its group")]
pub struct NotLeader;

pub struct Group {
    node: RawNode<Window>,
    members: Members,
    wanted: Option<Wanted>,
    /// Present while it leads.
    lead: Option<Lead>,
    seed: u64,
    is_asleep: bool,
    /// Whether its log has a part that cannot be read.
    is_damaged: bool,
    /// Messages that may leave now.
    outbox: Vec<peer::Raft>,
    /// Messages that wait for a write, oldest first.
    held: VecDeque<(Ticket, peer::Raft)>,
    /// Present while entries that went around Raft are yet to be applied.
    taken: Option<Box<Taken>>,
    /// The term and vote of the last step.
    vote: (u64, u64),
    /// The newest write that is not durable yet, and the newest with a term or a vote in it.
    writing: Option<Ticket>,
    writing_vote: Option<Ticket>,
}

impl Group {
    /// A new group's first voter stands for election at once, and so does a sole voter.
    pub fn new(restored: Restored) -> Self {
        let config = Config {
            id: restored.replica.0,
            applied: restored.applied.0,
            pre_vote: true,
            check_quorum: true,
            heartbeat_tick: HEARTBEAT_TICKS,
            election_tick: LEASE_TICKS,
            max_election_tick: 3 * LEASE_TICKS,
            max_size_per_msg: MESSAGE_BYTES,
            max_inflight_msgs: MESSAGES_IN_FLIGHT,
            skip_bcast_commit: true,
            ..Config::default()
        };
        let hard_state = HardState {
            term: restored.term.0,
            vote: restored.vote.map_or(0, |replica| replica.0),
            commit: restored.known_commit().0,
            ..Default::default()
        };
        let vote = (hard_state.term, hard_state.vote);
        let members = restored.members;
        let ids = |replicas: &[ReplicaId]| replicas.iter().map(|r| r.0).collect::<Vec<_>>();
        let conf_state = ConfState::from((ids(&members.voters), ids(&members.learners)));
        let window = Window::new(
            RaftState::new(hard_state, conf_state),
            restored.first_index,
            &restored.terms,
            restored.applied,
            restored.unapplied,
        );
        let mut node = RawNode::new(&config, window, &NO_LOG).expect("the settings are valid");
        node.mut_store().initial = None;
        let mut group = Self {
            node,
            members,
            wanted: None,
            lead: None,
            seed: restored.seed,
            is_asleep: false,
            is_damaged: false,
            outbox: Vec::new(),
            held: VecDeque::new(),
            taken: None,
            vote,
            writing: None,
            writing_vote: None,
        };
        group.begin();
        group
    }

    fn begin(&mut self) {
        let me = self.replica();
        if self.members.voters == [me] || self.is_first_to_stand() {
            self.node.campaign().expect("a voter may stand");
        } else if let Some(&first) = self.members.voters.first()
            && self.node.raft.term == 0
        {
            self.outbox.push(self.message(RaftKind::Created, first));
        }
        self.follow_role();
    }

    fn is_first_to_stand(&self) -> bool {
        self.node.raft.term == 0 && self.members.voters.first() == Some(&self.replica())
    }

    fn message(&self, kind: RaftKind, to: ReplicaId) -> peer::Raft {
        peer::Raft {
            kind: kind.into(),
            from: self.node.raft.id,
            to: to.0,
            term: self.node.raft.term,
            ..Default::default()
        }
    }

    pub fn replica(&self) -> ReplicaId {
        ReplicaId(self.node.raft.id)
    }

    pub fn members(&self) -> &Members {
        &self.members
    }

    /// The term, if this replica leads in it.
    pub fn leading(&self) -> Option<Term> {
        (self.node.raft.state == StateRole::Leader).then_some(Term(self.node.raft.term))
    }

    /// The leader that this replica follows or is, and its term.
    pub fn leader(&self) -> Option<(ReplicaId, Term)> {
        let raft = &self.node.raft;
        (raft.leader_id != 0).then_some((ReplicaId(raft.leader_id), Term(raft.term)))
    }

    /// Whether it needs no ticks until its next input.
    pub fn is_asleep(&self) -> bool {
        self.is_asleep
    }

    /// Appends the payload, with no copy, and returns its index in the current term. The entries
    /// of one step leave in one message.
    pub fn propose(&mut self, payload: Payload) -> Result<LogIndex, NotLeader> {
        let lead = self.lead.as_mut().ok_or(NotLeader)?;
        assert!(!lead.is_handing_over(), "proposals wait for a hand-over");
        lead.note_proposal();
        let entry = to_raft(Entry {
            index: LogIndex(0),
            term: Term(0),
            payload,
        });
        let is_taken = self.node.raft.append_entry(&mut [entry]);
        assert!(is_taken, "Raft has no limit on what is uncommitted");
        if self.members.all().nth(1).is_some() {
            self.wake();
        }
        Ok(LogIndex(self.node.raft.raft_log.last_index()))
    }

    /// Says where the metadata wants the replicas. A leader then works towards that.
    pub fn want(&mut self, wanted: Wanted) {
        if self.wanted.as_ref() != Some(&wanted) {
            self.wanted = Some(wanted);
            self.wake_if_leading();
        }
    }

    /// Says that a part of the log cannot be read. It then leads only if no other can.
    pub fn mark_damaged(&mut self) {
        if !std::mem::replace(&mut self.is_damaged, true) {
            self.wake_if_leading();
        }
    }

    /// Says that the log now starts at this applied entry, or just after the last.
    pub fn trim(&mut self, first_index: LogIndex) {
        self.node.mut_store().trim(first_index);
    }
}
