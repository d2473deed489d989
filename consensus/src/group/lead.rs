//! What a leader does besides Raft: it tracks who is in sync, brings the members to what is wanted,
//! hands the group to a better leader, and decides when it may sleep.

use millrace_proto::peer::RaftKind;
use millrace_proto::stored::replica as pb;
use millrace_proto::{Entry, LogIndex, NodeId, Payload, ReplicaId, Term};
use prost::Message;
use raft::StateRole;
use raft::eraftpb::{ConfChangeSingle, ConfChangeType, ConfChangeV2};

use super::Group;
use crate::members::Plan;
use crate::message::to_raft;
use crate::window::Read;
use crate::{Members, Peers, Standing};

/// A follower is out of sync once it has lacked committed entries for this long.
const LAG_TICKS: u32 = 50;
/// With no proposal for this long, the group tries to sleep.
const IDLE_TICKS: u32 = 5;
/// Proposals wait during a hand-over, so one that takes longer than this is given up.
const HAND_OVER_TICKS: u32 = 5;
/// The pause after that.
const HAND_OVER_PAUSE_TICKS: u32 = 20;
/// The preferred replica gets the group back after between one and two times this long in sync.
const BALANCE_TICKS: u32 = 20;

pub(super) struct Lead {
    term: u64,
    followers: Vec<Follower>,
    /// The commit index a tick ago. A follower that has this much is keeping up.
    mark: u64,
    /// Counts the changes to who is in sync.
    version: u32,
    idle_ticks: u32,
    /// Whether there are entries that no message has carried yet.
    pub has_unsent: bool,
    hand_over: Option<HandOver>,
    pause_ticks: u32,
    /// The entry whose write records that the last change of members has committed, or `None` if
    /// that is yet to be proposed. Without it, a restart would need the votes of those who left.
    seal: Option<u64>,
}

struct Follower {
    id: ReplicaId,
    is_in_sync: bool,
    /// How long it has been behind, and how long in sync.
    lag_ticks: u32,
    sync_ticks: u32,
    /// If it has readers, the commit index that it was last sent for their sake.
    told: Option<u64>,
    /// Whether the owner is reading entries for it.
    is_reading: bool,
    is_damaged: bool,
}

/// What a follower's reply says besides Raft's part.
#[derive(Clone, Copy)]
pub(super) struct Reply {
    pub is_accepted: bool,
    pub is_watched: bool,
    pub is_damaged: bool,
}

struct HandOver {
    to: ReplicaId,
    ticks: u32,
}

impl Lead {
    pub fn is_handing_over(&self) -> bool {
        self.hand_over.is_some()
    }

    pub fn note_proposal(&mut self) {
        (self.has_unsent, self.idle_ticks) = (true, 0);
    }

    fn follower(&self, id: ReplicaId) -> Option<&Follower> {
        self.followers.iter().find(|follower| follower.id == id)
    }

    fn is_in_sync(&self, id: ReplicaId) -> bool {
        self.follower(id).is_some_and(|f| f.is_in_sync)
    }
}

impl Follower {
    fn set_in_sync(&mut self, is_in_sync: bool, version: &mut u32) {
        if self.is_in_sync != is_in_sync {
            (self.is_in_sync, self.sync_ticks) = (is_in_sync, 0);
            *version += 1;
        }
    }
}

impl Group {
    /// The voters that are in sync, this leader first, and a number that grows when they change.
    pub fn in_sync(&self) -> Option<(u32, impl Iterator<Item = ReplicaId>)> {
        let lead = self.lead.as_ref()?;
        let followers = self.members.voters.iter().copied();
        let followers = followers.filter(|&voter| lead.is_in_sync(voter));
        Some((lead.version, [self.replica()].into_iter().chain(followers)))
    }

    /// How many voters are known to have the entry on disk.
    pub fn copies(&self, index: LogIndex) -> usize {
        let has_it = |voter: &&ReplicaId| self.matched(**voter) >= index.0;
        self.members.voters.iter().filter(has_it).count()
    }

    fn matched(&self, replica: ReplicaId) -> u64 {
        let progress = self.node.raft.prs().get(replica.0);
        progress.map_or(0, |progress| progress.matched)
    }

    /// While it is, nothing may be proposed.
    pub fn is_handing_over(&self) -> bool {
        self.lead.as_ref().is_some_and(Lead::is_handing_over)
    }

    /// The wanted placement's epoch, if this leader's members have reached it.
    pub fn reached(&self) -> Option<u32> {
        let is_sealed = self.lead.as_ref()?.seal? <= self.node.raft.raft_log.applied;
        (is_sealed && self.plan()? == Plan::Done).then_some(self.members.epoch)
    }

