//! Reading a replica's committed batches, with the aborted transactions among them.

use millrace_proto::batch::{Aborted, Placed};
use millrace_proto::{Offset, PartitionId};

use super::tier::Lack;
use super::{PartitionError, ReadLimit, Replicas};
use crate::env::{Env, PlantedBug};

/// How far a consumer may read.
#[derive(Clone, Copy, Debug)]
pub struct Reach {
    pub end: Offset,
    /// If so, `end` must be stable.
    pub lists_aborts: bool,
}

#[derive(Debug, Default)]
pub struct Fetched {
    pub batches: Vec<Placed>,
    /// In the order of their first offsets.
    pub aborted: Vec<Aborted>,
    /// They are on their way from the remote store, and the partition's watchers will hear of them.
    pub is_loading: bool,
}

impl Fetched {
    /// Copies a short read out of its chunk, as a reply is charged only for its own bytes.
    pub fn detached(mut self, chunk_bytes: usize) -> Self {
        let sizes = self.batches.iter().map(|placed| placed.batch.size());
        if sizes.sum::<usize>() < chunk_bytes / 2 {
            for placed in &mut self.batches {
                placed.batch = placed.batch.copy_to(placed.offset, placed.epoch);
            }
        }
        self
    }
}

impl<E: Env> Replicas<E> {
    /// How far a read from `offset` may go, and whether it is one from the remote store.
    fn plan_read(
        &self,
        id: PartitionId,
        offset: Offset,
        reach: Reach,
    ) -> Result<(Reach, bool), PartitionError> {
        let mut table = self.table.borrow_mut();
        let state = &table.slot(id)?.replica.state;
        if !(state.log_start..=state.high_watermark).contains(&offset) {
            return Err(PartitionError::OffsetOutOfRange);
        }
        let end = state.high_watermark.min(reach.end);
        Ok((Reach { end, ..reach }, offset < state.tier.local_start))
    }

    /// Whole batches from the one that holds `offset` on. If it is dropped, what it began to load
    /// is there for the next read.
    pub async fn read(
        &self,
        id: PartitionId,
        offset: Offset,
        limit: ReadLimit,
    ) -> Result<Vec<Placed>, PartitionError> {
        let reach = Reach {
            end: Offset(i64::MAX),
            lists_aborts: false,
        };
        Ok(self.fetch(id, offset, reach, limit).await?.batches)
    }

    /// Like [`Self::fetch`], but gives `None` in place of going to the disk, and never waits for the remote store.
    pub fn fetch_cached(
        &self,
        id: PartitionId,
        offset: Offset,
        reach: Reach,
        limit: ReadLimit,
    ) -> Result<Option<Fetched>, PartitionError> {
        let (reach, is_remote) = self.plan_read(id, offset, reach)?;
        if is_remote {
            return match self.fetch_remote(id, offset, reach, limit) {
                Ok(fetched) => Ok(Some(fetched)),
                Err(Lack::Loading(_)) => Ok(Some(Fetched {
                    is_loading: true,
                    ..Fetched::default()
                })),
                Err(Lack::Failed(error)) => Err(error),
            };
        }
        let batches = self.store.read_cached(id, offset, reach.end, limit)?;
        (batches.map(|batches| self.with_aborts(id, offset, reach, batches))).transpose()
    }

    /// Like [`Self::read`], within a consumer's reach.
    pub async fn fetch(
        &self,
        id: PartitionId,
        offset: Offset,
        reach: Reach,
        limit: ReadLimit,
    ) -> Result<Fetched, PartitionError> {
        loop {
            let (reach, is_remote) = self.plan_read(id, offset, reach)?;
            if is_remote {
                let ask = || {
                    self.plan_read(id, offset, reach)?;
                    self.fetch_remote(id, offset, reach, limit)
                };
                return self.until_loaded(ask).await;
            }
            let (replica, compacted) = (self.replica_id(id), self.compacted(id));
            let read = self.store.read(id, offset, reach.end, limit).await;
            // The log may have been trimmed or replaced meanwhile.
            if self.replica_id(id) != replica {
                return Err(PartitionError::NotLeader);
            }
            let (_, has_left) = self.plan_read(id, offset, reach)?;
            // Otherwise it may have read aborted records that are no longer listed.
            if !has_left && (!reach.lists_aborts || self.compacted(id) == compacted) {
                return self.with_aborts(id, offset, reach, read?);
            }
        }
    }

    /// No aborted record is left below this, and their markers may have gone too.
    pub(super) fn compacted(&self, id: PartitionId) -> Offset {
        let compacted = self.store.with_log(id, |log| log.compacted());
        compacted.unwrap_or(Offset(0))
    }

    fn with_aborts(
        &self,
        id: PartitionId,
        offset: Offset,
        reach: Reach,
        batches: Vec<Placed>,
    ) -> Result<Fetched, PartitionError> {
        let mut aborted = Vec::new();
        if let Some(last) = batches.last().filter(|_| reach.lists_aborts)
            && !self.env.has_bug(PlantedBug::HideAborts)
        {
            let range = offset.max(self.compacted(id))..last.next_offset();
            let mut table = self.table.borrow_mut();
            aborted = table.slot(id)?.replica.state.transactions.aborted_in(range);
            aborted.sort_unstable_by_key(|aborted| aborted.first);
        }
        Ok(Fetched {
            batches,
            aborted,
            is_loading: false,
        })
    }
}
