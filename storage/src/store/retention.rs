//! Which of a log's records are past keeping.
//!
//! As in Kafka, whole segments expire, oldest first. A quiet log may have no files at all, so its
//! unflushed entries count as the segments that they would become.

use std::ops::Range;

use millrace_proto::{Offset, PartitionId, Timestamp};

use super::{Slot, Store};
use crate::disk::Disk;
use crate::segment::Segment;

/// A part of a log that expires as one.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub end: Offset,
    pub bytes: u64,
    pub latest: Timestamp,
}

impl Segment {
    /// An estimate, where it has other offsets too.
    fn bytes_in(&self, offsets: &Range<Offset>) -> u64 {
        let inside = self.next_offset.min(offsets.end).0 - self.base_offset.max(offsets.start).0;
        match self.next_offset.0 - self.base_offset.0 {
            all if all == inside => self.durable_bytes,
            all => (self.durable_bytes as f64 * inside.max(0) as f64 / all.max(1) as f64) as u64,
        }
    }
}

impl Slot {
    /// The segments that the log would have if all that is committed were flushed now.
    pub(super) fn segments_to_be(&self, now: Timestamp) -> Vec<Segment> {
        let log = &self.log;
        let mut segments = Vec::from_iter(log.segments.iter().map(Segment::without_points));
        for stored in log.between(log.flushed(), log.commit) {
            let admits = |s: &Segment| self.rolling.admits(s, s.durable_bytes, stored, now);
            if !segments.last().is_some_and(admits) {
                segments.push(Segment::empty(0, stored.entry.first_index(), stored.offset));
            }
            let newest = segments.last_mut().expect("there is one");
            newest.add_entry(stored);
            newest.add_time(stored, now);
            newest.durable_bytes += stored.frame_bytes() as u64;
        }
        segments
    }
}

impl<D: Disk> Store<D> {
    /// Where the log starts once the committed segments that are older than `keep_ms` have gone,
    /// and those without which it still has `keep_bytes`.
    pub fn expired(
        &self,
        id: PartitionId,
        keep_ms: Option<i64>,
        keep_bytes: Option<u64>,
    ) -> Option<Offset> {
        self.expired_after(id, Vec::new(), keep_ms, keep_bytes)
    }

    /// The same for a log whose `earlier` part is kept elsewhere, and perhaps here too.
    pub fn expired_after(
        &self,
        id: PartitionId,
        mut earlier: Vec<Stretch>,
        keep_ms: Option<i64>,
        keep_bytes: Option<u64>,
    ) -> Option<Offset> {
        let (state, now) = (self.0.state.borrow(), self.now());
        let slot = state.slot(id).ok()?;
        let (commit, segments) = (slot.log.commit, slot.segments_to_be(now));
        drop(state);
        // Records with no timestamp age from their write to a segment.
        if keep_ms.is_some()
            && segments
                .iter()
                .any(|s| s.latest() == now && !s.max_timestamp.is_set())
        {
            self.flush_soon(id);
        }
        let covered = earlier.last().map(|last| last.end);
        let mut left_bytes: u64 = earlier.iter().map(|stretch| stretch.bytes).sum();
        for segment in segments.iter().filter(|s| Some(s.next_offset) > covered) {
            let bytes = segment.bytes_in(&(covered.unwrap_or_default()..Offset::MAX));
            left_bytes += bytes;
            let (end, latest) = (segment.next_offset, segment.latest());
            earlier.extend((segment.last_index <= commit).then_some(Stretch {
                end,
                bytes,
                latest,
            }));
        }
        let expired = earlier.iter().take_while(|stretch| {
            left_bytes -= stretch.bytes;
            keep_ms.is_some_and(|ms| !stretch.latest.is_set() || now.ms_since(stretch.latest) > ms)
                || keep_bytes.is_some_and(|bytes| left_bytes >= bytes)
        });
        expired.last().map(|stretch| stretch.end)
    }

    fn segments_to_be(&self, id: PartitionId) -> Vec<Segment> {
        let state = self.0.state.borrow();
        (state.slot(id)).map_or(Vec::new(), |slot| slot.segments_to_be(self.now()))
    }

    /// Where each segment that takes no more entries ends.
    pub fn closed_ends(&self, id: PartitionId) -> Vec<Offset> {
        let mut segments = self.segments_to_be(id);
        segments.pop_if(|newest| !newest.sealed);
        segments.iter().map(|segment| segment.next_offset).collect()
    }

    /// About how much of the log these offsets take.
    pub fn bytes_in(&self, id: PartitionId, offsets: Range<Offset>) -> u64 {
        let segments = self.segments_to_be(id);
        segments.iter().map(|s| s.bytes_in(&offsets)).sum()
    }

    /// Has all that is committed flushed, however little it is.
    pub(super) fn flush_soon(&self, id: PartitionId) {
        let mut state = self.0.state.borrow_mut();
        if let Some(slot) = state.logs.get_mut(&id) {
            slot.flush_to = slot.log.commit;
            self.advance(&mut state, id);
        }
    }
}
