//! One shard's questions to other nodes, which wait for their answers.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use futures::channel::oneshot;

use super::Cluster;

pub(crate) struct Pending<T> {
    made: Cell<u64>,
    waiting: RefCell<BTreeMap<u64, oneshot::Sender<T>>>,
}

/// An answer that comes after this is dropped is passed over.
pub(crate) struct Ticket<'a, T> {
    pub id: u64,
    pub answer: oneshot::Receiver<T>,
    pending: &'a Pending<T>,
}

impl<T> Default for Pending<T> {
    fn default() -> Self {
        Self {
            made: Cell::new(0),
            waiting: RefCell::default(),
        }
    }
}

impl<T> Pending<T> {
    pub fn open(&self, cluster: &Cluster) -> Ticket<'_, T> {
        // An answer to this node's last process must not pass for one to this.
        let id = (cluster.own().boot).wrapping_add(self.made.replace(self.made.get() + 1));
        let (sender, answer) = oneshot::channel();
        self.waiting.borrow_mut().insert(id, sender);
        Ticket {
            id,
            answer,
            pending: self,
        }
    }

    pub fn settle(&self, id: u64, answer: T) {
        if let Some(sender) = self.waiting.borrow_mut().remove(&id) {
            _ = sender.send(answer);
        }
    }
}

impl<T> Drop for Ticket<'_, T> {
    fn drop(&mut self) {
        self.pending.waiting.borrow_mut().remove(&self.id);
    }
}
