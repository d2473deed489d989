//! Waiting out a full disk.
//!
//! Only a write to blocks that hold nothing yet can run out of space. So making the whole write
//! again is safe, which is not so after any other failure.

use std::cell::Cell;

use crate::error::Result;
use crate::signal::Signal;

#[derive(Default)]
pub(crate) struct Space {
    /// Writes that have run out of space and not yet got through.
    waiting: Cell<usize>,
    retries: Cell<u64>,
    given_up: Cell<bool>,
    changed: Signal,
}

impl Space {
    /// Runs `write`, and again at each `retry` for as long as the disk is full.
    pub async fn until_room<T>(&self, write: impl AsyncFn() -> Result<T>) -> Result<T> {
        let mut outcome = write().await;
        let must_wait = |outcome: &Result<T>| {
            !self.given_up.get() && outcome.as_ref().is_err_and(|e| e.is_out_of_space())
        };
        if let (true, Err(error)) = (must_wait(&outcome), &outcome) {
            tracing::warn!("{error}; waiting for space");
            self.waiting.set(self.waiting.get() + 1);
            while must_wait(&outcome) {
                let retries = self.retries.get();
                let is_due = || (self.retries.get() > retries).then_some(());
                self.changed.until(is_due).await;
                outcome = write().await;
            }
            self.waiting.set(self.waiting.get() - 1);
        }
        outcome
    }

    pub fn is_short(&self) -> bool {
        self.waiting.get() > 0
    }

    pub fn retry(&self) {
        self.retries.set(self.retries.get() + 1);
        self.changed.raise();
    }

    /// From now on a full disk is a failure.
    pub fn give_up(&self) {
        self.given_up.set(true);
        self.retry();
    }
}
