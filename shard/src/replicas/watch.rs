//! Hearing of a partition's commits, which is how a parked fetch is woken.
//!
//! A watch is on the partition, so it carries on when the replica here comes, goes or is replaced.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use millrace_proto::{IdMap, PartitionId};
use smallvec::SmallVec;

use super::Replicas;
use crate::env::Env;

pub trait Watcher {
    /// Called after entries commit, and with no bytes after any other change that a reader can
    /// see. It may call the replicas.
    fn changed(&self, id: PartitionId, new_bytes: usize);
}

type Numbered = (u64, Rc<dyn Watcher>);

#[derive(Default)]
pub(super) struct Watchers {
    by_partition: RefCell<IdMap<PartitionId, Vec<Numbered>>>,
    made: Cell<u64>,
}

impl Watchers {
    pub fn has_any(&self, id: PartitionId) -> bool {
        self.by_partition.borrow().contains_key(&id)
    }

    pub fn tell(&self, id: PartitionId, new_bytes: usize) {
        let watchers: SmallVec<[_; 4]> = match self.by_partition.borrow().get(&id) {
            Some(watchers) => watchers.iter().map(|(_, w)| w.clone()).collect(),
            None => return,
        };
        for watcher in watchers {
            watcher.changed(id, new_bytes);
        }
    }
}

/// Ends the watch when it is dropped.
pub struct WatchGuard {
    watchers: Weak<Watchers>,
    id: PartitionId,
    number: u64,
}

impl<E: Env> Replicas<E> {
    pub fn watch(&self, id: PartitionId, watcher: Rc<dyn Watcher>) -> WatchGuard {
        let watchers = &self.shared.watchers;
        let number = watchers.made.replace(watchers.made.get() + 1);
        let mut by_partition = watchers.by_partition.borrow_mut();
        by_partition.entry(id).or_default().push((number, watcher));
        WatchGuard {
            watchers: Rc::downgrade(watchers),
            id,
            number,
        }
    }
}

impl Drop for WatchGuard {
    fn drop(&mut self) {
        let Some(watchers) = self.watchers.upgrade() else {
            return;
        };
        let mut by_partition = watchers.by_partition.borrow_mut();
        let list = by_partition.get_mut(&self.id).expect("it has a watch");
        let at = list.iter().position(|(number, _)| *number == self.number);
        let watcher = list.swap_remove(at.expect("it has this watch"));
        if list.is_empty() {
            by_partition.remove(&self.id);
        }
        // The watcher may own other guards, so it must outlive the borrow.
        drop((by_partition, watcher));
    }
}
