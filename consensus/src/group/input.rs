//! Messages, ticks and news of other nodes, and the sleep that they end.
//!
//! A leader sleeps once every member that it hears has the whole log, and tells them so in a last
//! heartbeat. A follower then trusts its leader for as long as that node is heard. Whatever ends
//! that trust must wake it, because a follower with no ticks never votes and never stands.

use millrace_proto::peer::{self, RaftKind};
use millrace_proto::{Entry, NodeId, ReplicaId};
use raft::StateRole;

use super::lead::Reply;
use super::{Group, LEASE_TICKS};
use crate::message::{from_peer, take_entries};
use crate::sense::makes_sense;
use crate::{Peers, Standing};

/// After a lease, so that every follower has let go of a dead leader before one asks for votes.
const GRACE_TICKS: usize = 2;
/// Followers stand at different ticks within this many.
const SPREAD_TICKS: u64 = 4;

/// The replica must stop for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("its log is shorter than it once told its leader, so its disk has lost a write")]
pub struct Lost;

impl Group {
    /// `is_current` is whether the sender's process is the one that `peers` speaks of.
    pub fn handle_message(
        &mut self,
        mut message: peer::Raft,
        is_current: bool,
        peers: &Peers,
    ) -> Result<(), Lost> {
        let (kind, from) = (message.kind(), ReplicaId(message.from));
        if message.to != self.node.raft.id || self.is_premature(&message) {
            return Ok(());
        }
        let Some(entries) = take_entries(&mut message).filter(|e| makes_sense(&message, e)) else {
            return Ok(());
        };
        let raft = &mut self.node.raft;
        let last_index = raft.raft_log.last_index();
        match kind {
            RaftKind::Heartbeat if message.term >= raft.term && message.commit > last_index => {
                return Err(Lost);
            }
            // A leader that stands for election has stopped leading.
            RaftKind::PreVote if from.0 == raft.leader_id && message.term > raft.term => {
                raft.election_elapsed = raft.election_elapsed.max(LEASE_TICKS);
            }
            RaftKind::Created if self.is_first_to_stand() => {
                self.node.campaign().expect("a voter may stand");
            }
            _ => {}
        }
        let is_reply = matches!(kind, RaftKind::AppendReply | RaftKind::HeartbeatReply);
        let term = message.term;
        let reply = Reply {
            is_accepted: !message.reject,
            is_watched: message.watched,
            is_damaged: message.damaged,
        };
        let may_sleep = message.sleep && is_current && message.commit == last_index;
        if entries.iter().any(Entry::is_gap) {
            self.take_sparse(message, entries);
        } else if let Some(message) = from_peer(message, entries) {
            // It refuses only a reply from a replica that is no member.
            self.node.step(message).ok();
        } else {
            return Ok(());
        }
        self.follow_role();

        if is_reply && self.leading().is_some_and(|leading| leading.0 == term) {
            self.hear_follower(from, reply, peers);
        } else if may_sleep && self.leader().is_some_and(|(l, t)| (l, t.0) == (from, term)) {
            // The reply, which nobody waits for.
            self.node.raft.msgs.pop();
            self.fall_asleep();
        } else {
            self.rouse_leader(from);
            self.wake();
        }
        Ok(())
    }

    /// Whether it answers something that this replica cannot have sent yet, or would make it lead
    /// with a log that is not durable.
    fn is_premature(&self, message: &peer::Raft) -> bool {
        let (raft, log) = (&self.node.raft, &self.node.raft.raft_log);
        let is_writing = || self.writing.is_some() || log.persisted < log.last_index();
        match message.kind() {
            RaftKind::AppendReply => message.term == raft.term && message.index > log.last_index(),
            RaftKind::PreVoteReply | RaftKind::VoteReply => {
                matches!(raft.state, StateRole::PreCandidate | StateRole::Candidate) && is_writing()
            }
            RaftKind::TakeOver => raft.prs().is_singleton() && is_writing(),
            _ => false,
        }
    }

    /// A follower that a third replica wakes would take its leader's sleep for death.
    fn rouse_leader(&mut self, waker: ReplicaId) {
        let leader = self.leader().map(|(leader, _)| leader);
        let is_due = |&leader: &ReplicaId| self.is_asleep && self.lead.is_none() && leader != waker;
        if let Some(leader) = leader.filter(is_due) {
            let mut reply = self.message(RaftKind::HeartbeatReply, leader);
            (reply.reject, reply.damaged) = (true, self.is_damaged);
            self.outbox.push(reply);
        }
    }

    pub fn tick(&mut self, peers: &Peers) {
        if self.is_asleep {
            return;
        }
        let timeout_ticks = self.election_ticks(peers);
        let is_first = self.is_first_to_stand();
        let raft = &mut self.node.raft;
        // Raft draws this from the operating system at each change of role.
        raft.set_randomized_election_timeout(timeout_ticks);
        let is_durable = raft.raft_log.persisted == raft.raft_log.last_index();
        if is_first {
            self.node.campaign().expect("a voter may stand");
        } else if is_durable || raft.state == StateRole::Leader {
            raft.tick();
        } else {
            // Raft lets only a replica with a durable log lead.
            raft.election_elapsed = LEASE_TICKS.min(raft.election_elapsed + 1);
        }
        self.follow_role();
        self.tick_lead(peers);
    }

    fn election_ticks(&self, peers: &Peers) -> usize {
        let mixed = (self.seed ^ self.node.raft.term).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let is_reluctant = self.is_damaged || peers.of(self.replica()) != Standing::Fit;
        let spreads = mixed % SPREAD_TICKS + u64::from(is_reluctant) * SPREAD_TICKS;
        LEASE_TICKS + GRACE_TICKS + spreads as usize
    }

    /// Takes a change in a node's standing. `is_lost` if it fell silent or has restarted.
    pub fn handle_peer(&mut self, node: NodeId, is_lost: bool, peers: &Peers) {
        if self.lead.is_some() {
            if self.members.all().any(|member| member.node() == node) {
                self.wake();
                self.review_peer(node, is_lost, peers);
            }
        } else if is_lost && self.leader().is_some_and(|(l, _)| l.node() == node) {
            // The silence has lasted for as long as a lease, or the process is known to be gone.
            let raft = &mut self.node.raft;
            raft.election_elapsed = raft.election_elapsed.max(LEASE_TICKS);
            self.wake();
        }
    }

    pub(super) fn wake(&mut self) {
        if std::mem::take(&mut self.is_asleep) && self.lead.is_some() {
            // It has one lease from now to hear a majority.
            self.node.raft.election_elapsed = 0;
            for (_, progress) in self.node.raft.mut_prs().iter_mut() {
                progress.recent_active = false;
            }
        }
    }

    /// A follower that woke by itself would miss the heartbeats of a leader that sleeps.
    pub(super) fn wake_if_leading(&mut self) {
        if self.lead.is_some() {
            self.wake();
        }
    }

    pub(super) fn fall_asleep(&mut self) {
        self.is_asleep = true;
        self.node.raft.maybe_free_inflight_buffers();
        self.node.raft.raft_log.unstable.entries.shrink_to_fit();
        self.node.mut_store().shrink();
        self.held.shrink_to_fit();
    }
}
