//! What recovery requires of a log and of a change to it, beyond their checksums.
//!
//! A log's methods assert these things, as the live store cannot break them. A file can, and must
//! be refused by name.

use millrace_proto::{LogIndex, Offset, Term};

use super::Log;
use super::codec::Invalid;
use crate::MAX_COUNT;
use crate::segment::Segment;

pub(crate) fn require(is_met: bool, part: &'static str) -> Result<(), Invalid> {
    is_met.then_some(()).ok_or(Invalid::Senseless(part))
}

impl Log {
    /// Where the first entry that is in no segment stands.
    fn after_segments(&self) -> (LogIndex, Offset) {
        let first = (self.first_index, self.start_offset);
        self.segments.last().map_or(first, Segment::end)
    }

    /// The part of [`Self::check`] that takes no time, and that the next change relies on.
    pub(crate) fn check_ends(&self) -> Result<(), Invalid> {
        let first = (self.first_index, self.start_offset);
        let end = (self.last_index + 1, self.next_offset);
        let tail = self.tail.front().map(|s| (s.entry.first_index(), s.offset));
        require(
            self.segments.first().is_none_or(|s| s.start() == first)
                && self.after_segments() == tail.unwrap_or(end)
                && self.tail.back().is_none_or(|s| s.next_offset() == end.1),
            "the first or last entry",
        )?;
        let (before, applied) = (self.first_index - 1, self.applied.index);
        let marks = [before, applied, self.commit, self.last_index];
        require(marks.is_sorted(), "the applied or commit index")?;
        require(self.vote.term <= Term::MAX, "the vote")
    }

    /// What must hold before the last index can be worked out.
    pub(super) fn check_segments(&self) -> Result<(), Invalid> {
        require(
            self.first_index.is_of_an_entry() && self.start_offset.is_in_range(),
            "the first entry",
        )?;
        let mut numbers = Vec::from_iter(self.segments.iter().map(|s| s.number));
        numbers.sort_unstable();
        numbers.push(self.next_segment);
        let can_be_read = |s: &Segment| match s.points.is_empty() {
            true => s.sealed,
            false => s.is_indexed_by(&s.points),
        };
        require(
            self.segments.iter().all(|s| s.is_sound() && can_be_read(s))
                && self.segments.is_sorted_by(|a, b| a.end() == b.start())
                && numbers.is_sorted_by(|a, b| a < b)
                && self.next_segment <= MAX_COUNT,
            "a segment",
        )
    }

    /// For a log that has been read back, and whose tail is therefore all unflushed.
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        self.check_segments()?;
        self.check_ends()?;
        let (terms, last) = (&self.terms, self.terms.last());
        require(
            terms.is_sorted_by(|a, b| a.term < b.term && a.index < b.index)
                && last.is_none_or(|last| last.term <= Term::MAX && last.index <= self.last_index)
                && (self.tail.iter()).all(|s| self.term_at(s.entry.index) == Some(s.entry.term)),
            "a term",
        )
    }

    pub(crate) fn check_truncate(&self, index: LogIndex, offset: Offset) -> Result<(), Invalid> {
        let is_inside = self.commit < index && index <= self.last_index;
        require(is_inside && offset.is_in_range(), "a truncation")
    }

    pub(crate) fn check_trim(
        &self,
        (index, offset): (LogIndex, Offset),
        applied: LogIndex,
    ) -> Result<(), Invalid> {
        let is_inside =
            self.first_index <= index && [index - 1, applied, self.last_index].is_sorted();
        require(is_inside && offset.is_in_range(), "a trim")
    }

    pub(crate) fn check_extent(&self, new: &Segment) -> Result<(), Invalid> {
        let follows = match self.segments.last().filter(|s| s.number == new.number) {
            Some(old) => old.start() == new.start() && old.last_index < new.last_index,
            None => self.after_segments() == new.start(),
        };
        require(follows && new.is_sound(), "a segment write")
    }

    pub(crate) fn check_swap(&self, new: &Segment) -> Result<(), Invalid> {
        let has_edges = || {
            self.segments.iter().any(|old| old.start() == new.start())
                && self.segments.iter().any(|old| old.end() == new.end())
        };
        require(new.is_sound() && has_edges(), "a compacted segment")
    }
}
