//! One replica's log as it stands in memory. Nothing here does I/O.
//!
//! Entries up to `flushed` are in segments. The tail holds a run of entries that ends at the last
//! one, and has all that are unflushed or uncommitted; what it has besides is cache. The live store
//! and recovery change a log through the same methods.

pub(crate) mod codec;
mod passes;

use std::collections::VecDeque;

use bytes::Bytes;
use millrace_proto::{LogIndex, Offset, PartitionId, ReplicaId, Term};

pub(crate) use self::passes::Passes;
use crate::frame::Stored;
use crate::segment::Segment;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Vote {
    pub term: Term,
    pub replica: Option<ReplicaId>,
}

/// The replica's state after the entries up to `index`. Storage keeps it and does not look inside.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Applied {
    pub index: LogIndex,
    pub state: Bytes,
}

/// The first entry of a term.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TermStart {
    pub term: Term,
    pub index: LogIndex,
    pub offset: Offset,
}

/// What stands in for the entries before a log's first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Base {
    /// Its index is that of the last of those entries.
    pub applied: Applied,
    pub term: Term,
    /// Where the first entry stands.
    pub offset: Offset,
}

/// A durable write to a segment.
#[derive(Clone, Debug)]
pub(crate) struct Extent {
    /// The segment afterwards, with only the points that the write added.
    pub segment: Segment,
    pub terms: Vec<TermStart>,
}

#[derive(Debug)]
pub struct Log {
    pub id: PartitionId,
    pub replica: ReplicaId,
    pub vote: Vote,
    /// Stored along with other records only, so after a restart it may be behind.
    pub commit: LogIndex,
    /// As of the last checkpoint or trim.
    pub applied: Applied,
    pub first_index: LogIndex,
    pub start_offset: Offset,
    pub last_index: LogIndex,
    pub next_offset: Offset,
    pub terms: Vec<TermStart>,
    pub(crate) segments: Vec<Segment>,
    pub(crate) next_segment: u64,
    pub(crate) tail: VecDeque<Stored>,
    /// After this one, each entry of the tail takes one index.
    last_gap: LogIndex,
    pub(crate) passes: Passes,
    /// The size of the frames that no segment has yet.
    pub(crate) unflushed_bytes: usize,
    /// Entries after this one are waiting for a direct write, and the journal knows nothing of them.
    pub(crate) journalled: LogIndex,
}

impl Log {
    pub(crate) fn new(id: PartitionId, replica: ReplicaId, state: Bytes) -> Self {
        Self {
            id,
            replica,
            vote: Vote::default(),
            commit: LogIndex(0),
            applied: Applied {
                index: LogIndex(0),
                state,
            },
            first_index: LogIndex(1),
            start_offset: Offset(0),
            last_index: LogIndex(0),
            next_offset: Offset(0),
            terms: Vec::new(),
            segments: Vec::new(),
            next_segment: 1,
            tail: VecDeque::new(),
            last_gap: LogIndex(0),
            passes: Passes::default(),
            unflushed_bytes: 0,
            journalled: LogIndex(0),
        }
    }

    /// An empty log that goes on from `base`.
    pub(crate) fn after(id: PartitionId, replica: ReplicaId, vote: Vote, base: Base) -> Self {
        let (index, offset, term) = (base.applied.index, base.offset, base.term);
        Self {
            vote,
            commit: index,
            applied: base.applied,
            first_index: index + 1,
            start_offset: offset,
            last_index: index,
            next_offset: offset,
            terms: vec![TermStart {
                term,
                index,
                offset,
            }],
            journalled: index,
            ..Self::new(id, replica, Bytes::new())
        }
    }

    pub fn term_at(&self, index: LogIndex) -> Option<Term> {
        let after = self.terms.partition_point(|start| start.index <= index);
        let start = self.terms[..after].last()?;
        (index <= self.last_index).then_some(start.term)
    }

    /// The size of its segments, and of the frames that no segment has yet.
    pub fn size_bytes(&self) -> u64 {
        let flushed_bytes: u64 = self.segments.iter().map(|s| s.durable_bytes).sum();
        flushed_bytes + self.unflushed_bytes as u64
    }

    /// What no segment has yet.
    pub fn unflushed_bytes(&self) -> usize {
        self.unflushed_bytes
    }

    pub(crate) fn flushed(&self) -> LogIndex {
        let newest = self.segments.last();
        newest.map_or(self.first_index - 1, |segment| segment.last_index)
    }

    /// The commit index as it may be stored: never ahead of the entries.
    pub(crate) fn storable_commit(&self) -> LogIndex {
        self.commit.min(self.journalled)
    }

    /// The index just before the tail's first entry.
    pub(crate) fn before_tail(&self) -> LogIndex {
        match self.last_index - self.tail.len() as u64 {
            index if index >= self.last_gap => index,
            _ => self.tail[0].entry.first_index() - 1,
        }
    }

    /// How many of the tail's entries end at or before `index`.
    fn count_through(&self, index: LogIndex) -> usize {
        match index >= self.last_gap {
            true => (self.tail.len()).saturating_sub((self.last_index.0 - index.0) as usize),
            false => self.tail.partition_point(|s| s.entry.index <= index),
        }
    }

    /// The entries after `after` and up to `through`, which must be in the tail.
    pub(crate) fn between(
        &self,
        after: LogIndex,
        through: LogIndex,
    ) -> impl Iterator<Item = &Stored> + Clone {
        assert!(after >= self.before_tail(), "the tail has them");
        (self.tail).range(self.count_through(after)..self.count_through(through.max(after)))
    }

