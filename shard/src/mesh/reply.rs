//! A value on its way back to the shard that asked for it.
//!
//! A slot is freed only by its `Reply`, which always reports, if only by being dropped. So a late
//! reply never finds its slot given to another.

use std::cell::Cell;
use std::marker::PhantomData;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use millrace_proto::ShardId;

use super::mailbox::{Inbox, Mailbox};

pub(super) fn reserve<R: Send + 'static>(mailbox: &Mailbox) -> (Reply<R>, Pending<R>) {
    let slot = Rc::new(Slot {
        value: Cell::new(None::<R>),
        is_filled: Cell::new(false),
        is_wanted: Cell::new(true),
        waker: Cell::new(None),
    });
    let reply = Reply {
        inboxes: Arc::downgrade(&mailbox.inboxes),
        home: mailbox.id,
        slot: Some(mailbox.slots.borrow_mut().insert(slot.clone())),
        value: PhantomData,
    };
    (reply, Pending(slot))
}

/// The right to answer once, from any shard.
pub struct Reply<R: Send + 'static> {
    /// Weak, because a reply may itself be waiting in an inbox.
    inboxes: Weak<[Inbox]>,
    home: ShardId,
    slot: Option<usize>,
    value: PhantomData<fn(R)>,
}

impl<R: Send + 'static> Reply<R> {
    pub fn send(mut self, value: R) {
        self.report(Some(value));
    }

    fn report(&mut self, value: Option<R>) {
        let Some(slot) = self.slot.take() else { return };
        let Some(inboxes) = self.inboxes.upgrade() else {
            return;
        };
        match Mailbox::current() {
            Some(here) if here.id == self.home && Arc::ptr_eq(&here.inboxes, &inboxes) => {
                fill(&here, slot, value);
            }
            _ => inboxes[self.home.0].push(move |home, _| fill(home, slot, value)),
        }
    }
}

impl<R: Send + 'static> Drop for Reply<R> {
    fn drop(&mut self) {
        self.report(None);
    }
}

struct Slot<R> {
    value: Cell<Option<R>>,
    is_filled: Cell<bool>,
    is_wanted: Cell<bool>,
    waker: Cell<Option<Waker>>,
}

fn fill<R: 'static>(home: &Mailbox, slot: usize, value: Option<R>) {
    let slot = home.slots.borrow_mut().remove(slot);
    let slot: &Slot<R> = slot.downcast_ref().expect("a slot has its reply's type");
    slot.is_filled.set(true);
    if slot.is_wanted.get() {
        slot.value.set(value);
        slot.waker.take().into_iter().for_each(Waker::wake);
    }
}

/// The answer, or None if the `Reply` was dropped. It stays on the shard that reserved it.
pub struct Pending<R>(Rc<Slot<R>>);

impl<R> Pending<R> {
    /// Puts the wait aside. An answer that has come, or comes meanwhile, is dropped at once.
    pub fn suspend(self) -> Suspended<R> {
        self.0.is_wanted.set(false);
        self.0.value.take();
        Suspended(self)
    }
}

impl<R> Future for Pending<R> {
    type Output = Option<R>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<R>> {
        if self.0.is_filled.get() {
            return Poll::Ready(self.0.value.take());
        }
        self.0.waker.set(Some(cx.waker().clone()));
        Poll::Pending
    }
}

impl<R> Drop for Pending<R> {
    fn drop(&mut self) {
        self.0.waker.take();
    }
}

pub struct Suspended<R>(Pending<R>);

impl<R> Suspended<R> {
    /// None if the answer has come and gone.
    pub fn resume(self) -> Option<Pending<R>> {
        let slot = &self.0.0;
        slot.is_wanted.set(true);
        (!slot.is_filled.get()).then_some(self.0)
    }
}
