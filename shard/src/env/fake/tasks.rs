//! The simulator's tasks. A task is polled only after it is woken, so a lost wake-up is a hang.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};

use crossbeam_queue::SegQueue;
use fastrand::Rng;
use futures::future::LocalBoxFuture;

#[derive(Default)]
pub(super) struct Tasks {
    /// By ids that are never reused. The task that is being polled is out of the map.
    waiting: RefCell<BTreeMap<u64, Task>>,
    next_id: Cell<u64>,
    /// A `Waker` must be `Send`, though these stay on one thread.
    woken: Arc<SegQueue<u64>>,
    ready: RefCell<Vec<u64>>,
    alive: RefCell<Vec<bool>>,
    /// The paused processes, each with its tasks that are ready.
    paused: RefCell<BTreeMap<usize, Vec<u64>>>,
}

struct Task {
    process: usize,
    future: LocalBoxFuture<'static, ()>,
    signal: Arc<Signal>,
}

struct Signal {
    id: u64,
    queued: AtomicBool,
    woken: Arc<SegQueue<u64>>,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.queued.swap(true, Ordering::Relaxed) {
            self.woken.push(self.id);
        }
    }
}

impl Tasks {
    pub fn add_process(&self) -> usize {
        let mut alive = self.alive.borrow_mut();
        alive.push(true);
        alive.len() - 1
    }

    pub fn spawn(&self, process: usize, future: LocalBoxFuture<'static, ()>) {
        if !self.alive.borrow()[process] {
            return;
        }
        let id = self.next_id.replace(self.next_id.get() + 1);
        let signal = Arc::new(Signal {
            id,
            queued: AtomicBool::new(false),
            woken: self.woken.clone(),
        });
        signal.wake_by_ref();
        let task = Task {
            process,
            future,
            signal,
        };
        self.waiting.borrow_mut().insert(id, task);
    }

    pub fn kill(&self, process: usize) {
        self.alive.borrow_mut()[process] = false;
        let mut waiting = self.waiting.borrow_mut();
        let doomed: Vec<_> = waiting
            .extract_if(.., |_, task| task.process == process)
            .collect();
        // Their destructors may spawn.
        drop(waiting);
        drop(doomed);
    }

    pub fn pause(&self, process: usize) {
        self.paused.borrow_mut().entry(process).or_default();
    }

    pub fn resume(&self, process: usize) {
        let held = self.paused.borrow_mut().remove(&process);
        self.ready.borrow_mut().extend(held.unwrap_or_default());
    }

    /// Takes one of the tasks that have been woken.
    pub fn choose(&self, rng: &mut Rng) -> Option<u64> {
        let mut ready = self.ready.borrow_mut();
        ready.extend(std::iter::from_fn(|| self.woken.pop()));
        let index = rng.choice(0..ready.len())?;
        Some(ready.swap_remove(index))
    }

    pub fn poll(&self, id: u64) {
        let Some(mut task) = self.waiting.borrow_mut().remove(&id) else {
            return;
        };
        if let Some(held) = self.paused.borrow_mut().get_mut(&task.process) {
            held.push(id);
            self.waiting.borrow_mut().insert(id, task);
            return;
        }
        task.signal.queued.store(false, Ordering::Relaxed);
        let waker = Waker::from(task.signal.clone());
        let poll = task.future.as_mut().poll(&mut Context::from_waker(&waker));
        if poll.is_pending() && self.alive.borrow()[task.process] {
            self.waiting.borrow_mut().insert(id, task);
        }
    }
}
