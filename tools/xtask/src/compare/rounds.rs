//! A workload's rounds. In each, every entrant gets one figure, from turns that alternate with the
//! others', and the limit is measured once. So the figures of a round saw the same machine.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use millrace_bench::{Length, Pace, Sweep};
use serde::Serialize;

use super::field::{Entrant, Field};
use super::figures::round_off;
use super::limits::{self, Limit};
use super::plan::Plan;
use super::turn::{Sample, Stage};
use super::warm_up::scout;

/// Opens a new topic's files, and makes its producers known.
const FIRST_TURN: Length = Length::Time(Duration::from_secs(1));

const USUAL_SWEEP_TURNS: u32 = 4;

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
}

/// Runs the plan's rounds, or as many as end by `deadline`, and one at least.
pub fn run(field: &Field, plan: &Plan, deadline: Instant) -> Result<Rounds> {
    let mut runner = Runner::prepare(field, plan)?;
    let mut rounds = Rounds {
        scores: runner
            .entrants
            .iter()
            .map(|&each| (each, Vec::new()))
            .collect(),
        limits: Vec::new(),
    };
    for round in 0..plan.rounds {
        let started = Instant::now();
        let share = deadline.saturating_duration_since(started) / u32::from(plan.rounds - round);
        rounds
            .limits
            .extend(limits::measure(plan.metric, &field.cpus)?);
        let scores = runner.round(round.into(), share)?;
        for ((_, all), score) in rounds.scores.iter_mut().zip(scores) {
            all.push(score);
        }
        if round + 1 < plan.rounds && Instant::now() + started.elapsed() > deadline {
            eprintln!(
                "{}: no time for more than {} rounds",
                plan.workload.name,
                round + 1
            );
            break;
        }
    }
    runner.stages.iter_mut().try_for_each(Stage::clear)?;
    Ok(rounds)
}

impl<'a> Runner<'a> {
    fn prepare(field: &'a Field<'a>, plan: &'a Plan) -> Result<Self> {
        let entrants = field.entrants();
        let mut stages: Vec<_> = field
            .brokers
            .iter()
            .map(|each| Stage::new(each, plan))
            .collect();
        let mut rates = vec![None; stages.len()];
        for (number, stage) in stages
            .iter_mut()
            .enumerate()
            .filter(|_| !plan.fills_the_disk())
        {
            let entrant = entrants.iter().rfind(|each| each.broker == number);
            let broker = field.seat(*entrant.expect("every broker has a placement"))?;
            stage.rehearse(plan.workload.pace, FIRST_TURN)?;
            broker.settle()?;
            rates[number] = scout(stage, plan, || true)?;
            broker.settle()?;
        }
        Ok(Self {
            field,
            plan,
            stages,
            start_rates: entrants.iter().map(|each| rates[each.broker]).collect(),
            entrants,
        })
    }

    /// The entrants go in turn until each has its figure. Each round, the next one goes first.
    /// A turn is repeated only while the round is on course to end within `share`.
    fn round(&mut self, round: usize, share: Duration) -> Result<Vec<Score>> {
        let count = self.entrants.len();
        let turns_each = if self.plan.workload.sweep {
            USUAL_SWEEP_TURNS
        } else {
            1
        };
        let turn_share = share / (count as u32 * turns_each);
        let mut repeat_until = Instant::now();
        let mut scores = vec![Score::default(); count];
        let mut sweeps: Vec<_> = self
            .start_rates
            .iter()
            .map(|r| r.map(Sweep::narrow))
            .collect();
        let mut waiting: VecDeque<_> = (0..count).collect();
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
