//! The entries that take a hole's indexes and offsets.
//!
//! Lost offsets go to batches with no records, as compaction leaves them. A gap would do for the
//! log, but a reader gets past the last offsets of a partition only by a batch.

use std::collections::BTreeMap;
use std::ops::Range;

use millrace_proto::batch::{Batch, Marker};
use millrace_proto::{Entry, Offset, Payload, Timestamp};
use millrace_storage::Stored;
use millrace_storage::offline::{Hole, Place, gap};

pub(super) struct Fill {
    pub hole: Hole,
    /// For its markers: that of the batch before, so that lookups by time are not misled.
    time: Timestamp,
    markers: BTreeMap<Offset, Marker>,
}

impl Fill {
    pub fn new(hole: Hole, time: Timestamp) -> Self {
        Self {
            hole,
            time,
            markers: BTreeMap::new(),
        }
    }

    pub fn offsets(&self) -> Range<Offset> {
        self.hole.from.offset..self.hole.to.offset
    }

    pub fn entry_count(&self) -> u64 {
        self.hole.to.index.0 - self.hole.from.index.0
    }

    /// Puts the marker as early as it can go, and returns whether there was room.
    pub fn add(&mut self, marker: Marker) -> bool {
        let mut offsets = (self.hole.from.offset.0..self.hole.to.offset.0).map(Offset);
        let free = offsets.find(|offset| !self.markers.contains_key(offset));
        free.is_some_and(|offset| self.add_at(offset, marker))
    }

    pub fn add_at(&mut self, offset: Offset, marker: Marker) -> bool {
        if !self.offsets().contains(&offset) {
            return false;
        }
        self.markers.insert(offset, marker);
        let has_room = self.runs().len() as u64 <= self.entry_count();
        if !has_room {
            self.markers.remove(&offset);
        }
        has_room
    }

    /// Where each marker ends, and each run of offsets between them.
    fn runs(&self) -> Vec<(Offset, Option<Marker>)> {
        let (mut runs, mut at) = (Vec::new(), self.hole.from.offset);
        for (&offset, &marker) in &self.markers {
            runs.extend((offset > at).then_some((offset, None)));
            at = offset + 1;
            runs.push((at, Some(marker)));
        }
        runs.extend((self.hole.to.offset > at).then_some((self.hole.to.offset, None)));
        runs
    }

    pub fn entries(&self) -> Vec<Stored> {
        let (Hole { from, term, .. }, runs) = (self.hole, self.runs());
        let mut at = Place {
            index: from.index + (self.entry_count() - runs.len() as u64),
            ..from
        };
        let mut entries = Vec::from_iter((at != from).then(|| gap(from, at, term)));
        for (offset, marker) in runs {
            let to = Place {
                index: at.index + 1,
                offset,
            };
            let blank = || i32::try_from(offset.0 - at.offset.0).ok().map(Batch::blank);
            let batch = marker.map(|marker| marker.batch(self.time)).or_else(blank);
            entries.push(batch.map_or_else(
                || gap(at, to, term),
                |batch| Stored {
                    offset: at.offset,
                    entry: Entry {
                        index: at.index,
                        term,
                        payload: Payload::Data(batch),
                    },
                },
            ));
            at = to;
        }
        entries
    }
}
