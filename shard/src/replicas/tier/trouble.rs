//! What stands in the way of tiered storage on a shard, for those who watch the node.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use millrace_proto::{Offset, PartitionId};

use super::Counts;
use crate::env::Env;
use crate::replicas::Replicas;

/// More unreadable chunks than this are only logged.
const MAX_UNREADABLE: usize = 1000;

#[derive(Clone, Debug, Default)]
pub struct TierStatus {
    pub counts: Counts,
    pub memory_bytes: usize,
    /// What its leaders have that is due to be uploaded, as of the last interval.
    pub backlog_bytes: u64,
    pub outage: Option<String>,
    /// How many partitions cannot be uploaded, and the first of them with its cause.
    pub stalled: (usize, Option<(PartitionId, String)>),
    /// The same for the ranges that a read found missing or damaged.
    pub unreadable: (usize, Option<(PartitionId, String)>),
}

#[derive(Default)]
pub(super) struct Troubles {
    stalled: RefCell<BTreeMap<PartitionId, String>>,
    /// By the offset at which the range ends.
    unreadable: RefCell<BTreeMap<(PartitionId, Offset), String>>,
    pub backlog_bytes: Cell<u64>,
}

impl Troubles {
    pub fn note_round(&self, id: PartitionId, trouble: Option<String>) {
        let mut stalled = self.stalled.borrow_mut();
        match trouble {
            Some(cause) if stalled.insert(id, cause.clone()).is_none() => {
                tracing::warn!(partition = %id, "tiering is held up, and local records are kept: {cause}");
            }
            Some(_) => {}
            None => _ = stalled.remove(&id),
        }
    }

    pub fn note_read(&self, id: PartitionId, end: Offset, damage: Option<String>) {
        let mut unreadable = self.unreadable.borrow_mut();
        match damage {
            Some(cause) if !unreadable.contains_key(&(id, end)) => {
                tracing::error!(partition = %id, "{cause}");
                if unreadable.len() < MAX_UNREADABLE {
                    unreadable.insert((id, end), cause);
                }
            }
            Some(_) => {}
            None => _ = unreadable.remove(&(id, end)),
        }
    }
}

impl<E: Env> Replicas<E> {
    /// Forgets the troubles of partitions that it no longer leads, and of ranges that are deleted.
    pub(super) fn forget_past_troubles(&self) {
        let troubles = &self.remote.troubles;
        (troubles.stalled.borrow_mut()).retain(|&id, _| self.position(id, None).is_ok());
        (troubles.unreadable.borrow_mut())
            .retain(|&(id, end), _| self.committed(id).is_ok_and(|kept| kept.start < end));
    }

    pub fn tier_status(&self) -> TierStatus {
        let (remote, troubles) = (&self.remote, &self.remote.troubles);
        let (stalled, unreadable) = (troubles.stalled.borrow(), troubles.unreadable.borrow());
        let first_stalled = stalled.iter().map(|(id, why)| (*id, why.clone())).next();
        let first_unreadable = unreadable
            .iter()
            .map(|(at, why)| (at.0, why.clone()))
            .next();
        TierStatus {
            counts: remote.bucket.counts(),
            memory_bytes: remote.cache.bytes() + remote.upload_room.used_bytes(),
            backlog_bytes: troubles.backlog_bytes.get(),
            outage: remote.bucket.outage(),
            stalled: (stalled.len(), first_stalled),
            unreadable: (unreadable.len(), first_unreadable),
        }
    }
}
