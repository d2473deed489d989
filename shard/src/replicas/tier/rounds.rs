//! A shard's rounds over the tiered partitions that it leads.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc;
use futures::future::{Either, join, select};
use millrace_proto::stored::replica::TierChange;
use millrace_proto::{Instant, Offset, PartitionId, Term};
use millrace_storage::remote::Entry;

use super::{Halt, Job, TierRules};
use crate::env::{Env, PlantedBug};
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
        }
    }
}

impl<E: Env> Replicas<E> {
    /// Partitions take turns of one segment, and none waits for another's while a place is free.
    pub(in crate::replicas) async fn tier_forever(self) {
        let (queue, turns) = mpsc::unbounded();
        // Those that are in the queue or at work, so that none is there twice, and whether each is
        // owed another turn: the one at work may be of the term before that which needs it.
        let busy = RefCell::new(BTreeMap::new());
        let enqueue = |id| {
            queue
                .unbounded_send(id)
                .expect("the receiver lasts as long")
        };
        let plan = async {
            loop {
                let interval = pin!(self.wait_out(|upkeep| upkeep.tier_interval));
                let woken = select(interval, self.remote.needed.notified()).await;
                let is_needed = matches!(woken, Either::Right(_));
                if self.bucket().outage().is_some() {
                    self.bucket().probe().await;
                }
                self.forget_past_troubles();
                let mut backlog_bytes = 0;
                for id in self.tiered_ids() {
                    if let Some(job) = self.job(id) {
                        backlog_bytes += job.backlog_bytes();
                        let mut busy = busy.borrow_mut();
                        let turn = busy.entry(id).and_modify(|is_owed| *is_owed |= is_needed);
                        turn.or_insert_with(|| {
                            enqueue(id);
                            false
                        });
                    }
                    self.env.yield_if_needed().await;
                }
                self.remote.troubles.backlog_bytes.set(backlog_bytes);
            }
        };
        let take_turn = async |id| {
            let has_more = self.tend(id).await;
            let mut busy = busy.borrow_mut();
            if busy.remove(&id) == Some(true) || has_more {
                busy.insert(id, false);
                enqueue(id);
            }
        };
        let ((), ()) = join(plan, turns.for_each_concurrent(JOBS, &take_turn)).await;
    }

    fn tiered_ids(&self) -> Vec<PartitionId> {
        let table = self.table.borrow();
        let slots = table.slots.iter();
        let tiered = slots.filter(|(_, slot)| slot.as_ref().is_some_and(|s| s.tiering.is_some()));
        tiered.map(|(id, _)| *id).collect()
    }

    /// Returns whether more is due.
    async fn tend(&self, id: PartitionId) -> bool {
        self.env.yield_if_needed().await;
        let Some(job) = self.job(id) else {
            return false;
        };
        let (has_more, trouble) = match job.run().await {
            Ok(has_more) => (has_more, None),
            Err(Halt::Overtaken) => (false, None),
            Err(Halt::Trouble(cause)) => (false, Some(cause)),
        };
        self.remote.troubles.note_round(id, trouble);
        has_more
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
        if !self.replicas.env.has_bug(PlantedBug::EvictBeforeManifest) {
            self.publish().await?;
        }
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
        if !is_attached && !self.bucket().is_given() {
            return Ok(());
        }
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
