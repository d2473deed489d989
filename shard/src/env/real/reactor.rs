//! When a shard looks at its ring and its deadlines, and when it sleeps.
//!
//! glommio runs the tasks and shares the core between the lanes. Its own reactor is left idle: for
//! each wake-up that makes seven calls on three rings, sets a timer and interrupts the other
//! cores. This one makes one call. To know when no task is ready, it gives each task a waker of
//! its own, which also keeps glommio's wakers on their thread.

use std::cell::{Cell, OnceCell, RefCell};
use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::task::Context;
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use crossbeam_queue::SegQueue;
use futures::FutureExt;
use millrace_proto::Instant;
use rustix::event::{EventfdFlags, eventfd};
use slab::Slab;

use super::ring::{Ring, Watched};
use super::spin::Spin;
use crate::env::Lane;
use crate::env::deadlines::Deadlines;

/// The longest that a shard runs tasks which yield without looking at its sockets and its disk.
const TURN: Duration = Duration::from_micros(200);
/// With no deadline at all, it looks again after this.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

thread_local! {
    /// Never freed, as the kernel may be using its memory when the shard stops.
    static CURRENT: OnceCell<&'static Reactor> = const { OnceCell::new() };
}

pub(super) struct Reactor {
    pub ring: Rc<Ring>,
    pub deadlines: Rc<Deadlines>,
    origin: std::time::Instant,
    tasks: RefCell<Slab<Task>>,
    next_number: Cell<u64>,
    ready_count: Cell<usize>,
    /// The lane of the task that is running.
    lane: Cell<Lane>,
    turn_ends: Cell<Instant>,
    /// The task that sleeps for the shard.
    sleeper: Cell<Option<Waker>>,
    has_stopped: Cell<bool>,
    door: Arc<Door>,
    _bell: Watched,
    spin: Spin,
    /// How much of the time since the origin it has slept, spun or not existed.
    idle_time: Cell<Duration>,
}

struct Task {
    number: u64,
    is_ready: bool,
    /// glommio's, from the first poll on.
    waker: Option<Waker>,
}

/// How other threads wake a shard's tasks.
struct Door {
    woken: SegQueue<TaskId>,
    is_asleep: AtomicBool,
    /// Each write to it is an event for the ring, so it is never read.
    bell: OwnedFd,
}

/// A key is used again, and a number is not.
#[derive(Clone, Copy)]
struct TaskId {
    key: usize,
    number: u64,
}

struct TaskWaker {
    id: TaskId,
    door: Arc<Door>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let (here, door) = (CURRENT.with(|here| here.get().copied()), &self.door);
        if let Some(here) = here.filter(|here| Arc::ptr_eq(&here.door, door)) {
            return here.wake(self.id);
        }
        door.woken.push(self.id);
        // With the fence in `sleep`: either the shard sees the task, or this sees it asleep.
        fence(Ordering::SeqCst);
        if door.is_asleep.load(Ordering::Relaxed) && door.is_asleep.swap(false, Ordering::Relaxed) {
            rustix::io::write(&door.bell, &1u64.to_ne_bytes()).expect("the count is far from full");
        }
    }
}

