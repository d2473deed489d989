//! A shard's rounds over the tiered partitions that it leads.

use std::cell::Cell;

use futures::StreamExt;
use millrace_proto::stored::replica::TierChange;
use millrace_proto::{Offset, PartitionId, Term};
use millrace_storage::remote::Entry;

use super::{Halt, Job, TierRules};
use crate::env::Env;
use crate::replicas::Replicas;

/// Partitions that a shard works on at once.
const JOBS: usize = 4;
/// A partition's folder is gone through this often even if nothing changes, as a request that was
/// given up may take effect late.
const ROUNDS_BETWEEN_SWEEPS: u32 = 60;

/// What a leader knows of the store.
#[derive(Default)]
pub(in crate::replicas) struct Progress {
    pub(super) published: Option<Published>,
    /// An upload has been begun since.
    pub(super) may_have_litter: bool,
    pub(super) quiet_rounds: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Published {
    pub name: Entry,
    /// With the term in the name, these tell its content.
    pub marks: (Offset, Option<Offset>),
}

impl<E: Env> Replicas<E> {
    pub(in crate::replicas) async fn tier_forever(self) {
        loop {
            self.wait_out(|upkeep| upkeep.tier_interval).await;
            self.forget_past_troubles();
            if self.bucket().outage().is_some() {
                self.bucket().probe().await;
            }
            // Every partition has a segment uploaded before any has a second.
            while self.tier_round().await {}
        }
    }

    /// Returns whether anything was uploaded.
    async fn tier_round(&self) -> bool {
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
        let has_uploaded = Cell::new(false);
        let tend = async |id| {
            self.env.yield_if_needed().await;
            let Some(job) = self.job(id) else { return };
            let trouble = match job.run().await {
                Ok(uploaded) => {
                    has_uploaded.update(|any| any || uploaded);
                    None
                }
                Err(Halt::Overtaken) => None,
                Err(Halt::Trouble(cause)) => Some(cause),
            };
            troubles.note_round(id, trouble);
        };
        (futures::stream::iter(ids).for_each_concurrent(JOBS, &tend)).await;
        has_uploaded.get()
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
    /// Returns whether it has uploaded a segment.
    async fn run(&self) -> Result<bool, Halt> {
        let Some(rules) = self.tiering.rules else {
            return self.detach().await.map(|()| false);
        };
        if self.look(|state, _| state.is_restoring())? {
            self.restore().await?;
        }
        self.publish_if_due().await?;
        if !rules.copies {
            return Ok(false);
        }
        self.evict(rules).await?;
        let has_uploaded = self.upload_next(rules).await?;
        if has_uploaded {
            self.publish_if_due().await?;
            self.evict(rules).await?;
        }
        Ok(has_uploaded)
    }

    async fn publish_if_due(&self) -> Result<(), Halt> {
        let is_due = self.look(|state, progress| {
            progress.quiet_rounds += 1;
            let is_current = |published: Published| {
                published.name.term() == self.term
                    && published.marks == (state.log_start, state.tier.end())
            };
            !progress.published.is_some_and(is_current)
                || progress.may_have_litter
                || progress.quiet_rounds >= ROUNDS_BETWEEN_SWEEPS
        })?;
        match is_due {
            true => self.publish().await,
            false => Ok(()),
        }
    }

    /// Where the disk could start, by the topic's local retention alone.
    pub(super) fn local_expiry(&self, rules: TierRules) -> Option<Offset> {
        (self.replicas.store).expired(self.id, rules.local_ms, rules.local_bytes)
    }

    /// Lets go of the local records that have expired, as far as the published manifest reaches.
    async fn evict(&self, rules: TierRules) -> Result<(), Halt> {
        let (start, published) = self.look(|state, progress| {
            let end = progress.published.and_then(|published| published.marks.1);
            (state.local_start(), end.min(state.tier.end()))
        })?;
        let Some(new) = (self.local_expiry(rules).min(published)).filter(|&new| new > start) else {
            return Ok(());
        };
        self.commit(TierChange {
            local_start: new.0,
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
