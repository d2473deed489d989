//! What a group asks of its owner, and word of what is durable.
//!
//! A leader's entries go to its followers while its own write is in flight. Everything else that
//! promises something waits for the write behind that promise.

use bytes::Bytes;
use millrace_proto::peer::{self, RaftKind};
use millrace_proto::stored::replica as pb;
use millrace_proto::{Entry, LogIndex, Offset, Payload, ReplicaId, Term};
use prost::Message;
use raft::SnapshotStatus;
use raft::eraftpb::{self, Snapshot};

use super::Group;
use super::sparse::is_reset;
use crate::message::{from_raft, to_peer};
use crate::window::Read;

/// Names a write, for [`Group::persisted`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// To be carried out in the order of its fields.
#[derive(Debug)]
pub struct Step {
    /// They lack their partition, and a reset its base.
    pub messages: Vec<peer::Raft>,
    /// Each is to be answered by [`Group::supply`].
    pub reads: Vec<Read>,
    pub reset: Option<Reset>,
    /// To be applied, in order, before the next step. They are durable here.
    pub committed: Vec<Entry>,
    /// Present if the reset, the vote and the entries must be made durable.
    pub write: Option<Ticket>,
    pub term: Term,
    pub vote: Option<ReplicaId>,
    /// They replace the log's entries from the first one's index on.
    pub entries: Vec<Entry>,
}

/// The log is to be dropped, and to go on after this entry from this state.
#[derive(Debug)]
pub struct Reset {
    pub index: LogIndex,
    pub term: Term,
    pub offset: Offset,
    pub state: Bytes,
}

impl Group {
    /// Says that this write and all before it are durable.
    pub fn persisted(&mut self, ticket: Ticket) {
        self.writing.take_if(|newest| *newest <= ticket);
        self.writing_vote.take_if(|newest| *newest <= ticket);
        self.node.on_persist_ready(ticket.0);
        if let Some(taken) = &mut self.taken {
            taken.persisted(ticket);
        }
        while let Some((_, message)) = self.held.pop_front_if(|(after, _)| *after <= ticket) {
            self.outbox.push(message);
        }
    }

    /// The last entry that is on this replica's disk.
    pub fn durable_index(&self) -> LogIndex {
        LogIndex(self.node.raft.raft_log.persisted)
    }

    pub fn poll_step(&mut self) -> Option<Step> {
        self.flush_lead();
        let reads = self.take_reads();
        let has_taken = self.taken.as_ref().is_some_and(|taken| taken.has_durable());
        if !self.node.has_ready() && self.outbox.is_empty() && reads.is_empty() && !has_taken {
            return None;
        }
        let mut ready = self.node.ready();
        let ticket = Ticket(ready.number());
        // A change of the commit index alone is not worth a write.
        let write = ready.must_sync().then_some(ticket);
        self.writing = write.or(self.writing);
        let vote = (self.node.raft.term, self.node.raft.vote);
        if std::mem::replace(&mut self.vote, vote) != vote {
            self.writing_vote = write;
        }
        // A sole voter leads before its term is durable, and must not be heard in it until then.
        self.send_after(self.writing_vote, ready.take_messages());
        self.send_after(self.writing, ready.take_persisted_messages());

        let reset = is_reset(ready.snapshot()).then(|| self.reset(ready.snapshot()));
        let (mut to_write, mut to_apply) = self.step_taken(ticket);
        let entries = ready.take_entries();
        for entry in &entries {
            self.node.mut_store().append(entry.clone());
        }
        let committed = ready.take_committed_entries();
        self.node.advance_append_async(ready);
        if self.writing.is_none() {
            // Raft keeps a note of every step until it hears this.
            self.node.on_persist_ready(ticket.0);
        }
        let taken_count = to_apply.len();
        to_apply.extend(committed.into_iter().map(from_raft));
        to_write.extend(entries.into_iter().map(from_raft));
        match &reset {
            Some(reset) => self.node.raft.raft_log.applied = reset.index.0,
            None => self.apply(&to_apply[taken_count..]),
        }
        Some(Step {
            messages: std::mem::take(&mut self.outbox),
            reads,
            reset,
            committed: to_apply,
            write,
            term: Term(vote.0),
            vote: (vote.1 != 0).then_some(ReplicaId(vote.1)),
            entries: to_write,
        })
    }

    fn send_after(&mut self, write: Option<Ticket>, messages: Vec<eraftpb::Message>) {
        for mut message in messages.into_iter().filter_map(to_peer) {
            message.damaged = self.is_damaged;
            if message.kind() == RaftKind::Reset {
                // If it is lost, the follower refuses the next entries and gets another.
                (self.node).report_snapshot(message.to, SnapshotStatus::Finish);
            }
            // A slow disk must not make a follower look dead.
            match write.filter(|_| message.kind() != RaftKind::HeartbeatReply) {
                Some(write) => self.held.push_back((write, message)),
                None => self.outbox.push(message),
            }
        }
    }

    fn reset(&mut self, snapshot: &Snapshot) -> Reset {
        let metadata = snapshot.get_metadata();
        self.node.mut_store().reset(metadata.index, metadata.term);
        let base = peer::Base::decode(snapshot.data.clone()).expect("it was encoded on arrival");
        let state = pb::State::decode(&base.state[..]).expect("it was checked on arrival");
        self.members = state.members.unwrap_or_default().into();
        (self.is_damaged, self.taken) = (false, None);
        Reset {
            index: LogIndex(metadata.index),
            term: Term(metadata.term),
            offset: Offset(base.offset),
            state: base.state,
        }
    }

    fn apply(&mut self, committed: &[Entry]) {
        let Some(last) = committed.last() else { return };
        let mut is_change = false;
        for entry in committed {
            if let Payload::Membership(members) = &entry.payload {
                self.apply_members(members);
            }
            is_change |= matches!(entry.payload, Payload::Membership(_) | Payload::Noop);
        }
        self.node.advance_apply_to(last.index.0);
        self.node.mut_store().forget_through(last.index);
        if is_change {
            self.change_members();
        }
    }
}
