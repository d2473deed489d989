//! Compaction: rewriting closed segments without the records that later ones replace.
//!
//! A pass reads the dirty records' keys, as many as fit, and then rewrites the log up to there,
//! oldest first. Each new segment takes the place of one or more old ones in one journal record, so
//! a pass may stop anywhere. A store runs one pass at a time.
//!
//! A pass stops below any open transaction. It drops aborted records and makes committed ones
//! plain, so no marker that it has passed is needed, and each goes when a tombstone would.

mod input;
mod keys;
mod output;
mod rewrite;
mod survey;

use std::ops::Range;

use millrace_proto::batch::Aborted;
use millrace_proto::stored::storage::{self as pb, change::Kind};
use millrace_proto::{Offset, PartitionId};

pub use self::survey::{Compaction, Need};
use super::{Slot, Store};
use crate::disk::Disk;
use crate::error::StorageError;
use crate::log::Applied;
use crate::segment::Segment;

/// How the owner keeps a pass out of its clients' way.
pub trait Pace {
    /// Called after each few microseconds of work.
    async fn breathe(&self);

    /// Called after each read or write. False ends the pass.
    async fn rest(&self, bytes: usize) -> bool;

    /// Says that the dirty records need about this many passes, as their keys do not fit in one.
    fn expect_passes(&self, count: f64);
}

/// The replica as a pass begins.
#[derive(Debug)]
pub struct Pass {
    pub need: Need,
    /// Committed and durable. Only these entries are compacted.
    pub applied: Applied,
    /// Offsets, in order, whose batches stay even if they are emptied.
    pub pinned: Vec<Offset>,
    /// The transactions among the dirty records that were aborted, in order.
    pub aborted: Vec<Aborted>,
    /// Segments are joined only within this time, as old records would not expire beside new ones.
    pub join_ms: i64,
    /// The pass ends before it leaves less of the disk free than this.
    pub spare_bytes: u64,
    pub key_bytes: usize,
    pub seed: (u64, u64),
}

/// Why a pass ended early.
enum Stop {
    /// The log or its segments have gone, the store is closing, or its owner has said so.
    Overtaken,
    NoRoom,
    Failed(StorageError),
}

impl From<StorageError> for Stop {
    fn from(error: StorageError) -> Self {
        Self::Failed(error)
    }
}

struct Job<'a, D: Disk, P> {
    store: &'a Store<D>,
    id: PartitionId,
    incarnation: u64,
    pass: Pass,
    pace: &'a P,
}

impl<D: Disk> Store<D> {
    /// The dirty share of the log, if a pass is due.
    pub fn compaction_due(&self, id: PartitionId, need: Need) -> Option<f64> {
        let (state, now) = (self.0.state.borrow(), self.now());
        let slot = state
            .slot(id)
            .ok()
            .filter(|_| !state.damaged.contains(&id))?;
        let (log, segments) = (&slot.log, slot.segments_to_be(now));
        Some(
            need.due(&segments, log.compacted(), log.commit, now)?
                .dirty_ratio,
        )
    }

    /// How far the log had been compacted `age_ms` ago, and whether it has tombstones below that.
    pub fn compacted_before(&self, id: PartitionId, age_ms: i64) -> Option<(Offset, bool)> {
        self.with_log(id, |log| {
            let end = log.passes.end_at(self.now(), age_ms).max(log.start_offset);
            let mut tombstones = log.segments.iter().filter_map(|s| s.first_tombstone);
            (end, tombstones.any(|first| first < end))
        })
    }

