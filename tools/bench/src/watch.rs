//! What a run tells another thread as it goes, for progress and for logs.
//!
//! The generator's thread only hands over its histograms once a second. It never waits for the
//! watcher, and makes no system call for one that polls.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, SystemTime};

use hdrhistogram::Histogram;

use crate::{Length, Pace, Session, Turn};

/// Ten minutes of slices, and about 60 MiB.
const MAX_WAITING_EVENTS: usize = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    WarmUp,
    Measured,
}

pub enum Event {
    /// The timed part of a turn has begun.
    Begin(Beginning),
    Slice(Box<Slice>),
    /// The timed part is over. Its records may still have to be read back.
    End,
    /// A measured turn has its result.
    Result {
        offered_rate: Option<u64>,
        p99_us: u64,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Beginning {
    pub phase: Phase,
    pub time: SystemTime,
    pub pace: Pace,
    pub length: Length,
}

/// A second of a turn, or its last part. A second in which nothing came has none.
pub struct Slice {
    /// From the turn's beginning.
    pub start: Duration,
    pub length: Duration,
    /// In microseconds.
    pub ack: Histogram<u64>,
    pub end_to_end: Option<Histogram<u64>>,
    /// Records of the turn so far.
    pub acknowledged: u64,
    /// The turn so far: refusals, lost connections, and records given up, repeated or corrupt.
    pub errors: u64,
}

#[derive(Clone)]
pub struct Watch {
    sender: SyncSender<Event>,
    overflowed: Arc<AtomicBool>,
}

impl Watch {
    /// A run that nobody watches can drop the receiver.
    pub fn new() -> (Self, Receiver<Event>) {
        let (sender, receiver) = mpsc::sync_channel(MAX_WAITING_EVENTS);
        let overflowed = Arc::default();
        (Self { sender, overflowed }, receiver)
    }

    pub fn turn(&self, turn: &Turn) {
        self.send(Event::Result {
            offered_rate: turn.offered_rate,
            p99_us: turn.p99_us(),
        });
    }

    /// Whether an event was dropped, because the receiver was far behind or gone.
    pub fn overflowed(&self) -> bool {
        self.overflowed.load(Ordering::Relaxed)
    }

    pub(crate) fn send(&self, event: Event) {
        if self.sender.try_send(event).is_err() {
            self.overflowed.store(true, Ordering::Relaxed);
        }
    }
}

impl Session {
    /// Has the turns from now on report to `watch`.
    pub fn watch(&mut self, watch: &Watch, phase: Phase) {
        self.shared.tally.watch = Some((watch.clone(), phase));
    }
}
