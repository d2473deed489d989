//! Taking the compacted part of a log to a follower.
//!
//! Raft wants every entry, and one gap may stand for billions. But whatever has a gap in it is
//! committed. So Raft only checks that the follower's log agrees up to such a run, and then moves
//! past it as it would past a snapshot. The owner gets the entries in the usual way, to write and
//! then to apply, and the follower's log is at every moment a whole prefix of the leader's.

use std::collections::VecDeque;

use millrace_proto::peer::{self, RaftKind};
use millrace_proto::{Entry, LogIndex, Payload, ReplicaId};
use raft::GetEntriesContext;
use raft::eraftpb::{MessageType, Snapshot};

use super::{Group, Ticket};
use crate::message::{entry_to_peer, from_peer, from_raft};

/// The entries that Raft has moved past and the owner has yet to apply.
#[derive(Default)]
pub(super) struct Taken {
    /// For the next step.
    unwritten: Vec<Entry>,
    /// To be applied after that step's write.
    unstepped: Vec<Entry>,
    writing: VecDeque<(Ticket, Vec<Entry>)>,
    durable: Vec<Entry>,
}

impl Taken {
    pub fn persisted(&mut self, ticket: Ticket) {
        while let Some((_, entries)) = self.writing.pop_front_if(|(write, _)| *write <= ticket) {
            self.durable.extend(entries);
        }
    }

    pub fn has_durable(&self) -> bool {
        !self.durable.is_empty()
    }
}

/// A real snapshot has the replica's state.
pub(super) fn is_reset(snapshot: &Snapshot) -> bool {
    !snapshot.data.is_empty()
}

impl Group {
    /// Sends the applied ones of these entries, if they are still what the follower needs next.
    pub(super) fn send_sparse(&mut self, to: ReplicaId, entries: Vec<Entry>) {
        let mut message = self.message(RaftKind::Append, to);
        let raft = &mut self.node.raft;
        let Some(progress) = raft.prs().get(to.0).filter(|p| !p.is_paused()) else {
            return;
        };
        let (next, log) = (LogIndex(progress.next_idx), &raft.raft_log);
        let wanted = entries.into_iter().filter_map(|e| e.after(next - 1));
        let entries = Vec::from_iter(wanted.take_while(|e| e.index.0 <= log.applied));
        let is_due = |first: &Entry| first.first_index() == next && next.0 >= log.first_index();
        let Some(last) = entries.last().filter(|_| is_due(&entries[0])) else {
            return raft.send_append(to.0);
        };
        message.index = next.0 - 1;
        message.log_term = log.term(message.index).expect("the log has it");
        (message.commit, message.damaged) = (log.committed, self.is_damaged);
        let progress = raft.mut_prs().get_mut(to.0).expect("it was just found");
        progress.update_state(last.index.0);
        message.entries = entries.into_iter().map(entry_to_peer).collect();
        self.outbox.push(message);
    }

    pub(super) fn take_sparse(&mut self, mut message: peer::Raft, entries: Vec<Entry>) {
        let (term, last) = (message.term, entries[entries.len() - 1].index.0);
        if message.kind() != RaftKind::Append || message.commit < last {
            return;
        }
        // What it has already stays, as it may be one of the copies that committed it.
        let log = &self.node.raft.raft_log;
        let term_of = |index| match entries.partition_point(|entry| entry.index.0 < index) {
            _ if index == message.index => message.log_term,
            at => entries[at].term.0,
        };
        let mut agreed = log.committed.clamp(message.index, last);
        while agreed < last && log.match_term(agreed + 1, term_of(agreed + 1)) {
            agreed += 1;
        }
        (message.index, message.log_term, message.commit) = (agreed, term_of(agreed), agreed);
        let Some(probe) = from_peer(message, Vec::new()) else {
            return;
        };
        let replies = self.node.raft.msgs.len();
        self.node.step(probe).ok();

        let raft = &mut self.node.raft;
        let is_resetting = (raft.r.raft_log.unstable.snapshot.as_ref()).is_some_and(is_reset);
        let may_take = raft.r.term == term && agreed < last && !is_resetting;
        let accepted = raft.msgs.get_mut(replies).filter(|reply| {
            reply.msg_type == MessageType::MsgAppendResponse
                && !reply.reject
                && reply.index == agreed
        });
        if let Some(reply) = accepted.filter(|_| may_take) {
            (reply.index, reply.commit) = (last, last);
            let new = entries
                .into_iter()
                .filter_map(|e| e.after(LogIndex(agreed)));
            self.move_past(new);
        }
    }

    /// `new` follows the committed entries.
    fn move_past(&mut self, new: impl Iterator<Item = Entry>) {
        let log = &mut self.node.raft.raft_log;
        let context = GetEntriesContext::empty(false);
        let unapplied = log.slice(log.applied + 1, log.committed + 1, None, context);
        let unapplied = unapplied.expect("unapplied entries are in memory");
        let first_unwritten = log.unstable.offset.min(log.committed + 1);
        let entries = Vec::from_iter(unapplied.into_iter().map(from_raft).chain(new));

        let (last, mut snapshot) = (&entries[entries.len() - 1], Snapshot::default());
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = (last.index.0, last.term.0);
        log.restore(snapshot);
        log.applied = last.index.0;
        log.store.skip(&entries);
        for entry in &entries {
            if let Payload::Membership(members) = &entry.payload {
                self.apply_members(members);
            }
        }
        let taken = self.taken.get_or_insert_default();
        let unwritten = entries.iter().filter(|e| e.index.0 >= first_unwritten);
        taken.unwritten.extend(unwritten.cloned());
        taken.unstepped.extend(entries);
    }

    /// The taken entries that the step with this ticket writes, and those that it applies.
    pub(super) fn step_taken(&mut self, ticket: Ticket) -> (Vec<Entry>, Vec<Entry>) {
        let Some(mut taken) = self.taken.take() else {
            return Default::default();
        };
        if !taken.unstepped.is_empty() {
            let entries = std::mem::take(&mut taken.unstepped);
            taken.writing.push_back((ticket, entries));
        }
        let due = (
            std::mem::take(&mut taken.unwritten),
            std::mem::take(&mut taken.durable),
        );
        self.taken = (!taken.writing.is_empty()).then_some(taken);
        due
    }
}
