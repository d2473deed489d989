//! One shard's allowance of memory.
//!
//! Waiters are served in the order they asked, so small charges cannot starve a large one. A
//! charge that is larger than the whole budget is granted when nothing else is charged.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

#[derive(Clone)]
pub struct Budget(Rc<Account>);

struct Account {
    limit_bytes: usize,
    used_bytes: Cell<usize>,
    next_ticket: Cell<u64>,
    waiters: RefCell<BTreeMap<u64, Waiter>>,
}

struct Waiter {
    bytes: usize,
    waker: Waker,
}

impl Budget {
    pub fn new(limit_bytes: usize) -> Self {
        Self(Rc::new(Account {
            limit_bytes,
            used_bytes: Cell::new(0),
            next_ticket: Cell::new(0),
            waiters: RefCell::default(),
        }))
    }

    pub fn used_bytes(&self) -> usize {
        self.0.used_bytes.get()
    }

    pub fn free_bytes(&self) -> usize {
        self.0.limit_bytes.saturating_sub(self.used_bytes())
    }

    /// Joins the queue at the first poll. Dropping the future leaves it.
    pub fn acquire(&self, bytes: usize) -> Acquire {
        Acquire {
            budget: self.clone(),
            bytes,
            place: None,
            ticket: None,
        }
    }

    /// As [`Self::acquire`], but lower places are served first. It is for a budget whose waiters
    /// all give one, each a different one.
    pub fn acquire_at(&self, place: u64, bytes: usize) -> Acquire {
        let mut acquire = self.acquire(bytes);
        acquire.place = Some(place);
        acquire
    }

    /// None if it does not fit, or if others are waiting.
    pub fn try_acquire(&self, bytes: usize) -> Option<Charge> {
        (self.0.waiters.borrow().is_empty() && self.fits(bytes)).then(|| self.force(bytes))
    }

    /// Overdraws if it must: for memory that is in use already, or that frees more.
    pub fn force(&self, bytes: usize) -> Charge {
        self.0.used_bytes.set(self.used_bytes() + bytes);
        Charge {
            budget: self.clone(),
            bytes,
        }
    }

    fn fits(&self, bytes: usize) -> bool {
        let used_bytes = self.used_bytes();
        used_bytes == 0 || used_bytes.saturating_add(bytes) <= self.0.limit_bytes
    }

    fn wake_first(&self) {
        if let Some((_, first)) = self.0.waiters.borrow().first_key_value()
            && self.fits(first.bytes)
        {
            first.waker.wake_by_ref();
        }
    }
}

/// Bytes that go back to the budget when this is dropped.
#[must_use]
pub struct Charge {
    budget: Budget,
    bytes: usize,
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Gives back what is over `bytes`, or overdraws up to it.
    pub fn resize(&mut self, bytes: usize) {
        let used_bytes = &self.budget.0.used_bytes;
        used_bytes.set(used_bytes.get() - self.bytes + bytes);
        self.bytes = bytes;
        self.budget.wake_first();
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[must_use]
pub struct Acquire {
    budget: Budget,
    bytes: usize,
    place: Option<u64>,
    ticket: Option<u64>,
}

impl Acquire {
    fn leave_queue(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            self.budget.0.waiters.borrow_mut().remove(&ticket);
            self.budget.wake_first();
        }
    }
}

impl Future for Acquire {
    type Output = Charge;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Charge> {
        let this = self.get_mut();
        let (account, bytes) = (&this.budget.0, this.bytes);
        let first = account.waiters.borrow().keys().next().copied();
        let own = this.ticket.or(this.place);
        let is_first = first.is_none_or(|first| own.is_some_and(|own| own <= first));
        if is_first && this.budget.fits(bytes) {
            let charge = this.budget.force(bytes);
            this.leave_queue();
            return Poll::Ready(charge);
        }
        let next = &account.next_ticket;
        let ticket = own.unwrap_or_else(|| next.replace(next.get() + 1));
        this.ticket = Some(ticket);
        let waker = cx.waker().clone();
        let mut waiters = account.waiters.borrow_mut();
        waiters.insert(ticket, Waiter { bytes, waker });
        Poll::Pending
    }
}

impl Drop for Acquire {
    fn drop(&mut self) {
        self.leave_queue();
    }
}
