//! A shard's rounds over the tiered partitions that it leads.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use futures::future::select;
use millrace_proto::stored::replica::TierChange;
use millrace_proto::{Instant, Offset, PartitionId, Term};
use millrace_storage::remote::Entry;

use super::{Halt, Job, TierRules};
use crate::env::Env;
use crate::replicas::Replicas;

/// Partitions that a shard works on at once.
const JOBS: usize = 4;
/// A partition's folder is gone through this often even if nothing changes, as a request that was
/// given up may take effect late.
const INTERVALS_BETWEEN_SWEEPS: u32 = 60;

/// What a leader knows of the store in one term.
pub(in crate::replicas) struct Progress {
    pub(super) term: Term,
    /// In the names of its manifests.
    pub(super) nonce: u64,
    pub(super) began: Instant,
    pub(super) published: Option<Published>,
    /// An upload has been begun since.
    pub(super) may_have_litter: bool,
    failed_at: Option<Instant>,
}

#[derive(Clone, Copy)]
pub(super) struct Published {
    /// None for a topic that is tiered no more.
    pub name: Option<Entry>,
    /// The log start, and the count and end of the segments.
    pub marks: (Offset, usize, Option<Offset>),
    pub at: Instant,
}

impl Progress {
    pub(super) fn new(term: Term, env: &impl Env) -> Self {
        Self {
            term,
            nonce: env.random(),
            began: env.now(),
            published: None,
            may_have_litter: false,
            failed_at: None,
        }
    }
}

impl<E: Env> Replicas<E> {
    pub(in crate::replicas) async fn tier_forever(self) {
        loop {
            let interval = pin!(self.wait_out(|upkeep| upkeep.tier_interval));
            select(interval, self.remote.needed.notified()).await;
            if self.bucket().outage().is_some() {
                self.bucket().probe().await;
            }
            // Every partition has a segment uploaded before any has a second.
            while self.tier_round().await {}
        }
    }

    /// Returns whether more is due.
    async fn tier_round(&self) -> bool {
        self.forget_past_troubles();
        let ids = {
            let table = self.table.borrow();
            let slots = table.slots.iter();
            let tiered =
                slots.filter(|(_, slot)| slot.as_ref().is_some_and(|s| s.tiering.is_some()));
            Vec::from_iter(tiered.map(|(id, _)| *id))
        };
        let (mut backlog_bytes, troubles) = (0, &self.remote.troubles);
        for &id in &ids {
            backlog_bytes += self.job(id).map_or(0, |job| job.backlog_bytes());
            self.env.yield_if_needed().await;
        }
        troubles.backlog_bytes.set(backlog_bytes);
        let has_more = Cell::new(false);
        let tend = async |id| {
            self.env.yield_if_needed().await;
            let Some(job) = self.job(id).filter(|job| !job.is_resting()) else {
                return;
            };
            let trouble = match job.run().await {
                Ok(more) => {
                    has_more.update(|any| any || more);
                    None
                }
                Err(Halt::Overtaken) => None,
                Err(Halt::Trouble(cause)) => {
                    _ = job.look(|_, progress| progress.failed_at = Some(self.env.now()));
                    Some(cause)
                }
            };
            troubles.note_round(id, trouble);
        };
        (futures::stream::iter(ids).for_each_concurrent(JOBS, &tend)).await;
        has_more.get()
    }

    fn job(&self, id: PartitionId) -> Option<Job<'_, E>> {
        let mut table = self.table.borrow_mut();
        let slot = table.slot(id).ok()?;
        let tiering = slot.tiering.clone()?;
        Some(Job {
            replicas: self,
            id,
            term: Term(slot.replica.epoch().ok()?.0 as u64),
            folder: tiering.folder.partition(id.index),
            tiering,
        })
    }
}

impl<E: Env> Job<'_, E> {
    /// Whether `count` intervals have passed since then.
    pub(super) fn is_ago(&self, then: Instant, count: u32) -> bool {
        let interval: Duration = self.replicas.upkeep().tier_interval;
        self.replicas.env.now().since(then) >= interval.saturating_mul(count)
    }

    /// One that has failed does not join the rounds that another's backlog brings.
    fn is_resting(&self) -> bool {
        let failed_at = self.look(|_, progress| progress.failed_at).ok().flatten();
        failed_at.is_some_and(|at| !self.is_ago(at, 1))
    }

    /// Returns whether it has uploaded a segment, and another is due.
    async fn run(&self) -> Result<bool, Halt> {
        let Some(rules) = self.tiering.rules else {
            return self.detach().await.map(|()| false);
        };
        if self.look(|state, _| state.is_restoring())? {
            self.restore().await?;
        }
        if !rules.copies {
            return self.publish_if_due().await.map(|()| false);
        }
        self.publish_and_evict(rules).await?;
        let Some(has_more) = self.upload_next(rules).await? else {
            return Ok(false);
        };
        self.publish_and_evict(rules).await?;
        Ok(has_more)
    }

    async fn publish_if_due(&self) -> Result<(), Halt> {
        let (marks, published) = self.look(|state, progress| {
            let is_tidy = !progress.may_have_litter;
            (
                state.manifest_marks(),
                progress.published.filter(|_| is_tidy),
            )
        })?;
        let is_current = |last: Published| {
            (last.marks, last.name.is_some()) == (marks, self.tiering.rules.is_some())
                && !self.is_ago(last.at, INTERVALS_BETWEEN_SWEEPS)
        };
        match published.is_some_and(is_current) {
            true => Ok(()),
            false => self.publish().await,
        }
    }

    /// Where the disk could start, by the topic's local retention alone.
    pub(super) fn local_expiry(&self, rules: TierRules) -> Option<Offset> {
        (self.replicas.store).expired(self.id, rules.local_ms, rules.local_bytes)
    }

    /// The new local start, if records that are in the store have expired here.
    fn eviction(&self, rules: TierRules) -> Result<Option<Offset>, Halt> {
        let (start, uploaded) = self.look(|state, _| (state.local_start(), state.tier.end()))?;
        Ok((self.local_expiry(rules).min(uploaded)).filter(|&new| new > start))
    }

    /// Records leave the disk just after their segments were seen in the store, with a manifest.
    async fn publish_and_evict(&self, rules: TierRules) -> Result<(), Halt> {
        if self.eviction(rules)?.is_none() {
            return self.publish_if_due().await;
        }
        self.publish().await?;
        let Some(local_start) = self.eviction(rules)? else {
            return Ok(());
        };
        self.commit(TierChange {
            local_start: local_start.0,
            as_of: self.tiering.as_of.0,
            ..TierChange::default()
        })
        .await
    }

    /// Deletes what the store has of a topic that is tiered no more.
    async fn detach(&self) -> Result<(), Halt> {
        let (is_attached, as_of) = self.look(|state, _| {
            let is_attached = state.tier.end().is_some() || state.is_restoring();
            (is_attached, state.tier.as_of)
        })?;
        if is_attached {
            // This node may not have heard yet that tiering was turned on again.
            if self.tiering.as_of <= as_of {
                return Ok(());
            }
            let change = TierChange {
                detaches: true,
                ..TierChange::default()
            };
            self.commit(change).await?;
        }
        self.publish_if_due().await
    }
}
