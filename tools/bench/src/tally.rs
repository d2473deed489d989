//! What a turn counts as it runs, and the result that it gives.

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::clock::SECOND_NS;
use crate::ledger::Arrival;
use crate::producer::Run;
use crate::{Consume, Pace, Workload};

/// Longer latencies are recorded as this one.
const HIGHEST_LATENCY_US: u64 = 3_600_000_000;
const SIGNIFICANT_DIGITS: u8 = 3;

#[derive(Clone, Debug, Serialize)]
pub struct Turn {
    /// Records a second that came due. `None` at full speed.
    pub offered_rate: Option<u64>,
    /// From the start to the last acknowledgement.
    pub seconds: f64,
    /// Acknowledged records, and the bytes of their values.
    pub records: u64,
    pub bytes: u64,
    pub requests: u64,
    pub records_per_second: f64,
    pub mib_per_second: f64,
    /// Records given up because the broker fell too far behind. They count in the latencies, with
    /// the age that they had then.
    pub unsent: u64,
    /// Records that were sent again, each time that they were.
    pub resent: u64,
    /// The longest that a producer had a record due for a partition, and no acknowledgement from it.
    pub longest_pause_us: u64,
    /// From each record's due time to its acknowledgement.
    pub ack: Latency,
    /// From each record's due time to its receipt, if the consumers were live.
    pub end_to_end: Option<Latency>,
    /// From each paced record's due time until the generator saw to it. It is part of the others.
    pub lateness: Option<Latency>,
    /// How fast the consumers read, if they read afterwards.
    pub read_back_mib_per_second: Option<f64>,
    /// The generator's CPU time, but for reading afterwards.
    pub generator_cpu_seconds: f64,
    /// The same as a share of one core. Near 100, the figures may be the generator's own.
    pub generator_cpu_percent: f64,
    pub faults: Faults,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Latency {
    pub p50_us: u64,
    pub p90_us: u64,
    pub p99_us: u64,
    pub p999_us: u64,
    pub max_us: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Faults {
    /// Acknowledged, and not received whole and in order.
    pub lost: u64,
    /// Received again, or after a later record of its producer.
    pub repeated: u64,
    /// Not what any producer sent. A batch that cannot be read counts once.
    pub corrupt: u64,
}

impl Faults {
    pub fn any(self) -> bool {
        self != Self::default()
    }
}

impl std::fmt::Display for Faults {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            lost,
            repeated,
            corrupt,
        } = self;
        write!(f, "{lost} lost, {repeated} repeated, {corrupt} corrupt")
    }
}

impl Turn {
    /// The p99 to a consumer's receipt, or to the acknowledgement if no consumer was live.
    pub fn p99_us(&self) -> u64 {
        self.end_to_end.unwrap_or(self.ack).p99_us
    }
}

struct Latencies(Histogram<u64>);

impl Latencies {
    fn new() -> Self {
        let histogram = Histogram::new_with_max(HIGHEST_LATENCY_US, SIGNIFICANT_DIGITS);
        Self(histogram.expect("the bounds are valid"))
    }

    fn record(&mut self, run: Run, now_ns: u64) {
        let us = now_ns.saturating_sub(run.due_ns) / 1_000;
        self.0.saturating_record_n(us, run.count as u64);
    }

    fn summary(&self) -> Latency {
        Latency {
            p50_us: self.0.value_at_quantile(0.5),
            p90_us: self.0.value_at_quantile(0.9),
            p99_us: self.0.value_at_quantile(0.99),
            p999_us: self.0.value_at_quantile(0.999),
            max_us: self.0.max(),
        }
    }
}

pub(crate) struct Tally {
    /// Records that were put in a producer's queue.
    pub queued: u64,
    pub acknowledged: u64,
    pub requests: u64,
    pub last_ack_ns: u64,
    pub resent: u64,
    longest_pause_ns: u64,
    unsent: u64,
    sound: u64,
    repeated: u64,
    corrupt: u64,
    ack: Latencies,
    end_to_end: Option<Latencies>,
    lateness: Latencies,
}

/// What the turn's loop measured around the tally.
pub(crate) struct Timing {
    pub pace: Pace,
    pub start_ns: u64,
    pub wall_ns: u64,
    pub cpu_ns: u64,
    pub read_back_ns: Option<u64>,
}

impl Tally {
    pub fn new(consume: Consume) -> Self {
        Self {
            queued: 0,
            acknowledged: 0,
            requests: 0,
            last_ack_ns: 0,
            resent: 0,
            longest_pause_ns: 0,
            unsent: 0,
            sound: 0,
            repeated: 0,
            corrupt: 0,
            ack: Latencies::new(),
            end_to_end: (consume == Consume::Live).then(Latencies::new),
            lateness: Latencies::new(),
        }
    }

    /// Records that are queued or in flight.
    pub fn backlog(&self) -> u64 {
        self.queued - self.acknowledged
    }

