//! The queue of sleeping tasks, which both `Env`s use. Their schedulers do the waiting.
//!
//! The usual timeout, which is set far ahead and soon cancelled, costs a map insertion and a removal.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use millrace_proto::Instant;

pub(super) struct Deadlines {
    clock: Box<dyn Fn() -> Instant>,
    /// The number keeps equal deadlines apart, in the order they were first polled.
    sleepers: RefCell<BTreeMap<(Instant, u64), Waker>>,
    next_number: Cell<u64>,
}

impl Deadlines {
    pub fn new(clock: impl Fn() -> Instant + 'static) -> Rc<Self> {
        Rc::new(Self {
            clock: Box::new(clock),
            sleepers: RefCell::default(),
            next_number: Cell::new(0),
        })
    }

    pub fn sleep_until(self: &Rc<Self>, deadline: Instant) -> Sleep {
        Sleep {
            deadlines: self.clone(),
            deadline,
            number: None,
        }
    }

    /// Wakes those that are due, and returns the next deadline.
    pub fn wake_due(&self) -> Option<Instant> {
        let now = (self.clock)();
        loop {
            let mut sleepers = self.sleepers.borrow_mut();
            let first = sleepers.first_entry()?;
            if first.key().0 > now {
                return Some(first.key().0);
            }
            first.remove().wake();
        }
    }
}

/// The future of `Env::sleep_until`.
#[must_use]
pub struct Sleep {
    deadlines: Rc<Deadlines>,
    deadline: Instant,
    number: Option<u64>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        let (deadlines, deadline) = (&this.deadlines, this.deadline);
        if (deadlines.clock)() >= deadline {
            return Poll::Ready(());
        }
        let next = &deadlines.next_number;
        let number = *this
            .number
            .get_or_insert_with(|| next.replace(next.get() + 1));
        let mut sleepers = deadlines.sleepers.borrow_mut();
        let sleeper = sleepers.entry((deadline, number));
        sleeper
            .and_modify(|waker| waker.clone_from(cx.waker()))
            .or_insert_with(|| cx.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some(number) = self.number {
            let key = (self.deadline, number);
            self.deadlines.sleepers.borrow_mut().remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_sleep_is_queued_once_and_leaves_when_dropped() {
        let at = |seconds| Instant(Duration::from_secs(seconds));
        let deadlines = Deadlines::new(Instant::default);
        let mut later = deadlines.sleep_until(at(6));
        for _ in 0..3 {
            assert_eq!((&mut later).now_or_never(), None);
        }
        assert_eq!(deadlines.sleepers.borrow().len(), 1);
        assert_eq!(deadlines.wake_due(), Some(at(6)));
        drop(later);
        assert_eq!(deadlines.wake_due(), None);
    }
}
