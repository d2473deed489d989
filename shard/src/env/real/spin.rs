//! Whether a shard with nothing to do keeps looking for a moment before it sleeps.
//!
//! Waking a sleeping core takes tens of microseconds, and a durable write needs that done twice.
//! So a shard spins, but only while its waits have been short and nothing else wants its core.

use std::cell::Cell;
use std::time::Duration;

use millrace_proto::Instant;

/// A spinning shard offers its core to other threads. The kernel's, which finish its writes, give
/// it back well within this. Any other may keep it for a whole time slice.
const DISPLACED: Duration = Duration::from_millis(1);
/// How long it then does without spinning.
const RETREAT: Duration = Duration::from_millis(100);
/// It spins if this many of the last eight waits were short. Under a light load one in three is,
/// for a consumer's next fetch, which nobody is waiting for.
const ENOUGH: u32 = 4;

pub(super) struct Spin {
    longest: Duration,
    /// A bit for each wait, the newest lowest.
    short_waits: Cell<u8>,
    resumes: Cell<Instant>,
}

impl Spin {
    pub fn new(longest: Duration) -> Self {
        Self {
            longest,
            short_waits: Cell::new(0),
            resumes: Cell::default(),
        }
    }

    /// When a wait that begins now should turn into sleep.
    pub fn until(&self, now: Instant) -> Instant {
        let pays = self.short_waits.get().count_ones() >= ENOUGH && now >= self.resumes.get();
        if pays { now + self.longest } else { now }
    }

    /// Notes how long an offer of the core lasted.
    pub fn offered(&self, began: Instant, now: Instant) {
        if now.since(began) >= DISPLACED {
            self.resumes.set(now + RETREAT);
        }
    }

    /// A wait that was slept through includes the waking, and so counts as short up to twice as far.
    pub fn waited(&self, time: Duration) {
        let is_short = time < 2 * self.longest;
        (self.short_waits).update(|waits| waits << 1 | u8::from(is_short));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(us: u64) -> Instant {
        Instant(Duration::from_micros(us))
    }

    #[test]
    fn a_shard_spins_only_while_half_its_waits_are_short_and_on_a_core_of_its_own() {
        let spin = Spin::new(Duration::from_micros(100));
        let after = |us| {
            spin.waited(Duration::from_micros(us));
            spin.until(at(0))
        };
        for _ in 0..5 {
            assert_eq!([10, 900, 900].map(after), [at(0); 3]);
        }
        assert_eq!([900, 150, 10, 10].map(after), [0, 0, 0, 100].map(at));
        spin.offered(at(0), at(50));
        assert_eq!(spin.until(at(50)), at(150));
        spin.offered(at(0), at(3_000));
        assert_eq!(spin.until(at(102_000)), at(102_000));
        assert_eq!(spin.until(at(103_000)), at(103_100));
    }
}
