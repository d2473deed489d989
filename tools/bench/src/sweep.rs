//! The search for the highest rate that a broker holds.
//!
//! The rate moves by a factor until one rate has held and one has failed, and the gap between them
//! is then halved on a log scale. A rate fails only by failing twice running, so that one pause of
//! the machine does not end the climb.

use crate::Turn;
use crate::validate::MAX_RATE;

/// Below this, a turn of a few seconds has too few records for a p99.
const LOWEST_RATE: u64 = 50;
/// The search ends when the failed rate is within this factor of the one that held.
const RESOLUTION: f64 = 1.2;

#[derive(Clone, Debug)]
pub struct Sweep {
    next: Option<u64>,
    factor: f64,
    held: Option<u64>,
    failed: Option<u64>,
    failed_once: bool,
    p99_limit_us: u64,
}

impl Sweep {
    /// A rate holds if its turn's p99 is within this, unless `with_limit` gives another.
    pub const P99_LIMIT_US: u64 = 50_000;

    /// A search from a guess: the rate doubles or halves.
    pub fn wide(start_rate: u64) -> Self {
        Self {
            next: Some(start_rate.clamp(LOWEST_RATE, MAX_RATE)),
            factor: 2.0,
            held: None,
            failed: None,
            failed_once: false,
            p99_limit_us: Self::P99_LIMIT_US,
        }
    }

    /// A search from an earlier answer: the first step is small, and later ones grow.
    pub fn narrow(start_rate: u64) -> Self {
        Self {
            factor: 1.19,
            ..Self::wide(start_rate)
        }
    }

    pub fn with_limit(self, p99_limit_us: u64) -> Self {
        Self {
            p99_limit_us,
            ..self
        }
    }

    /// The rate for the next turn, or `None` when the search is over.
    pub fn next_rate(&self) -> Option<u64> {
        self.next
    }

    /// The highest rate that has held, or 0.
    pub fn held_rate(&self) -> u64 {
        self.held.unwrap_or(0)
    }

    /// Takes the result of a turn at `next_rate`.
    pub fn record(&mut self, turn: &Turn) {
        self.step(holds_within(turn, self.p99_limit_us));
    }

    pub fn holds(turn: &Turn) -> bool {
        holds_within(turn, Self::P99_LIMIT_US)
    }

    fn step(&mut self, held: bool) {
        let rate = self.next.expect("the search is not over");
        self.failed_once = !held && !self.failed_once;
        if self.failed_once {
            return;
        }
        *(if held {
            &mut self.held
        } else {
            &mut self.failed
        }) = Some(rate);
        let next = match (self.held, self.failed) {
            (Some(low), Some(high)) if high as f64 <= low as f64 * RESOLUTION => rate as f64,
            (Some(low), Some(high)) => (low as f64 * high as f64).sqrt(),
            _ if held => rate as f64 * self.factor,
            _ => rate as f64 / self.factor,
        };
        let next = (next.round() as u64).clamp(LOWEST_RATE, MAX_RATE);
        self.next = (next != rate).then_some(next);
        self.factor = (self.factor * self.factor).min(2.0);
    }
}

fn holds_within(turn: &Turn, p99_limit_us: u64) -> bool {
    turn.unsent == 0 && turn.p99_us() <= p99_limit_us
}

#[cfg(test)]
mod tests {
    use super::*;

    fn search(mut sweep: Sweep, mut holds: impl FnMut(u64) -> bool) -> u64 {
        for _ in 0..100 {
            let Some(rate) = sweep.next_rate() else {
                return sweep.held_rate();
            };
            sweep.step(holds(rate));
        }
        panic!("the search does not end: {sweep:?}");
    }

    #[test]
    fn it_finds_the_capacity_from_above_or_below() {
        for capacity in [50, 700, 1_000, 3_333, 123_456] {
            for sweep in [Sweep::wide(1_000), Sweep::narrow(1_000)] {
                let found = search(sweep, |rate| rate <= capacity);
                assert!(found <= capacity && found as f64 * RESOLUTION >= capacity as f64);
            }
        }
    }

    #[test]
    fn it_ends_when_everything_or_nothing_holds() {
        assert_eq!(search(Sweep::wide(1_000), |_| true), MAX_RATE);
        assert_eq!(search(Sweep::wide(1_000), |_| false), 0);
    }

    #[test]
    fn one_bad_turn_does_not_end_the_climb() {
        let mut turns = 0;
        let holds = |rate| {
            turns += 1;
            turns != 2 && rate <= 64_000
        };
        assert_eq!(search(Sweep::wide(1_000), holds), 64_000);
    }
}
