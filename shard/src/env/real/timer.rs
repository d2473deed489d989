//! All of a shard's glommio timers: one for the deadline queue, and a few as a backstop.
//!
//! glommio scans every timer in every turn of its loop, and registers a timer again each time it
//! is polled. So their number here is fixed, and each is polled exactly once.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures::FutureExt;
use glommio::LocalExecutor;
use glommio::timer::Timer;
use millrace_proto::Instant;

use super::RealEnv;
use crate::env::Env;

/// The driver runs at least this often, which renews the backstop of an idle shard.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

/// The backstop's timers, counted from its renewal. They thin out, so that a shard wakes only a
/// few times on its way to being idle. The last two outlast `LONGEST_WAIT`.
const BACKSTOP_DELAYS_MS: [u64; 5] = [2, 12, 64, 500, 4000];

/// After this long with no task, the next is most likely a beat or a chore with nothing to follow.
/// So no shorter delay is set: each would cost a wake-up, and those are all of an idle node's CPU.
const RESTING: Duration = Duration::from_millis(20);

/// Less than the first delay, so that no backstop timer fires on a busy shard.
const RENEWAL_INTERVAL: Duration = Duration::from_millis(1);

/// The task that wakes the shard's sleepers.
pub(super) fn drive(env: RealEnv) -> impl Future<Output = ()> {
    let mut timer = None;
    poll_fn(move |cx| {
        let deadlines = &env.0.deadlines;
        let (next, now) = (deadlines.wake_due(), env.now());
        let latest = now + LONGEST_WAIT;
        let alarm = next.map_or(latest, |next| next.min(latest));
        deadlines.interrupt_before(alarm, cx.waker());
        let timer = timer.insert(Timer::new(alarm.since(now)));
        if timer.poll_unpin(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    })
}

/// Ends a sleep that glommio should not have begun.
///
/// If its preempt timer or its wake-up descriptor fires just before it would run the first task
/// of a turn, glommio takes "ran nothing" for "nothing to run", and parks with tasks ready until
/// the next event. No code of ours runs in between, so the only cure is to have that event coming:
/// timers that wake no task, always a little ahead of the last task that ran.
#[derive(Default)]
pub(super) struct Backstop {
    renew_at: Cell<Instant>,
    timers: RefCell<[Option<Timer>; BACKSTOP_DELAYS_MS.len()]>,
}

impl Backstop {
    pub fn renew(&self, now: Instant) {
        if now < self.renew_at.get() {
            return;
        }
        let is_resting = now.since(self.renew_at.replace(now + RENEWAL_INTERVAL)) > RESTING;
        let delays = BACKSTOP_DELAYS_MS.map(Duration::from_millis);
        for (slot, delay) in self.timers.borrow_mut().iter_mut().zip(delays) {
            *slot = (!is_resting || delay > RESTING).then(|| Timer::new(delay));
            if let Some(timer) = slot {
                let _ = timer.poll_unpin(&mut Context::from_waker(Waker::noop()));
            }
        }
    }
}

/// Stands in for the [`Backstop`] until a shard's first task has run, as only a task can set a
/// timer. It wakes the shard from another thread.
pub(super) struct Doorbell(Waker);

impl Doorbell {
    pub fn new(executor: &LocalExecutor) -> Self {
        let (wakers, waker) = mpsc::channel();
        let idle = poll_fn(move |cx| {
            _ = wakers.send(cx.waker().clone());
            Poll::<()>::Pending
        });
        executor.spawn(idle).detach();
        Self(waker.try_recv().expect("glommio polls a new task at once"))
    }

    pub fn ring_until_closed(self, channel: &Receiver<()>) {
        while channel.recv_timeout(RENEWAL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            self.0.wake_by_ref();
        }
    }
}