    /// Whether full disks leave too few voters to take clients' writes.
    pub fn lacks_room(&self, peers: &Peers) -> bool {
        let standings = self.members.voters.iter().map(|&voter| peers.of(voter));
        standings.clone().any(|standing| standing == Standing::Full)
            && standings.filter(|&s| s > Standing::Full).count() < self.members.majority()
    }

    /// Whether it leads, and would rather that another did which is able to.
    pub fn is_leaving(&self, peers: &Peers) -> bool {
        self.wants_out(peers) && self.successor(peers).is_some()
    }

    /// Hands the group to its preferred replica, if that is another and is ready.
    pub fn prefer(&mut self, peers: &Peers) {
        if let Some(preferred) = self.preferred(peers).map(|follower| follower.id) {
            self.wake();
            self.hand_over(preferred);
        }
    }

    /// Says that entries for a follower were dropped, so that it is sent them again.
    pub fn report_unreachable(&mut self, follower: ReplicaId) {
        self.node.report_unreachable(follower.0);
    }

    /// Keeps `lead` in step with Raft's role.
    pub(super) fn follow_role(&mut self) {
        let term = self.leading().map(|term| term.0);
        if self.lead.as_ref().map(|lead| lead.term) == term {
            return;
        }
        self.is_asleep = false;
        self.lead = term.map(|term| Lead {
            term,
            followers: Vec::new(),
            mark: self.node.raft.raft_log.last_index(),
            version: 0,
            idle_ticks: 0,
            has_unsent: false,
            hand_over: None,
            pause_ticks: 0,
            seal: Some(0),
        });
        self.follow_members();
    }

    fn follow_members(&mut self) {
        let me = self.replica();
        let Some(lead) = &mut self.lead else { return };
        (lead.followers).retain(|follower| self.members.all().any(|id| id == follower.id));
        for id in self.members.all().filter(|&id| id != me) {
            if lead.follower(id).is_none() {
                lead.followers.push(Follower {
                    id,
                    is_in_sync: false,
                    lag_ticks: 0,
                    sync_ticks: 0,
                    told: None,
                    is_reading: false,
                    is_damaged: false,
                });
            }
        }
        lead.mark = lead.mark.max(self.node.raft.raft_log.committed);
        lead.version += 1;
    }

    /// Takes a committed membership entry. Raft changes one voter at a time, and a replica that
    /// knew no members has several to add.
    pub(super) fn apply_members(&mut self, payload: &[u8]) {
        let old = self.members.clone();
        if !self.members.update(payload) {
            return;
        }
        let new = self.members.clone();
        let voters = new.voters.iter().filter(|id| !old.voters.contains(id));
        let learners = new.learners.iter().filter(|id| !old.learners.contains(id));
        let gone = old.all().filter(|&id| new.all().all(|kept| kept != id));
        let changes = (voters.map(|&id| (id, ConfChangeType::AddNode)))
            .chain(learners.map(|&id| (id, ConfChangeType::AddLearnerNode)))
            .chain(gone.map(|id| (id, ConfChangeType::RemoveNode)));
        for (id, change_type) in changes {
            let single = ConfChangeSingle {
                change_type,
                node_id: id.0,
                ..Default::default()
            };
            let change = ConfChangeV2 {
                changes: vec![single].into(),
                ..Default::default()
            };
            (self.node.apply_conf_change(&change)).expect("one replica changes, and a voter stays");
        }
        // It was elected with its own removal in its log, and Raft would let it carry on.
        if !new.voters.contains(&self.replica()) && self.node.raft.state != StateRole::Follower {
            let term = self.node.raft.term;
            self.node.raft.become_follower(term, raft::INVALID_ID);
            self.follow_role();
        }
        self.follow_members();
        if let Some(lead) = &mut self.lead {
            // A new member has not been sent anything yet.
            lead.has_unsent = true;
            lead.seal = None;
        }
    }

    pub(super) fn hear_follower(&mut self, id: ReplicaId, reply: Reply, peers: &Peers) {
        let is_accepted = reply.is_accepted;
        let matched = self.matched(id);
        let lead = self.lead.as_mut().expect("it leads");
        let Some(follower) = lead.followers.iter_mut().find(|f| f.id == id) else {
            return;
        };
        follower.is_damaged = reply.is_damaged;
        follower.told = reply.is_watched.then(|| follower.told.unwrap_or(0));
        let was_in_sync = follower.is_in_sync;
        if is_accepted && matched >= lead.mark && peers.of(id) != Standing::Silent {
            follower.lag_ticks = 0;
            follower.set_in_sync(true, &mut lead.version);
        }
        // A late reply to the last round before a sleep is no news.
        if !(is_accepted && was_in_sync) {
            self.wake();
            self.change_members();
        }
    }

