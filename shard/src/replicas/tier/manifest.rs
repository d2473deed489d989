//! Which of a partition's offsets the store has, and which the disks need not.
//!
//! The segments follow each other, from the one that holds the log start. They reach the local
//! start, except while a restored partition has yet to learn of them.

use std::collections::VecDeque;

use millrace_proto::stored::remote::Segment;
use millrace_proto::stored::replica::{self as pb, TierChange};
use millrace_proto::{LeaderEpoch, Offset};
use millrace_storage::Stretch;

#[derive(Debug, Default, PartialEq)]
pub(in crate::replicas) struct Tier {
    /// Counts the changes. A new replica is given the newest state, and then passes over the older changes.
    pub serial: u64,
    /// Unless the log start is above it.
    pub local_start: Offset,
    /// The topic was still tiered when the metadata had been read this far.
    pub as_of: Offset,
    pub segments: VecDeque<Segment>,
    /// Of those.
    pub bytes: u64,
}

impl Tier {
    /// After the last offset in the store.
    pub fn end(&self) -> Option<Offset> {
        self.segments.back().map(|last| last.offsets().end)
    }

    /// Takes a committed change. What does not fit is left out, by every replica alike.
    pub fn apply(&mut self, change: TierChange, log_start: &mut Offset, high_watermark: Offset) {
        if Some(change.serial) != self.serial.checked_add(1) {
            return;
        }
        self.serial = change.serial;
        self.as_of = self.as_of.max(Offset(change.as_of));
        let local_start = self.local_start.max(*log_start);
        if let Some(lost_from) = change.lost_from.map(Offset) {
            let is_lost =
                |s: &mut Segment| s.offsets().start.max(*log_start) >= lost_from.max(local_start);
            while let Some(lost) = self.segments.pop_back_if(is_lost) {
                self.bytes = self.bytes.wrapping_sub(lost.bytes);
            }
        }
        for segment in change.added {
            let offsets = segment.offsets();
            let follows =
                (self.end()).map_or(offsets.start <= *log_start, |end| end == offsets.start);
            if follows && offsets.end > *log_start && offsets.end <= high_watermark {
                self.bytes = self.bytes.wrapping_add(segment.bytes);
                self.segments.push_back(segment);
            }
        }
        let uploaded = self.end().unwrap_or_default();
        self.local_start = (self.local_start).max(uploaded.min(Offset(change.local_start)));
        if change.detaches {
            *log_start = self.local_start.max(*log_start);
            (self.segments, self.bytes) = Default::default();
        }
    }

    pub fn forget_below(&mut self, log_start: Offset) {
        while let Some(gone) = (self.segments).pop_front_if(|s| s.offsets().end <= log_start) {
            self.bytes = self.bytes.wrapping_sub(gone.bytes);
        }
    }

    /// Those from the one that holds `offset` on.
    pub fn from(&self, offset: Offset) -> impl Iterator<Item = &Segment> {
        let first = (self.segments).partition_point(|s| s.offsets().end <= offset);
        self.segments.range(first..)
    }

    pub fn stretches(&self) -> Vec<Stretch> {
        let stretch = |segment: &Segment| Stretch {
            end: segment.offsets().end,
            bytes: segment.bytes,
            latest: segment.latest(),
        };
        self.segments.iter().map(stretch).collect()
    }

    /// Where each leader epoch's batches start, in order.
    pub fn epochs(&self) -> Vec<(LeaderEpoch, Offset)> {
        let all = self.segments.iter().flat_map(|segment| &segment.epochs);
        let mut starts = Vec::from_iter(all.map(|at| (LeaderEpoch(at.epoch), Offset(at.offset))));
        starts.dedup_by_key(|(epoch, _)| *epoch);
        starts
    }

    pub fn store(&self) -> Option<pb::Tier> {
        (*self != Self::default()).then(|| pb::Tier {
            serial: self.serial,
            local_start: self.local_start.0,
            as_of: self.as_of.0,
            segments: self.segments.iter().cloned().collect(),
        })
    }

    pub fn load(stored: pb::Tier) -> Self {
        Self {
            serial: stored.serial,
            local_start: Offset(stored.local_start),
            as_of: Offset(stored.as_of),
            bytes: (stored.segments.iter()).fold(0, |sum, s| sum.wrapping_add(s.bytes)),
            segments: stored.segments.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(serial: u64, added: &[(i64, i64)], local_start: i64) -> TierChange {
        let segment = |&(base_offset, next_offset): &(i64, i64)| Segment {
            base_offset,
            next_offset,
            bytes: 10,
            ..Segment::default()
        };
        TierChange {
            serial,
            added: added.iter().map(segment).collect(),
            local_start,
            ..TierChange::default()
        }
    }

    #[test]
    fn the_disk_never_gives_up_what_the_store_lacks() {
        let (mut tier, mut start) = (Tier::default(), Offset(3));
        tier.apply(change(1, &[(4, 9)], 9), &mut start, Offset(50));
        assert_eq!((tier.end(), tier.local_start), (None, Offset(0)));
        let added = [(0, 10), (11, 20), (10, 20), (20, 51)];
        tier.apply(change(2, &added, 30), &mut start, Offset(50));
        assert_eq!((tier.end(), tier.bytes), (Some(Offset(20)), 20));
        assert_eq!(tier.local_start, Offset(20));
        let lost = TierChange {
            lost_from: Some(0),
            ..change(3, &[], 0)
        };
        tier.apply(lost, &mut start, Offset(50));
        tier.forget_below(Offset(10));
        assert_eq!((tier.segments.len(), tier.bytes), (1, 10));
    }

    #[test]
    fn a_state_that_is_ahead_passes_over_the_changes_that_led_to_it() {
        let detach = TierChange {
            detaches: true,
            ..change(2, &[], 0)
        };
        let first = change(1, &[(0, 10), (10, 20)], 10);
        let changes = [first, detach, change(3, &[(10, 15)], 0)];
        let (mut tier, mut start) = (Tier::default(), Offset(0));
        for change in changes.clone() {
            tier.apply(change, &mut start, Offset(50));
        }
        assert_eq!((start, tier.end()), (Offset(10), Some(Offset(15))));
        let mut ahead = Tier::load(tier.store().unwrap());
        for change in changes {
            ahead.apply(change, &mut start, Offset(50));
        }
        assert_eq!((start, ahead), (Offset(10), tier));
    }
}
