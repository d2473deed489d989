//! How a shard divides the memory for its clients.
//!
//! Requests, responses and fetch sessions each have a budget, so that consumers which do not read
//! cannot stop producers, nor the reverse. Bytes are charged when they exist, never when they are
//! claimed. Whatever is spent, a connection may have one small request and one small response.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use millrace_shard::budget::{Acquire, Budget, Charge};
use millrace_shard::replicas::ReadLimit;

/// About what an array's element takes, decoded and then answered.
const ELEMENT_BYTES: usize = 256;
/// A socket's send buffer takes this much at once, so such a response is hardly ever held.
const SMALL_REPLY_BYTES: usize = 64 << 10;

pub(crate) struct Memory {
    pub(super) requests: Budget,
    /// The part of frames' buffers that was allocated ahead of their bytes.
    pub(super) ahead: Budget,
    /// One frame at a time may overdraw, or half-read frames would wait for each other forever.
    overdraft: Budget,
    /// Each `Queued` holds a clone.
    queued: Rc<()>,
    pub(super) replies: Budget,
    reply_limit_bytes: usize,
    pub sessions: Budget,
    pub disk_reads: Budget,
    /// One batch at a time is decompressed and compressed again.
    pub rework_turn: Budget,
    /// The batches that this made, until they have committed.
    pub recompressed: Budget,
    /// For one fetch, so that it leaves room for another's.
    pub max_disk_read_bytes: usize,
}

impl Memory {
    pub(super) fn new(total_bytes: usize) -> Self {
        let eighth = total_bytes / 8;
        Self {
            requests: Budget::new(3 * eighth),
            ahead: Budget::new(3 * eighth),
            overdraft: Budget::new(1),
            queued: Rc::new(()),
            replies: Budget::new(2 * eighth),
            reply_limit_bytes: 2 * eighth,
            sessions: Budget::new(2 * eighth),
            disk_reads: Budget::new(eighth),
            rework_turn: Budget::new(1),
            recompressed: Budget::new(eighth),
            max_disk_read_bytes: eighth / 2,
        }
    }

    pub(super) fn has_room_for_requests(&self) -> bool {
        self.requests.try_acquire(1).is_some()
    }

    pub(super) fn queue(&self) -> Queued {
        Queued {
            room: self.requests.acquire(1),
            overdraft: self.overdraft.acquire(1),
            _counted: self.queued.clone(),
        }
    }

    pub(super) fn requests_are_short(&self) -> bool {
        Rc::strong_count(&self.queued) > 1
    }

    pub(super) fn replies_are_short(&self) -> bool {
        self.replies.used_bytes() >= self.reply_limit_bytes
    }

    /// How many of the record bytes that a fetch wants it may have: half of what is free.
    pub fn allow_reply(&self, wanted_bytes: usize) -> ReadLimit {
        let free_bytes = self
            .reply_limit_bytes
            .saturating_sub(self.replies.used_bytes());
        ReadLimit {
            max_bytes: wanted_bytes.min((free_bytes / 2).max(SMALL_REPLY_BYTES)),
            at_least_one: free_bytes > 0,
        }
    }

    pub async fn room_for_replies(&self) {
        drop(self.replies.acquire(1).await);
    }
}

/// A large frame's wait for leave to read on. It gives the overdraft if that came first.
pub(super) struct Queued {
    room: Acquire,
    overdraft: Acquire,
    _counted: Rc<()>,
}

impl Future for Queued {
    type Output = Option<Charge>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Charge>> {
        if Pin::new(&mut self.room).poll(cx).is_ready() {
            return Poll::Ready(None);
        }
        Pin::new(&mut self.overdraft).poll(cx).map(Some)
    }
}

/// A request's memory, from its first byte until it is done with.
pub(crate) struct Lease {
    charge: Charge,
    frame_bytes: usize,
    pub(super) overdraft: Option<Charge>,
}

impl Lease {
    pub(super) fn new(memory: &Memory) -> Self {
        Self {
            charge: memory.requests.force(0),
            frame_bytes: 0,
            overdraft: None,
        }
    }

    /// The bytes that have arrived.
    pub fn frame_bytes(&self) -> usize {
        self.frame_bytes
    }

    pub(super) fn set_frame_bytes(&mut self, bytes: usize) {
        self.frame_bytes = bytes;
        self.charge.resize(bytes);
    }

    pub fn add_elements(&mut self, count: usize) {
        self.charge
            .resize(self.charge.bytes() + count * ELEMENT_BYTES);
    }
}