    pub(super) fn review_peer(&mut self, node: NodeId, is_lost: bool, peers: &Peers) {
        let lead = self.lead.as_mut().expect("it leads");
        lead.idle_ticks = 0;
        for follower in lead.followers.iter_mut().filter(|f| f.id.node() == node) {
            if is_lost {
                follower.set_in_sync(false, &mut lead.version);
                self.node.report_unreachable(follower.id.0);
            }
        }
        self.seek_successor(peers);
    }

    pub(super) fn tick_lead(&mut self, peers: &Peers) {
        let Some(lead) = &mut self.lead else { return };
        let raft = &mut self.node.raft;
        for follower in &mut lead.followers {
            let matched = raft.prs().get(follower.id.0).map_or(0, |p| p.matched);
            follower.sync_ticks = follower.sync_ticks.saturating_add(1);
            follower.lag_ticks = match matched >= lead.mark {
                true => 0,
                false => follower.lag_ticks.saturating_add(1),
            };
            if follower.lag_ticks > LAG_TICKS {
                follower.set_in_sync(false, &mut lead.version);
            }
        }
        lead.mark = lead.mark.max(raft.raft_log.committed);
        lead.idle_ticks = lead.idle_ticks.saturating_add(1);
        lead.pause_ticks = lead.pause_ticks.saturating_sub(1);
        if let Some(hand_over) = &mut lead.hand_over {
            hand_over.ticks += 1;
            if hand_over.ticks > HAND_OVER_TICKS {
                raft.abort_leader_transfer();
                (lead.hand_over, lead.pause_ticks) = (None, HAND_OVER_PAUSE_TICKS);
            }
        }
        self.change_members();
        self.seek_successor(peers);
        if self.is_quiet(peers) {
            self.send_to_sleep();
        }
    }

    /// `None` until it leads, knows what is wanted, and has applied any earlier change.
    fn plan(&self) -> Option<Plan> {
        let (lead, raft, me) = (self.lead.as_ref()?, &self.node.raft, self.replica());
        let is_in_sync = |id| id == me || lead.is_in_sync(id);
        let wanted = self.wanted.as_ref()?;
        (raft.apply_to_current_term() && !raft.has_pending_conf())
            .then(|| self.members.plan(wanted, me, is_in_sync))
    }

    pub(super) fn change_members(&mut self) {
        match self.plan().filter(|_| !self.is_handing_over()) {
            Some(Plan::Change(members)) => {
                let payload = Payload::Membership(encode(&members));
                let index = self.propose(payload).expect("it leads");
                self.node.raft.pending_conf_index = index.0;
                self.wake();
            }
            Some(Plan::Done) if self.lead.as_ref().is_some_and(|lead| lead.seal.is_none()) => {
                let index = self.propose(Payload::Noop).expect("it leads");
                self.lead.as_mut().expect("it leads").seal = Some(index.0);
            }
            _ => {}
        }
    }

    fn wants_out(&self, peers: &Peers) -> bool {
        self.is_damaged
            || peers.of(self.replica()) != Standing::Fit
            || self.plan() == Some(Plan::HandOver)
    }

    fn candidates(&self, peers: &Peers) -> impl Iterator<Item = &Follower> {
        let order = self.wanted.as_ref().map(|wanted| &wanted.voters);
        let order = order.unwrap_or(&self.members.voters).iter();
        let followers = order.filter_map(|&id| self.lead.as_ref()?.follower(id));
        followers.filter(|follower| {
            let is_ready = follower.is_in_sync && follower.lag_ticks == 0 && !follower.is_damaged;
            is_ready
                && self.members.voters.contains(&follower.id)
                && peers.of(follower.id) == Standing::Fit
        })
    }

    fn successor(&self, peers: &Peers) -> Option<ReplicaId> {
        self.candidates(peers).next().map(|follower| follower.id)
    }

    fn preferred(&self, peers: &Peers) -> Option<&Follower> {
        let preferred = *self.wanted.as_ref()?.voters.first()?;
        self.candidates(peers).next().filter(|f| f.id == preferred)
    }

