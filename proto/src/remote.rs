//! What the records of a remote store mean.

use std::ops::Range;

use crate::batch::Aborted;
use crate::stored::remote::{Chunk, Manifest, Segment};
use crate::{LogIndex, Offset, ProducerId, Term, Timestamp};

impl Segment {
    /// Above twice the largest `segment.bytes`, and low enough that sums cannot overflow.
    const MAX_BYTES: u64 = 1 << 40;

    pub fn offsets(&self) -> Range<Offset> {
        Offset(self.base_offset)..Offset(self.next_offset)
    }

    /// The time by which it expires.
    pub fn latest(&self) -> Timestamp {
        Timestamp(self.max_timestamp).or(Timestamp(self.uploaded))
    }

    /// Whether a leader could have made it. Half of each range is left for the log to go on in.
    pub fn is_sound(&self) -> bool {
        let mut epochs = self.epochs.iter();
        (0..self.next_offset).contains(&self.base_offset)
            && self.next_offset <= Offset::MAX.0 / 2
            && self.term <= Term::MAX.0 / 2
            && self.bytes <= Self::MAX_BYTES
            && epochs.all(|start| {
                self.offsets().contains(&Offset(start.offset))
                    && u64::try_from(start.epoch).is_ok_and(|epoch| epoch <= self.term)
            })
    }
}

impl Manifest {
    /// The offsets that it has.
    pub fn offsets(&self) -> Range<Offset> {
        let end = (self.segments.last()).map_or(self.log_start, |last| last.next_offset);
        Offset(self.log_start)..Offset(end)
    }

    /// Whether its segments follow each other, from the one that holds the log start.
    pub fn is_sound(&self) -> bool {
        let start = Offset(self.log_start);
        (0..=Offset::MAX.0 / 2).contains(&start.0)
            && self.serial <= LogIndex::MAX.0 / 4
            && self.segments.iter().all(Segment::is_sound)
            && (self.segments.first()).is_none_or(|first| first.offsets().contains(&start))
            && (self.segments).is_sorted_by(|a, b| a.next_offset == b.base_offset)
    }
}

impl Chunk {
    pub fn byte_range(&self) -> Range<u64> {
        self.byte..self.byte.saturating_add(self.bytes.into())
    }

    /// Whether one request can read both.
    pub fn is_followed_by(&self, next: &Self) -> bool {
        (self.part, self.byte_range().end) == (next.part, next.byte)
    }

    pub fn aborts(&self) -> impl Iterator<Item = Aborted> {
        let all = self.aborted.as_chunks().0.iter();
        all.map(|&[producer, first, marker]| Aborted {
            producer: ProducerId(producer),
            first: Offset(first),
            marker: Offset(marker),
        })
    }
}
