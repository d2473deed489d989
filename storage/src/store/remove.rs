//! Giving space back. Files go only after the record that disowns them is durable, and what a
//! crash leaves behind is swept up at the next start.

use std::collections::BTreeSet;
use std::collections::btree_map::Entry;
use std::path::Path;

use futures::future::OptionFuture;
use futures::{TryStreamExt, stream};
use millrace_proto::stored::storage::{Remove, change::Kind};
use millrace_proto::{PartitionId, ShardId, Timestamp};

use super::{Store, enqueue};
use crate::Layout;
use crate::disk::Disk;
use crate::error::{Doing, Result};

/// Directories that are looked through together at a start, where there may be thousands.
const SWEEPS: usize = 32;

/// A file goes one step faster for each time this long that it has waited, so removal keeps up.
const PATIENCE_MS: i64 = 30_000;
const MAX_STEPS_AT_ONCE: i64 = 16;

pub(super) struct Garbage {
    since: Timestamp,
    /// The journal record that must be durable first.
    after: u64,
    id: PartitionId,
    incarnation: u64,
    /// One segment, or else the whole directory.
    segment: Option<u64>,
}

impl<D: Disk> Store<D> {
    /// Removes a log and, in the background, its files. Its tokens are never reported.
    pub fn remove(&self, id: PartitionId) {
        if self.with_log(id, |_| ()).is_some() {
            self.0.journal.record_change(id, Kind::Remove(Remove {}));
            self.disown(id);
        }
    }

    /// Forgets a log that the journal's newest record has done away with.
    pub(super) fn disown(&self, id: PartitionId) {
        let mut state = self.0.state.borrow_mut();
        let Some(slot) = state.logs.remove(&id) else {
            return;
        };
        state.stats.damaged_logs_dropped += u64::from(state.damaged.remove(&id));
        state.tokens.retain(|&(_, owner, _)| owner != id);
        state.tail_cache.forget(&slot, slot.cached);
        *state.removing.entry(id).or_default() += 1;
        self.discard(id, slot.incarnation, None);
        self.0.unblocked.raise();
    }

    pub(super) fn discard_segment(&self, id: PartitionId, incarnation: u64, number: u64) {
        self.discard(id, incarnation, Some(number));
    }

    fn discard(&self, id: PartitionId, incarnation: u64, segment: Option<u64>) {
        let garbage = Garbage {
            since: self.now(),
            after: self.0.journal.recorded(),
            id,
            incarnation,
            segment,
        };
        enqueue(&self.0.queues.garbage, garbage);
    }

    pub(super) async fn collect(&self, garbage: Garbage) -> Result<()> {
        let (journal, layout, id) = (&self.0.journal, &self.0.layout, garbage.id);
        let disowned = || (journal.durable() >= garbage.after).then_some(());
        journal.written.until(disowned).await;
        // An open file would keep its space.
        self.0.files.borrow_mut().remove_where(|file| {
            file.incarnation == garbage.incarnation
                && garbage.segment.is_none_or(|only| only == file.number)
        });
        if let Some(number) = garbage.segment {
            let path = layout.segment_path(id, number);
            self.wear_down(&path, garbage.since).await;
            self.remove_file(&path).await?;
            return self.remove_file(&layout.index_path(id, number)).await;
        }

        let idle = || {
            let state = self.0.state.borrow();
            (!state.writing.contains(&id) && state.rewriting != Some(id)).then_some(())
        };
        self.0.unblocked.until(idle).await;
        let dir = layout.partition_dir(id);
        for name in self.0.disk.list(&dir).await.unwrap_or_default() {
            self.wear_down(&dir.join(name), garbage.since).await;
        }
        self.0.disk.remove_dir(&dir).await.doing("remove", &dir)?;
        let mut state = self.0.state.borrow_mut();
        if let Entry::Occupied(mut count) = state.removing.entry(id) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        self.advance(&mut state, id);
        self.0.unblocked.raise();
        Ok(())
    }

    /// Frees a file's space a piece at a time. If that fails, removing the file frees the rest.
    async fn wear_down(&self, path: &Path, since: Timestamp) {
        // A log that has replaced another can flush nothing until that one's files have gone.
        let is_awaited = || {
            let state = self.0.state.borrow();
            state.removing.keys().any(|id| state.logs.contains_key(id))
        };
        let mut left_bytes = u64::MAX;
        while left_bytes > 0 && !is_awaited() {
            let pause = self.0.pauses.next();
            let steps = match pause {
                Some(_) => 1 + self.now().ms_since(since) / PATIENCE_MS,
                None => MAX_STEPS_AT_ONCE,
            };
            OptionFuture::from(pause).await;
            let bytes = steps.clamp(1, MAX_STEPS_AT_ONCE) as u64 * self.0.limits.removal_step_bytes;
            left_bytes = self.0.disk.shrink(path, bytes).await.unwrap_or(0);
        }
    }

    async fn remove_file(&self, path: &Path) -> Result<()> {
        match self.0.disk.remove_file(path).await.doing("remove", path) {
            Err(error) if error.is_not_found() => Ok(()),
            removed => removed,
        }
    }

    /// Removes this shard's directories and files that no log owns. Even a clean stop leaves some,
    /// as it does not wait for removals.
    pub(super) async fn sweep(&self, shard: ShardId) -> Result<()> {
        let (disk, layout) = (&self.0.disk, &self.0.layout);
        let parent = layout.partitions_dir();
        let names = disk.list(&parent).await.doing("list", &parent)?;
        let ids = names.iter().filter_map(|n| Layout::partition_of_dir(n));
        let own = ids.filter(|id| id.shard(layout.shard_count()) == shard);
        let sweep = |id| self.sweep_partition(id);
        stream::iter(own.map(Ok))
            .try_for_each_concurrent(SWEEPS, sweep)
            .await
    }

    async fn sweep_partition(&self, id: PartitionId) -> Result<()> {
        let (disk, dir) = (&self.0.disk, self.0.layout.partition_dir(id));
        let numbers = |log: &crate::Log| log.segments.iter().map(|s| s.number).collect();
        let Some(owned) = self.with_log::<BTreeSet<u64>>(id, numbers) else {
            return disk.remove_dir(&dir).await.doing("remove", &dir);
        };
        for name in disk.list(&dir).await.doing("list", &dir)? {
            let number = Layout::segment_of_file(&name);
            if number.is_some_and(|n| !owned.contains(&n)) {
                self.remove_file(&dir.join(name)).await?;
            }
        }
        Ok(())
    }
}
