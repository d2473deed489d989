//! How a shard divides the memory for its clients.
//!
//! Requests, responses and fetch sessions each have a budget, so that consumers which do not read
//! cannot stop producers, nor the reverse. Bytes are charged when they exist, not when they are
//! claimed. Requests and responses each have a reserve behind their budget, which keeps small ones
//! moving. Whatever is spent, a connection may have one request of 1 KiB.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use millrace_proto::Instant;
use millrace_shard::budget::{Acquire, Budget, Charge};
use millrace_shard::replicas::ReadLimit;

/// About what an array's element takes, decoded and then answered.
const ELEMENT_BYTES: usize = 256;
/// A socket's send buffer takes this much at once, so such a response is hardly ever held.
pub(super) const SMALL_REPLY_BYTES: usize = 64 << 10;
const LISTINGS_AT_ONCE: usize = 8;
/// For how long after one client was found to have stopped sending others are expected to be.
const SUSPICION: Duration = Duration::from_secs(4);

pub(crate) struct Memory {
    pub(super) requests: Budget,
    /// For the small frames that begin while `requests` is spent.
    pub(super) request_reserve: Budget,
    /// The part of frames' buffers that was allocated ahead of their bytes.
    pub(super) ahead: Budget,
    /// One frame at a time may overdraw, or half-read frames would wait for each other forever.
    overdraft: Budget,
    /// Another, for connections that have sent a frame to its end before. A crowd of new ones
    /// that stop half way cannot take it.
    regulars_overdraft: Budget,
    pub(super) max_frame_bytes: usize,
    /// Each `Queued` holds a clone.
    queued: Rc<()>,
    last_place: Cell<u64>,
    suspicious_until: Cell<Instant>,
    pub(super) replies: Budget,
    /// For the responses that were made while `replies` was spent, and that no socket takes.
    pub(super) reply_reserve: Budget,
    pub sessions: Budget,
    /// The records that fetches hold while they wait for more.
    pub gathered: Budget,
    pub(super) listings: Budget,
    pub metadata_listings: Budget,
    /// For this shard's fetches that read from the disk, on any shard, until they have all their parts.
    pub disk_fetches: Budget,
    /// For the reads of this shard's partitions.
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
            request_reserve: Budget::new(eighth),
            ahead: Budget::new(eighth),
            overdraft: Budget::new(1),
            regulars_overdraft: Budget::new(1),
            max_frame_bytes: total_bytes,
            queued: Rc::new(()),
            last_place: Cell::new(0),
            suspicious_until: Cell::default(),
            replies: Budget::new(2 * eighth),
            reply_reserve: Budget::new(2 * eighth),
            sessions: Budget::new(2 * eighth),
            gathered: Budget::new(2 * eighth),
            listings: Budget::new(LISTINGS_AT_ONCE),
            metadata_listings: Budget::new(LISTINGS_AT_ONCE),
            disk_fetches: Budget::new(2 * eighth),
            disk_reads: Budget::new(eighth),
            rework_turn: Budget::new(1),
            recompressed: Budget::new(eighth),
            max_disk_read_bytes: eighth / 2,
        }
    }

    pub(super) fn has_room_for_requests(&self) -> bool {
        self.requests.try_acquire(1).is_some()
    }

    /// A frame keeps its `place` from one wait to the next, so that those which hold memory are
    /// finished before others are begun.
    pub(super) fn queue(&self, place: &mut Option<u64>, is_regular: bool) -> Queued {
        let place =
            *place.get_or_insert_with(|| self.last_place.replace(self.last_place.get() + 1));
        Queued {
            room: self.requests.acquire_at(place, 1),
            overdraft: self.overdraft.acquire_at(place, 1),
            regulars_overdraft: is_regular.then(|| self.regulars_overdraft.acquire_at(place, 1)),
            _counted: self.queued.clone(),
        }
    }

    pub(super) fn requests_are_short(&self) -> bool {
        self.waiting_requests() > 0
    }

    pub fn waiting_requests(&self) -> usize {
        Rc::strong_count(&self.queued) - 1
    }

    /// The reserves are left out of this and the next, as what they hold is charged twice.
    pub fn request_bytes(&self) -> usize {
        self.requests.used_bytes() + self.ahead.used_bytes() + self.recompressed.used_bytes()
    }

    /// With what fetches hold on their way to a reply.
    pub fn reply_bytes(&self) -> usize {
        let budgets = [
            &self.replies,
            &self.sessions,
            &self.gathered,
            &self.disk_fetches,
        ];
        budgets.into_iter().map(Budget::used_bytes).sum()
    }

    /// A client has been cut off for stopping in a frame whose memory others waited for.
    pub(super) fn note_stall(&self, now: Instant) {
        self.suspicious_until.set(now + SUSPICION);
    }

    pub(super) fn expects_stalls(&self, now: Instant) -> bool {
        now < self.suspicious_until.get()
    }

    pub(super) fn replies_are_short(&self) -> bool {
        self.replies.free_bytes() == 0
    }

    /// How many of the record bytes that a fetch wants it may have: half of what is free.
    pub fn allow_reply(&self, wanted_bytes: usize) -> ReadLimit {
        let free_bytes = self.replies.free_bytes();
        ReadLimit {
            max_bytes: wanted_bytes.min((free_bytes / 2).max(SMALL_REPLY_BYTES)),
            at_least_one: free_bytes > 0,
        }
    }

    pub async fn room_for_replies(&self) {
        drop(self.replies.acquire(1).await);
    }
}

/// A frame's wait for leave to read on. It gives an overdraft if that came first.
pub(super) struct Queued {
    room: Acquire,
    overdraft: Acquire,
    regulars_overdraft: Option<Acquire>,
    _counted: Rc<()>,
}

impl Future for Queued {
    type Output = Option<Charge>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Charge>> {
        if Pin::new(&mut self.room).poll(cx).is_ready() {
            return Poll::Ready(None);
        }
        if let Some(own) = &mut self.regulars_overdraft
            && let Poll::Ready(charge) = Pin::new(own).poll(cx)
        {
            return Poll::Ready(Some(charge));
        }
        Pin::new(&mut self.overdraft).poll(cx).map(Some)
    }
}

/// A request's memory, from its first byte until it is done with.
pub(crate) struct Lease {
    charge: Charge,
    frame_bytes: usize,
    pub(super) overdraft: Option<Charge>,
    pub(super) reserve: Option<Charge>,
}

impl Lease {
    pub(super) fn new(memory: &Memory) -> Self {
        Self {
            charge: memory.requests.force(0),
            frame_bytes: 0,
            overdraft: None,
            reserve: None,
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
        self.add_bytes(count * ELEMENT_BYTES);
    }

    pub fn add_bytes(&mut self, bytes: usize) {
        self.charge.resize(self.charge.bytes() + bytes);
        if let Some(reserve) = &mut self.reserve {
            reserve.resize(reserve.bytes() + bytes);
        }
    }
}
