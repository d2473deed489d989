//! What a partition remembers of idempotent producers, to keep their order and spot resends.

use std::collections::BTreeMap;

use millrace_proto::batch::{Batch, NO_SEQUENCE};
use millrace_proto::stored::replica as pb;
use millrace_proto::{Offset, ProducerId, Timestamp};
use smallvec::SmallVec;

use super::PartitionError;
use super::transactions::Transactions;

/// A producer has at most this many requests in flight, so it resends nothing older.
const REMEMBERED_BATCHES: usize = 5;
/// Past this, a partition forgets the eighth of its producers that wrote longest ago, apart
/// from those with an open transaction.
const MAX_PRODUCERS: usize = 10_000;
/// Past this, a replica forgets the refusal that it made longest ago.
const MAX_REFUSED: usize = 64;
pub(super) const NO_COORDINATOR: i32 = -1;

/// A batch's place in its producer's stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sequence {
    pub producer: ProducerId,
    pub epoch: i16,
    first: i32,
    last: i32,
}

impl Sequence {
    pub fn of(batch: &Batch) -> Option<Self> {
        let first = Some(batch.base_sequence()).filter(|&first| first >= 0)?;
        Some(Self {
            producer: batch.producer_id()?,
            epoch: batch.producer_epoch(),
            first,
            last: after(first, batch.last_offset_delta()),
        })
    }

    /// Whether it may come after `previous`, the producer's last batch in the partition. With
    /// `may_start`, a producer that has none may be anywhere in its stream.
    pub fn check(self, previous: Option<Self>, may_start: bool) -> Result<(), PartitionError> {
        let expected = match previous {
            Some(previous) if self.epoch < previous.epoch => {
                return Err(PartitionError::StaleProducerEpoch);
            }
            Some(previous) if self.epoch == previous.epoch => after(previous.last, 1),
            // The producer may have been forgotten, so any start is possible.
            None if may_start => self.first,
            _ => 0,
        };
        if self.first != expected {
            return Err(PartitionError::OutOfOrderSequence);
        }
        Ok(())
    }

    pub fn same_epoch(self, other: Self) -> bool {
        self.epoch == other.epoch
    }
}

/// Sequence numbers wrap from `i32::MAX` to zero.
fn after(sequence: i32, count: i32) -> i32 {
    sequence.wrapping_add(count) & i32::MAX
}

/// The first batches of unknown producers that were turned away for now. Such a producer may start
/// anywhere, so without this its next batch could get in ahead, and the first would be lost.
#[derive(Debug, Default)]
pub(super) struct Refused(Vec<Sequence>);

impl Refused {
    pub fn note(&mut self, sequence: Option<Sequence>, known: &Producers) {
        let Some(new) = sequence.filter(|new| !known.0.contains_key(&new.producer)) else {
            return;
        };
        if !self.is_before(new) {
            self.0.retain(|old| old.producer != new.producer);
            self.0.drain(..self.0.len().saturating_sub(MAX_REFUSED - 1));
            self.0.push(new);
        }
    }

    /// Whether a batch that was refused should come before this one.
    pub fn is_before(&self, next: Sequence) -> bool {
        let is_earlier = |old: &Sequence| old.same_epoch(next) && old.first < next.first;
        (self.0.iter()).any(|old| old.producer == next.producer && is_earlier(old))
    }

    pub fn forget_known(&mut self, known: &Producers) {
        self.0.retain(|old| !known.0.contains_key(&old.producer));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sent {
    first: i32,
    last: i32,
    pub offset: Offset,
    pub timestamp: Timestamp,
}

#[derive(Debug, Default, PartialEq, Eq)]
struct Producer {
    epoch: i16,
    /// Oldest first. There is one unless something is noted.
    batches: SmallVec<[Sent; REMEMBERED_BATCHES]>,
    noted: Option<Noted>,
}

/// The last batch that the broker wrote in a producer's name: a marker, or staged offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Noted {
    offset: Offset,
    timestamp: Timestamp,
    /// That of its last marker.
    coordinator_epoch: i32,
}

impl Producer {
    /// The place and time of its last batch of any kind.
    fn latest(&self) -> Option<(Offset, Timestamp)> {
        let sent = self.batches.last().map(|s| (s.offset, s.timestamp));
        sent.max(self.noted.map(|noted| (noted.offset, noted.timestamp)))
    }

