//! What clients have used of their quotas: a leaking bucket for each.

use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::time::Duration;

use lru::LruCache;
use millrace_proto::Instant;
use rustc_hash::FxBuildHasher;

use super::Quota;

/// A default quota has a meter for each client id, and clients choose those.
const MAX_METERS: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();

/// One shard's.
pub(crate) struct Meters(RefCell<LruCache<u128, Meter, FxBuildHasher>>);

struct Meter {
    /// What had been used, and not yet paid for by time, as of `updated`.
    bytes: f64,
    updated: Instant,
}

impl Default for Meters {
    fn default() -> Self {
        Self(RefCell::new(LruCache::unbounded_with_hasher(FxBuildHasher)))
    }
}

impl Meters {
    /// Adds `bytes`, and gives the time until the meter is back within `burst`.
    pub fn charge(&self, quota: Quota, burst: Duration, bytes: usize, now: Instant) -> Duration {
        let mut meters = self.0.borrow_mut();
        let meter = meters.get_or_insert_mut(quota.meter, || Meter {
            bytes: 0.0,
            updated: now,
        });
        let rate = quota.bytes_per_second as f64;
        let leaked = rate * now.since(meter.updated).as_secs_f64();
        (meter.bytes, meter.updated) = ((meter.bytes - leaked).max(0.0) + bytes as f64, now);
        let owed = Duration::from_secs_f64(meter.bytes / rate).saturating_sub(burst);
        if meters.len() > MAX_METERS.get() {
            meters.pop_lru();
        }
        owed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BURST: Duration = Duration::from_secs(10);

    fn charge(meters: &Meters, (meter, rate): (u128, u64), bytes: usize, second: u64) -> u128 {
        let quota = Quota {
            meter,
            bytes_per_second: rate,
        };
        let now = Instant::default() + Duration::from_secs(second);
        meters.charge(quota, BURST, bytes, now).as_millis()
    }

    #[test]
    fn a_client_waits_for_what_is_beyond_its_burst() {
        let meters = Meters::default();
        assert_eq!(charge(&meters, (1, 1000), 10_000, 0), 0);
        assert_eq!(charge(&meters, (1, 1000), 5000, 0), 5000);
        assert_eq!(charge(&meters, (2, 1000), 5000, 0), 0);
        assert_eq!(charge(&meters, (1, 1000), 0, 2), 3000);
        // Being quiet for long saves up no more than the burst.
        assert_eq!(charge(&meters, (1, 1000), 10_500, 1000), 500);
    }

    #[test]
    fn a_raised_quota_pays_off_the_debt_sooner() {
        let meters = Meters::default();
        assert_eq!(charge(&meters, (1, 1), 100_010, 0), 100_000_000);
        assert_eq!(charge(&meters, (1, 1_000_000), 0, 0), 0);
    }

    #[test]
    fn the_meter_that_was_used_longest_ago_is_forgotten() {
        let meters = Meters::default();
        for meter in 0..=MAX_METERS.get() as u128 {
            charge(&meters, (meter, 1), 11, 0);
        }
        assert_eq!(charge(&meters, (1, 1), 0, 0), 1000);
        assert_eq!(charge(&meters, (0, 1), 0, 0), 0);
    }
}
