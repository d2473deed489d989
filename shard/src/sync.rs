//! Waking the tasks of one shard.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use slab::Slab;

/// Says that something may have changed. Check the condition again after each wait.
///
/// `notify` ends every `Notified` that exists. If none of them takes it, it is kept for the next
/// one, so a worker that was busy misses nothing. Many notifications count as one.
#[derive(Default)]
pub struct Notify {
    count: Cell<u64>,
    kept: Cell<bool>,
    waiters: RefCell<Slab<Waker>>,
}

impl Notify {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn notify(&self) {
        self.count.set(self.count.get() + 1);
        self.kept.set(true);
        for (_, waker) in self.waiters.borrow().iter() {
            waker.wake_by_ref();
        }
    }

    /// Dropping the future loses nothing.
    pub fn notified(&self) -> Notified<'_> {
        Notified {
            notify: self,
            count: self.count.get(),
            key: None,
        }
    }
}

#[must_use]
pub struct Notified<'a> {
    notify: &'a Notify,
    count: u64,
    key: Option<usize>,
}

impl Future for Notified<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let notify = self.notify;
        if notify.kept.take() || notify.count.get() != self.count {
            return Poll::Ready(());
        }
        let mut waiters = notify.waiters.borrow_mut();
        match self.key {
            Some(key) => waiters[key].clone_from(cx.waker()),
            None => self.key = Some(waiters.insert(cx.waker().clone())),
        }
        Poll::Pending
    }
}

impl Drop for Notified<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.notify.waiters.borrow_mut().remove(key);
        }
    }
}
