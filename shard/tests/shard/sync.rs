//! Waking local tasks.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures::FutureExt;
use millrace_shard::sync::Notify;

/// A future that is polled by hand, and counts its wakes.
pub struct Probe<F> {
    future: F,
    wakes: Arc<Wakes>,
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

impl<F: Future + Unpin> Probe<F> {
    pub fn new(future: F) -> Self {
        let wakes = Arc::default();
        Self { future, wakes }
    }

    pub fn poll(&mut self) -> Option<F::Output> {
        let waker = Waker::from(self.wakes.clone());
        match self.future.poll_unpin(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => Some(output),
            Poll::Pending => None,
        }
    }

    pub fn wakes(&self) -> usize {
        self.wakes.0.load(Ordering::Relaxed)
    }

    pub fn was_woken(&self) -> bool {
        self.wakes() > 0
    }
}

#[test]
fn a_notification_ends_every_wait() {
    let notify = Notify::new();
    let mut waiters = [(); 2].map(|()| Probe::new(notify.notified()));
    assert!(waiters.iter_mut().all(|waiter| waiter.poll().is_none()));
    notify.notify();
    for waiter in &mut waiters {
        assert!(waiter.was_woken() && waiter.poll().is_some());
    }
    assert_eq!(notify.notified().now_or_never(), None);
}

#[test]
fn notifications_that_nobody_took_are_kept_as_one() {
    let notify = Notify::new();
    let mut quitter = Probe::new(notify.notified());
    assert_eq!(quitter.poll(), None);
    notify.notify();
    notify.notify();
    drop(quitter);
    assert_eq!(notify.notified().now_or_never(), Some(()));
    assert_eq!(notify.notified().now_or_never(), None);
}
