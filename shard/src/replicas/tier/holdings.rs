//! What a partition's folder holds, for a restore, which has nothing else to go by.

use std::ops::Range;

use futures::{StreamExt, TryStreamExt};
use millrace_proto::stored::remote::{Manifest, Segment};
use millrace_proto::{Offset, Term};
use millrace_storage::remote::{Entry, PartitionFolder, RemoteError, open_index};

use super::Bucket;
use crate::env::Env;

/// Indexes that are read at once.
const READS: usize = 8;

/// Where the list of segments is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    Manifest,
    /// The manifest is missing or damaged, so the log start and the true end are not known.
    Indexes,
    /// No leader has got to the partition, or all that it wrote is gone.
    Nothing,
}

pub struct Holdings {
    /// The greatest in the folder.
    pub term: Term,
    pub manifest: Manifest,
    pub basis: Basis,
    /// Those of the manifest's offsets whose segments have no folder.
    pub missing: Vec<Range<Offset>>,
}

impl Holdings {
    fn new(entries: &[Entry], manifest: Manifest, basis: Basis) -> Self {
        let mut missing = Vec::<Range<Offset>>::new();
        let is_gone = |segment: &&Segment| entries.binary_search(&Entry::of(segment)).is_err();
        for segment in manifest.segments.iter().filter(is_gone) {
            let Range { start, end } = segment.offsets();
            match missing.last_mut() {
                Some(last) if last.end == start => last.end = end,
                _ => missing.push(start.max(Offset(manifest.log_start))..end),
            }
        }
        let named = manifest.segments.iter().map(Entry::of);
        let terms = entries.iter().copied().chain(named).map(Entry::term);
        Self {
            term: terms.max().unwrap_or_default(),
            manifest,
            basis,
            missing,
        }
    }
}

impl<E: Env> Bucket<E> {
    /// A manifest that was never written whole has a folder and no object. A leader writes one
    /// before its first segment.
    pub async fn holdings(&self, folder: &PartitionFolder) -> Result<Holdings, RemoteError> {
        let mut tries = 0..3;
        loop {
            let entries = self.entries(folder).await?;
            let segment_count = entries.partition_point(|e| matches!(e, Entry::Segment { .. }));
            let (segments, manifests) = entries.split_at(segment_count);
            let (mut serial, mut is_damaged) = (0, false);
            for &entry in manifests.iter().rev() {
                match self.record::<Manifest>(&folder.record(entry)).await {
                    Ok(Some(older)) if is_damaged => serial = older.serial.max(serial),
                    Ok(Some(newest)) => {
                        return Ok(Holdings::new(&entries, newest, Basis::Manifest));
                    }
                    Ok(None) => {}
                    Err(RemoteError::Damaged { .. }) => is_damaged = true,
                    Err(error) => return Err(error),
                }
            }
            // A leader may have replaced it between the listing and the read.
            if segments.is_empty() || is_damaged || tries.next().is_none() {
                let (segments, basis) = match self.chain(folder, segments).await? {
                    none if none.is_empty() => (none, Basis::Nothing),
                    segments => (segments, Basis::Indexes),
                };
                let manifest = Manifest {
                    log_start: segments.first().map_or(0, |first| first.base_offset),
                    segments,
                    serial,
                };
                return Ok(Holdings::new(&entries, manifest, basis));
            }
        }
    }

    /// The segments that follow each other. Of two with one start, the later leader's was recorded.
    async fn chain(
        &self,
        folder: &PartitionFolder,
        listed: &[Entry],
    ) -> Result<Vec<Segment>, RemoteError> {
        let read = async |entry| {
            let name = folder.record(entry);
            match self.get(&name, None).await {
                // Its upload was interrupted.
                Err(RemoteError::Missing(_)) => Ok(None),
                read => open_index(&name, &read?, |it| Entry::of(it) == entry)
                    .map(|(_, segment)| Some(segment)),
            }
        };
        let reads = futures::stream::iter(listed.iter().copied()).map(&read);
        let found: Vec<_> = reads.buffered(READS).try_collect().await?;
        let mut chain = Vec::<Segment>::new();
        for segment in found.into_iter().flatten() {
            chain.pop_if(|last| last.base_offset == segment.base_offset);
            let end = chain.last().map(|last| last.next_offset);
            match end.filter(|&end| end != segment.base_offset) {
                None => chain.push(segment),
                Some(end) if end > segment.base_offset => {}
                Some(end) => {
                    let detail = format!(
                        "it has no whole manifest, and no segment from offset {end} to {}; put those back, or delete the folders on one side of the gap",
                        segment.base_offset - 1
                    );
                    return Err(RemoteError::damaged(folder.path(), detail));
                }
            }
        }
        Ok(chain)
    }
}
