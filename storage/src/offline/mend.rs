//! Writing the damaged parts of a log again, and sealing its shard.
//!
//! Nothing refers to the new segments until the seal replaces the checkpoint. So an interruption
//! leaves the shard as it was, with some files that its next start deletes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use millrace_proto::stored::storage as pb;
use millrace_proto::{LogIndex, ShardId, Term, Timestamp};

use super::replay::MENDED_FROM;
use super::{Directory, Draft, Part, Piece};
use crate::disk::{Disk, File, Open, whole_blocks};
use crate::error::{Doing, Result, StorageError};
use crate::frame::Stored;
use crate::layout::create_dir;
use crate::log::{Base, Log, TermStart, Vote};
use crate::record_file::write_padded;
use crate::segment::{self, Segment};
use crate::{Layout, Limits, checkpoint, index};

const WRITE_BYTES: usize = 2 << 20;

/// How to make a log whole. It must have no peers, as all its entries become committed.
#[derive(Clone, Debug, Default)]
pub struct Mending {
    /// The segments to write again. The tail always goes into a new one.
    pub parts: BTreeSet<Part>,
    /// By their first indexes: the entries that stand in the holes, and any after the log's end.
    pub entries: BTreeMap<LogIndex, Stored>,
}

struct Output<F> {
    segment: Segment,
    path: PathBuf,
    file: Option<F>,
    /// The next write, and where it goes.
    run: Vec<u8>,
    position: u64,
    point_due: u64,
    terms: Vec<TermStart>,
    now: Timestamp,
}

impl Draft {
    /// In place of the log, one that has only `first`, which follows `base`.
    pub fn begun_again(&self, base: Base, first: Stored) -> Log {
        let old = &self.log;
        let mut log = Log::after(old.id, old.replica, old.vote.at_least(base.term), base);
        log.next_segment = old.next_segment + MENDED_FROM;
        // No entry comes before the very first, and so no term does.
        log.terms.retain(|start| start.index > LogIndex(0));
        log.push(first);
        (log.commit, log.journalled) = (log.last_index, log.last_index);
        log
    }
}

impl Vote {
    fn at_least(self, term: Term) -> Self {
        Self {
            term: self.term.max(term),
            ..self
        }
    }
}

impl<D: Disk> Directory<D> {
    /// Returns the log that has the new segments.
    pub async fn mend(&self, draft: &Draft, mending: &Mending, now: Timestamp) -> Result<Log> {
        let old = &draft.log;
        let (mut segments, mut terms) = (Vec::new(), old.terms.clone());
        let mut next_segment = old.next_segment + MENDED_FROM;
        for part in draft.parts() {
            if let Some(kept) = draft
                .segment_of(part)
                .filter(|_| !mending.parts.contains(&part))
            {
                segments.push(kept.clone());
                continue;
            }
            let output = self
                .rewrite((draft, part), mending, next_segment, now)
                .await?;
            next_segment += 1;
            for start in output.terms {
                if terms.last().is_none_or(|last| last.term < start.term) {
                    terms.push(start);
                }
            }
            segments.extend(output.file.map(|_| output.segment));
        }
        // Only the newest keeps its points at hand.
        for segment in segments.iter_mut().rev().skip(1) {
            if !segment.points.is_empty() {
                index::write(&self.disk, &self.layout, old.id, segment).await?;
            }
            (segment.points, segment.sealed) = (Vec::new(), true);
        }
        let last_index = segments
            .last()
            .map_or(old.first_index - 1, |s| s.last_index);
        let vote = (terms.last()).map_or(old.vote, |last| old.vote.at_least(last.term));
        let stored = pb::Log {
            id: Some(old.id.store()),
            replica: old.replica.0,
            sequence: 0,
            vote: Some(vote.into()),
            commit: last_index.0,
            applied_index: old.applied.index.0,
            applied_state: old.applied.state.clone(),
            first_index: old.first_index.0,
            start_offset: old.start_offset.0,
            terms: terms.iter().map(Into::into).collect(),
            segments: segments.iter().map(Into::into).collect(),
            next_segment,
            tail: Default::default(),
            passes: old.passes.store(),
        };
        let dir = self.layout.partition_dir(old.id);
        Log::load(stored).map_err(|why| StorageError::damaged(&dir, why.to_string()))
    }