    /// Makes one pass, and returns whether one was due and ran to its end. A failure is logged, and
    /// leaves the log whole.
    pub async fn compact(&self, id: PartitionId, pass: Pass, pace: &impl Pace) -> bool {
        let Ok(incarnation) = self.0.state.borrow().slot(id).map(|slot| slot.incarnation) else {
            return false;
        };
        let job = Job {
            store: self,
            id,
            incarnation,
            pass,
            pace,
        };
        let outcome = job.run().await;
        match &outcome {
            Err(Stop::Failed(error)) => {
                tracing::warn!(partition = %id, "compaction has stopped, and will be tried again: {error}");
            }
            Err(Stop::NoRoom) => {
                tracing::warn!(partition = %id, "the disk has too little room to compact a segment; free some, or lower segment.bytes");
            }
            _ => {}
        }
        outcome.unwrap_or(false)
    }
}

impl<D: Disk, P: Pace> Job<'_, D, P> {
    async fn run(&self) -> Result<bool, Stop> {
        let (store, applied) = (self.store, &self.pass.applied);
        // Recovery must not have to work the replica's state out from what is about to be removed.
        let (first, stored_index) =
            self.with_slot(|s| ((s.log.first_index, s.log.start_offset), s.log.applied.index))?;
        if stored_index < applied.index {
            store.start_at(self.id, first, applied.clone());
        }
        let Some((segments, dirty)) = self.close_segments().await? else {
            return Ok(false);
        };
        let (keys, end) = self.read_keys(&segments, dirty.clone()).await?;
        let mut count = segments.len();
        if end < dirty.end {
            count = segments.partition_point(|s| s.base_offset < end);
            let length = |end: Offset| (end.0 - dirty.start.0) as f64;
            self.pace.expect_passes(length(dirty.end) / length(end));
        }
        self.rewrite(&segments[..count], &keys, dirty.start..end)
            .await?;

        // Other replicas act on what this one says of its passes, so no crash may undo one.
        let (journal, swapped) = (&store.0.journal, store.0.journal.recorded());
        journal
            .written
            .until(|| (journal.durable() >= swapped).then_some(()))
            .await;
        self.with_slot(|slot| {
            let passes = &mut slot.log.passes;
            if end > passes.end() {
                passes.push(end, store.now(), self.pass.need.rules.tombstone_ms);
                journal.record_change(
                    self.id,
                    Kind::Passes(pb::Passes {
                        passes: passes.store(),
                    }),
                );
            }
        })?;
        store.0.state.borrow_mut().stats.compactions += 1;
        Ok(true)
    }

    fn with_slot<T>(&self, change: impl FnOnce(&mut Slot) -> T) -> Result<T, Stop> {
        let mut state = self.store.0.state.borrow_mut();
        let is_open = state.is_open();
        let slot = state.logs.get_mut(&self.id);
        let slot = slot.filter(|slot| is_open && slot.incarnation == self.incarnation);
        slot.map(|slot| change(slot)).ok_or(Stop::Overtaken)
    }

    /// Waits until the log is as `is_met` wants it, which is told whether a write is in flight.
    async fn wait_for(&self, is_met: impl Fn(&Slot, bool) -> bool) -> Result<(), Stop> {
        let check = || {
            let is_writing = self.store.is_writing(self.id);
            let met = self.with_slot(|slot| is_met(slot, is_writing).then_some(()));
            met.transpose()
        };
        self.store.0.unblocked.until(check).await
    }

    /// The segments to rewrite, which take no more writes, and the dirty offsets in them.
    async fn close_segments(&self) -> Result<Option<(Vec<Segment>, Range<Offset>)>, Stop> {
        let applied = self.pass.applied.index;
        self.store.flush_soon(self.id);
        self.wait_for(|slot, _| slot.log.flushed() >= applied)
            .await?;
        let (is_writing, now) = (self.store.is_writing(self.id), self.store.now());
        self.with_slot(|Slot { log, .. }| {
            // The write in flight may be to the newest.
            let applied = applied.min(log.flushed() - u64::from(is_writing && log.flushed().0 > 0));
            let due = self
                .pass
                .need
                .due(&log.segments, log.compacted(), applied, now)?;
            log.segments[due.count - 1].sealed = true;
            Some((log.segments[..due.count].to_vec(), log.compacted()..due.end))
        })
    }
}
