//! Runs a broker on a mix of the workloads before any is measured, for the sake of Kafka's JIT.

use std::time::{Duration, Instant};

use anyhow::Result;
use millrace_bench::{Length, Pace, Preset, Sweep, Turn};

use super::field::{Broker, Kind};
use super::plan::Plan;
use super::turn::Stage;

const SHORT_TURN: Length = Length::Time(Duration::from_millis(500));
/// A workload at full speed gets this much at most, to spare the disk.
const LARGE_TURN: Length = Length::Bytes(128 << 20);
const MOST_LARGE_TURNS: usize = 16;
/// Transactions come this many times as fast, or their code would run too seldom to be compiled.
const TRANSACTIONS_HASTE: u64 = 5;
/// Millrace has no JIT, and only its buffers and files to touch.
const MILLRACE_TIME: Duration = Duration::from_secs(5);

/// The plans to warm up on. Light runs steady's code more slowly, and a quick run has time for one.
pub fn mix(plans: &[Plan], is_quick: bool) -> Vec<&Plan> {
    let mut mix = Vec::from_iter(plans);
    if plans.iter().any(|plan| plan.preset == Preset::Steady) {
        mix.retain(|plan| plan.preset != Preset::Light);
    }
    mix.dedup_by_key(|plan| plan.preset);
    mix.truncate(if is_quick { 1 } else { mix.len() });
    mix
}

pub fn run(broker: &Broker, plans: &[&Plan], jvm_time: Duration) -> Result<()> {
    let time = match broker.kind {
        Kind::Millrace => jvm_time.min(MILLRACE_TIME),
        _ => jvm_time,
    };
    eprintln!("warming {} for {time:.0?}", broker.kind);
    let started = Instant::now();
    // In reverse, so that bulk leaves its time to the others, and the first is the freshest.
    for (waiting, plan) in plans.iter().enumerate().rev() {
        let share = time.saturating_sub(started.elapsed()) / (waiting as u32 + 1);
        let mut stage = Stage::new(broker, plan);
        rehearse_for(&mut stage, plan, share)?;
        stage.clear()?;
    }
    broker.settle()
}

fn rehearse_for(stage: &mut Stage, plan: &Plan, time: Duration) -> Result<()> {
    let started = Instant::now();
    let has_time = || started.elapsed() < time;
    let (length, most_turns) = match plan.fills_the_disk() {
        true => (LARGE_TURN, MOST_LARGE_TURNS),
        false => (SHORT_TURN, usize::MAX),
    };
    let pace = match (plan.workload.pace, plan.preset) {
        (Pace::Rate(rate), Preset::Transactions) if plan.standard => {
            Pace::Rate(rate * TRANSACTIONS_HASTE)
        }
        (pace, _) => pace,
    };
    for _ in (0..most_turns).take_while(|_| has_time()) {
        if scout(stage, plan, has_time, |_| {})?.is_none() {
            stage.rehearse(pace, length)?;
        }
    }
    Ok(())
}

/// Finds roughly the rate that a broker holds, in short turns. `None` unless the plan is a sweep.
pub fn scout(
    stage: &mut Stage,
    plan: &Plan,
    has_time: impl Fn() -> bool,
    mut see: impl FnMut(&Turn),
) -> Result<Option<u64>> {
    let (Pace::Rate(start_rate), true) = (plan.workload.pace, plan.workload.sweep) else {
        return Ok(None);
    };
    let mut sweep = Sweep::wide(start_rate);
    while let Some(rate) = sweep.next_rate().filter(|_| has_time()) {
        let turn = stage.rehearse(Pace::Rate(rate), SHORT_TURN)?;
        sweep.record(&turn);
        see(&turn);
    }
    Ok(Some(sweep.held_rate()))
}
