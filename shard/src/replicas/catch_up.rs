//! Reading applied entries back for followers that are behind.
//!
//! Entries that are still in memory go to a voter at once. Reads from segments, and all that a new
//! replica is sent, are paced for the whole shard: they may take what the shard's leaders are being
//! sent, and a set rate besides. So a follower always gains on the live traffic, and by no more
//! than that rate.

use std::cell::Cell;
use std::time::Duration;

use millrace_consensus::Group;
use millrace_proto::{Entry, Instant, LogIndex, PartitionId, ReplicaId, Term};
use millrace_storage::Stored;

use super::Replicas;
use crate::budget::Budget;
use crate::env::{Env, Lane};

/// Reads in flight. Each takes one chunk, and starts the read-ahead after it.
const READS: usize = 2;
/// Unused credit is kept for this long, which bounds a burst.
const BURST: Duration = Duration::from_millis(20);
/// After a read fails, so that a follower which needs a damaged part does not spin the leader.
const FAILURE_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct CatchUp {
    turns: Budget,
    bytes_per_second: Cell<u64>,
    /// When the bytes that were read so far are paid for.
    paid_at: Cell<Instant>,
    /// What leaders have appended since the last read.
    live_bytes: Cell<usize>,
}

impl CatchUp {
    pub fn new(bytes_per_second: u64) -> Self {
        Self {
            turns: Budget::new(READS),
            bytes_per_second: Cell::new(bytes_per_second),
            paid_at: Cell::default(),
            live_bytes: Cell::new(0),
        }
    }

    /// What was owed at the old rate is forgotten.
    pub fn set_rate(&self, bytes_per_second: u64) {
        if self.bytes_per_second.replace(bytes_per_second) != bytes_per_second {
            self.paid_at.take();
        }
    }

    pub fn note_live(&self, bytes: usize) {
        (self.live_bytes).set(self.live_bytes.get().saturating_add(bytes));
    }

    /// Charges a read, and returns when the next may start.
    pub fn charge(&self, now: Instant, bytes: usize) -> Instant {
        let live_bytes = self.live_bytes.get();
        self.live_bytes
            .set(live_bytes.saturating_sub(bytes).min(4 * bytes));
        let cost = bytes.saturating_sub(live_bytes) as f64 / self.bytes_per_second.get() as f64;
        let earliest = Instant(now.0.saturating_sub(BURST));
        let paid_at = self.paid_at.get().max(earliest) + Duration::from_secs_f64(cost);
        self.paid_at.set(paid_at);
        paid_at
    }
}

impl<E: Env> Replicas<E> {
    pub(super) fn read_for_follower(
        &self,
        id: PartitionId,
        group: &mut Group,
        (to, term): (ReplicaId, Term),
        index: LogIndex,
    ) {
        let is_urgent = id == PartitionId::METADATA || group.members().voters.contains(&to);
        if is_urgent && let Ok(Some(cached)) = self.store.cached_entries(id, index) {
            return group.supply(to, term, entries(cached));
        }
        let this = self.clone();
        self.env.spawn(Lane::Background, async move {
            let (env, pace) = (&this.env, &this.shared.catch_up);
            let turn = pace.turns.acquire(1).await;
            let read = this.store.read_entries(id, index).await;
            let entries = entries(read.unwrap_or_default());
            let bytes = entries.iter().map(|e| e.payload.bytes().len()).sum();
            let due = pace.charge(env.now(), bytes);
            this.sleep_until_due(|| due.min(pace.paid_at.get())).await;
            drop(turn);
            if entries.is_empty() {
                env.sleep_until(env.now() + FAILURE_PAUSE).await;
            }
            if let Ok(replica) = this.table.borrow_mut().change(id) {
                replica.group.supply(to, term, entries);
            }
        });
    }
}

fn entries(stored: Vec<Stored>) -> Vec<Entry> {
    stored.into_iter().map(|stored| stored.entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_keep_to_the_rate_beyond_what_live_traffic_brings() {
        let (pace, now) = (CatchUp::new(1000), Instant(Duration::from_secs(10)));
        let wait_ms = |bytes| pace.charge(now, bytes).since(now).as_millis();
        assert_eq!(wait_ms(500), 480);
        assert_eq!(wait_ms(500), 980);
        pace.note_live(750);
        assert_eq!(wait_ms(500), 980);
        assert_eq!(wait_ms(500), 1230);
        pace.set_rate(1000);
        assert_eq!(wait_ms(500), 1730);
        pace.set_rate(5000);
        assert_eq!(wait_ms(500), 80);
    }
}
