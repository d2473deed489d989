//! The bound on what a shard's replicas remember of producers, aborted transactions and remote segments.
//!
//! A producer that is forgotten may have a resend stored twice. So a full shard refuses newcomers,
//! and makes room only by forgetting those that have been quiet for long, under one leader.

use std::time::Duration;

use millrace_proto::{Offset, PartitionId, Term, Timestamp};

use super::replica::{Replica, Request};
use super::state::State;
use super::{PartitionError, Replicas, Table, Terms, Waiter};
use crate::env::Env;

/// With its part of a tree's node, and its copy in a checkpoint.
const PRODUCER_BYTES: usize = 400;
const ABORTED_BYTES: usize = 32;
const REMOTE_SEGMENT_BYTES: usize = 256;
/// A partition with no more aborted transactions than this does not suffer for the others'.
const FREE_ABORTED: usize = 128;
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// One replica's counts, or their sums.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Footprint {
    producers: usize,
    aborted: usize,
    remote_segments: usize,
}

impl Footprint {
    pub fn of(state: &State) -> Self {
        Self {
            producers: state.producers.count(),
            aborted: state.transactions.aborted_count(),
            remote_segments: state.tier.segments.len(),
        }
    }

    /// Puts `new` in the place of `part`, which is counted in this sum.
    pub fn update(&mut self, part: &mut Self, new: Self) {
        self.producers = self.producers + new.producers - part.producers;
        self.aborted = self.aborted + new.aborted - part.aborted;
        self.remote_segments = self.remote_segments + new.remote_segments - part.remote_segments;
        *part = new;
    }
}

impl Table {
    /// Forgets the producers whose last batch lies below `end` and is no later than `time`.
    pub(super) fn forget_producers(&mut self, id: PartitionId, end: Offset, time: Timestamp) {
        if let Some(Some(slot)) = self.slots.get_mut(&id) {
            let state = &mut slot.replica.state;
            state.producers.expire(end, time, &state.transactions);
            self.footprint
                .update(&mut slot.footprint, Footprint::of(state));
        }
    }
}

impl<E: Env> Replicas<E> {
    fn max_producers(&self) -> usize {
        self.shared.settings.producer_bytes / PRODUCER_BYTES
    }

    pub(super) fn has_room_for_segment(&self) -> bool {
        let count = self.table.borrow().footprint.remote_segments;
        count * REMOTE_SEGMENT_BYTES < self.shared.settings.producer_bytes
    }

    /// Whether the request would add a producer to a shard that has no room for one.
    pub(super) fn is_one_too_many(
        &self,
        all: Footprint,
        replica: &Replica<Waiter>,
        request: &Request,
    ) -> bool {
        all.producers >= self.max_producers()
            && matches!(request, Request::Append(append)
                if matches!(append.terms, Terms::Client { .. })
                    && append.batch.producer_id().is_some_and(|id| replica.is_stranger(id)))
    }

    /// Whether a transaction may start in the partition, given that it may be aborted.
    pub(super) fn check_aborted(
        &self,
        all: Footprint,
        own: Footprint,
    ) -> Result<(), PartitionError> {
        let is_full = all.aborted * ABORTED_BYTES >= self.shared.settings.producer_bytes;
        match is_full && own.aborted > FREE_ABORTED {
            true => Err(PartitionError::TooManyTransactions),
            false => Ok(()),
        }
    }

    /// Followers and markers refuse nobody, so they may take a shard beyond its limit.
    pub(super) async fn make_room_for_producers_forever(self) {
        let (env, limit) = (&self.env, self.max_producers());
        let count = || self.table.borrow().footprint.producers;
        // Whoever has not written since the `ripe` marks has been quiet for long enough.
        let (mut ripe, mut fresh, mut marked_at) = (Vec::new(), Vec::new(), env.now());
        loop {
            env.sleep_until(env.now().next_round(LOOK_INTERVAL)).await;
            if env.now().since(marked_at) >= self.shared.upkeep.get().producer_quiet {
                let ids = self.ids_where(|replica| replica.state.producers.count() > 0);
                let marks = ids.into_iter().filter_map(|id| Some((id, self.mark(id)?)));
                ripe = std::mem::replace(&mut fresh, marks.collect());
                marked_at = env.now();
            }
            let before = count();
            if before < limit / 4 * 3 {
                continue;
            }
            for (id, (term, end)) in std::mem::take(&mut ripe) {
                // After an outage, those that seem quiet may be waiting to send a batch again.
                if self.mark(id).is_some_and(|(present, _)| present == term) {
                    (self.table.borrow_mut()).forget_producers(id, end, Timestamp(i64::MAX));
                }
                env.yield_if_needed().await;
            }
            if count() < before {
                tracing::warn!(
                    before,
                    after = count(),
                    limit,
                    "a shard forgot the idempotent producers that were quiet; more --memory holds more"
                );
            }
        }
    }

    /// The leader's term and the high watermark, if there is a leader.
    fn mark(&self, id: PartitionId) -> Option<(Term, Offset)> {
        let mut table = self.table.borrow_mut();
        let replica = &table.slot(id).ok()?.replica;
        Some((replica.group.leader()?.1, replica.state.high_watermark))
    }
}
