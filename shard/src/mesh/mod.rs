//! Closures that travel between shards, each of which owns a state `S` that never leaves it.
//!
//! A shard has one lock-free inbox, which its mailbox task drains. That task's waker is the only
//! one that crosses threads: a reply is a message too, and wakes its caller from the caller's own
//! shard. Messages from one shard to another, replies included, run in the order they were sent.
//!
//! An inbox has no limit of its own, because two shards that wait on each other's full inboxes
//! deadlock. Admission bounds it: each message belongs to a request that holds a `Charge`.

mod mailbox;
mod reply;

use std::any::Any;
use std::cell::OnceCell;
use std::future::{pending, poll_fn};
use std::marker::PhantomData;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Context, Waker};

use futures::future::Either;
use millrace_proto::ShardId;

use crate::env::{Env, Lane};
pub(crate) use mailbox::Core;
use mailbox::{Inbox, Mailbox};
pub use reply::{Pending, Reply, Suspended};

/// Makes the ports of a node, in the order of their shards.
pub fn wire<S>(shard_count: usize) -> Vec<Port<S>> {
    let inboxes: Arc<[Inbox]> = (0..shard_count).map(|_| Inbox::default()).collect();
    let port = |id| Port {
        id: ShardId(id),
        inboxes: inboxes.clone(),
        state: PhantomData,
    };
    (0..shard_count).map(port).collect()
}

/// One shard's place in the mesh, to be carried to its thread. Messages wait until it is attached.
pub struct Port<S> {
    id: ShardId,
    inboxes: Arc<[Inbox]>,
    state: PhantomData<fn(S)>,
}

impl<S> Port<S> {
    pub fn id(&self) -> ShardId {
        self.id
    }

    /// `env` runs the futures of other shards' calls.
    pub fn open(self, env: &impl Env) -> Mesh<S> {
        let env = env.clone();
        let spawn = Box::new(move |task| env.spawn(Lane::Client, task));
        Mesh {
            mailbox: Mailbox::open(self.id, self.inboxes, spawn),
            state: Rc::default(),
        }
    }
}

/// One shard's end of the mesh. It does not keep the state alive, so the state may own it.
pub struct Mesh<S> {
    mailbox: Rc<Mailbox>,
    state: Rc<OnceCell<Weak<S>>>,
}

impl<S> Clone for Mesh<S> {
    fn clone(&self) -> Self {
        Self {
            mailbox: self.mailbox.clone(),
            state: self.state.clone(),
        }
    }
}

impl<S: 'static> Mesh<S> {
    pub fn id(&self) -> ShardId {
        self.mailbox.id
    }

    pub fn count(&self) -> usize {
        self.mailbox.inboxes.len()
    }

    /// How many sends and calls this shard has made to others.
    pub fn messages_sent(&self) -> u64 {
        self.mailbox.sent.get()
    }

    /// How many messages of other shards this one has run, replies included.
    pub fn messages_received(&self) -> u64 {
        self.mailbox.received.get()
    }

    /// Names the state, and returns the mailbox task, which never ends. Spawn it on `Lane::Client`.
    pub fn attach(&self, state: &Rc<S>) -> impl Future<Output = ()> + use<S> {
        let first = self.state.set(Rc::downgrade(state)).is_ok();
        assert!(first, "a mesh is attached once");
        let (mailbox, state) = (self.mailbox.clone(), state.clone());
        poll_fn(move |cx| mailbox.drain(cx, &state))
    }

    /// Runs `f` on a shard: at once if that is this one.
    pub fn send(&self, to: ShardId, f: impl FnOnce(&Rc<S>) + Send + 'static) {
        if to != self.id() {
            self.mailbox.post(to, move |_, state| f(typed(state)));
        } else if let Some(state) = self.own_state() {
            f(&state);
        }
    }

    /// Reserves a slot on this shard, which any shard may fill.
    pub fn reply<R: Send + 'static>(&self) -> (Reply<R>, Pending<R>) {
        reply::reserve(&self.mailbox)
    }

    /// Runs `f` as `send` does, without waiting for a poll, and gives the output of its future.
    ///
    /// Another shard drives that future to its end. On this shard the caller polls it, and so
    /// cancels it by dropping it. A call to a shard that has stopped never ends.
    pub fn call<R, F, G>(&self, to: ShardId, f: G) -> impl Future<Output = R> + use<S, R, F, G>
    where
        R: Send + 'static,
        F: Future<Output = R> + 'static,
        G: FnOnce(&Rc<S>) -> F + Send + 'static,
    {
        if to == self.id()
            && let Some(state) = self.own_state()
        {
            return Either::Left(f(&state));
        }
        let (reply, answer) = self.reply();
        self.mailbox.post(to, move |mailbox, state| {
            let future = f(typed(state));
            let mut task = Box::pin(async move { reply.send(future.await) });
            // Many calls need not wait, and so need no task.
            let cx = &mut Context::from_waker(Waker::noop());
            if task.as_mut().poll(cx).is_pending() {
                (mailbox.spawn)(task);
            }
        });
        Either::Right(async move {
            match answer.await {
                Some(value) => value,
                None => pending().await,
            }
        })
    }

    /// None while the shard is being dropped.
    fn own_state(&self) -> Option<Rc<S>> {
        self.state.get().expect("the mesh is attached").upgrade()
    }
}

/// Inboxes do not name `S`, so that a `Reply` need not.
fn typed<S: 'static>(state: &dyn Any) -> &Rc<S> {
    state.downcast_ref().expect("a mesh has one state type")
}
