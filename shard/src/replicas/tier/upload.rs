//! Copying a leader's next segment to the store.
//!
//! What goes up is a range of offsets, read as a consumer of committed transactions would. So it
//! need not be a file of this replica's, whose segments may end elsewhere than the last leader's.

use std::ops::Range;

use bytes::Bytes;
use futures::TryStreamExt;
use millrace_proto::batch::Placed;
use millrace_proto::stored::remote::{Epoch, Index, Segment};
use millrace_proto::stored::replica::TierChange;
use millrace_proto::{Offset, Timestamp};
use millrace_storage::remote::{Entry, pack, seal_index};

use super::{Halt, Job, TierRules};
use crate::budget::Charge;
use crate::env::Env;
use crate::replicas::{Fetched, Reach, ReadLimit};

/// Of one segment, on their way up and back.
const PARTS_IN_FLIGHT: usize = 4;
/// A segment ends early once its index has this many numbers for aborted transactions.
const MAX_ABORTED_NUMBERS: usize = 300_000;
/// A partition's, which every checkpoint and manifest lists.
const MAX_SEGMENTS: usize = 20_000;

/// A segment in the making.
struct Draft {
    segment: Segment,
    index: Index,
    /// What is yet to be read.
    left: Range<Offset>,
    parts: u32,
    aborted_numbers: usize,
}

impl Draft {
    fn add(&mut self, fetched: &Fetched, byte: usize) -> Bytes {
        let (bytes, mut chunk) = pack(&fetched.batches, &fetched.aborted);
        (chunk.part, chunk.byte) = (self.parts, byte as u64);
        let segment = &mut self.segment;
        for Placed { epoch, offset, .. } in &fetched.batches {
            if segment
                .epochs
                .last()
                .is_none_or(|last| last.epoch < epoch.0)
            {
                let (epoch, offset) = (epoch.0, offset.0);
                segment.epochs.push(Epoch { epoch, offset });
            }
        }
        segment.next_offset = chunk.next_offset;
        segment.bytes += bytes.len() as u64;
        segment.max_timestamp = segment.max_timestamp.max(chunk.max_timestamp);
        self.left.start = Offset(chunk.next_offset);
        self.aborted_numbers += chunk.aborted.len();
        if self.aborted_numbers >= MAX_ABORTED_NUMBERS {
            self.left.end = self.left.start;
        }
        self.index.chunks.push(chunk);
        bytes
    }
}

