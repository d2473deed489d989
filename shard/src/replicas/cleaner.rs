//! Choosing the logs to compact, and keeping that out of clients' way.
//!
//! Each replica compacts its own log. While the shard takes writes, the cleaner keeps to a low rate,
//! and to a multiple of what compacted topics are being sent besides. A log whose keys take several
//! passes goes that many times faster, so the further it falls behind, the sooner it catches up.

use std::cell::Cell;
use std::time::Duration;

use millrace_proto::{Instant, PartitionId};
use millrace_storage::{Compaction, Pace, Pass};

use super::Replicas;
use super::traffic::Traffic;
use crate::env::Env;

/// For reads and writes together, beside live traffic.
const GENTLE_BYTES_PER_SECOND: f64 = (16 << 20) as f64;
/// What a pass leaves free: more than clients' writes need, or what followers need once those are
/// refused anyway.
const SPARE_BYTES: u64 = 96 << 20;
const LAST_SPARE_BYTES: u64 = 32 << 20;

#[derive(Default)]
struct Throttle {
    rested_at: Cell<Instant>,
    /// The passes that the log in hand needs after this one.
    more_passes: Cell<f64>,
}

impl Throttle {
    /// Charges a read or a write, and returns when the next may start.
    fn charge(&self, now: Instant, bytes: u64, traffic: &Traffic, most_per_second: f64) -> Instant {
        let credit_bytes = traffic.take_credit(bytes);
        let mut seconds = bytes as f64 / most_per_second;
        if traffic.is_live(now) {
            let rate = GENTLE_BYTES_PER_SECOND * (1.0 + self.more_passes.get());
            seconds = seconds.max((bytes - credit_bytes) as f64 / rate);
        }
        let due = now.max(
            self.rested_at.get() + Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
        );
        self.rested_at.set(due);
        due
    }
}

struct Cleaner<'a, E: Env> {
    replicas: &'a Replicas<E>,
    id: PartitionId,
    rules: Compaction,
    throttle: Throttle,
}

impl<E: Env> Pace for Cleaner<'_, E> {
    async fn breathe(&self) {
        self.replicas.env.yield_if_needed().await;
    }

    fn expect_passes(&self, count: f64) {
        self.throttle.more_passes.set(count - 1.0);
    }

    async fn rest(&self, bytes: usize) -> bool {
        let Replicas { env, shared, .. } = self.replicas;
        let rate = || shared.upkeep.get().cleaner_bytes_per_second;
        let (now, charged_rate) = (env.now(), rate());
        let due = (self.throttle).charge(now, bytes as u64, &shared.traffic, charged_rate);
        let due = || if rate() == charged_rate { due } else { now };
        self.replicas.sleep_until_due(due).await;
        self.throttle.rested_at.set(due());
        env.yield_if_needed().await;
        // A record that the topic's new settings would keep must not go.
        let mut table = self.replicas.table.borrow_mut();
        (table.slot(self.id)).is_ok_and(|slot| slot.cleanup.compaction == Some(self.rules))
    }
}

impl<E: Env> Replicas<E> {
    pub(super) async fn clean_forever(self) {
        loop {
            self.wait_out(|upkeep| upkeep.cleaner_backoff).await;
            // Every log that is due has its turn before any has a second.
            let mut has_cleaned = true;
            while std::mem::take(&mut has_cleaned) {
                for id in self.due_for_cleaning().await {
                    if let Some(pass) = self.pass(id) {
                        let cleaner = Cleaner {
                            replicas: &self,
                            id,
                            rules: pass.need.rules,
                            throttle: Throttle::default(),
                        };
                        cleaner.throttle.rested_at.set(self.env.now());
                        has_cleaned |= self.store.compact(id, pass, &cleaner).await;
                    }
                }
            }
        }
    }

    /// The dirtiest first.
    async fn due_for_cleaning(&self) -> Vec<PartitionId> {
        let mut due = Vec::new();
        for id in self.ids_where(|_| true) {
            let need = (self.table.borrow_mut().slot(id).ok()).and_then(|slot| self.need(id, slot));
            due.extend(need.and_then(|need| Some((self.store.compaction_due(id, need)?, id))));
            self.env.yield_if_needed().await;
        }
        due.sort_by(|a, b| b.0.total_cmp(&a.0));
        due.into_iter().map(|(_, id)| id).collect()
    }

    fn pass(&self, id: PartitionId) -> Option<Pass> {
        let (mut table, upkeep) = (self.table.borrow_mut(), self.shared.upkeep.get());
        if !upkeep.cleaner_enabled || self.is_disk_exhausted() {
            return None;
        }
        let slot = table.slot(id).ok()?;
        let compacted = self.compacted(id);
        (slot.replica.state.transactions).forget_aborted_below(compacted);
        let state = &slot.replica.state;
        let mut aborted = (state.transactions).aborted_in(compacted..state.settled_end());
        aborted.sort_unstable();
        // A new replica learns the producers from their batches, and readers wait for the last.
        let lasts = [state.settled_end() - 1, state.high_watermark - 1];
        let mut pinned = Vec::from_iter(state.producers.offsets().chain(lasts));
        pinned.sort_unstable();
        Some(Pass {
            need: self.need(id, slot)?,
            applied: state.store(),
            pinned,
            aborted,
            join_ms: (slot.cleanup.retention_ms).map_or(i64::MAX, |_| slot.cleanup.segment_ms),
            spare_bytes: if self.is_disk_full() {
                LAST_SPARE_BYTES
            } else {
                SPARE_BYTES
            },
            key_bytes: upkeep.cleaner_map_bytes,
            seed: (self.env.random(), self.env.random()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn the_cleaner_slows_for_live_writes_unless_they_are_its_own_work() {
        let (throttle, traffic) = (Throttle::default(), Traffic::default());
        let wait_ms = |most_mib_per_second: f64| {
            let now = throttle.rested_at.get();
            let due = throttle.charge(
                now,
                4 * MIB as u64,
                &traffic,
                most_mib_per_second * MIB as f64,
            );
            due.since(now).as_millis()
        };
        assert_eq!(wait_ms(1e9), 0);
        assert_eq!(wait_ms(8.0), 500);
        traffic.note(100, false);
        assert_eq!(wait_ms(1e9), 250);
        traffic.note(MIB, true);
        assert_eq!([wait_ms(1e9), wait_ms(1e9), wait_ms(1e9)], [0, 125, 0]);
        traffic.note(100, false);
        throttle.more_passes.set(9.0);
        assert_eq!(wait_ms(1e9), 25);
    }
}
