//! A histogram of durations that is cheap enough for every request: fixed buckets in a plain array.

use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timings {
    /// For each bound, the durations up to it and above the one before. Last come those above all.
    pub counts: [u64; Self::BOUNDS_US.len() + 1],
    pub sum_us: u64,
}

impl Timings {
    pub const BOUNDS_US: [u64; 16] = [
        50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
        1_000_000, 2_500_000, 10_000_000,
    ];

    #[inline]
    pub fn record(&mut self, duration: Duration) {
        self.record_us(duration.as_micros() as u64);
    }

    #[inline]
    pub fn record_us(&mut self, us: u64) {
        let bounds_below = Self::BOUNDS_US.iter().take_while(|&&bound| bound < us);
        self.counts[bounds_below.count()] += 1;
        self.sum_us = self.sum_us.wrapping_add(us);
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn add(&mut self, other: &Self) {
        for (own, other) in self.counts.iter_mut().zip(other.counts) {
            *own += other;
        }
        self.sum_us = self.sum_us.wrapping_add(other.sum_us);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_bound() {
        let mut timings = Timings::default();
        for us in [0, 50, 51, 100, 10_000_000, 10_000_001] {
            timings.record_us(us);
        }
        assert_eq!(timings.counts[..3], [2, 2, 0]);
        assert_eq!(timings.counts[15..], [1, 1]);
        assert_eq!((timings.count(), timings.sum_us), (6, 20_000_202));
    }
}
