//! A segment: a header, then frames, written in runs that each start on a block boundary.
//!
//! A run is padded with zeros to the end of its last block, and no later write touches that block.
//! Index points divide the frames into chunks, and a chunk is what is read and cached.

use std::path::Path;

use bytes::{Buf, BufMut, Bytes};
use millrace_proto::{LogIndex, Offset, PartitionId, Timestamp};

use crate::MAX_COUNT;
use crate::disk::{BLOCK_BYTES, whole_blocks};
use crate::error::{Result, StorageError};
use crate::frame::{self, FrameError, Stored};
use crate::record_file::{Magic, PREAMBLE_BYTES, check_preamble, put_preamble};

const MAGIC: &Magic = b"MILLSEGM";
/// The preamble, the partition and the segment's number.
pub(crate) const HEADER_BYTES: usize = PREAMBLE_BYTES + 20 + 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    /// Names its files. A log uses a number for one segment only.
    pub number: u64,
    pub first_index: LogIndex,
    pub base_offset: Offset,
    /// Frames after this one were truncated away, and are never read.
    pub last_index: LogIndex,
    pub next_offset: Offset,
    pub durable_bytes: u64,
    /// After a truncation, only an upper bound.
    pub max_timestamp: Timestamp,
    /// The time of its first records, as [`Rolling`] reckons it.
    pub begun: Timestamp,
    /// When it was last given records.
    pub written: Timestamp,
    /// Of those that compaction has left in it.
    pub first_tombstone: Option<Offset>,
    /// Whether it takes no more writes.
    pub sealed: bool,
    /// Empty once they are in the index file.
    pub points: Vec<Point>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Point {
    pub byte: u64,
    pub index: LogIndex,
    pub offset: Offset,
    pub max_timestamp_before: Timestamp,
}

impl Segment {
    const MAX_BYTES: u64 = 1 << 50;

    pub fn empty(number: u64, first_index: LogIndex, base_offset: Offset) -> Self {
        Self {
            number,
            first_index,
            base_offset,
            last_index: first_index - 1,
            next_offset: base_offset,
            durable_bytes: 0,
            max_timestamp: Timestamp::NONE,
            begun: Timestamp::NONE,
            written: Timestamp::NONE,
            first_tombstone: None,
            sealed: false,
            points: Vec::new(),
        }
    }

    /// Where its first entry stands.
    pub fn start(&self) -> (LogIndex, Offset) {
        (self.first_index, self.base_offset)
    }

    /// Where the entry after its last stands.
    pub fn end(&self) -> (LogIndex, Offset) {
        (self.last_index + 1, self.next_offset)
    }

    /// Whether a segment with entries can be like this, its points aside.
    pub fn is_sound(&self) -> bool {
        [
            LogIndex(1),
            self.first_index,
            self.last_index,
            LogIndex::MAX,
        ]
        .is_sorted()
            && [Offset(0), self.base_offset, self.next_offset, Offset::MAX].is_sorted()
            && (1..=Self::MAX_BYTES).contains(&self.durable_bytes)
            && self.durable_bytes.is_multiple_of(BLOCK_BYTES as u64)
            && self.number < MAX_COUNT
    }

    /// Whether the points divide it into chunks. Those after a truncation's cut only end the last.
    pub fn is_indexed_by(&self, points: &[Point]) -> bool {
        let is_inside = |p: &Point| {
            (HEADER_BYTES as u64..self.durable_bytes).contains(&p.byte)
                && (p.index > self.last_index || p.offset <= self.next_offset)
        };
        (points.first()).is_some_and(|first| (first.index, first.offset) == self.start())
            && points
                .is_sorted_by(|a, b| a.byte < b.byte && a.index < b.index && a.offset <= b.offset)
            && points.iter().all(is_inside)
    }

    pub fn without_points(&self) -> Self {
        Self {
            points: Vec::new(),
            ..*self
        }
    }

    /// Accounts for a frame at `byte`, and gives it a point if it lies at or after `point_due`.
    pub fn add_frame(&mut self, stored: &Stored, byte: u64, point_due: &mut u64, interval: usize) {
        if byte >= *point_due {
            *point_due = byte + interval as u64;
            self.points.push(Point {
                byte,
                index: stored.entry.first_index(),
                offset: stored.offset,
                max_timestamp_before: self.max_timestamp,
            });
        }
        self.add_entry(stored);
        self.durable_bytes = whole_blocks(byte as usize + stored.frame_bytes()) as u64;
    }

    pub fn add_entry(&mut self, stored: &Stored) {
        self.last_index = stored.entry.index;
        self.next_offset = stored.next_offset();
        self.max_timestamp = self.max_timestamp.max(stored.max_timestamp());
    }

    /// Takes note that the entry is written at `now`.
    pub fn add_time(&mut self, stored: &Stored, now: Timestamp) {
        if let Some(time) = stored.time() {
            if !self.begun.is_set() {
                self.begun = time.or(now);
            }
            self.written = now;
        }
    }

    /// The time by which it expires.
    pub fn latest(&self) -> Timestamp {
        self.max_timestamp.or(self.written)
    }

