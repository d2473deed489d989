//! The bound on what a shard's replicas remember of producers and aborted transactions.
//!
//! A producer that is forgotten may have a resend stored twice. So a full shard refuses newcomers,
//! and makes room only by forgetting those that have been quiet for longer than clients retry.

use std::time::Duration;

use millrace_proto::{Offset, PartitionId, Timestamp};

use super::replica::{Replica, Request};
use super::state::State;
use super::{PartitionError, Replicas, Table, Terms, Waiter};
use crate::env::Env;

/// With its part of a tree's node, and its copy in a checkpoint.
const PRODUCER_BYTES: usize = 400;
const ABORTED_BYTES: usize = 32;
/// A partition with no more aborted transactions than this does not suffer for the others'.
const FREE_ABORTED: usize = 128;
/// librdkafka gives up on a record after this long, and the Java client sooner.
const QUIET_TIME: Duration = Duration::from_secs(300);
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// One replica's counts, or their sums.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Footprint {
    producers: usize,
    aborted: usize,
}

impl Footprint {
    pub fn of(state: &State) -> Self {
        Self {
            producers: state.producers.count(),
            aborted: state.transactions.aborted_count(),
        }
    }

    /// Puts `new` in the place of `part`, which is counted in this sum.
    pub fn update(&mut self, part: &mut Self, new: Self) {
        self.producers = self.producers + new.producers - part.producers;
        self.aborted = self.aborted + new.aborted - part.aborted;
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

    /// Followers and markers refuse nobody. So at twice the limit, less quiet time has to do.
    pub(super) async fn make_room_for_producers_forever(self) {
        let (env, limit) = (&self.env, self.max_producers());
        let count = || self.table.borrow().footprint.producers;
        let look = || env.sleep_until(env.now().next_round(LOOK_INTERVAL));
        loop {
            look().await;
            if count() < limit / 4 * 3 {
                continue;
            }
            let ids = self.ids_where(|replica| replica.state.producers.count() > 0);
            let end = |id| {
                Some((
                    id,
                    self.table
                        .borrow_mut()
                        .slot(id)
                        .ok()?
                        .replica
                        .state
                        .high_watermark,
                ))
            };
            let ends = Vec::from_iter(ids.into_iter().filter_map(end));
            let began = env.now();
            let quiet_time = || QUIET_TIME.min(self.shared.upkeep.get().producer_check);
            look().await;
            while env.now() < began + quiet_time() && count() < 2 * limit {
                look().await;
            }
            let before = count();
            if before < limit / 4 * 3 {
                continue;
            }
            for (id, end) in ends {
                (self.table.borrow_mut()).forget_producers(id, end, Timestamp(i64::MAX));
                env.yield_if_needed().await;
            }
            tracing::warn!(
                before,
                after = count(),
                limit,
                quiet_s = env.now().since(began).as_secs(),
                "a shard forgot the idempotent producers that were quiet; more --memory holds more"
            );
        }
    }
}
