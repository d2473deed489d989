//! Which of a log's records are past keeping.
//!
//! As in Kafka, whole segments expire, oldest first. A quiet log may have no files at all, so its
//! unflushed entries count as the segments that they would become.

use millrace_proto::{Offset, PartitionId, Timestamp};

use super::{Slot, Store};
use crate::disk::Disk;
use crate::segment::Segment;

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
        let mut left_bytes: u64 = segments.iter().map(|s| s.durable_bytes).sum();
        let committed = segments.iter().take_while(|s| s.last_index <= commit);
        let expired = committed.take_while(|segment| {
            left_bytes -= segment.durable_bytes;
            keep_ms
                .is_some_and(|ms| !segment.latest().is_set() || now.ms_since(segment.latest()) > ms)
                || keep_bytes.is_some_and(|bytes| left_bytes >= bytes)
        });
        expired.last().map(|segment| segment.next_offset)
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