    /// The chunk that starts at `points[at]`.
    pub fn chunk(&self, points: &[Point], at: usize) -> Option<Span> {
        let live = |at| {
            points
                .get(at)
                .filter(|p: &&Point| p.index <= self.last_index)
        };
        let (start, next) = (live(at)?, live(at + 1));
        Some(Span {
            segment: self.number,
            start_byte: start.byte,
            end_byte: points.get(at + 1).map_or(self.durable_bytes, |p| p.byte),
            first_index: start.index,
            last_index: next.map_or(self.last_index, |p| p.index - 1),
            base_offset: start.offset,
            next_offset: next.map_or(self.next_offset, |p| p.offset),
        })
    }
}

/// When a log starts a new segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rolling {
    pub bytes: u64,
    /// Between a segment's first batch and any other, by their timestamps. A batch with none goes
    /// by the time at which it is written.
    pub span_ms: i64,
}

impl Rolling {
    pub fn by_size(bytes: u64) -> Self {
        Self {
            bytes,
            span_ms: i64::MAX,
        }
    }

    /// Whether the entry may go into a segment that ends at `end_byte`.
    pub(crate) fn admits(
        self,
        segment: &Segment,
        end_byte: u64,
        stored: &Stored,
        now: Timestamp,
    ) -> bool {
        !segment.sealed && self.fits(end_byte, stored) && !self.is_late(segment.begun, stored, now)
    }

    pub(crate) fn fits(self, end_byte: u64, stored: &Stored) -> bool {
        end_byte + stored.frame_bytes() as u64 <= self.bytes
    }

    fn is_late(self, begun: Timestamp, stored: &Stored, now: Timestamp) -> bool {
        let is_late = |time: Timestamp| time.or(now).ms_since(begun) > self.span_ms;
        begun.is_set() && stored.time().is_some_and(is_late)
    }

    /// The entries whose times would start a segment, after one that was `begun`.
    pub(crate) fn rolls<'a>(
        self,
        mut begun: Timestamp,
        entries: impl Iterator<Item = &'a Stored>,
        now: Timestamp,
    ) -> impl Iterator<Item = LogIndex> {
        entries.filter_map(move |stored| {
            let (time, is_late) = (stored.time()?.or(now), self.is_late(begun, stored, now));
            if is_late || !begun.is_set() {
                begun = time;
            }
            is_late.then_some(stored.entry.index)
        })
    }
}

/// Where a chunk lies, and what it must hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Span {
    pub segment: u64,
    pub start_byte: u64,
    pub end_byte: u64,
    pub first_index: LogIndex,
    pub last_index: LogIndex,
    pub base_offset: Offset,
    pub next_offset: Offset,
}

impl Span {
    /// Whether an entry that starts in it ends where it may.
    pub fn holds(&self, stored: &Stored) -> bool {
        match stored.entry.index == self.last_index {
            true => stored.next_offset() == self.next_offset,
            false => {
                stored.entry.index < self.last_index && stored.next_offset() <= self.next_offset
            }
        }
    }

    /// A gap makes the indexes no guide.
    pub fn most_entries(&self) -> usize {
        let by_size = (self.end_byte - self.start_byte) / frame::HEADER_BYTES as u64;
        by_size.min(self.last_index.0 - self.first_index.0 + 1) as usize
    }
}

pub(crate) fn header(id: PartitionId, number: u64) -> [u8; HEADER_BYTES] {
    let mut header = [0; HEADER_BYTES];
    let mut out = &mut header[..];
    put_preamble(&mut out, MAGIC);
    out.put_slice(id.topic.0.as_bytes());
    out.put_i32_le(id.index);
    out.put_u64_le(number);
    header
}

pub(crate) fn check_header(bytes: &[u8], id: PartitionId, number: u64, path: &Path) -> Result<()> {
    check_preamble(bytes, MAGIC, path)?;
    if !bytes.starts_with(&header(id, number)) {
        return Err(StorageError::damaged(path, "its header names another file"));
    }
    Ok(())
}

pub(crate) fn block_start(byte: u64) -> u64 {
    byte - byte % BLOCK_BYTES as u64
}

/// Walks the frames in a part of a segment, over padding, and checks that they follow each other.
pub(crate) struct Frames {
    rest: Bytes,
    /// The place in the file of the next frame, or of the padding before it.
    pub byte: u64,
    pub index: LogIndex,
    pub offset: Offset,
}

impl Frames {
    pub fn new(byte: u64, index: LogIndex, offset: Offset) -> Self {
        Self {
            rest: Bytes::new(),
            byte,
            index,
            offset,
        }
    }

    /// Continues with what was read from the start of the block that the walk stands in.
    pub fn feed(&mut self, blocks: &Bytes) {
        let skipped = (self.byte - block_start(self.byte)) as usize;
        self.rest = blocks.slice(skipped.min(blocks.len())..);
    }

    /// The next frame and its place in the file.
    pub fn next(&mut self) -> Result<(u64, Stored), FrameError> {
        if self.rest.first() == Some(&0) {
            let padding = whole_blocks(self.byte as usize) - self.byte as usize;
            self.rest.advance(padding.min(self.rest.len()));
            self.byte += padding as u64;
        }
        let stored = Stored::decode(&mut self.rest)?;
        if (stored.entry.first_index(), stored.offset) != (self.index, self.offset) {
            return Err(FrameError::Sequence);
        }
        let byte = self.byte;
        self.byte += stored.frame_bytes() as u64;
        self.index = stored.entry.index + 1;
        self.offset = stored.next_offset();
        Ok((byte, stored))
    }
}
