//! Reading a replica's committed batches, with the aborted transactions among them.

use std::ops::Range;

use millrace_proto::batch::{Aborted, Placed};
use millrace_proto::{Offset, PartitionId};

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
}

impl<E: Env> Replicas<E> {
    /// Where a read from `offset` must end.
    fn read_end(&self, id: PartitionId, offset: Offset) -> Result<Offset, PartitionError> {
        let Range { start, end } = self.committed(id)?;
        let is_inside = (start..=end).contains(&offset);
        is_inside
            .then_some(end)
            .ok_or(PartitionError::OffsetOutOfRange)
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

    /// Like [`Self::fetch`], but gives `None` in place of going to the disk.
    pub fn fetch_cached(
        &self,
        id: PartitionId,
        offset: Offset,
        reach: Reach,
        limit: ReadLimit,
    ) -> Result<Option<Fetched>, PartitionError> {
        let end = self.read_end(id, offset)?.min(reach.end);
        let batches = self.store.read_cached(id, offset, end, limit)?;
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
            let end = self.read_end(id, offset)?.min(reach.end);
            let (replica, compacted) = (self.replica_id(id), self.compacted(id));
            let read = self.store.read(id, offset, end, limit).await;
            // The log may have been trimmed or replaced meanwhile.
            if self.replica_id(id) != replica {
                return Err(PartitionError::NotLeader);
            }
            self.read_end(id, offset)?;
            // Otherwise it may have read aborted records that are no longer listed.
            if !reach.lists_aborts || self.compacted(id) == compacted {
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
        Ok(Fetched { batches, aborted })
    }
}
