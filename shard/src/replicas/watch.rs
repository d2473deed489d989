//! Hearing of a partition's commits, which is how a parked fetch is woken.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use millrace_proto::PartitionId;

use super::{Replicas, Table};
use crate::env::Env;

pub trait Watcher {
    /// Called after entries commit, and with no bytes when the replica is removed. It may call the
    /// replicas.
    fn changed(&self, id: PartitionId, new_bytes: usize);
}

/// Ends the watch when it is dropped.
pub struct WatchGuard {
    table: Weak<RefCell<Table>>,
    id: PartitionId,
    number: u64,
}

impl<E: Env> Replicas<E> {
    /// `None` if the replica is not here, or is offline.
    pub fn watch(&self, id: PartitionId, watcher: Rc<dyn Watcher>) -> Option<WatchGuard> {
        let mut table = self.table.borrow_mut();
        table.watches_made += 1;
        let number = table.watches_made;
        table.slot(id).ok()?.watchers.push((number, watcher));
        Some(WatchGuard {
            table: Rc::downgrade(&self.table),
            id,
            number,
        })
    }
}

impl Drop for WatchGuard {
    fn drop(&mut self) {
        let Some(table) = self.table.upgrade() else {
            return;
        };
        // The watcher may own other guards, so it must outlive the borrow.
        let _watcher = (table.borrow_mut().slots.get_mut(&self.id)).and_then(|slot| {
            let watchers = &mut slot.as_mut()?.watchers;
            let at = watchers.iter().position(|(n, _)| *n == self.number)?;
            Some(watchers.swap_remove(at))
        });
    }
}
