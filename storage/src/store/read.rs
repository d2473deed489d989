//! Reading a log by offset, index or time: from its tail where that reaches, else from segments.

use std::ops::Range;
use std::rc::Rc;

use millrace_proto::batch::Placed;
use millrace_proto::{LogIndex, Offset, PartitionId, Timestamp};

use super::Store;
use super::chunks::{Chunk, SegmentRef};
use crate::disk::Disk;
use crate::error::{Result, StorageError};
use crate::frame::Stored;
use crate::segment::{Point, Segment, Span};

/// Chunks that start to load beyond the one that a reader is at.
const READ_AHEAD_CHUNKS: usize = 4;
/// One read takes no more chunks than this, as it keeps each alive until its reply is sent.
const CHUNKS_PER_READ: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct ReadLimit {
    pub max_bytes: usize,
    /// Whether the first batch comes even if it is larger than that.
    pub at_least_one: bool,
}

/// What a read looks for: the first entry that matches.
#[derive(Clone, Copy)]
enum Seek {
    Offset(Offset),
    Index(LogIndex),
    /// A batch with a record at or after the time, from the offset on.
    Time(Timestamp, Offset),
}

impl Seek {
    fn may_be_in(self, segment: &Segment) -> bool {
        match self {
            Self::Offset(offset) => segment.next_offset > offset,
            Self::Index(index) => segment.last_index >= index,
            Self::Time(time, from) => segment.max_timestamp >= time && segment.next_offset > from,
        }
    }

    /// Whether nothing before the point matches.
    fn is_not_before(self, point: &Point) -> bool {
        match self {
            Self::Offset(offset) => point.offset <= offset,
            Self::Index(index) => point.index <= index,
            Self::Time(time, from) => point.max_timestamp_before < time || point.offset <= from,
        }
    }

    fn matches(self, stored: &Stored) -> bool {
        match self {
            Self::Offset(offset) => stored.next_offset() > offset,
            Self::Index(index) => stored.entry.index >= index,
            Self::Time(time, from) => stored.next_offset() > from && stored.time() >= Some(time),
        }
    }

    /// The chunk's entries from the first match on, or the damage that hides them.
    fn entries_in(self, chunk: &Chunk) -> Result<&[Stored]> {
        match (
            chunk.entries.iter().position(|s| self.matches(s)),
            &chunk.damage,
        ) {
            (Some(first), _) => Ok(&chunk.entries[first..]),
            (None, Some(damage)) => Err(damage.clone()),
            (None, None) => Ok(&[]),
        }
    }
}

/// Gathers batches up to a limit.
struct Gather {
    batches: Vec<Placed>,
    bytes: usize,
    limit: ReadLimit,
    next: Offset,
    end: Offset,
    full: bool,
}

impl Gather {
    fn new(offset: Offset, end: Offset, limit: ReadLimit) -> Self {
        Self {
            batches: Vec::new(),
            bytes: 0,
            limit,
            next: offset,
            end,
            full: limit.max_bytes == 0 && !limit.at_least_one,
        }
    }

    fn is_done(&self) -> bool {
        self.full || self.next >= self.end
    }

    fn take<'a>(&mut self, entries: impl Iterator<Item = &'a Stored>) {
        let below_end = entries.take_while(|stored| stored.offset < self.end);
        for stored in below_end {
            let Some(placed) = stored.placed() else {
                self.next = self.next.max(stored.next_offset());
                continue;
            };
            self.bytes += placed.batch.size();
            let is_owed = self.limit.at_least_one && self.batches.is_empty();
            self.full = self.bytes >= self.limit.max_bytes;
            if self.bytes > self.limit.max_bytes && !is_owed {
                return;
            }
            self.next = placed.next_offset();
            self.batches.push(placed);
        }
    }
}

