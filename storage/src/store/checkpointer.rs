//! Checkpoints, which free journal files and bound the work of recovery.
//!
//! Each log's entries must leave the old journal files: long tails by a flush, and short ones and
//! uncommitted entries by riding in the checkpoint itself. So thousands of slow partitions cost one
//! sequential write, and a partition that cannot commit pins nothing. A checkpoint never waits for
//! the journal, which may itself be waiting for a free file.

use std::cmp::Reverse;
use std::pin::pin;

use futures::StreamExt;
use millrace_proto::PartitionId;
use millrace_proto::stored::storage as pb;

use super::flush::Reason;
use super::{Phase, Slot, Store};
use crate::checkpoint;
use crate::disk::Disk;
use crate::error::Result;
use crate::signal::yield_now;

/// Flushes in flight for a checkpoint, which must end before the other half of the journal fills.
const FLUSHES: usize = 4;
/// Encoding this many quiet logs takes about a tenth of a millisecond.
const LOGS_PER_TURN: usize = 64;

impl<D: Disk> Store<D> {
    pub(super) async fn checkpoint_until_sealed(&self) -> Result<()> {
        let (journal, limits) = (&self.0.journal, &self.0.limits);
        // Recovery may have brought back a whole journal's worth of tails.
        let mut overdue = self.unflushed_bytes() > limits.journal_file_bytes + limits.carry_bytes;
        loop {
            let due = || {
                let state = self.0.state.borrow();
                let due = overdue
                    || !state.is_open()
                    || journal.files.needs_checkpoint()
                    || state.direct_bytes_since_checkpoint >= limits.checkpoint_direct_bytes;
                due.then(|| state.is_open())
            };
            if !journal.files.changed.until(due).await {
                self.checkpoint(None).await?;
                self.0.state.borrow_mut().phase = Phase::Sealed;
                self.0.ended.raise();
                return Ok(());
            }
            let replay_from = journal.end();
            let checkpoint = async || self.checkpoint(Some(replay_from)).await;
            self.0.space.until_room(checkpoint).await?;
            journal.files.release(replay_from.generation);
            overdue = false;
        }
    }

    fn unflushed_bytes(&self) -> usize {
        let state = self.0.state.borrow();
        state.logs.values().map(|s| s.log.unflushed_bytes).sum()
    }

    async fn checkpoint(&self, replay_from: Option<pb::JournalPosition>) -> Result<()> {
        self.0.state.borrow_mut().direct_bytes_since_checkpoint = 0;
        let logs = self.choose_flushes();
        let mut writer = checkpoint::begin(&self.0.disk, &self.0.shard_dir, replay_from).await?;
        let paced = futures::stream::iter(logs).then(async |(id, flush)| {
            let is_urgent = replay_from.is_none() || self.0.journal.files.is_running_out();
            self.0.pauses.take_unless(is_urgent || !flush).await;
            (id, flush)
        });
        // A log is taken right after its flush, before it has gathered a new tail.
        let flushed = paced.map(async |(id, flush)| {
            if flush {
                self.flush_committed(id).await?;
            }
            Ok(self.snapshot(id))
        });
        let mut snapshots = pin!(flushed.buffer_unordered(FLUSHES).enumerate());
        // The flushes in flight must run to their end, even if the checkpoint cannot.
        let mut pushed = Ok(());
        while let Some((count, snapshot)) = snapshots.next().await {
            let snapshot: Result<_> = snapshot;
            if let (Some(log), Ok(())) = (snapshot?, &pushed) {
                pushed = writer.push(&log).await;
            }
            if count % LOGS_PER_TURN == 0 {
                yield_now().await;
            }
        }
        pushed?;
        writer.finish().await?;
        self.0.state.borrow_mut().stats.checkpoints += 1;
        Ok(())
    }

    /// Every log, and whether to flush it. The shortest tails are carried while the budget lasts.
    fn choose_flushes(&self) -> Vec<(PartitionId, bool)> {
        let (state, limits) = (self.0.state.borrow(), &self.0.limits);
        let tails = state.logs.values().map(|s| &s.log);
        let mut tails: Vec<_> = tails.map(|log| (log.unflushed_bytes, log.id)).collect();
        tails.sort_unstable_by_key(|&tail| Reverse(tail));
        let mut left_bytes: usize = tails.iter().map(|(bytes, _)| bytes).sum();
        let choose = |(bytes, id)| {
            let flush = bytes > limits.carry_each_bytes || left_bytes > limits.carry_bytes;
            left_bytes -= bytes;
            (id, flush)
        };
        tails.into_iter().map(choose).collect()
    }

    /// Flushes all that is committed now, however far behind flushing is. Carrying that instead
    /// would free the journal and let memory grow without bound.
    async fn flush_committed(&self, id: PartitionId) -> Result<()> {
        let Some(target) = self.with_log(id, |log| log.commit) else {
            return Ok(());
        };
        let may_write = || {
            let state = self.0.state.borrow();
            let is_behind = |s: &&Slot| s.log.flushed() < target.min(s.log.storable_commit());
            match state.slot(id).ok().filter(is_behind) {
                Some(slot) if state.is_open() => {
                    (!slot.direct && !state.is_blocked(id)).then_some(true)
                }
                _ => Some(false),
            }
        };
        while self.0.unblocked.until(may_write).await {
            self.write_segment(id, Reason::Checkpoint).await?;
        }
        Ok(())
    }

    fn snapshot(&self, id: PartitionId) -> Option<pb::Log> {
        let mut state = self.0.state.borrow_mut();
        let log = &mut state.logs.get_mut(&id)?.log;
        if let Some(source) = &*self.0.applied_source.borrow()
            && let Some(applied) = source(id, log.applied.index)
        {
            let is_stored = applied.index <= log.storable_commit();
            assert!(is_stored, "only stored, committed entries are applied");
            log.applied = applied;
        }
        Some(log.store(self.0.journal.recorded()))
    }
}
