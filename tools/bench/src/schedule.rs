//! When each paced record is due and where it goes. Neither depends on what the broker does.

use crate::clock::{SECOND_NS, as_ns};
use crate::keys::KeyTable;
use crate::producer::Run;
use crate::{Length, Spread, Workload};

/// Records that are given up unseen are counted in this many runs at most, to bound the time.
const MOST_REMAINING_RUNS: u64 = 1_000;

pub struct Schedule {
    start_ns: u64,
    rate: u64,
    /// The number of the next record.
    next: u64,
    total: u64,
}

impl Schedule {
    pub fn new(workload: &Workload, rate: u64, length: Length, start_ns: u64) -> Self {
        let total = match length {
            Length::Bytes(bytes) => bytes.div_ceil(workload.mean_record_bytes() as u64),
            Length::Time(time) => {
                (u128::from(as_ns(time)) * u128::from(rate)).div_ceil(SECOND_NS.into()) as u64
            }
        };
        Self {
            start_ns,
            rate,
            next: 0,
            total,
        }
    }

    fn due_ns(&self, number: u64) -> u64 {
        let whole_ns = (number / self.rate).saturating_mul(SECOND_NS);
        let part_ns = number % self.rate * SECOND_NS / self.rate;
        whole_ns.saturating_add(self.start_ns + part_ns)
    }

    pub fn next_due_ns(&self) -> Option<u64> {
        (self.next < self.total).then(|| self.due_ns(self.next))
    }

    pub fn last_due_ns(&self) -> u64 {
        self.due_ns(self.total - 1)
    }

    /// The next record's number and due time, if that has come.
    pub fn take(&mut self, now_ns: u64) -> Option<(u64, u64)> {
        let due_ns = self.next_due_ns().filter(|&due_ns| due_ns <= now_ns)?;
        self.next += 1;
        Some((self.next - 1, due_ns))
    }

    /// The next `most` records, or all that are left, once the first is due. Gives its number too.
    pub fn take_together(&mut self, now_ns: u64, most: usize) -> Option<(u64, Run)> {
        let (number, due_ns) = self.take(now_ns)?;
        self.next = self.total.min(number + most as u64);
        let count = (self.next - number) as usize;
        Some((number, Run { due_ns, count }))
    }

    /// No more records come due, unless none has yet.
    pub fn end(&mut self) {
        self.total = self.next.max(1);
    }

    /// Takes all the records that are left.
    pub fn abandon(&mut self) -> impl Iterator<Item = Run> {
        let step = (self.total - self.next).div_ceil(MOST_REMAINING_RUNS);
        std::iter::from_fn(move || {
            let due_ns = self.next_due_ns()?;
            let count = step.min(self.total - self.next);
            self.next += count;
            let count = count as usize;
            Some(Run { due_ns, count })
        })
    }
}

/// The producer and the partition of a turn's record.
pub fn place(
    workload: &Workload,
    keys: Option<&KeyTable>,
    number: u64,
    random: &mut fastrand::Rng,
) -> (usize, usize) {
    let (producers, partitions) = (workload.producers, workload.partitions);
    let (round, producer) = (number as usize / producers, number as usize % producers);
    // Producers start apart, so that they do not move through the partitions in step.
    let first = producer * partitions / producers;
    let partition = match workload.spread {
        Spread::RoundRobin => (first + round) % partitions,
        Spread::Sticky => (first + round / workload.batch_records()) % partitions,
        Spread::Keyed => match keys {
            Some(keys) => keys.partition(random.f64()),
            None => random.usize(..partitions),
        },
    };
    (producer, partition)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::Preset;

    fn schedule(rate: u64) -> Schedule {
        let length = Length::Time(Duration::from_secs(2));
        Schedule::new(&Preset::Light.workload(), rate, length, 100)
    }

    #[test]
    fn records_keep_their_due_times_however_late_they_are_taken() {
        let mut schedule = schedule(3);
        assert_eq!(schedule.take(99), None);
        let taken: Vec<_> = std::iter::from_fn(|| schedule.take(SECOND_NS + 100)).collect();
        assert_eq!(
            taken,
            [
                (0, 100),
                (1, 333_333_433),
                (2, 666_666_766),
                (3, 1_000_000_100)
            ]
        );
    }

    #[test]
    fn abandoning_counts_every_record_that_is_left() {
        let mut schedule = schedule(7_000_001);
        schedule.take(100).unwrap();
        assert_eq!(
            schedule.abandon().map(|run| run.count).sum::<usize>(),
            14_000_001
        );
        assert_eq!(schedule.next_due_ns(), None);
    }
}