impl<E: Env> Job<'_, E> {
    /// The first offset that the store lacks, and the ends of the segments after it that are due.
    /// One that is not closed is due only once it is past its local retention, and then once in
    /// each check of retention, as in Kafka. Otherwise every round would add a tiny segment.
    fn due(&self, rules: TierRules) -> Result<(Offset, Vec<Offset>), Halt> {
        let (from, settled, last_upload) = self.look(|state, _| {
            let from = state.tier.end().unwrap_or(state.log_start);
            (
                from,
                state.settled_end(),
                state.tier.segments.back().map(|last| last.uploaded),
            )
        })?;
        let (now, gap) = (
            self.replicas.env.wall_clock(),
            self.replicas.upkeep().retention_check,
        );
        let has_rested =
            last_upload.is_none_or(|at| u128::from(now.0.abs_diff(at)) >= gap.as_millis());
        let (store, expiry) = (&self.replicas.store, self.local_expiry(rules));
        let ripe = store.expired(self.id, rules.lag_ms, rules.lag_bytes);
        let mut ends = store.closed_ends(self.id);
        ends.retain(|&end| Some(end) <= ripe.max(expiry));
        ends.extend(expiry.filter(|_| has_rested));
        ends.retain(|&end| from < end && end <= settled);
        ends.sort_unstable();
        Ok((from, ends))
    }

    pub(super) fn backlog_bytes(&self) -> u64 {
        let rules = self.tiering.rules.filter(|rules| rules.copies);
        let due = rules.and_then(|rules| self.due(rules).ok());
        let offsets = due.and_then(|(from, ends)| Some(from..*ends.last()?));
        offsets.map_or(0, |offsets| self.replicas.store.bytes_in(self.id, offsets))
    }

    /// None if nothing was due, and otherwise whether more is.
    pub(super) async fn upload_next(&self, rules: TierRules) -> Result<Option<bool>, Halt> {
        let (from, ends) = self.due(rules)?;
        let Some(&last) = ends.last() else {
            return Ok(None);
        };
        // Compaction or a salvage may have left segments with no batch.
        let Some(first) = self.read(from..last, 1).await?.batches.pop() else {
            return Ok(None);
        };
        let end = ends[ends.partition_point(|&end| end <= first.offset)];
        self.check_room()?;
        self.check_owner().await?;
        self.look(|_, progress| progress.may_have_litter = true)?;
        let segment = self.upload(from.min(first.offset), from..end).await?;
        self.commit(TierChange {
            added: vec![segment],
            as_of: self.tiering.as_of.0,
            ..TierChange::default()
        })
        .await?;
        Ok(Some(end < last))
    }

    fn check_room(&self) -> Result<(), Halt> {
        let count = self.look(|state, _| state.tier.segments.len())?;
        let (cause, fix) = match (count >= MAX_SEGMENTS, self.replicas.has_room_for_segment()) {
            (true, _) => ("the partition has the most remote segments that it may", ""),
            (_, false) => (
                "the shard has no memory for another remote segment",
                ", or give more --memory",
            ),
            _ => return Ok(()),
        };
        Err(Halt::Trouble(format!(
            "{cause}; raise segment.bytes and segment.ms and lower the retention{fix}"
        )))
    }

    async fn read(&self, offsets: Range<Offset>, max_bytes: usize) -> Result<Fetched, Halt> {
        let reach = Reach {
            end: offsets.end,
            lists_aborts: true,
        };
        let limit = ReadLimit {
            max_bytes,
            at_least_one: true,
        };
        self.look(|_, _| ())?;
        let read = self.replicas.fetch(self.id, offsets.start, reach, limit);
        Ok(read.await?)
    }

    async fn upload(&self, base: Offset, offsets: Range<Offset>) -> Result<Segment, Halt> {
        let env = &self.replicas.env;
        let mut draft = Draft {
            segment: Segment {
                base_offset: base.0,
                term: self.term.0,
                nonce: env.random(),
                max_timestamp: Timestamp::NONE.0,
                uploaded: env.wall_clock().0,
                ..Segment::default()
            },
            index: Index::default(),
            left: offsets,
            parts: 0,
            aborted_numbers: 0,
        };
        let name = Entry::of(&draft.segment);
        let parts = futures::stream::try_unfold(&mut draft, |draft| async move {
            let part = self.next_part(draft).await?;
            Ok::<_, Halt>(part.map(|part| (part, draft)))
        });
        let send = |(number, pieces, room): (u32, Vec<Bytes>, Charge)| async move {
            let _room = room;
            let path = self.folder.part(name, number);
            Ok(self.bucket().put(&path, pieces).await?)
        };
        parts.try_for_each_concurrent(PARTS_IN_FLIGHT, send).await?;
        if draft.index.chunks.is_empty() {
            return Err(Halt::Overtaken);
        }
        let (index, segment) = seal_index(draft.index, draft.segment);
        let path = self.folder.record(name);
        self.bucket().put(&path, vec![index]).await?;
        Ok(segment)
    }

    /// Its number and chunks, and the memory for those and for what is read back.
    async fn next_part(
        &self,
        draft: &mut Draft,
    ) -> Result<Option<(u32, Vec<Bytes>, Charge)>, Halt> {
        let replicas = self.replicas;
        let (env, limits) = (&replicas.env, &replicas.shared.settings.storage);
        if draft.left.is_empty() {
            return Ok(None);
        }
        let room = replicas
            .remote
            .upload_room
            .acquire(2 * limits.remote_part_bytes);
        let (mut room, mut pieces, mut bytes) = (room.await, Vec::new(), 0);
        while !draft.left.is_empty()
            && bytes + limits.remote_chunk_bytes <= limits.remote_part_bytes
        {
            let fetched = (self.read(draft.left.clone(), limits.remote_chunk_bytes)).await?;
            if fetched.batches.is_empty() {
                draft.left.end = draft.left.start;
                break;
            }
            env.yield_if_needed().await;
            let piece = draft.add(&fetched, bytes);
            bytes += piece.len();
            if replicas.shared.traffic.is_live(env.now()) && replicas.shared.disk.is_ample() {
                let due = replicas.remote.pace.charge(env.now(), piece.len());
                env.sleep_until(due).await;
            }
            pieces.push(piece);
            env.yield_if_needed().await;
        }
        room.resize(2 * bytes);
        draft.parts += 1;
        Ok((bytes > 0).then_some((draft.parts - 1, pieces, room)))
    }
}