    fn last_sequence(&self) -> i32 {
        self.batches.last().map_or(NO_SEQUENCE, |sent| sent.last)
    }

    fn coordinator_epoch(&self) -> i32 {
        self.noted.map_or(NO_COORDINATOR, |n| n.coordinator_epoch)
    }
}

/// A producer as of its last committed batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ActiveProducer {
    pub id: ProducerId,
    pub epoch: i16,
    pub last_sequence: i32,
    pub last_timestamp: Timestamp,
    pub coordinator_epoch: i32,
    /// The first offset of its open transaction.
    pub open_since: Option<Offset>,
}

/// The committed batches only.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Producers(BTreeMap<ProducerId, Producer>);

impl Producers {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn last(&self, id: ProducerId) -> Option<Sequence> {
        let producer = self.0.get(&id)?;
        Some(Sequence {
            producer: id,
            epoch: producer.epoch,
            first: (producer.batches.last()).map_or(NO_SEQUENCE, |sent| sent.first),
            last: producer.last_sequence(),
        })
    }

    /// Its own epoch, and that of the coordinator which wrote its last marker.
    pub fn epochs(&self, id: ProducerId) -> Option<(i16, i32)> {
        self.0.get(&id).map(|p| (p.epoch, p.coordinator_epoch()))
    }

    pub fn active(&self, transactions: &Transactions) -> impl Iterator<Item = ActiveProducer> {
        self.0.iter().filter_map(|(&id, producer)| {
            Some(ActiveProducer {
                id,
                epoch: producer.epoch,
                last_sequence: producer.last_sequence(),
                last_timestamp: producer.latest()?.1,
                coordinator_epoch: producer.coordinator_epoch(),
                open_since: transactions.first_offset(id),
            })
        })
    }

    /// The batch that this is a resend of.
    pub fn original(&self, resend: Sequence) -> Option<Sent> {
        let producer = (self.0.get(&resend.producer)).filter(|p| p.epoch == resend.epoch)?;
        let is_same = |sent: &Sent| (sent.first, sent.last) == (resend.first, resend.last);
        producer.batches.iter().copied().find(is_same)
    }

    fn in_epoch(&mut self, id: ProducerId, epoch: i16) -> &mut Producer {
        let producer = self.0.entry(id).or_default();
        if std::mem::replace(&mut producer.epoch, epoch) != epoch {
            producer.batches.clear();
        }
        producer
    }

    /// Takes a batch that has no sequence, with a coordinator's epoch if it is a marker.
    pub fn note(
        &mut self,
        (id, epoch): (ProducerId, i16),
        (offset, timestamp): (Offset, Timestamp),
        coordinator_epoch: Option<i32>,
    ) {
        let producer = self.in_epoch(id, epoch);
        producer.noted = Some(Noted {
            offset,
            timestamp,
            coordinator_epoch: coordinator_epoch.unwrap_or(producer.coordinator_epoch()),
        });
    }

    pub fn record(&mut self, sequence: Sequence, offset: Offset, timestamp: Timestamp) {
        let producer = self.in_epoch(sequence.producer, sequence.epoch);
        if producer.batches.len() == REMEMBERED_BATCHES {
            producer.batches.remove(0);
        }
        producer.batches.push(Sent {
            first: sequence.first,
            last: sequence.last,
            offset,
            timestamp,
        });
    }

    /// Forgets those whose last batch lies below `end` and is no later than `time`.
    pub fn expire(&mut self, end: Offset, time: Timestamp, transactions: &Transactions) {
        let is_live = |(offset, timestamp)| offset >= end || timestamp > time;
        self.0.retain(|&id, producer| {
            producer.latest().is_some_and(is_live) || transactions.first_offset(id).is_some()
        });
    }

