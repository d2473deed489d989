//! The periodic looks for records and producers that are past keeping.
//!
//! A leader expires records as DeleteRecords does, by an entry that moves the log start. So every
//! replica has the same start, whatever its clock says and wherever it has cut its segments.

use std::time::Duration;

use millrace_proto::{Instant, Offset, PartitionId, Timestamp};

use super::{Replicas, Slot, Upkeep};
use crate::env::Env;

/// A new setting takes effect within this long.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// No setting makes a shard look without a pause.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
/// After each trim, which wakes a group and has its replicas delete files.
const TRIM_PAUSE: Duration = Duration::from_millis(2);

impl<E: Env> Replicas<E> {
    /// For a deadline that a change of settings may move.
    pub(super) async fn sleep_until_due(&self, due: impl Fn() -> Instant) {
        while self.env.now() < due() {
            let next_look = self.env.now().next_round(LONGEST_SLEEP);
            self.env.sleep_until(due().min(next_look)).await;
        }
    }

    pub(super) async fn wait_out(&self, interval: impl Fn(Upkeep) -> Duration) {
        let began = self.env.now();
        self.sleep_until_due(|| began + interval(self.shared.upkeep.get()).max(SHORTEST_INTERVAL))
            .await;
    }

    pub(super) async fn expire_records_forever(self) {
        loop {
            self.wait_out(|upkeep| upkeep.retention_check).await;
            for id in self.ids_where(|replica| replica.epoch().is_ok()) {
                if let Some(start) = self.start_after_expiry(id) {
                    tracing::debug!(partition = %id, offset = %start, "the records below have expired");
                    // If it fails, the next look or the next leader does it.
                    drop(self.trim(id, Some(start)));
                    self.env.sleep_until(self.env.now() + TRIM_PAUSE).await;
                }
                self.env.yield_if_needed().await;
            }
        }
    }

    fn start_after_expiry(&self, id: PartitionId) -> Option<Offset> {
        let log_start = self.position(id, None).ok()?.log_start;
        let mut table = self.table.borrow_mut();
        let Slot {
            cleanup, replica, ..
        } = table.slot(id).ok()?;
        let (keep_ms, keep_bytes) = (cleanup.retention_ms, cleanup.retention_bytes);
        if (keep_ms.is_none() && keep_bytes.is_none()) || replica.state.is_restoring() {
            return None;
        }
        let remote = replica.state.tier.stretches();
        drop(table);
        let start = self.store.expired_after(id, remote, keep_ms, keep_bytes);
        start.filter(|&start| start > log_start)
    }

    /// A producer's age is that of its last record, as in Kafka. One that has written since the last
    /// look stays anyway, or a replay of old records would lose its guard against duplicates.
    pub(super) async fn expire_producers_forever(self) {
        loop {
            self.wait_out(|upkeep| upkeep.producer_check).await;
            let age_ms = self.shared.upkeep.get().producer_expiry.as_millis() as i64;
            let time = Timestamp(self.env.wall_clock().0.saturating_sub(age_ms));
            for id in self.ids_where(|_| true) {
                let swept = (self.table.borrow_mut().slot(id)).map(|slot| {
                    std::mem::replace(&mut slot.swept, slot.replica.state.high_watermark)
                });
                if let Ok(idle_below) = swept {
                    (self.table.borrow_mut()).forget_producers(id, idle_below, time);
                }
                self.env.yield_if_needed().await;
            }
        }
    }
}
