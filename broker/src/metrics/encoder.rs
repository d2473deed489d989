//! The thread that turns a scrape's figures into text.
//!
//! Every core may have a shard, which would wait out this thread's time slice. So it offers its
//! core every few microseconds. On a node with no idle time each offer costs it a whole slice, so
//! after a while it stops offering, and the scrape still ends.

// Only a real process has the HTTP port.
#![allow(clippy::disallowed_methods)]

use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

use futures::channel::oneshot;
use futures::executor::ThreadPool;

use super::page::Page;

/// The longest that it keeps a core without offering it.
const TURN: Duration = Duration::from_micros(20);
const POLITE_TIME: Duration = Duration::from_millis(500);

static ENCODER: OnceLock<(ThreadPool, SystemTime)> = OnceLock::new();

/// Call it as the process starts, and not on a shard, whose pinning the thread would inherit.
pub(crate) fn start_encoder() -> io::Result<()> {
    let pool = (ThreadPool::builder().pool_size(1).name_prefix("metrics-")).create()?;
    _ = ENCODER.set((pool, SystemTime::now()));
    Ok(())
}

pub(super) fn start_time() -> Option<SystemTime> {
    ENCODER.get().map(|(_, started)| *started)
}

pub(super) async fn encode(write: impl FnOnce(&mut Page) + Send + 'static) -> Option<Vec<u8>> {
    let (sender, text) = oneshot::channel();
    ENCODER.get()?.0.spawn_ok(async move {
        let mut page = Page::new(Pace::start());
        write(&mut page);
        _ = sender.send(page.finish());
    });
    text.await.ok()
}

pub(super) struct Pace {
    turn_ends: Instant,
    polite_until: Instant,
}

impl Pace {
    pub fn start() -> Self {
        let now = Instant::now();
        Self {
            turn_ends: now,
            polite_until: now + POLITE_TIME,
        }
    }

    /// To be called for each small piece of work.
    pub fn step(&mut self) {
        if (self.turn_ends..self.polite_until).contains(&Instant::now()) {
            thread::yield_now();
            self.turn_ends = Instant::now() + TURN;
        }
    }
}
