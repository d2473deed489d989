//! Keeping a partition's folder true to its committed state, and learning that state from it.
//!
//! A leader has committed in its term, and makes one change at a time. So what it or an earlier
//! leader has written, and its state does not name, will never be named. It leaves alone what a
//! later leader has written, whether or not it knows that there is one.

use std::collections::BTreeSet;

use millrace_proto::stored::remote::Manifest;
use millrace_proto::stored::replica::TierChange;
use millrace_storage::remote::{Entry, RemoteError};

use super::rounds::Published;
use super::{Halt, Job};
use crate::env::Env;

/// A new topic's is on its way.
const INTERVALS_FOR_A_DESCRIPTION: u32 = 2;
/// In one entry of a restore, which is then about 60 KB.
const SEGMENTS_PER_CHANGE: usize = 1000;

impl<E: Env> Job<'_, E> {
    /// The metadata's leader names the owner, and removes that first when the topic is deleted.
    pub(super) async fn check_owner(&self) -> Result<(), Halt> {
        let folder = &self.tiering.folder;
        match self.bucket().owners(folder).await?.pop() {
            Some(owner) if owner.cluster == self.tiering.cluster => Ok(()),
            Some(owner) => Err(Halt::Trouble(format!(
                "cluster {} has restored the topic, and now has its objects",
                owner.cluster
            ))),
            None if self.is_ago(
                self.look(|_, progress| progress.began)?,
                INTERVALS_FOR_A_DESCRIPTION,
            ) =>
            {
                Err(Halt::Trouble(format!(
                    "the store has no {:?}; every node needs the same --remote-store",
                    folder.owners()
                )))
            }
            None => Err(Halt::Overtaken),
        }
    }

    /// A cluster that was started from a backup has the same id as the one that went on from it.
    /// A deposed leader stops here too, and that is soon no longer its trouble.
    async fn check_history(&self, listed: &[Entry]) -> Result<(), Halt> {
        let (serial, own) = self.look(|state, progress| (state.tier.serial, progress.nonce))?;
        for &entry in listed {
            let Entry::Manifest { term, nonce, .. } = entry else {
                continue;
            };
            let name = self.folder.record(entry);
            let is_foreign = match term < self.term {
                true => match self.bucket().record::<Manifest>(&name).await {
                    Err(RemoteError::Damaged { .. }) => false,
                    read => read?.is_some_and(|manifest| manifest.serial > serial),
                },
                false => (term, nonce) != (self.term, own),
            };
            if is_foreign {
                return Err(Halt::Trouble(format!(
                    "{name:?} is newer than this log, as after a start from a backup; restore the topic in a new cluster, or delete that object to give up the newer segments"
                )));
            }
        }
        Ok(())
    }

    /// Forgets the segments from the first that has gone from the store, and is still on the disks.
    async fn forget_lost(&self, listed: &[Entry]) -> Result<(), Halt> {
        let lost = self.look(|state, _| {
            let mut local = state.tier.from(state.local_start());
            let lost = local.find(|segment| listed.binary_search(&Entry::of(segment)).is_err())?;
            let start = lost.offsets().start.max(state.log_start);
            Some((
                Entry::of(lost),
                start..lost.offsets().end,
                start >= state.local_start(),
            ))
        })?;
        let Some((entry, offsets, is_all_local)) = lost else {
            return Ok(());
        };
        let name = self.folder.folder(entry);
        if !is_all_local {
            return Err(Halt::Trouble(format!(
                "{name:?} has gone from the store; put it back, or trim the partition to offset {}",
                offsets.end
            )));
        }
        tracing::warn!(partition = %self.id, "{name:?} has gone from the store, and is uploaded again");
        self.commit(TierChange {
            lost_from: Some(offsets.start.0),
            ..TierChange::default()
        })
        .await
    }

    /// Writes the manifest unless the store has it, and then removes all that it does not name.
    pub(super) async fn publish(&self) -> Result<(), Halt> {
        self.check_owner().await?;
        let listed = self.bucket().entries(&self.folder).await?;
        self.check_history(&listed).await?;
        self.forget_lost(&listed).await?;
        let (manifest, marks, name, is_there) = self.look(|state, progress| {
            let manifest = Manifest {
                log_start: state.log_start.0,
                segments: state.tier.segments.iter().cloned().collect(),
                serial: state.tier.serial,
            };
            let (marks, last) = (state.manifest_marks(), progress.published);
            let last = last
                .filter(|last| last.marks == marks)
                .and_then(|last| last.name);
            let last = last.filter(|name| listed.binary_search(name).is_ok());
            let new = Entry::Manifest {
                term: self.term,
                applied: state.applied,
                nonce: progress.nonce,
            };
            (manifest, marks, last.unwrap_or(new), last.is_some())
        })?;
        let name = self.tiering.rules.map(|_| name);
        if let Some(name) = name.filter(|_| !is_there) {
            let path = self.folder.record(name);
            self.bucket().put_record(&path, &manifest).await?;
        }
        let kept = BTreeSet::from_iter(manifest.segments.iter().map(Entry::of).chain(name));
        for entry in listed {
            if entry.term() <= self.term && !kept.contains(&entry) {
                self.bucket().remove(&self.folder.folder(entry)).await?;
            }
            self.replicas.env.yield_if_needed().await;
        }
        let at = self.replicas.env.now();
        self.look(|_, progress| {
            progress.published = Some(Published { name, marks, at });
            progress.may_have_litter = false;
        })
    }

    /// Records the segments that a restored partition has begun without.
    pub(super) async fn restore(&self) -> Result<(), Halt> {
        let newest = self.bucket().holdings(&self.folder).await?.manifest;
        let (from, end) = self.look(|state, _| {
            let from = state.tier.end().unwrap_or(state.log_start);
            (from, state.tier.local_start)
        })?;
        let mut segments = newest.segments;
        segments.retain(|segment| segment.offsets().end > from && segment.offsets().end <= end);
        for added in segments.chunks(SEGMENTS_PER_CHANGE) {
            self.commit(TierChange {
                added: added.to_vec(),
                ..TierChange::default()
            })
            .await?;
        }
        match self.look(|state, _| state.is_restoring())? {
            true => Err(Halt::Trouble(format!(
                "no manifest in {:?} has offsets {from} to {} any more; trim the partition to go on without them",
                self.folder.path(),
                end - 1
            ))),
            false => Ok(()),
        }
    }
}
