//! What a turn counts as it runs, and the result that it gives.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::clock::{SECOND_NS, now_ns};
use crate::curves::{Recorder, TurnCurves, new_histogram, summary};
use crate::ledger::Arrival;
use crate::producer::Run;
use crate::watch::{Beginning, Event, Phase, Slice, Watch};
use crate::{Consume, Length, Pace, Workload};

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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transactions: Option<Transacted>,
    /// From each record's due time to its acknowledgement, or to that of its transaction's commit.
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
    pub errors: Errors,
    #[serde(skip_serializing_if = "TurnCurves::is_empty")]
    pub curves: TurnCurves,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Transacted {
    pub committed: u64,
    /// On purpose. Their records count nowhere else.
    pub aborted: u64,
    /// Whether the broker gave each its own epoch (KIP-890).
    pub epoch_per_transaction: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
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
    /// Received, though their transaction was aborted.
    pub aborted: u64,
}

/// What went wrong without ending the run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Errors {
    /// By Kafka's name for the code.
    pub refusals: BTreeMap<String, u64>,
    pub lost_connections: u64,
}

impl Errors {
    pub fn count(&self) -> u64 {
        self.refusals.values().sum::<u64>() + self.lost_connections
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.lost_connections += other.lost_connections;
        for (name, count) in &other.refusals {
            *self.refusals.entry(name.clone()).or_default() += count;
        }
    }
}

impl std::fmt::Display for Errors {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} connections lost, {} refusals",
            self.lost_connections,
            self.refusals.values().sum::<u64>()
        )?;
        let named = self
            .refusals
            .iter()
            .map(|(name, count)| format!("{count} {name}"));
        match Vec::from_iter(named).join(", ") {
            names if names.is_empty() => Ok(()),
            names => write!(f, " ({names})"),
        }
    }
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
            aborted,
        } = self;
        write!(f, "{lost} lost, {repeated} repeated, {corrupt} corrupt")?;
        match aborted {
            0 => Ok(()),
            _ => write!(f, ", {aborted} read though aborted"),
        }
    }
}

impl Turn {
    /// The p99 to a consumer's receipt, or to the acknowledgement if no consumer was live.
    pub fn p99_us(&self) -> u64 {
        self.end_to_end.unwrap_or(self.ack).p99_us
    }
}

