//! What the node must know of a shard's replicas and disk, to act on it.

use std::cell::Cell;
use std::time::Duration;

use millrace_proto::{Instant, Offset, PartitionId, ReplicaId};

use super::Replicas;
use crate::env::Env;

/// A journal write that takes this long is not just slow.
pub const STALL: Duration = Duration::from_secs(2);

/// How much of the disk is free.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Room {
    #[default]
    Ample,
    /// Clients' writes are refused, but followers still take what their leaders send.
    Reserve,
    /// What is left is for flushing, and for the metadata.
    Exhausted,
}

#[derive(Default)]
pub(super) struct DiskState {
    room: Cell<Room>,
    /// The record after which the journal was last seen writing, and since when.
    writing: Cell<Option<(u64, Instant)>>,
}

impl DiskState {
    pub fn is_ample(&self) -> bool {
        self.room.get() == Room::Ample
    }
}

#[derive(Debug, Default)]
pub struct Health {
    pub is_full: bool,
    pub is_stalled: bool,
    /// The replicas that need to be rebuilt.
    pub damaged: Vec<(PartitionId, ReplicaId)>,
    /// The moving partitions that it leads which have reached their placement, with its epoch.
    pub arrived: Vec<(PartitionId, u32)>,
}

impl<E: Env> Replicas<E> {
    pub(super) fn is_disk_full(&self) -> bool {
        !self.shared.disk.is_ample() || self.store.is_out_of_space()
    }

    pub(super) fn is_disk_exhausted(&self) -> bool {
        self.shared.disk.room.get() == Room::Exhausted || self.store.is_out_of_space()
    }

    /// To be called a few times a second.
    pub fn check_health(&self, room: Room) -> Health {
        let (disk, now) = (&self.shared.disk, self.env.now());
        disk.room.set(room);
        self.store.retry_writes();
        let writing = self.store.writing_after().map(|record| {
            let same = disk.writing.get().filter(|&(before, _)| before == record);
            same.unwrap_or((record, now))
        });
        disk.writing.set(writing);
        let is_stalled = writing.is_some_and(|(_, since)| now.since(since) >= STALL);

        let table = &mut *self.table.borrow_mut();
        for id in std::mem::take(&mut table.half_trimmed) {
            if table.change(id).is_ok() {
                table.slot(id).expect("it was just changed").trimmed = Offset(0);
            }
        }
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
            is_full: self.is_disk_full(),
            is_stalled,
            damaged: (damaged.into_iter())
                .filter_map(|id| Some((id, self.replica_id(id)?)))
                .collect(),
            arrived: arrived.collect(),
        }
    }
}