    pub(crate) fn frame_bytes_between(&self, after: LogIndex, through: LogIndex) -> usize {
        self.between(after, through).map(Stored::frame_bytes).sum()
    }

    pub(crate) fn is_next(&self, stored: &Stored) -> bool {
        (stored.entry.first_index(), stored.offset) == (self.last_index + 1, self.next_offset)
    }

    pub(crate) fn push(&mut self, stored: Stored) {
        assert!(self.is_next(&stored), "an entry follows the last");
        self.note_term(TermStart {
            term: stored.entry.term,
            index: stored.entry.first_index(),
            offset: stored.offset,
        });
        // Whatever stores a gap must say that it is committed, as Raft could not take it back in.
        if stored.entry.is_gap() {
            (self.last_gap, self.commit) =
                (stored.entry.index, self.commit.max(stored.entry.index));
        }
        self.last_index = stored.entry.index;
        self.next_offset = stored.next_offset();
        self.unflushed_bytes += stored.frame_bytes();
        self.tail.push_back(stored);
    }

    fn note_term(&mut self, start: TermStart) {
        if self.terms.last().is_none_or(|last| last.term < start.term) {
            self.terms.push(start);
        }
    }

    /// Drops the entries from `index` on, which stands at `offset`. A segment that the cut falls
    /// in is sealed there. Returns the numbers of the segments that are gone altogether.
    pub(crate) fn truncate(&mut self, index: LogIndex, offset: Offset) -> Vec<u64> {
        assert!(index > self.commit, "a committed entry is never dropped");
        self.tail.truncate(self.count_through(index - 1));
        self.terms.retain(|start| start.index < index);
        self.last_index = index - 1;
        self.next_offset = offset;
        self.journalled = self.journalled.min(self.last_index);

        let whole = self.segments.partition_point(|s| s.first_index < index);
        let gone = self.segments.drain(whole..).map(|s| s.number).collect();
        if let Some(cut) = self.segments.last_mut().filter(|s| s.last_index >= index) {
            cut.last_index = index - 1;
            cut.next_offset = offset;
            cut.sealed = true;
        }
        self.unflushed_bytes = self.frame_bytes_between(self.flushed(), self.last_index);
        gone
    }

    /// Drops the entries before `index`, which stands at `offset` and starts a segment or is in
    /// none. Returns the numbers of the segments that are gone.
    pub(crate) fn trim(&mut self, index: LogIndex, offset: Offset, applied: Applied) -> Vec<u64> {
        assert!(index - 1 <= applied.index, "only applied entries go");
        let whole = self.segments.partition_point(|s| s.last_index < index);
        let gone = self.segments.drain(..whole).map(|s| s.number).collect();
        self.evict(index - 1);
        // Raft needs the term of the entry before the first.
        let begun = self.terms.partition_point(|start| start.index < index);
        self.terms.drain(..begun.saturating_sub(1));
        (self.first_index, self.start_offset) = (index, offset);
        self.commit = self.commit.max(applied.index);
        self.applied = applied;
        self.unflushed_bytes = self.frame_bytes_between(self.flushed(), self.last_index);
        gone
    }

    /// Takes note of a segment write. In recovery, it may bring entries that the tail never had.
    pub(crate) fn extend(&mut self, extent: Extent) {
        let Extent { mut segment, terms } = extent;
        let known = segment.last_index.min(self.last_index);
        self.unflushed_bytes -= self.frame_bytes_between(self.flushed(), known);
        if segment.last_index > self.last_index {
            self.tail.clear();
            self.last_index = segment.last_index;
            self.next_offset = segment.next_offset;
        }
        self.journalled = self.journalled.max(segment.last_index);
        terms.into_iter().for_each(|start| self.note_term(start));

        self.next_segment = self.next_segment.max(segment.number + 1);
        match self.segments.last_mut() {
            Some(newest) if newest.number == segment.number => {
                newest.points.append(&mut segment.points);
                segment.points = std::mem::take(&mut newest.points);
                *newest = segment;
            }
            older => {
                if let Some(older) = older {
                    older.sealed = true;
                    older.points = Vec::new();
                }
                self.segments.push(segment);
            }
        }
    }

    /// A number that no other segment of the log has had.
    pub(crate) fn take_number(&mut self) -> u64 {
        self.next_segment += 1;
        self.next_segment - 1
    }

    /// Puts a compacted segment in place of those with the same entries, and returns their numbers.
    pub(crate) fn swap(&mut self, new: Segment) -> Vec<u64> {
        let start = (self.segments).partition_point(|s| s.first_index < new.first_index);
        let end = (self.segments).partition_point(|s| s.last_index <= new.last_index);
        let old = &self.segments[start..end];
        let range = (old[0].first_index, old[old.len() - 1].last_index);
        assert_eq!(
            range,
            (new.first_index, new.last_index),
            "it has just their entries"
        );
        self.next_segment = self.next_segment.max(new.number + 1);
        self.evict(new.last_index);
        let gone = self.segments.splice(start..end, [new]);
        gone.map(|segment| segment.number).collect()
    }

    /// Every record below this that a later one below this replaces is gone.
    pub fn compacted(&self) -> Offset {
        self.passes.end().max(self.start_offset)
    }

    /// Forgets the tail's entries up to `through`, and returns the memory that they held.
    pub(crate) fn evict(&mut self, through: LogIndex) -> usize {
        let count = self.count_through(through);
        let freed_bytes = self.tail.drain(..count).map(|s| s.memory_bytes()).sum();
        if self.tail.len() < self.tail.capacity() / 4 {
            self.tail.shrink_to(2 * self.tail.len());
        }
        freed_bytes
    }
}
