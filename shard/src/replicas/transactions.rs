//! A partition's open and aborted transactions, as of its committed entries.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use millrace_proto::batch::{Aborted, Marker};
use millrace_proto::stored::replica as pb;
use millrace_proto::{Offset, ProducerId};

/// At either limit, no transaction may start in the partition.
const MAX_OPEN: usize = 10_000;
const MAX_ABORTED: usize = 1_000_000;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Transactions {
    /// The first offset of each.
    open: BTreeMap<ProducerId, Offset>,
    firsts: BTreeSet<Offset>,
    /// In the order of their markers, each with the last stable offset after its own. No later one
    /// starts below that.
    aborted: VecDeque<(Aborted, Offset)>,
}

impl Transactions {
    pub fn first_offset(&self, producer: ProducerId) -> Option<Offset> {
        self.open.get(&producer).copied()
    }

    pub fn first_unstable(&self) -> Option<Offset> {
        self.firsts.first().copied()
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    pub fn aborted_count(&self) -> usize {
        self.aborted.len()
    }

    pub fn is_full(&self) -> bool {
        self.open.len() >= MAX_OPEN || self.aborted.len() >= MAX_ABORTED
    }

    /// Takes a transactional batch.
    pub fn write(&mut self, producer: ProducerId, offset: Offset) {
        if *self.open.entry(producer).or_insert(offset) == offset {
            self.firsts.insert(offset);
        }
    }

    pub fn end(&mut self, marker: Marker, offset: Offset) {
        let Some(first) = self.open.remove(&marker.producer) else {
            return;
        };
        self.firsts.remove(&first);
        if !marker.commits {
            let aborted = Aborted {
                producer: marker.producer,
                first,
                marker: offset,
            };
            let stable = self.first_unstable().unwrap_or(offset + 1);
            self.aborted.push_back((aborted, stable));
        }
    }

    /// The aborted transactions that reach into `range`, which must be stable.
    pub fn aborted_in(&self, range: Range<Offset>) -> Vec<Aborted> {
        let start = (self.aborted).partition_point(|(aborted, _)| aborted.marker < range.start);
        let mut found = Vec::new();
        for &(aborted, stable) in self.aborted.range(start..) {
            found.extend(Some(aborted).filter(|aborted| aborted.first < range.end));
            if stable >= range.end {
                break;
            }
        }
        found
    }

    /// For when no aborted record is left below `offset`.
    pub fn forget_aborted_below(&mut self, offset: Offset) {
        let count = (self.aborted).partition_point(|(aborted, _)| aborted.marker < offset);
        self.aborted.drain(..count);
        if self.aborted.len() < self.aborted.capacity() / 4 {
            self.aborted.shrink_to_fit();
        }
    }

    /// As of `end`. One that spans it and has ended is left out, as its later batches reopen it.
    pub fn store(&self, end: Offset) -> Option<pb::Transactions> {
        let mut stored = pb::Transactions::default();
        for (producer, first) in self.open.iter().filter(|(_, first)| **first < end) {
            stored.open.extend([producer.0, first.0]);
        }
        let mut before = 0;
        for (aborted, stable) in self.aborted.iter().take_while(|(a, _)| a.marker < end) {
            let at = aborted.marker.0;
            let step = at - std::mem::replace(&mut before, at);
            (stored.aborted).extend([
                aborted.producer.0,
                step,
                at - aborted.first.0,
                at - stable.0,
            ]);
        }
        Some(stored).filter(|stored| !stored.open.is_empty() || !stored.aborted.is_empty())
    }

    pub fn load(stored: pb::Transactions) -> Self {
        let mut loaded = Self::default();
        for &[producer, first] in stored.open.as_chunks().0 {
            loaded.write(ProducerId(producer), Offset(first));
        }
        let mut marker = Offset(0);
        for &[producer, step, to_first, to_stable] in stored.aborted.as_chunks().0 {
            marker = marker + step;
            let aborted = Aborted {
                producer: ProducerId(producer),
                first: marker - to_first,
                marker,
            };
            loaded.aborted.push_back((aborted, marker - to_stable));
        }
        loaded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stable_range_lists_the_aborts_that_reach_into_it_also_after_a_load() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut index, mut all) = (Transactions::default(), Vec::new());
        for offset in (0..300).map(Offset) {
            let producer = ProducerId(random.i64(0..4));
            if random.bool() {
                index.write(producer, offset);
                continue;
            }
            let marker = Marker {
                producer,
                epoch: 0,
                commits: random.bool(),
                coordinator_epoch: 0,
            };
            let first = index.first_offset(producer).filter(|_| !marker.commits);
            all.extend(first.map(|first| Aborted {
                producer,
                first,
                marker: offset,
            }));
            index.end(marker, offset);
        }
        assert!(all.len() > 20);
        assert_eq!(Transactions::load(index.store(Offset(300)).unwrap()), index);
        for end in (0..index.first_unstable().map_or(300, |first| first.0)).map(Offset) {
            for start in (0..end.0).step_by(7).map(Offset) {
                let mut expected = all.clone();
                expected.retain(|aborted| aborted.first < end && aborted.marker >= start);
                assert_eq!(index.aborted_in(start..end), expected);
            }
        }
    }
}
