//! Changing a log, and choosing each entry's way to the disk.
//!
//! Small appends are copied into the journal. A large one waits for a direct write to its segment,
//! and then the journal gets only a reference. A log's entries reach the journal in order either
//! way, and its tokens are reported in order.

use std::task::{Context, Poll};

use bytes::Bytes;
use millrace_proto::stored::storage::change::Kind;
use millrace_proto::stored::storage::{self as pb};
use millrace_proto::{Entry, LogIndex, PartitionId, ReplicaId};

use super::{Slot, State, Store, enqueue};
use crate::disk::Disk;
use crate::frame::Stored;
use crate::log::{Base, Log, Vote};

/// What Raft wants made durable.
#[derive(Debug, Default)]
pub struct Append {
    pub vote: Option<Vote>,
    /// They follow each other. Entries of the log from the first one's index on are dropped.
    pub entries: Vec<Entry>,
    /// The caller's own number, which comes back once this and all that was before it is durable.
    pub token: u64,
}

impl<D: Disk> Store<D> {
    /// Starts an empty log with the replica's first state, in place of any that the partition has.
    /// It is durable with its first append.
    pub fn create(&self, id: PartitionId, replica: ReplicaId, state: Bytes) {
        self.replace(Log::new(id, replica, state));
    }

    /// The same for a log that goes on from `base`, in that one's term.
    pub fn create_after(&self, id: PartitionId, replica: ReplicaId, base: Base) {
        let vote = Vote {
            term: base.term,
            replica: None,
        };
        self.replace(Log::after(id, replica, vote, base));
    }

    /// Drops all of a log's entries, so that it goes on from `base`. Its replica and vote stay. It
    /// is durable with the next append, and earlier tokens are never reported.
    pub fn reset(&self, id: PartitionId, base: Base) {
        let log = self.with_log(id, |old| Log::after(id, old.replica, old.vote, base));
        let rolling = self.0.state.borrow().logs[&id].rolling;
        self.replace(log.expect("the log exists"));
        self.set_rolling(id, rolling);
        self.0.state.borrow_mut().stats.resets += 1;
    }

    /// One record does it, so no crash leaves the partition with neither log.
    fn replace(&self, log: Log) {
        let mut stored = log.store(0);
        self.record_state_parts(log.id, &mut stored.applied_state);
        self.0.journal.record_change(log.id, Kind::Create(stored));
        self.disown(log.id);
        self.0.state.borrow_mut().insert(log);
    }

    /// Journals all of a state but its last part, as the whole may not fit in a journal file.
    pub(super) fn record_state_parts(&self, id: PartitionId, state: &mut Bytes) {
        while state.len() > self.0.limits.direct_bytes {
            let part = state.split_to(self.0.limits.direct_bytes);
            self.0.journal.record_change(id, Kind::StatePart(part));
        }
    }

    pub fn append(&self, id: PartitionId, append: Append) {
        let mut state = self.0.state.borrow_mut();
        state.stats.gaps_appended += append.entries.iter().filter(|e| e.is_gap()).count() as u64;
        let slot = state.logs.get_mut(&id).expect("the log exists");
        if let Some(vote) = append.vote.filter(|&vote| vote != slot.log.vote) {
            slot.log.vote = vote;
            self.0.journal.record_change(id, Kind::Vote(vote.into()));
        }
        for entry in append.entries {
            if entry.first_index() <= slot.log.last_index {
                self.truncate(slot, entry.first_index());
            }
            let offset = slot.log.next_offset;
            slot.log.push(Stored { offset, entry });
        }
        slot.waiting.push_back((append.token, slot.log.last_index));
        self.advance(&mut state, id);
    }

    fn truncate(&self, slot: &mut Slot, index: LogIndex) {
        let log = &mut slot.log;
        assert!(index > log.commit, "a committed entry is never dropped");
        let first_dropped = log.between(index - 1, index).next();
        let offset = first_dropped.expect("it is in the tail").offset;
        if index <= log.journalled {
            let cut = pb::Truncate {
                index: index.0,
                offset: offset.0,
            };
            self.0.journal.record_change(log.id, Kind::Truncate(cut));
        }
        for number in log.truncate(index, offset) {
            self.discard_segment(log.id, slot.incarnation, number);
        }
        slot.cuts += 1;
        for (_, through) in &mut slot.waiting {
            *through = log.last_index.min(*through);
        }
    }

    /// Says that the entries up to `index` are committed, so that they may be flushed and evicted.
    pub fn commit(&self, id: PartitionId, index: LogIndex) {
        let mut state = self.0.state.borrow_mut();
        let log = &mut state.logs.get_mut(&id).expect("the log exists").log;
        assert!(index <= log.last_index, "only entries that exist commit");
        log.commit = log.commit.max(index);
        self.advance(&mut state, id);
    }

    /// Takes the log's next steps, after anything about it has changed.
    pub(super) fn advance(&self, state: &mut State, id: PartitionId) {
        let (journal, limits) = (&self.0.journal, &self.0.limits);
        let is_blocked = state.is_blocked(id);
        let Some(slot) = state.logs.get_mut(&id) else {
            return;
        };
        let log = &mut slot.log;
        if !slot.direct && log.journalled < log.last_index {
            let (after, through) = (log.journalled, log.last_index);
            let bytes = log.frame_bytes_between(after, through);
            if bytes < limits.direct_bytes {
                log.journalled = through;
                let commit = log.storable_commit();
                journal.record_entries(id, commit, log.between(after, through), bytes);
            } else if !is_blocked {
                slot.direct = true;
                enqueue(&self.0.queues.direct, id);
            }
        }
        while let Some((token, _)) = slot.waiting.pop_front_if(|(_, at)| *at <= log.journalled) {
            state.tokens.push_back((journal.recorded(), id, token));
            if journal.recorded() == journal.durable() {
                journal.written.raise();
            }
        }
        let flush_due = (log.unflushed_bytes >= limits.flush_bytes
            || log.flushed() < slot.flush_to)
            && log.journalled == log.last_index
            && log.commit > log.flushed();
        if flush_due && !slot.flush_queued && !is_blocked {
            slot.flush_queued = true;
            enqueue(&self.0.queues.flush, id);
        }
        state.cache_settled(id, limits.tail_cache_bytes);
    }

    /// Moves the tokens of appends that have become durable into `durable`, or waits for some.
    pub fn poll_durable(
        &self,
        cx: &Context<'_>,
        durable: &mut Vec<(PartitionId, u64)>,
    ) -> Poll<()> {
        let mut state = self.0.state.borrow_mut();
        let through = self.0.journal.durable();
        let count = state.tokens.partition_point(|token| token.0 <= through);
        if count == 0 || !state.is_open() {
            self.0.journal.written.register(cx);
            return Poll::Pending;
        }
        let tokens = state.tokens.drain(..count);
        durable.extend(tokens.map(|(_, id, token)| (id, token)));
        Poll::Ready(())
    }
}
