//! The two halves of a shard's mailbox: the inbox that all shards share, and what only its own sees.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Context, Poll};

use crossbeam_queue::SegQueue;
use futures::future::LocalBoxFuture;
use futures::task::AtomicWaker;
use millrace_proto::ShardId;
use slab::Slab;

/// A flood of messages lets the shard's other tasks run after this many.
const MESSAGES_PER_TURN: usize = 64;

type Message = Box<dyn FnOnce(&Mailbox, &dyn Any) + Send>;
type Spawner = Box<dyn Fn(LocalBoxFuture<'static, ()>)>;

#[derive(Default)]
pub(super) struct Inbox {
    queue: SegQueue<Message>,
    /// Set only when the queue has run dry, and taken by the first message: one wake for a burst.
    waker: AtomicWaker,
}

impl Inbox {
    pub fn push(&self, message: impl FnOnce(&Mailbox, &dyn Any) + Send + 'static) {
        self.queue.push(Box::new(message));
        self.waker.wake();
    }
}

pub(super) struct Mailbox {
    pub id: ShardId,
    pub inboxes: Arc<[Inbox]>,
    pub spawn: Spawner,
    pub sent: Cell<u64>,
    pub received: Cell<u64>,
    /// The slot of each reply that is still to come.
    pub slots: RefCell<Slab<Rc<dyn Any>>>,
    /// Simulated shards that share a [`Core`] cannot tell which of them is running.
    shares_thread: Cell<bool>,
}

thread_local! {
    static CURRENT: RefCell<Weak<Mailbox>> = const { RefCell::new(Weak::new()) };
}

/// What a thread knows of its shard. The simulator keeps one for each shard.
#[derive(Default)]
pub(crate) struct Core(RefCell<Weak<Mailbox>>);

impl Core {
    /// Runs `work` as if on this core's own thread.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        CURRENT.with(|current| current.swap(&self.0));
        let output = work();
        CURRENT.with(|current| current.swap(&self.0));
        output
    }
}

impl Mailbox {
    pub fn open(id: ShardId, inboxes: Arc<[Inbox]>, spawn: Spawner) -> Rc<Self> {
        let sibling = CURRENT
            .with_borrow(Weak::upgrade)
            .is_some_and(|other| Arc::ptr_eq(&other.inboxes, &inboxes));
        let mailbox = Rc::new(Self {
            id,
            inboxes,
            spawn,
            sent: Cell::new(0),
            received: Cell::new(0),
            slots: RefCell::default(),
            shares_thread: Cell::new(sibling),
        });
        CURRENT.set(Rc::downgrade(&mailbox));
        mailbox
    }

    /// The mailbox of the shard that is running, if that is known.
    pub fn current() -> Option<Rc<Self>> {
        let mailbox = CURRENT.try_with(|current| current.borrow().upgrade());
        mailbox.ok()?.filter(|mailbox| !mailbox.shares_thread.get())
    }

    pub fn post(&self, to: ShardId, message: impl FnOnce(&Mailbox, &dyn Any) + Send + 'static) {
        self.sent.set(self.sent.get() + 1);
        self.inboxes[to.0].push(message);
    }

    pub fn drain(&self, cx: &mut Context<'_>, state: &dyn Any) -> Poll<()> {
        let inbox = &self.inboxes[self.id.0];
        for _ in 0..MESSAGES_PER_TURN {
            if let Some(message) = inbox.queue.pop() {
                self.received.set(self.received.get() + 1);
                message(self, state);
                continue;
            }
            inbox.waker.register(cx.waker());
            if inbox.queue.is_empty() {
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}
