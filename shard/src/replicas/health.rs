//! What the node must know of a shard's replicas and disk, to act on it.

use std::cell::Cell;
use std::time::Duration;

use millrace_proto::{Instant, PartitionId, ReplicaId};

use super::Replicas;
use crate::env::Env;

/// A journal write that takes this long is not just slow.
const STALL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct DiskState {
    is_nearly_full: Cell<bool>,
    /// The record after which the journal was last seen writing, and since when.
    writing: Cell<Option<(u64, Instant)>>,
}

#[derive(Debug, Default)]
pub struct Health {
    /// Whether its disk is full or stalled.
    pub is_troubled: bool,
    /// The replicas that need to be rebuilt.
    pub damaged: Vec<(PartitionId, ReplicaId)>,
    /// The moving partitions that it leads which have reached their placement, with its epoch.
    pub arrived: Vec<(PartitionId, u32)>,
}

impl<E: Env> Replicas<E> {
    pub(super) fn is_disk_full(&self) -> bool {
        self.shared.disk.is_nearly_full.get() || self.store.is_out_of_space()
    }

    /// To be called a few times a second. While `is_nearly_full`, clients' writes are refused.
    pub fn check_health(&self, is_nearly_full: bool) -> Health {
        let (disk, now) = (&self.shared.disk, self.env.now());
        disk.is_nearly_full.set(is_nearly_full);
        self.store.retry_writes();
        let writing = self.store.writing_after().map(|record| {
            let same = disk.writing.get().filter(|&(before, _)| before == record);
            same.unwrap_or((record, now))
        });
        disk.writing.set(writing);
        let is_stalled = writing.is_some_and(|(_, since)| now.since(since) >= STALL);

        let table = &mut *self.table.borrow_mut();
        let mut damaged = self.store.damaged();
        damaged.retain(|id| !table.offline.contains(id));
        for &id in &damaged {
            if let Ok(replica) = table.change(id) {
                replica.group.mark_damaged();
            }
        }
        damaged.extend(&table.offline);
        let arrived = table.moving.iter().filter_map(|id| {
            let slot = table.slots.get(id)?.as_ref()?;
            Some((*id, slot.replica.group.reached()?))
        });
        Health {
            is_troubled: is_stalled || self.is_disk_full(),
            damaged: (damaged.into_iter())
                .filter_map(|id| Some((id, self.replica_id(id)?)))
                .collect(),
            arrived: arrived.collect(),
        }
    }
}
