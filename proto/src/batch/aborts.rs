//! What a `read_committed` reader leaves out. The broker sends aborted records too, with a list of
//! where their transactions begin.

use std::collections::BTreeSet;

use super::Batch;
use crate::{Offset, ProducerId};

/// The aborted transactions of one fetched record set, whose batches it must see in order.
#[derive(Clone, Debug, Default)]
pub struct AbortFilter {
    /// Those that are yet to begin, the earliest last.
    ahead: Vec<(Offset, ProducerId)>,
    begun: BTreeSet<ProducerId>,
}

impl FromIterator<(Offset, ProducerId)> for AbortFilter {
    fn from_iter<I: IntoIterator<Item = (Offset, ProducerId)>>(starts: I) -> Self {
        let mut ahead = Vec::from_iter(starts);
        ahead.sort_unstable_by(|a, b| b.cmp(a));
        Self {
            ahead,
            begun: BTreeSet::new(),
        }
    }
}

impl AbortFilter {
    /// Whether the batch is a marker, or part of an aborted transaction.
    pub fn hides(&mut self, batch: &Batch) -> bool {
        let producer = batch.producer_id().filter(|_| batch.is_transactional());
        let last = batch.base_offset() + i64::from(batch.last_offset_delta());
        producer.is_some_and(|producer| self.covers(producer, last, batch.is_control()))
            || batch.is_control()
    }

    /// Whether a transactional batch that ends at `last` is part of an aborted transaction.
    pub fn covers(&mut self, producer: ProducerId, last: Offset, is_marker: bool) -> bool {
        while let Some((_, producer)) = self.ahead.pop_if(|(first, _)| *first <= last) {
            self.begun.insert(producer);
        }
        match is_marker {
            true => self.begun.remove(&producer),
            false => self.begun.contains(&producer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_abort_covers_its_own_producer_from_its_first_offset_to_its_marker() {
        let (a, b) = (ProducerId(1), ProducerId(2));
        let mut aborted = AbortFilter::from_iter([(Offset(2), a), (Offset(8), a)]);
        let log = [
            (a, false, false),
            (a, true, false),
            (a, false, true),
            (b, false, false),
            (b, true, false),
            (a, true, true),
            (a, false, false),
            (a, true, false),
            (a, false, true),
        ];
        for (offset, (producer, is_marker, is_covered)) in (0..).zip(log) {
            let found = aborted.covers(producer, Offset(offset), is_marker);
            assert_eq!(found, is_covered, "{offset}");
        }
    }
}