    fn seek_successor(&mut self, peers: &Peers) {
        if self.lead.as_ref().is_none_or(|lead| lead.pause_ticks > 0) {
            return;
        }
        // Groups differ in their patience, so that a node's return does not move them all at once.
        let patience_ticks = BALANCE_TICKS + (self.seed % u64::from(BALANCE_TICKS)) as u32;
        let successor = match self.preferred(peers) {
            _ if self.wants_out(peers) => self.successor(peers),
            Some(f) if peers.balance_leaders && f.sync_ticks >= patience_ticks => Some(f.id),
            _ => None,
        };
        if let Some(successor) = successor {
            self.hand_over(successor);
        }
    }

    fn hand_over(&mut self, to: ReplicaId) {
        let lead = self.lead.as_mut().expect("it leads");
        lead.hand_over.get_or_insert(HandOver { to, ticks: 0 });
    }

    /// Sends what the inputs since the last step have made due.
    pub(super) fn flush_lead(&mut self) {
        let Some(lead) = &mut self.lead else { return };
        let raft = &mut self.node.raft;
        let has_unsent = std::mem::take(&mut lead.has_unsent);
        let commit = raft.raft_log.committed;
        for follower in &mut lead.followers {
            let is_owed = (follower.told.as_mut())
                .is_some_and(|told| std::mem::replace(told, commit) < commit);
            if has_unsent || is_owed {
                raft.send_append(follower.id.0);
            }
        }
        // Its own proposals are answered first, so that none is left in doubt.
        let is_drained = raft.raft_log.applied == raft.raft_log.last_index()
            || lead.hand_over.as_ref().is_some_and(|h| h.ticks >= 2);
        if let Some(hand_over) = lead.hand_over.as_ref().filter(|_| is_drained)
            && raft.lead_transferee.is_none()
        {
            let to = hand_over.to.0;
            self.node.transfer_leader(to);
        }
    }

    /// The followers that wait for applied entries, each once until it is supplied.
    pub(super) fn take_reads(&mut self) -> Vec<Read> {
        let (window, progress) = (self.node.store(), self.node.raft.prs());
        let Some(lead) = self.lead.as_mut().filter(|_| window.missed.take()) else {
            return Vec::new();
        };
        let read = |follower: &mut Follower| {
            let progress = progress.get(follower.id.0)?;
            let is_due = !progress.is_paused() && window.must_read(progress.next_idx);
            (is_due && !std::mem::replace(&mut follower.is_reading, true))
                .then_some((follower.id, LogIndex(progress.next_idx)))
        };
        lead.followers.iter_mut().filter_map(read).collect()
    }

    /// Answers one of a step's reads, with no entries if it failed.
    pub fn supply(&mut self, to: ReplicaId, term: Term, entries: Vec<Entry>) {
        let lead = self.lead.as_mut().filter(|lead| lead.term == term.0);
        let Some(follower) = lead.and_then(|l| l.followers.iter_mut().find(|f| f.id == to)) else {
            return;
        };
        follower.is_reading = false;
        if entries.is_empty() {
            return;
        }
        if entries.iter().any(Entry::is_gap) {
            self.send_sparse(to, entries);
        } else {
            self.node.mut_store().supplied = entries.into_iter().map(to_raft).collect();
            self.node.raft.send_append(to.0);
            self.node.mut_store().supplied = Vec::new();
        }
        // The follower may have room for more.
        self.node.store().missed.set(true);
    }

    fn is_quiet(&self, peers: &Peers) -> bool {
        let (Some(lead), log) = (&self.lead, &self.node.raft.raft_log) else {
            return false;
        };
        let is_at_rest = |follower: &Follower| match follower.is_in_sync {
            true => self.matched(follower.id) == log.last_index(),
            false => peers.of(follower.id) == Standing::Silent,
        };
        let in_sync = self.in_sync().map_or(0, |(_, voters)| voters.count());
        let will_move =
            self.is_leaving(peers) || (peers.balance_leaders && self.preferred(peers).is_some());
        (lead.idle_ticks >= IDLE_TICKS || lead.followers.is_empty())
            && log.applied == log.last_index()
            && lead.followers.iter().all(is_at_rest)
            && in_sync >= self.members.majority()
            && !(lead.is_handing_over() || will_move)
    }

    fn send_to_sleep(&mut self) {
        let lead = self.lead.as_ref().expect("it leads");
        // The tick's own heartbeats would wake the followers again.
        self.node.raft.msgs.clear();
        for follower in lead.followers.iter().filter(|f| f.is_in_sync) {
            let mut heartbeat = self.message(RaftKind::Heartbeat, follower.id);
            (heartbeat.commit, heartbeat.sleep) = (self.node.raft.raft_log.committed, true);
            self.outbox.push(heartbeat);
        }
        self.fall_asleep();
    }
}

fn encode(members: &Members) -> bytes::Bytes {
    pb::Members::from(members).encode_to_vec().into()
}