    pub fn notice(&mut self, run: Run, now_ns: u64) {
        self.lateness.record(run, now_ns);
    }

    pub fn acknowledge(&mut self, run: Run, now_ns: u64) {
        self.acknowledged += run.count as u64;
        self.last_ack_ns = now_ns;
        self.ack.record(run, now_ns);
    }

    /// For a batch that begins with `first`, from a queue that was last answered at `last_ack_ns`.
    pub fn end_pause(&mut self, first: Run, last_ack_ns: u64, now_ns: u64) {
        let pause_ns = now_ns.saturating_sub(first.due_ns.max(last_ack_ns));
        self.longest_pause_ns = self.longest_pause_ns.max(pause_ns);
    }

    pub fn give_up(&mut self, run: Run, now_ns: u64) {
        self.unsent += run.count as u64;
        self.ack.record(run, now_ns);
        if let Some(end_to_end) = &mut self.end_to_end {
            end_to_end.record(run, now_ns);
        }
    }

    pub fn arrive(&mut self, arrival: Arrival, now_ns: u64) {
        match arrival {
            Arrival::Sound { due_ns } => {
                self.sound += 1;
                if let Some(end_to_end) = &mut self.end_to_end {
                    end_to_end.record(Run { due_ns, count: 1 }, now_ns);
                }
            }
            Arrival::Repeated => self.repeated += 1,
            Arrival::Corrupt => self.corrupt += 1,
        }
    }

    pub fn result(&self, workload: &Workload, timing: &Timing) -> Turn {
        let as_seconds = |ns: u64| ns.max(1) as f64 / SECOND_NS as f64;
        let seconds = as_seconds(self.last_ack_ns.saturating_sub(timing.start_ns));
        let bytes = self.acknowledged * workload.record_bytes as u64;
        let mib = bytes as f64 / f64::from(1 << 20);
        let offered_rate = match timing.pace {
            Pace::Rate(rate) => Some(rate),
            Pace::FullSpeed => None,
        };
        Turn {
            offered_rate,
            seconds,
            records: self.acknowledged,
            bytes,
            requests: self.requests,
            records_per_second: self.acknowledged as f64 / seconds,
            mib_per_second: mib / seconds,
            unsent: self.unsent,
            resent: self.resent,
            longest_pause_us: self.longest_pause_ns / 1_000,
            ack: self.ack.summary(),
            end_to_end: self.end_to_end.as_ref().map(Latencies::summary),
            lateness: offered_rate.map(|_| self.lateness.summary()),
            read_back_mib_per_second: timing.read_back_ns.map(|ns| mib / as_seconds(ns)),
            generator_cpu_seconds: as_seconds(timing.cpu_ns),
            generator_cpu_percent: 100.0 * as_seconds(timing.cpu_ns) / as_seconds(timing.wall_ns),
            faults: Faults {
                lost: self.acknowledged.saturating_sub(self.sound),
                repeated: self.repeated,
                corrupt: self.corrupt,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Preset;

    fn result(tally: &Tally) -> Turn {
        let timing = Timing {
            pace: Pace::Rate(1),
            start_ns: 0,
            wall_ns: 0,
            cpu_ns: 0,
            read_back_ns: None,
        };
        tally.result(&Preset::Light.workload(), &timing)
    }

    #[test]
    fn a_repeat_does_not_make_up_for_a_lost_record() {
        let mut tally = Tally::new(Consume::Live);
        tally.acknowledge(
            Run {
                due_ns: 0,
                count: 2,
            },
            1,
        );
        tally.arrive(Arrival::Sound { due_ns: 0 }, 1);
        tally.arrive(Arrival::Repeated, 1);
        assert_eq!(
            result(&tally).faults.to_string(),
            "1 lost, 1 repeated, 0 corrupt"
        );
    }

    #[test]
    fn a_pause_leaves_out_idle_time_and_time_in_which_acknowledgements_came() {
        for (due_ns, last_ack_ns) in [(7_000, 1_000), (1_000, 7_000)] {
            let mut tally = Tally::new(Consume::Live);
            tally.end_pause(Run { due_ns, count: 1 }, last_ack_ns, 9_000);
            tally.end_pause(Run { due_ns, count: 1 }, 9_000, 10_000);
            assert_eq!(result(&tally).longest_pause_us, 2);
        }
    }

    #[test]
    fn records_that_were_given_up_count_in_the_latency() {
        let mut tally = Tally::new(Consume::Live);
        tally.acknowledge(
            Run {
                due_ns: 0,
                count: 1,
            },
            1_000,
        );
        tally.arrive(Arrival::Sound { due_ns: 0 }, 1_000);
        tally.give_up(
            Run {
                due_ns: 0,
                count: 1,
            },
            2_000_000,
        );
        let turn = result(&tally);
        assert_eq!(
            (turn.unsent, turn.ack.p99_us, turn.p99_us()),
            (1, 2_000, 2_000)
        );
        assert!(!turn.faults.any());
    }
}