    async fn rewrite(
        &self,
        (draft, part): (&Draft, Part),
        mending: &Mending,
        number: u64,
        now: Timestamp,
    ) -> Result<Output<D::File>> {
        let (id, start, old) = (draft.log.id, draft.start_of(part), draft.segment_of(part));
        let mut output = Output {
            segment: Segment {
                first_tombstone: old.and_then(|old| old.first_tombstone),
                ..Segment::empty(number, start.index, start.offset)
            },
            path: self.segment_path(id, number),
            file: None,
            run: segment::header(id, number).to_vec(),
            position: 0,
            point_due: 0,
            terms: Vec::new(),
            now: old.map_or(now, |old| old.written),
        };
        let mut pieces = self.pieces(draft, part).await?;
        while let Some(piece) = pieces.next().await? {
            let end = match piece {
                Piece::Whole(stored, _) => {
                    output.push(&stored);
                    stored.entry.index + 1
                }
                Piece::Lost(hole) => {
                    let fill = mending.entries.range(hole.from.index..hole.to.index);
                    fill.for_each(|(_, stored)| output.push(stored));
                    hole.to.index
                }
            };
            if output.segment.last_index + 1 != end {
                let detail = "its segments read differently each time";
                return Err(StorageError::damaged(
                    &self.layout.partition_dir(id),
                    detail,
                ));
            }
            if output.run.len() >= WRITE_BYTES {
                self.write_run(&mut output).await?;
            }
        }
        if part == Part::Tail {
            let after = mending.entries.range(output.segment.last_index + 1..);
            after.for_each(|(_, stored)| output.push(stored));
        }
        if output.segment.last_index >= start.index && !output.run.is_empty() {
            self.write_run(&mut output).await?;
        }
        output.segment.sealed = true;
        Ok(output)
    }

    async fn write_run(&self, output: &mut Output<D::File>) -> Result<()> {
        let path = &output.path;
        if output.file.is_none() {
            let dir = path.parent().expect("a segment is in a directory");
            create_dir(&self.disk, dir).await?;
            let file = self.disk.open(path, Open::Create).await;
            output.file = Some(file.doing("create", path)?);
            self.disk.sync_dir(dir).await.doing("sync", dir)?;
        }
        let file = output.file.as_ref().expect("it was just made");
        write_padded(file, path, output.position, &output.run).await?;
        output.position += whole_blocks(output.run.len()) as u64;
        output.run.clear();
        Ok(())
    }

    /// Makes these the shard's logs, in one step. Its journal is then never read.
    pub async fn seal(&self, shard: ShardId, logs: impl Iterator<Item = &Log>) -> Result<()> {
        checkpoint::write(&self.disk, &self.layout.shard_dir(shard), None, logs).await
    }

    /// The files in the log's directory that will be deleted once it is `mended`.
    pub async fn replaced_files(&self, draft: &Draft, mended: &Log) -> Result<Vec<PathBuf>> {
        let dir = self.layout.partition_dir(mended.id);
        let names = match self.disk.list(&dir).await.doing("list", &dir) {
            Err(error) if error.is_not_found() => Vec::new(),
            names => names?,
        };
        let is_replaced = |name: &&String| {
            Layout::segment_of_file(name).is_some_and(|number| {
                number < draft.log.next_segment + MENDED_FROM
                    && mended.segments.iter().all(|s| s.number != number)
            })
        };
        Ok(names
            .iter()
            .filter(is_replaced)
            .map(|name| dir.join(name))
            .collect())
    }
}

impl<F: File> Output<F> {
    fn push(&mut self, stored: &Stored) {
        let byte = self.position + self.run.len() as u64;
        let interval_bytes = Limits::for_memory(0).index_interval_bytes;
        (self.segment).add_frame(stored, byte, &mut self.point_due, interval_bytes);
        self.segment.add_time(stored, self.now);
        stored.encode(&mut self.run);
        if (self.terms.last()).is_none_or(|last| last.term < stored.entry.term) {
            self.terms.push(TermStart {
                term: stored.entry.term,
                index: stored.entry.first_index(),
                offset: stored.offset,
            });
        }
    }
}
