//! Whether a log is due for compaction, and how far a pass may go.

use millrace_proto::{LogIndex, Offset, Timestamp};

use crate::segment::Segment;

/// A topic's rules.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Compaction {
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
    pub min_dirty_ratio: f64,
    pub tombstone_ms: i64,
}

/// What is asked of one replica's log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Need {
    pub rules: Compaction,
    /// Tombstones below this may go.
    pub horizon: Offset,
    /// Every transaction with a record below this has ended. A pass goes no further.
    pub settled: Offset,
    /// Another replica's tombstones wait until this one is compacted up to here.
    pub awaited: Offset,
}

/// A pass that is due.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Due {
    /// It rewrites this many segments.
    pub count: usize,
    /// The records from the last pass's end up to here replace earlier ones.
    pub end: Offset,
    pub dirty_ratio: f64,
}

impl Need {
    /// The newest segment is left alone unless it is sealed, or cannot wait.
    pub(super) fn due(
        &self,
        segments: &[Segment],
        clean: Offset,
        applied: LogIndex,
        now: Timestamp,
    ) -> Option<Due> {
        let Compaction {
            min_lag_ms,
            max_lag_ms,
            min_dirty_ratio,
            ..
        } = self.rules;
        let is_dirty = |s: &Segment| s.next_offset > clean && self.settled > clean;
        let is_overdue =
            |s: &Segment| is_dirty(s) && s.begun.is_set() && now.ms_since(s.begun) > max_lag_ms;
        let is_awaited = |s: &Segment| is_dirty(s) && s.base_offset.max(clean) < self.awaited;
        let is_young =
            |s: &Segment| is_dirty(s) && min_lag_ms > 0 && now.ms_since(s.latest()) < min_lag_ms;
        let is_open = |s: &Segment| !(s.sealed || is_overdue(s) || is_awaited(s));

        let closed = match segments.split_last()? {
            (newest, older) if is_open(newest) => older,
            _ => segments,
        };
        let is_ready =
            |s: &&Segment| s.last_index <= applied && s.base_offset <= self.settled && !is_young(s);
        let ready = &closed[..closed.iter().take_while(is_ready).count()];
        let dirty = &ready[ready.partition_point(|s| !is_dirty(s))..];
        let size = |segments: &[Segment]| segments.iter().map(|s| s.durable_bytes).sum::<u64>();
        let dirty_ratio = size(dirty) as f64 / size(ready).max(1) as f64;

        let (last, end) = if dirty_ratio > min_dirty_ratio || dirty.iter().any(is_overdue) {
            (ready.len() - 1, ready[ready.len() - 1].next_offset)
        } else if let Some(last) = ready.iter().rposition(is_awaited) {
            // Going further would make the other replica follow in its turn, without end.
            (last, ready[last].next_offset.min(self.awaited))
        } else {
            (ready.iter().rposition(|s| self.frees_tombstone(s))?, clean)
        };
        Some(Due {
            count: last + 1,
            end: end.min(self.settled.max(clean)),
            dirty_ratio,
        })
    }

    pub(super) fn frees_tombstone(&self, segment: &Segment) -> bool {
        (segment.first_tombstone).is_some_and(|first| first < self.horizon)
    }
}
