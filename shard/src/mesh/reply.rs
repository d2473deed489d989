//! A value on its way back to the shard that asked for it.
//!
//! A slot is freed only by its `Reply`, which always reports, if only by being dropped. So a late
//! reply never finds its slot given to another.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use futures::channel::oneshot;
use millrace_proto::ShardId;

use super::mailbox::{Inbox, Mailbox};

pub(super) fn reserve<R: Send + 'static>(mailbox: &Mailbox) -> (Reply<R>, Pending<R>) {
    let (sender, receiver) = oneshot::channel::<R>();
    let reply = Reply {
        inboxes: Arc::downgrade(&mailbox.inboxes),
        home: mailbox.id,
        slot: Some(mailbox.slots.borrow_mut().insert(Box::new(sender))),
        value: PhantomData,
    };
    (reply, Pending(receiver))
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

fn fill<R: 'static>(home: &Mailbox, slot: usize, value: Option<R>) {
    let sender = home.slots.borrow_mut().remove(slot);
    let sender = sender.downcast::<oneshot::Sender<R>>();
    if let Some(value) = value {
        // The caller may have stopped waiting.
        let _ = sender.expect("a slot has its reply's type").send(value);
    }
}

/// The answer, or None if the `Reply` was dropped. Await it on the shard that reserved it.
pub struct Pending<R>(oneshot::Receiver<R>);

impl<R> Future for Pending<R> {
    type Output = Option<R>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<R>> {
        Pin::new(&mut self.0).poll(cx).map(Result::ok)
    }
}
