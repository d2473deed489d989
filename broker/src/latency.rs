//! Where produce requests spend their time: a histogram for each stage, and the slowest requests.
//!
//! A request follows the partition that was answered last, so its stages add up to its total. Each
//! shard keeps the figures of its own connections. docs/latency.md describes the stages.

use std::cmp::Reverse;
use std::time::Duration;

use hdrhistogram::Histogram;
use millrace_proto::{Instant, PartitionId, Timestamp, Timings};

/// The total comes last.
pub(crate) const STAGES: [&str; 6] = ["queue", "hop", "disk", "replication", "reply", "total"];
/// The recent figures cover the window under way and the one before.
const WINDOW: Duration = Duration::from_secs(60);
/// The same for the totals of the last few seconds.
const SHORT_WINDOW: Duration = Duration::from_secs(2);
const SLOWEST: usize = 5;
/// A longer stage counts as this, which bounds a histogram to 26 KiB.
const LONGEST_US: u64 = 3_600_000_000;
/// To within 1%.
const DIGITS: u8 = 2;

/// A batch's way through its partition.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Passage {
    pub partition: PartitionId,
    pub proposed: Instant,
    pub stored: Instant,
    pub answered: Instant,
}

/// A request whose reply is yet to leave.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Trace {
    pub arrived: Instant,
    pub checked: Instant,
    pub wall_clock: Timestamp,
    pub passage: Passage,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Slow {
    pub partition: PartitionId,
    pub wall_clock: Timestamp,
    pub stages_us: [u64; STAGES.len()],
}

impl Slow {
    fn total_us(&self) -> u64 {
        self.stages_us[STAGES.len() - 1]
    }
}

#[derive(Clone)]
pub(crate) struct Figures {
    pub stages_us: [Histogram<u64>; STAGES.len()],
    /// The slowest first.
    pub slowest: Vec<Slow>,
}

impl Default for Figures {
    fn default() -> Self {
        Self {
            stages_us: STAGES.map(|_| Histogram::new(DIGITS).expect("the precision is valid")),
            slowest: Vec::new(),
        }
    }
}

impl Figures {
    pub fn add(&mut self, other: &Self) {
        for (own, other) in self.stages_us.iter_mut().zip(&other.stages_us) {
            own.add(other).expect("a histogram grows as needed");
        }
        other.slowest.iter().for_each(|&slow| self.rank(slow));
    }

    fn record(&mut self, request: Slow) {
        for (histogram, us) in self.stages_us.iter_mut().zip(request.stages_us) {
            (histogram.record(us.min(LONGEST_US))).expect("a histogram grows as needed");
        }
        self.rank(request);
    }

    fn rank(&mut self, request: Slow) {
        let last = self.slowest.get(SLOWEST - 1);
        if last.is_none_or(|last| last.total_us() < request.total_us()) {
            self.slowest.push(request);
            self.slowest.sort_by_key(|slow| Reverse(slow.total_us()));
            self.slowest.truncate(SLOWEST);
        }
    }
}

/// The totals of the last two to four seconds.
pub(crate) struct Lately {
    window_ends: Instant,
    current: Histogram<u64>,
    previous: Histogram<u64>,
}

impl Default for Lately {
    fn default() -> Self {
        Self {
            window_ends: Instant::default(),
            current: Self::histogram(),
            previous: Self::histogram(),
        }
    }
}

impl Lately {
    /// It never grows.
    pub fn histogram() -> Histogram<u64> {
        Histogram::new_with_max(LONGEST_US, DIGITS).expect("the range is valid")
    }

    fn advance(&mut self, now: Instant) {
        if now < self.window_ends {
            return;
        }
        std::mem::swap(&mut self.current, &mut self.previous);
        self.current.reset();
        if now >= self.window_ends + SHORT_WINDOW {
            self.previous.reset();
        }
        self.window_ends = now.next_round(SHORT_WINDOW);
    }
}

/// One shard's figures.
#[derive(Default)]
pub(crate) struct Latencies {
    window_ends: Instant,
    current: Figures,
    previous: Figures,
    older: Figures,
    lately: Lately,
    /// Since the start.
    pub stages: [Timings; STAGES.len()],
}

