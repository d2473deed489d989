//! The memory of the HTTP port, which is apart from that of Kafka's clients.
//!
//! A call whose body or reply may be large first reserves a share. Its reply then counts for what it
//! is until the connection ends, so callers that do not read stop the next large calls, and no other.
//! Scrapes have shares of their own, and bodies that are slow to come can hold only half of the rest.

use std::cell::RefCell;

use hyper::StatusCode;
use hyper::body::Body;
use millrace_shard::budget::{Budget, Charge};
use millrace_shard::env::Env;

use super::call::Call;
use super::reply::Failure;

/// A fetch, a page of JSON, and a copy of each.
const SHARE_BYTES: usize = 4 << 20;
const TOTAL_BYTES: usize = 4 * SHARE_BYTES + (1 << 20);
/// The part of the total that writes may have.
const WRITES_BYTES: usize = 2 * SHARE_BYTES;
/// Besides the total.
const SCRAPES_BYTES: usize = 2 * SHARE_BYTES;
/// A write has its body, its fields, their batch and a request.
const WRITE_COPIES: u64 = 4;
/// A quarter of the connections, so that tails cannot shut the probes out.
const MAX_WAITING: usize = super::server::MAX_CONNECTIONS / 4;

pub(super) struct Room {
    bytes: Budget,
    writes: Budget,
    scrapes: Budget,
    waiting: Budget,
    unpacking: Budget,
}

impl Default for Room {
    fn default() -> Self {
        Self {
            bytes: Budget::new(TOTAL_BYTES),
            writes: Budget::new(WRITES_BYTES),
            scrapes: Budget::new(SCRAPES_BYTES),
            waiting: Budget::new(MAX_WAITING),
            unpacking: Budget::new(1),
        }
    }
}

/// One connection's part of the room.
#[derive(Default)]
pub(crate) struct Hold(RefCell<Option<Charge>>);

impl Hold {
    /// Until the connection ends.
    pub fn set(&self, charge: Charge) {
        self.0.replace(Some(charge));
    }

    /// For a reply that has been made.
    pub(super) fn keep(&self, room: &Room, bytes: usize) {
        let mut charge = self.0.borrow_mut();
        (charge.get_or_insert_with(|| room.bytes.force(0))).resize(bytes);
    }
}

impl<E: Env> Call<E> {
    /// Waits for a share, unless it has one.
    pub async fn reserve(&self) {
        if self.hold.0.borrow().is_none() {
            let share = self.room.bytes.acquire(SHARE_BYTES).await;
            self.hold.0.replace(Some(share));
        }
    }

    /// Waits for as much as the body's stated length needs, or for a share if it states none.
    pub async fn reserve_for_write(&self) -> Charge {
        let length = (self.body.borrow().as_ref()).and_then(|body| body.size_hint().exact());
        let needed = length.map_or(u64::MAX, |length| length.saturating_mul(WRITE_COPIES));
        let bytes = needed.min(SHARE_BYTES as u64) as usize;
        let place = self.room.writes.acquire(bytes).await;
        let share = self.room.bytes.acquire(bytes).await;
        self.hold.0.replace(Some(share));
        place
    }

    pub async fn reserve_for_scrape(&self) {
        let share = self.room.scrapes.acquire(SHARE_BYTES).await;
        self.hold.0.replace(Some(share));
    }

    pub fn release(&self) {
        self.hold.0.take();
    }

    /// A batch may inflate to many shares, so one is open at a time.
    pub async fn unpacking_turn(&self) -> Charge {
        self.room.unpacking.acquire(1).await
    }

    /// For a call that may wait for records.
    pub fn wait_place(&self) -> Result<Charge, Failure> {
        self.room.waiting.try_acquire(1).ok_or_else(|| {
            let message =
                format!("{MAX_WAITING} reads are waiting already; try again, or leave wait_ms out");
            Failure::new(StatusCode::TOO_MANY_REQUESTS, message)
        })
    }
}