impl<D: Disk> Store<D> {
    /// Finishes a read from the tail, if that reaches back far enough.
    fn gather_cached(&self, id: PartitionId, gather: &mut Gather) -> Result<bool> {
        let state = self.0.state.borrow();
        let (tail, offset) = (&state.slot(id)?.log.tail, gather.next);
        if gather.is_done() {
            return Ok(true);
        }
        let reaches = tail.front().is_some_and(|first| first.offset <= offset);
        if reaches {
            // Where an entry ends is in its batch, which would cost each probe a cache miss.
            let after = tail.partition_point(|stored| stored.offset <= offset);
            let first = after - usize::from(after > 0 && tail[after - 1].next_offset() > offset);
            gather.take(tail.range(first..));
        }
        Ok(reaches)
    }

    /// Like [`Self::read`], but gives `None` in place of going to the disk.
    pub fn read_cached(
        &self,
        id: PartitionId,
        offset: Offset,
        end: Offset,
        limit: ReadLimit,
    ) -> Result<Option<Vec<Placed>>> {
        let mut gather = Gather::new(offset, end, limit);
        let is_whole = self.gather_cached(id, &mut gather)?;
        // A miss is counted by the read that follows it.
        if !gather.batches.is_empty() {
            self.0.state.borrow_mut().tail_cache.lookups.count(true);
        }
        Ok(is_whole.then_some(gather.batches))
    }

    /// Whole batches, from the one that holds `offset` and below `end`, which must be committed.
    /// It stops short of damage, and fails only if there is nothing before that.
    pub async fn read(
        &self,
        id: PartitionId,
        offset: Offset,
        end: Offset,
        limit: ReadLimit,
    ) -> Result<Vec<Placed>> {
        let mut gather = Gather::new(offset, end, limit);
        // Reading further ahead than a reader takes would only push other readers' chunks out.
        let interval_bytes = self.0.limits.index_interval_bytes;
        let ahead = (2 * limit.max_bytes / interval_bytes).min(READ_AHEAD_CHUNKS);
        let mut chunk_count = 0;
        while chunk_count < CHUNKS_PER_READ && !self.gather_cached(id, &mut gather)? {
            self.0.state.borrow_mut().tail_cache.lookups.count(false);
            let from = gather.next;
            let seek = Seek::Offset(from);
            let taken = self.seek(id, seek, ahead).await.and_then(|found| {
                let (_, chunk) = found.ok_or(StorageError::NoLog(id))?;
                gather.take(seek.entries_in(&chunk)?.iter());
                Ok(())
            });
            match taken {
                Err(error) if gather.batches.is_empty() => return Err(error),
                Err(_) => break,
                // A chunk of nothing but gaps does not count.
                Ok(()) => {
                    chunk_count += usize::from(!gather.batches.is_empty() || gather.next == from)
                }
            }
        }
        Ok(gather.batches)
    }

    /// Like [`Self::read_entries`], but gives `None` in place of going to the disk.
    pub fn cached_entries(&self, id: PartitionId, index: LogIndex) -> Result<Option<Vec<Stored>>> {
        let state = self.0.state.borrow();
        let log = &state.slot(id)?.log;
        let mut bytes = 0;
        let has_room = |stored: &&Stored| {
            let before = bytes;
            bytes += stored.frame_bytes();
            before < self.0.limits.index_interval_bytes
        };
        let after = (index - 1).min(log.last_index);
        Ok((after >= log.before_tail()).then(|| {
            let entries = log.between(after, log.last_index);
            entries.take_while(has_room).cloned().collect()
        }))
    }

    /// Some entries from `index` on: at least one, unless the log ends before it.
    pub async fn read_entries(&self, id: PartitionId, index: LogIndex) -> Result<Vec<Stored>> {
        if let Some(entries) = self.cached_entries(id, index)? {
            return Ok(entries);
        }
        let seek = Seek::Index(index);
        let found = self.seek(id, seek, READ_AHEAD_CHUNKS).await?;
        let (_, chunk) = found.ok_or(StorageError::NoLog(id))?;
        Ok(seek.entries_in(&chunk)?.to_vec())
    }