impl Latencies {
    pub fn record(&mut self, trace: Trace, replied: Instant) {
        let Passage {
            partition,
            proposed,
            stored,
            answered,
        } = trace.passage;
        let times = [
            trace.arrived,
            trace.checked,
            proposed,
            stored,
            answered,
            replied,
        ];
        // Rounding the times, not the stages, keeps the sum exact.
        let times = times.map(|time| time.0.as_micros() as u64);
        let stages_us: [u64; STAGES.len()] =
            std::array::from_fn(|stage| match times.get(stage + 1) {
                Some(end) => end.saturating_sub(times[stage]),
                None => times[stage].saturating_sub(times[0]),
            });
        for (timings, us) in self.stages.iter_mut().zip(stages_us) {
            timings.record_us(us);
        }
        self.lately.advance(replied);
        (self.lately.current).saturating_record(stages_us[STAGES.len() - 1]);
        self.advance(replied);
        self.current.record(Slow {
            partition,
            wall_clock: trace.wall_clock,
            stages_us,
        });
    }

    /// The totals of the last two to four seconds, in microseconds.
    pub fn lately(&mut self, now: Instant) -> Histogram<u64> {
        self.lately.advance(now);
        let mut both = self.lately.current.clone();
        (both.add(&self.lately.previous)).expect("they have one range");
        both
    }

    /// The figures of the last one to two minutes, and those since the start.
    pub fn read(&mut self, now: Instant) -> (Figures, Figures) {
        self.advance(now);
        let (mut recent, mut all) = (self.current.clone(), self.older.clone());
        recent.add(&self.previous);
        all.add(&recent);
        (recent, all)
    }

    fn advance(&mut self, now: Instant) {
        if now < self.window_ends {
            return;
        }
        let ended = std::mem::take(&mut self.current);
        self.older
            .add(&std::mem::replace(&mut self.previous, ended));
        if now >= self.window_ends + WINDOW {
            self.older.add(&std::mem::take(&mut self.previous));
        }
        self.window_ends = now.next_round(WINDOW);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(latencies: &mut Latencies, second: u64, disk_us: u64) {
        let at = |us| Instant(Duration::from_secs(second) + Duration::from_micros(us));
        let trace = Trace {
            arrived: at(0),
            checked: at(1),
            wall_clock: Timestamp(0),
            passage: Passage {
                partition: PartitionId::METADATA,
                proposed: at(3),
                stored: at(3 + disk_us),
                answered: at(7 + disk_us),
            },
        };
        latencies.record(trace, at(12 + disk_us));
    }

    #[test]
    fn the_slowest_requests_are_kept_with_stages_that_add_up() {
        let mut latencies = Latencies::default();
        for disk_us in [30, 90, 10, 70, 20, 80, 40] {
            record(&mut latencies, 1, disk_us);
        }
        let (recent, _) = latencies.read(Instant(Duration::from_secs(2)));
        assert_eq!(recent.slowest[0].stages_us, [1, 2, 90, 4, 5, 102]);
        let totals: Vec<_> = recent.slowest.iter().map(Slow::total_us).collect();
        assert_eq!(totals, [102, 92, 82, 52, 42]);
        assert_eq!(recent.stages_us[2].value_at_quantile(0.5), 40);
    }

    #[test]
    fn a_request_stays_recent_for_one_to_two_minutes() {
        let mut latencies = Latencies::default();
        let counts = |latencies: &mut Latencies, second| {
            let (recent, all) = latencies.read(Instant(Duration::from_secs(second)));
            (recent.stages_us[0].len(), all.stages_us[0].len())
        };
        record(&mut latencies, 59, 1);
        record(&mut latencies, 61, 1);
        assert_eq!(counts(&mut latencies, 119), (2, 2));
        assert_eq!(counts(&mut latencies, 121), (1, 2));
        record(&mut latencies, 122, 1);
        assert_eq!(counts(&mut latencies, 241), (0, 3));
    }

    #[test]
    fn the_last_few_seconds_are_two_to_four() {
        let mut latencies = Latencies::default();
        record(&mut latencies, 1, 88);
        record(&mut latencies, 2, 8);
        let seen = [3, 4, 6].map(|second| {
            let lately = latencies.lately(Instant(Duration::from_secs(second)));
            (lately.len(), lately.max())
        });
        assert_eq!(seen, [(2, 100), (1, 20), (0, 0)]);
    }
}
