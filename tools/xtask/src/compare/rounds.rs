//! A workload's rounds. In each, every entrant gets one figure, from turns that alternate with the
//! others', and the limit is measured once. So the figures of a round saw the same machine.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use millrace_bench::{Length, Pace, Sweep, Turn};
use serde::Serialize;

use super::field::{Entrant, Field, Kind};
use super::figures::round_off;
use super::limits::{self, Limit};
use super::plan::{Metric, Plan};
use super::turn::{Sample, Stage};
use super::warm_up::scout;

/// Opens a new topic's files, and makes its producers known.
const FIRST_TURN: Length = Length::Time(Duration::from_secs(1));

const USUAL_SWEEP_TURNS: u32 = 4;
/// A JVM's placement that has lost every round by this factor, and two at least, runs no more.
const CLEAR_LOSS: f64 = 1.2;
/// A sweep is many turns, so one that is lost by this factor is enough.
const CLEAR_LOSS_OF_A_SWEEP: f64 = 2.0;

/// What one entrant did in one round.
#[derive(Clone, Default, Serialize)]
pub struct Score {
    pub value: f64,
    /// The turn that gave the value. `None` for a sweep in which no rate held.
    pub sample: Option<Sample>,
    pub turns: u32,
    pub repeated_turns: u32,
}

pub struct Rounds {
    /// Each entrant's scores, by round.
    pub scores: Vec<(Entrant, Vec<Score>)>,
    /// By entrant: the rate and the p99 of each turn of a sweep.
    pub tried: Vec<Vec<(u64, u64)>>,
    /// By round, or empty.
    pub limits: Vec<Limit>,
}

struct Runner<'a> {
    field: &'a Field<'a>,
    plan: &'a Plan,
    /// By broker.
    stages: Vec<Stage<'a>>,
    entrants: Vec<Entrant>,
    /// By entrant: where its next sweep starts, if the plan is a sweep.
    start_rates: Vec<Option<u64>>,
    tried: Vec<Vec<(u64, u64)>>,
}

/// Runs the plan's rounds, or as many as end by `deadline`, and one at least.
pub fn run(field: &Field, plan: &Plan, deadline: Instant) -> Result<Rounds> {
    let mut runner = Runner::prepare(field, plan)?;
    let mut scores = Vec::from_iter(runner.entrants.iter().map(|&each| (each, Vec::new())));
    let (mut limits, mut running) = (Vec::new(), Vec::from_iter(0..scores.len()));
    for round in 0..plan.rounds {
        let (started, count) = (Instant::now(), running.len() as u32);
        let share = deadline.saturating_duration_since(started) / u32::from(plan.rounds - round);
        limits.extend(limits::measure(plan.metric, field.cpus)?);
        let mut latest = runner.round(&running, round.into(), share)?;
        for &number in &running {
            scores[number].1.push(std::mem::take(&mut latest[number]));
        }
        running.retain(|&number| !is_outdone(&scores, number, plan.metric));
        let next = started.elapsed() / count * running.len() as u32;
        if round + 1 < plan.rounds && Instant::now() + next > deadline {
            eprintln!(
                "{}: no time for more than {} rounds",
                plan.preset,
                round + 1
            );
            break;
        }
    }
    runner.stages.iter_mut().try_for_each(Stage::clear)?;
    Ok(Rounds {
        scores,
        tried: runner.tried,
        limits,
    })
}

/// Whether the same JVM has clearly done better in its other placement.
fn is_outdone(scores: &[(Entrant, Vec<Score>)], number: usize, metric: Metric) -> bool {
    let (entrant, own) = &scores[number];
    let least_loss = match own.len() {
        2.. => CLEAR_LOSS,
        _ if metric == Metric::HeldRecordsPerSecond => CLEAR_LOSS_OF_A_SWEEP,
        _ => return false,
    };
    let loses = |(own, other): (&Score, &Score)| match metric.lower_is_better() {
        true => own.value > other.value * least_loss,
        false => own.value * least_loss < other.value,
    };
    let mut rivals = scores
        .iter()
        .filter(|(other, _)| other.broker == entrant.broker);
    entrant.kind != Kind::Millrace
        && rivals.any(|(_, other)| other.len() == own.len() && own.iter().zip(other).all(loses))
}

fn point(turn: &Turn) -> (u64, u64) {
    (turn.offered_rate.unwrap_or(0), turn.p99_us())
}