pub(crate) struct Tally {
    /// Records that were put in a producer's queue.
    pub queued: u64,
    pub acknowledged: u64,
    pub requests: u64,
    pub last_ack_ns: u64,
    pub resent: u64,
    pub errors: Errors,
    pub transacted: Transacted,
    /// Acknowledged bytes of values beyond `record_bytes` each, when sizes vary.
    pub extra_bytes: u64,
    /// How many times each record is to be read.
    pub readers: u64,
    longest_pause_ns: u64,
    unsent: u64,
    sound: u64,
    repeated: u64,
    corrupt: u64,
    aborted: u64,
    ack: Recorder,
    end_to_end: Option<Recorder>,
    lateness: Histogram<u64>,
    start_ns: u64,
    pub watch: Option<(Watch, Phase)>,
    /// When the slice that the watcher gets next began, while a watched turn runs.
    slice_start_ns: Option<u64>,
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
            errors: Errors::default(),
            transacted: Transacted::default(),
            extra_bytes: 0,
            readers: 1,
            longest_pause_ns: 0,
            unsent: 0,
            sound: 0,
            repeated: 0,
            corrupt: 0,
            aborted: 0,
            ack: Recorder::new(),
            end_to_end: (consume == Consume::Live).then(Recorder::new),
            lateness: new_histogram(),
            start_ns: now_ns(),
            watch: None,
            slice_start_ns: None,
        }
    }

    /// Forgets the last turn.
    pub fn reset(&mut self, consume: Consume) {
        let watch = self.watch.take();
        *self = Self::new(consume);
        self.watch = watch;
    }

    /// The timed part of a turn begins.
    pub fn begin(&mut self, start_ns: u64, pace: Pace, length: Length) {
        self.start_ns = start_ns;
        if let Some((watch, phase)) = &self.watch {
            watch.send(Event::Begin(Beginning {
                phase: *phase,
                time: SystemTime::now(),
                pace,
                length,
            }));
            self.slice_start_ns = Some(start_ns);
            self.ack.take_recent();
            self.end_to_end.as_mut().map(Recorder::take_recent);
        }
    }

    /// The timed part is over.
    pub fn end(&mut self) {
        self.send_slice(now_ns());
        if let (Some(_), Some((watch, _))) = (self.slice_start_ns.take(), &self.watch) {
            watch.send(Event::End);
        }
    }

    /// How far into the turn `now_ns` is. If that is a new second, the watcher gets the last.
    fn advance_ms(&mut self, now_ns: u64) -> u64 {
        let elapsed_ns = now_ns.saturating_sub(self.start_ns);
        if (self.slice_start_ns).is_some_and(|start_ns| now_ns >= start_ns + SECOND_NS) {
            self.send_slice(now_ns);
            self.slice_start_ns = Some(now_ns - elapsed_ns % SECOND_NS);
        }
        elapsed_ns / 1_000_000
    }

    #[cold]
    fn send_slice(&mut self, now_ns: u64) {
        if let (Some(start_ns), Some((watch, _))) = (self.slice_start_ns, &self.watch) {
            watch.send(Event::Slice(Box::new(Slice {
                start: Duration::from_nanos(start_ns - self.start_ns),
                length: Duration::from_nanos((now_ns - start_ns).min(SECOND_NS)),
                ack: self.ack.take_recent().expect("the turn has begun"),
                end_to_end: self.end_to_end.as_mut().and_then(Recorder::take_recent),
                acknowledged: self.acknowledged,
                errors: self.errors.count()
                    + self.unsent
                    + self.repeated
                    + self.corrupt
                    + self.aborted,
            })));
        }
    }

    /// Records that are queued or in flight.
    pub fn backlog(&self) -> u64 {
        self.queued - self.acknowledged
    }

    pub fn notice(&mut self, run: Run, now_ns: u64) {
        let us = age_us(run.due_ns, now_ns);
        self.lateness.saturating_record_n(us, run.count as u64);
    }

    pub fn acknowledge(&mut self, run: Run, now_ns: u64) {
        let (at_ms, count) = (self.advance_ms(now_ns), run.count as u64);
        self.acknowledged += count;
        self.last_ack_ns = now_ns;
        self.ack.record(age_us(run.due_ns, now_ns), count, at_ms);
    }

    /// For a batch that begins with `first`, from a queue that was last answered at `last_ack_ns`.
    pub fn end_pause(&mut self, first: Run, last_ack_ns: u64, now_ns: u64) {
        let pause_ns = now_ns.saturating_sub(first.due_ns.max(last_ack_ns));
        self.longest_pause_ns = self.longest_pause_ns.max(pause_ns);
    }

    pub fn give_up(&mut self, run: Run, now_ns: u64) {
        let (at_ms, count) = (self.advance_ms(now_ns), run.count as u64);
        self.unsent += count;
        self.ack.record(age_us(run.due_ns, now_ns), count, at_ms);
        if let Some(end_to_end) = &mut self.end_to_end {
            end_to_end.record(age_us(run.due_ns, now_ns), count, at_ms);
        }
    }

    pub fn arrive(&mut self, arrival: Arrival, now_ns: u64) {
        match arrival {
            Arrival::Sound { due_ns } => {
                let at_ms = self.advance_ms(now_ns);
                self.sound += 1;
                if let Some(end_to_end) = &mut self.end_to_end {
                    end_to_end.record(age_us(due_ns, now_ns), 1, at_ms);
                }
            }
            Arrival::Repeated => self.repeated += 1,
            Arrival::Corrupt => self.corrupt += 1,
            Arrival::Aborted => self.aborted += 1,
        }
    }

    pub fn result(&self, workload: &Workload, timing: &Timing) -> Turn {
        let as_seconds = |ns: u64| ns.max(1) as f64 / SECOND_NS as f64;
        let seconds = as_seconds(self.last_ack_ns.saturating_sub(timing.start_ns));
        let bytes = self.acknowledged * workload.record_bytes as u64 + self.extra_bytes;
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
            transactions: workload.transactions.map(|_| self.transacted),
            ack: self.ack.summary(),
            end_to_end: self.end_to_end.as_ref().map(Recorder::summary),
            lateness: offered_rate.map(|_| summary(&self.lateness)),
            read_back_mib_per_second: timing.read_back_ns.map(|ns| mib / as_seconds(ns)),
            generator_cpu_seconds: as_seconds(timing.cpu_ns),
            generator_cpu_percent: 100.0 * as_seconds(timing.cpu_ns) / as_seconds(timing.wall_ns),
            faults: Faults {
                lost: (self.acknowledged * self.readers).saturating_sub(self.sound),
                repeated: self.repeated,
                corrupt: self.corrupt,
                aborted: self.aborted,
            },
            errors: self.errors.clone(),
            curves: TurnCurves {
                ack: self.ack.curves(),
                end_to_end: self.end_to_end.as_ref().map(Recorder::curves),
            },
        }
    }
}

impl Drop for Tally {
    /// A turn that failed or was interrupted still logs its last second.
    fn drop(&mut self) {
        self.end();
    }
}

fn age_us(due_ns: u64, now_ns: u64) -> u64 {
    now_ns.saturating_sub(due_ns) / 1_000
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