impl Reactor {
    /// Makes this thread's reactor.
    pub fn install(origin: std::time::Instant, spin: Duration) -> io::Result<&'static Self> {
        let ring = Ring::new()?;
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let reactor: &Self = Box::leak(Box::new(Self {
            _bell: ring.watch(bell.try_clone()?),
            ring,
            deadlines: Deadlines::new(move || Instant(origin.elapsed())),
            origin,
            tasks: RefCell::default(),
            next_number: Cell::new(0),
            ready_count: Cell::new(0),
            lane: Cell::new(Lane::Client),
            turn_ends: Cell::default(),
            sleeper: Cell::new(None),
            has_stopped: Cell::new(false),
            spin: Spin::new(spin),
            idle_time: Cell::new(origin.elapsed()),
            door: Arc::new(Door {
                woken: SegQueue::new(),
                is_asleep: AtomicBool::new(false),
                bell,
            }),
        }));
        let is_first = CURRENT.with(|current| current.set(reactor).is_ok());
        assert!(is_first, "a thread runs one shard");
        Ok(reactor)
    }

    pub fn now(&self) -> Instant {
        Instant(self.origin.elapsed())
    }

    pub fn busy_time(&self) -> Duration {
        self.now().0.saturating_sub(self.idle_time.get())
    }

    /// Wraps a task, which must be spawned at once and never be cancelled.
    pub fn track<F: Future>(
        &'static self,
        lane: Lane,
        task: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        let number = self.next_number.replace(self.next_number.get() + 1);
        let key = self.tasks.borrow_mut().insert(Task {
            number,
            is_ready: true,
            waker: None,
        });
        self.ready_count.set(self.ready_count.get() + 1);
        let (id, door) = (TaskId { key, number }, self.door.clone());
        let waker = Waker::from(Arc::new(TaskWaker { id, door }));
        let mut task = Box::pin(task);
        poll_fn(move |cx| {
            if self.has_stopped.get() {
                return Poll::Pending;
            }
            self.begin(key, cx);
            self.lane.set(lane);
            let poll = task.as_mut().poll(&mut Context::from_waker(&waker));
            if poll.is_ready() && self.tasks.borrow_mut().remove(key).is_ready {
                self.ready_count.set(self.ready_count.get() - 1);
            }
            self.after_task();
            poll
        })
    }

    fn begin(&self, key: usize, cx: &Context<'_>) {
        let task = &mut self.tasks.borrow_mut()[key];
        task.waker.get_or_insert_with(|| cx.waker().clone());
        if std::mem::take(&mut task.is_ready) {
            self.ready_count.set(self.ready_count.get() - 1);
        }
    }

    fn wake(&self, id: TaskId) {
        let mut tasks = self.tasks.borrow_mut();
        if let Some(task) = tasks.get_mut(id.key)
            && task.number == id.number
            && !std::mem::replace(&mut task.is_ready, true)
        {
            self.ready_count.set(self.ready_count.get() + 1);
            task.waker.iter().for_each(Waker::wake_by_ref);
        }
    }

    /// Whether the running task should yield. Background work also gives way to any news.
    pub fn is_turn_over(&self) -> bool {
        self.now() >= self.turn_ends.get()
            || (self.lane.get() == Lane::Background
                && (self.ring.has_news() || !self.door.woken.is_empty()))
    }

    fn after_task(&self) {
        if self.ready_count.get() == 0 {
            self.sleeper.take().into_iter().for_each(Waker::wake);
        } else if self.lane.get() == Lane::Background || self.is_turn_over() {
            self.ring.exchange();
            self.begin_turn();
            // Its first poll makes glommio choose between the lanes again.
            glommio::executor().yield_task_queue_now().now_or_never();
        }
    }

    /// Wakes the tasks that are due, or that other threads have woken. Gives the next deadline.
    fn begin_turn(&self) -> Option<Instant> {
        while let Some(id) = self.door.woken.pop() {
            self.wake(id);
        }
        self.turn_ends.set(self.now() + TURN);
        self.deadlines.wake_due()
    }

    /// The task that sleeps while no other is ready. It needs a queue of its own, as glommio
    /// charges the sleep to its queue.
    pub fn sleeper(&'static self) -> impl Future<Output = ()> {
        poll_fn(|cx| {
            self.sleeper.set(Some(cx.waker().clone()));
            self.ring.exchange();
            let next_deadline = self.begin_turn();
            if self.ready_count.get() == 0 && !self.has_stopped.get() {
                self.idle(next_deadline);
            }
            Poll::Pending
        })
    }

    /// Returns once a task is ready.
    fn idle(&self, mut next_deadline: Option<Instant>) {
        let began = self.now();
        let (mut now, spins_until) = (began, self.spin.until(began));
        while self.ready_count.get() == 0 {
            if now < spins_until {
                std::thread::yield_now();
                self.spin.offered(now, self.now());
                self.ring.exchange();
            } else {
                self.sleep(next_deadline.map_or(LONGEST_SLEEP, |at| at.since(now)));
            }
            next_deadline = self.begin_turn();
            now = self.now();
        }
        self.spin.waited(now.since(began));
        self.idle_time.update(|idle| idle + now.since(began));
    }

    fn sleep(&self, longest: Duration) {
        self.door.is_asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        if self.door.woken.is_empty() {
            self.ring.wait(longest.min(LONGEST_SLEEP));
        }
        self.door.is_asleep.store(false, Ordering::Relaxed);
    }

    /// No task is polled again. Sockets that have been dropped are closed.
    pub fn stop(&self) {
        self.has_stopped.set(true);
        self.ring.exchange();
        self.ring.exchange();
    }
}