    /// The first batch with offsets in `within` that has a record at or after `time`.
    pub async fn find_time(
        &self,
        id: PartitionId,
        time: Timestamp,
        within: Range<Offset>,
    ) -> Result<Option<Placed>> {
        let mut from = within.start;
        let found = loop {
            let seek = Seek::Time(time, from);
            let Some((span, chunk)) = self.seek(id, seek, 0).await? else {
                // No segment has it, and nothing was flushed since that was found.
                let unflushed = self.with_log(id, |log| {
                    let mut entries = log.between(log.flushed(), log.last_index);
                    entries.find(|s| seek.matches(s)).and_then(Stored::placed)
                });
                break unflushed.flatten();
            };
            if let Some(first) = seek.entries_in(&chunk)?.first() {
                break first.placed();
            }
            from = span.next_offset;
        };
        Ok(found.filter(|placed| placed.offset < within.end))
    }

    /// The greatest timestamp of the segments and unflushed entries that lie wholly `within`, and
    /// the offsets before and after those, of which it says nothing.
    pub fn latest_time(
        &self,
        id: PartitionId,
        within: Range<Offset>,
    ) -> Option<(Timestamp, [Range<Offset>; 2])> {
        self.with_log(id, |log| {
            let flushed = log.segments.iter();
            let flushed = flushed.map(|s| (s.base_offset, s.next_offset, s.max_timestamp));
            let unflushed = log.between(log.flushed(), log.last_index);
            let unflushed = unflushed.map(|s| (s.offset, s.next_offset(), s.max_timestamp()));
            let inside = flushed
                .chain(unflushed)
                .filter(|part| within.start <= part.0 && part.1 <= within.end);
            let all = inside.reduce(|all, part| (all.0, part.1, all.2.max(part.2)));
            let (start, end, time) = all.unwrap_or((within.end, within.end, Timestamp::NONE));
            (time, [within.start..start, end..within.end])
        })
    }

    /// The first chunk that may hold a match. With none, it returns without having waited.
    async fn seek(
        &self,
        id: PartitionId,
        seek: Seek,
        ahead: usize,
    ) -> Result<Option<(Span, Rc<Chunk>)>> {
        while let Some((at, segment)) = self.find_segment(id, |s| seek.may_be_in(s))? {
            let found = self.seek_in(at, &segment, seek, ahead).await;
            // Compaction may have replaced the segment meanwhile, and deleted its files.
            if found
                .as_ref()
                .is_ok_and(|(_, chunk)| chunk.damage.is_none())
                || self.is_owned(at)
            {
                return found.map(Some);
            }
        }
        Ok(None)
    }

    async fn seek_in(
        &self,
        at: SegmentRef,
        segment: &Segment,
        seek: Seek,
        ahead: usize,
    ) -> Result<(Span, Rc<Chunk>)> {
        let spans_in = |points: &[Point]| -> Vec<Span> {
            let is_passed = |p: &Point| p.index <= segment.last_index && seek.is_not_before(p);
            let first = points.partition_point(is_passed).saturating_sub(1);
            let wanted = first..=first + ahead;
            wanted.map_while(|at| segment.chunk(points, at)).collect()
        };
        let mut spans = self.points_in_memory(at, spans_in)?;
        if spans.is_empty() {
            spans = spans_in(&self.index(at, segment).await?);
        }
        self.0.chunks.borrow_mut().count_lookup(at, spans[0]);
        let chunk = self.chunk(at, spans[0]);
        // What the tail holds needs no read.
        let before_tail = self.with_log(at.id, |log| log.before_tail());
        for &span in spans[1..]
            .iter()
            .filter(|s| Some(s.first_index) <= before_tail)
        {
            drop(self.chunk(at, span));
        }
        Ok((spans[0], chunk.await?))
    }
}