impl<'a> Runner<'a> {
    fn prepare(field: &'a Field<'a>, plan: &'a Plan) -> Result<Self> {
        let entrants = field.entrants();
        let mut stages: Vec<_> = field
            .brokers
            .iter()
            .map(|each| Stage::new(each, plan))
            .collect();
        let (mut rates, mut tried) = (vec![None; stages.len()], vec![Vec::new(); entrants.len()]);
        for (number, stage) in stages
            .iter_mut()
            .enumerate()
            .filter(|_| !plan.fills_the_disk())
        {
            let last = entrants.iter().rposition(|each| each.broker == number);
            let last = last.expect("every broker has a placement");
            let broker = field.seat(entrants[last])?;
            stage.rehearse(plan.workload.pace, FIRST_TURN)?;
            broker.settle()?;
            rates[number] = scout(stage, plan, || true, |turn| tried[last].push(point(turn)))?;
            broker.settle()?;
        }
        Ok(Self {
            field,
            plan,
            stages,
            start_rates: entrants.iter().map(|each| rates[each.broker]).collect(),
            entrants,
            tried,
        })
    }

    /// The entrants go in turn until each has its figure. Each round, the next one goes first.
    /// A turn is repeated only while the round is on course to end within `share`.
    fn round(&mut self, running: &[usize], round: usize, share: Duration) -> Result<Vec<Score>> {
        let count = running.len();
        let turns_each = if self.plan.workload.sweep {
            USUAL_SWEEP_TURNS
        } else {
            1
        };
        let turn_share = share / (count as u32 * turns_each);
        let mut repeat_until = Instant::now();
        let mut scores = vec![Score::default(); self.entrants.len()];
        let mut sweeps: Vec<_> = self
            .start_rates
            .iter()
            .map(|r| r.map(Sweep::narrow))
            .collect();
        let mut waiting: VecDeque<_> = running.iter().copied().collect();
        waiting.rotate_left(round % count);
        while let Some(number) = waiting.pop_front() {
            let (score, sweep) = (&mut scores[number], &mut sweeps[number]);
            let rate = sweep.as_ref().and_then(Sweep::next_rate);
            let pace = rate.map_or(self.plan.workload.pace, Pace::Rate);
            repeat_until += turn_share;
            let sample = self.turn(self.entrants[number], pace, repeat_until)?;
            score.turns += 1;
            score.repeated_turns += u32::from(sample.repeats > 0);
            if let Some(sweep) = sweep {
                sweep.record(&sample.turn);
                self.tried[number].push(point(&sample.turn));
                self.start_rates[number] = Some(sweep.held_rate());
                waiting.extend(sweep.next_rate().map(|_| number));
                if !Sweep::holds(&sample.turn) {
                    continue;
                }
            }
            score.value = self.plan.metric.of(&sample.turn);
            score.sample = Some(sample);
        }
        Ok(scores)
    }

    fn turn(&mut self, entrant: Entrant, pace: Pace, repeat_until: Instant) -> Result<Sample> {
        self.field.seat(entrant)?;
        let sample = self.stages[entrant.broker].measure(pace, repeat_until)?;
        let turn = &sample.turn;
        let us_a_record = |seconds: f64| round_off(seconds * 1e6 / turn.records.max(1) as f64);
        eprintln!(
            "{:7} {:11} {:8} {:>9}/s {:>5} MiB/s  ack p50 {:>5} p99 {:>5} ms  \
             CPU {:>5} µs (load {})  steal {:.1}%{}",
            self.plan.workload.name,
            entrant.kind,
            entrant.placement,
            round_off(turn.records_per_second),
            round_off(turn.mib_per_second),
            round_off(turn.ack.p50_us as f64 / 1e3),
            round_off(turn.p99_us() as f64 / 1e3),
            us_a_record(sample.broker_cpu_seconds),
            us_a_record(turn.generator_cpu_seconds),
            sample.steal_percent,
            " again".repeat(sample.repeats as usize)
        );
        Ok(sample)
    }
}

#[cfg(test)]
mod tests {
    use super::super::field::Placement::{Pinned, Unpinned};
    use super::*;

    /// Whether Kafka's pinned placement is outdone, by these figures of it and the other.
    fn check(metric: Metric, pinned: &[f64], unpinned: &[f64]) -> bool {
        let scores = [(Pinned, pinned), (Unpinned, unpinned)].map(|(placement, values)| {
            let (broker, kind) = (0, Kind::Kafka);
            let score = |&value| Score {
                value,
                ..Score::default()
            };
            (
                Entrant {
                    broker,
                    kind,
                    placement,
                },
                values.iter().map(score).collect(),
            )
        });
        is_outdone(&scores, 0, metric)
    }

    #[test]
    fn a_placement_is_dropped_only_after_clear_losses() {
        assert!(check(Metric::P99Ms, &[9.0, 9.0], &[3.0, 7.0]));
        assert!(!check(Metric::P99Ms, &[9.0], &[3.0]));
        assert!(!check(Metric::P99Ms, &[9.0, 9.0], &[3.0, 8.0]));
        assert!(!check(Metric::MibPerSecond, &[9.0, 9.0], &[3.0, 7.0]));
        assert!(check(Metric::HeldRecordsPerSecond, &[1.0], &[3.0]));
        assert!(!check(Metric::HeldRecordsPerSecond, &[0.0], &[0.0]));
    }
}
