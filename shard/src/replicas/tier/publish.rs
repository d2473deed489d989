//! Keeping a partition's folder true to its committed state, and learning that state from it.
//!
//! A leader has committed in its term, and makes one change at a time. So what it or an earlier
//! leader has written, and its state does not name, will never be named. It leaves alone what a
//! later leader has written, whether or not it knows that there is one.

use std::collections::BTreeSet;

use millrace_proto::Offset;
use millrace_proto::stored::remote::Manifest;
use millrace_proto::stored::replica::TierChange;
use millrace_storage::remote::Entry;

use super::rounds::Published;
use super::{Halt, Job};
use crate::env::Env;

/// In one entry of a restore, which is then about 60 KB.
const SEGMENTS_PER_CHANGE: usize = 1000;

impl<E: Env> Job<'_, E> {
    /// The metadata's leader writes the description, and removes it first when the topic is deleted.
    pub(super) async fn check_owner(&self) -> Result<(), Halt> {
        let description = self.bucket().description(&self.tiering.folder).await?;
        let Some(description) = description else {
            // A new topic's is on its way.
            return Err(match self.look(|_, progress| progress.quiet_rounds)? {
                ..=2 => Halt::Overtaken,
                _ => Halt::Trouble(format!(
                    "the store has no {:?}; every node needs the same --remote-store",
                    self.tiering.folder.description()
                )),
            });
        };
        match description.cluster_id[..] == self.tiering.cluster.0.as_bytes()[..] {
            true => Ok(()),
            false => Err(Halt::Trouble(
                "another cluster has restored the topic, and its objects are now that one's".into(),
            )),
        }
    }

    /// Writes the manifest unless the store has it, and then removes all that it does not name.
    pub(super) async fn publish(&self) -> Result<(), Halt> {
        self.check_owner().await?;
        let listed = self.bucket().entries(&self.folder).await?;
        let (manifest, applied, last) = self.look(|state, progress| {
            let manifest = Manifest {
                log_start: state.log_start.0,
                segments: state.tier.segments.iter().cloned().collect(),
            };
            (manifest, state.applied, progress.published)
        })?;
        let mut kept = BTreeSet::from_iter(manifest.segments.iter().map(Entry::of));
        if !kept.is_empty() && !listed.iter().any(|entry| kept.contains(entry)) {
            return Err(Halt::Trouble(format!(
                "the store has none of the segments of {:?}; every node needs the same --remote-store",
                self.folder.path()
            )));
        }
        let end = manifest.segments.last().map(|last| last.offsets().end);
        let (term, marks) = (self.term, (Offset(manifest.log_start), end));
        let is_there = |last: &Published| {
            (last.name.term(), last.marks) == (term, marks) && listed.contains(&last.name)
        };
        let last = last.filter(is_there);
        let name = last.map_or(Entry::Manifest { term, applied }, |last| last.name);
        if self.tiering.rules.is_some() {
            if last.is_none() {
                let path = self.folder.record(name);
                self.bucket().put_record(&path, &manifest).await?;
            }
            kept.insert(name);
        }
        for entry in listed {
            if entry.term() <= term && !kept.contains(&entry) {
                self.bucket().remove(&self.folder.folder(entry)).await?;
            }
        }
        self.look(|_, progress| {
            progress.published = Some(Published { name, marks });
            (progress.may_have_litter, progress.quiet_rounds) = (false, 0);
        })
    }

    /// Records the segments that a restored partition has begun without.
    pub(super) async fn restore(&self) -> Result<(), Halt> {
        let (_, newest) = self.bucket().newest_manifest(&self.folder).await?;
        let (from, end) = self.look(|state, _| {
            let from = state.tier.end().unwrap_or(state.log_start);
            (from, state.tier.local_start)
        })?;
        let mut segments = newest.map_or(Vec::new(), |manifest| manifest.segments);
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
