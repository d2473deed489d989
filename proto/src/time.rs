//! Times as plain numbers. Only an `Env` reads a clock.

use std::ops::Add;
use std::time::Duration;

/// A monotonic time, counted from an origin that all the shards of a process share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(pub Duration);

impl Instant {
    /// The time since `earlier`, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }

    /// The next multiple of `period`. Chores that wait for it share one wake-up of an idle shard.
    pub fn next_round(self, period: Duration) -> Self {
        let into_round = self.0.as_nanos() % period.as_nanos();
        self + (period - Duration::from_nanos(into_round as u64))
    }
}

impl Add<Duration> for Instant {
    type Output = Self;
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

/// A wall-clock time, in milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// Kafka's mark for a record with no time. It is earlier than every real one.
    pub const NONE: Self = Self(-1);

    pub fn is_set(self) -> bool {
        self.0 >= 0
    }

    pub fn or(self, other: Self) -> Self {
        if self.is_set() { self } else { other }
    }

    /// Negative if `earlier` is later.
    pub fn ms_since(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_round_is_later_and_on_the_grid() {
        let at = |ms| Instant(Duration::from_millis(ms));
        for (now_ms, next_ms) in [(0, 100), (1, 100), (99, 100), (100, 200), (1_234, 1_300)] {
            assert_eq!(at(now_ms).next_round(at(100).0), at(next_ms));
        }
    }
}
