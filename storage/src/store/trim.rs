//! Dropping the start of a log.

use millrace_proto::stored::storage::{self as pb, change::Kind};
use millrace_proto::{LogIndex, Offset, PartitionId};

use super::Store;
use crate::disk::Disk;
use crate::log::{Applied, Log};

impl<D: Disk> Store<D> {
    /// Drops what it can of the entries whose records all lie below `start`, and returns the log's
    /// new first index if that is any. A segment goes only whole. `applied` is the replica's
    /// state, which must be committed and durable.
    pub fn trim(&self, id: PartitionId, start: Offset, applied: Applied) -> Option<LogIndex> {
        let is_writing = self.is_writing(id);
        let first = self.with_log(id, |log| first_kept(log, start, applied.index, is_writing));
        let (index, offset) = first??;
        self.start_at(id, (index, offset), applied);
        self.0.state.borrow_mut().stats.trims += 1;
        Some(index)
    }

    /// Drops the entries before this one, if there are any, and stores the replica's state.
    pub(super) fn start_at(
        &self,
        id: PartitionId,
        (index, offset): (LogIndex, Offset),
        applied: Applied,
    ) {
        let state = &mut *self.0.state.borrow_mut();
        let slot = state.logs.get_mut(&id).expect("the log exists");
        let mut trim = pb::Trim {
            index: index.0,
            offset: offset.0,
            applied_index: applied.index.0,
            applied_state: applied.state.clone(),
        };
        self.record_state_parts(id, &mut trim.applied_state);
        self.0.journal.record_change(id, Kind::Trim(trim));
        state.tail_cache.forget(slot, index - 1);
        slot.cached = slot.cached.max(index - 1);
        for number in slot.log.trim(index, offset, applied) {
            self.discard_segment(id, slot.incarnation, number);
        }
        self.0.unblocked.raise();
    }

    /// Whether a segment write is in flight. A trim spares what that builds on, until it is repeated.
    pub fn is_writing(&self, id: PartitionId) -> bool {
        self.0.state.borrow().writing.contains(&id)
    }
}

/// Where the log could start, if that is later than now.
fn first_kept(
    log: &Log,
    start: Offset,
    applied: LogIndex,
    is_writing: bool,
) -> Option<(LogIndex, Offset)> {
    // A write in flight builds on the newest segment and on the tail.
    let closed = &log.segments[..log.segments.len().saturating_sub(is_writing.into())];
    let segments = closed.iter().map(|s| (s.last_index, s.next_offset));
    let tail = log.between(log.flushed(), log.last_index);
    let tail = tail.take_while(|_| !is_writing);
    let ends = segments.chain(tail.map(|stored| (stored.entry.index, stored.next_offset())));
    let dropped = ends.take_while(|&(index, offset)| index <= applied && offset <= start);
    dropped.last().map(|(index, offset)| (index + 1, offset))
}