    /// Of every batch that is remembered.
    pub fn offsets(&self) -> impl Iterator<Item = Offset> {
        self.0.values().flat_map(|producer| {
            let sent = producer.batches.iter().map(|sent| sent.offset);
            sent.chain(producer.noted.map(|noted| noted.offset))
        })
    }

    pub fn keep_to_limit(&mut self, transactions: &Transactions) {
        if self.0.len() <= MAX_PRODUCERS + transactions.open_count() {
            return;
        }
        let is_idle = |id: &ProducerId| transactions.first_offset(*id).is_none();
        let idle = self.0.iter().filter(|(id, _)| is_idle(id));
        let mut latest: Vec<_> = idle.map(|(_, producer)| producer.latest()).collect();
        let (_, &mut oldest_kept, _) = latest.select_nth_unstable(MAX_PRODUCERS / 8);
        (self.0).retain(|id, producer| producer.latest() >= oldest_kept || !is_idle(id));
    }

    /// The batches below `end`.
    pub fn store(&self, end: Offset) -> Vec<pb::Producer> {
        let sent = |sent: &Sent| pb::Sent {
            first_sequence: sent.first,
            last_sequence: sent.last,
            offset: sent.offset.0,
            timestamp: sent.timestamp.0,
        };
        let producer = |(id, producer): (&ProducerId, &Producer)| pb::Producer {
            id: id.0,
            epoch: producer.epoch.into(),
            batches: (producer.batches.iter().filter(|s| s.offset < end).map(sent)).collect(),
            noted: (producer.noted.filter(|noted| noted.offset < end)).map(|noted| pb::Noted {
                offset: noted.offset.0,
                timestamp: noted.timestamp.0,
                coordinator_epoch: noted.coordinator_epoch,
            }),
        };
        let producers = self.0.iter().map(producer);
        producers
            .filter(|p| !p.batches.is_empty() || p.noted.is_some())
            .collect()
    }

    pub fn load(stored: Vec<pb::Producer>) -> Self {
        let sent = |sent: pb::Sent| Sent {
            first: sent.first_sequence,
            last: sent.last_sequence,
            offset: Offset(sent.offset),
            timestamp: Timestamp(sent.timestamp),
        };
        let producer = |stored: pb::Producer| {
            let producer = Producer {
                epoch: stored.epoch as i16,
                batches: stored.batches.into_iter().map(sent).collect(),
                noted: stored.noted.map(|noted| Noted {
                    offset: Offset(noted.offset),
                    timestamp: Timestamp(noted.timestamp),
                    coordinator_epoch: noted.coordinator_epoch,
                }),
            };
            (ProducerId(stored.id), producer)
        };
        Self(stored.into_iter().map(producer).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sequence(producer: i64, first: i32, last: i32) -> Sequence {
        Sequence {
            producer: ProducerId(producer),
            epoch: 0,
            first,
            last,
        }
    }

    #[test]
    fn sequence_numbers_wrap_to_zero() {
        assert_eq!(after(i32::MAX - 1, 3), 1);
        let previous = sequence(1, 5, i32::MAX);
        assert_eq!(sequence(1, 0, 0).check(Some(previous), false), Ok(()));
    }

    #[test]
    fn the_producers_that_wrote_longest_ago_are_forgotten_first() {
        let mut producers = Producers::default();
        let count = MAX_PRODUCERS as i64 + 1;
        for at in 0..count {
            producers.record(sequence(count - at, 0, 0), Offset(at), Timestamp(at));
            producers.keep_to_limit(&Transactions::default());
        }
        assert_eq!(producers.0.len(), 8751);
        assert!(producers.last(ProducerId(8751)).is_some());
        assert!(producers.last(ProducerId(8752)).is_none());
        assert_eq!(Producers::load(producers.store(Offset(count))), producers);
    }
}
