//! Runs a suite: its brokers, its workloads in turn within its time, and what follows a failure.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use millrace_bench::Preset;

use super::choice::{Choice, Suite};
use super::field::{Field, Kind, Placement, Spec, Starter};
use super::figures::Outcome;
use super::footprint::Footprint;
use super::growth::Growth;
use super::plan::Plan;
use super::results::{Findings, Ledger};
use super::{Args, background, confirm, failover, paired, rounds, scrape, shards, tls, warm_up};

/// Refuses flags that do not suit a workload, before any time is spent.
pub fn check(args: &Args, suite: Suite, choices: &[Choice]) -> Result<()> {
    ensure!(
        !matches!(suite, Suite::Scale | Suite::Security | Suite::Monitoring)
            || args.brokers(suite) == [Kind::Millrace],
        "growth, shards, tls and scrape run Millrace alone: leave out --brokers, or name other workloads"
    );
    for &choice in choices {
        let is_unpinned = suite == Suite::Scale || choice == Choice::Failover;
        ensure!(
            !is_unpinned || args.placements().contains(&Placement::Unpinned),
            "{choice} runs unpinned, which --placements leaves out"
        );
        match choice {
            Choice::Growth => drop(Growth::new(args)?),
            Choice::Shards => drop(shards::plans(args)?),
            Choice::Tls | Choice::Scrape => drop(paired::plan(args)?),
            Choice::Footprint => drop(Footprint::new(args)?),
            _ => drop(plan_of(choice, args)?),
        }
    }
    Ok(())
}

fn plan_of(choice: Choice, args: &Args) -> Result<Plan> {
    match choice {
        Choice::Load(preset) => Plan::new(preset, args),
        _ => Plan::new(Preset::Replicated, args),
    }
}

pub fn run(args: &Args, starter: &Starter, suite: Suite, choices: &[Choice], ledger: &mut Ledger) {
    let mut schedule = Schedule {
        end: args.time_limit().map(|limit| Instant::now() + limit),
        waiting: choices.to_vec(),
    };
    let (shared, alone): (Vec<_>, Vec<_>) = choices.iter().partition(|&&choice| {
        matches!(suite, Suite::Single | Suite::Cluster) && choice != Choice::Footprint
    });
    if !shared.is_empty()
        && let Err(error) = side_by_side(args, starter, suite, &shared, &mut schedule, ledger)
    {
        ledger.fail(Choice::Whole(suite), &error);
    }
    for choice in alone {
        let (mut findings, deadline) = (Findings::new(choice), schedule.take(choice));
        let sheets = &mut findings.sheets;
        let outcome = match choice {
            Choice::Load(preset) => background::run(args, starter, preset, deadline, sheets),
            Choice::Growth => Growth::new(args).and_then(|g| g.run(starter, deadline, sheets)),
            Choice::Shards => shards::run(args, starter, deadline, sheets),
            Choice::Tls => tls::run(args, starter, deadline, sheets),
            Choice::Scrape => scrape::run(args, starter, deadline, sheets),
            _ => Footprint::new(args).and_then(|footprint| footprint.run(starter, sheets)),
        };
        ledger.enter(&mut findings, outcome);
    }
}

/// The workloads for which every broker is up and warm at once.
fn side_by_side(
    args: &Args,
    starter: &Starter,
    suite: Suite,
    choices: &[Choice],
    schedule: &mut Schedule,
    ledger: &mut Ledger,
) -> Result<()> {
    let plans = choices.iter().map(|&choice| plan_of(choice, args));
    let plans = plans.collect::<Result<Vec<_>>>()?;
    let spec = Spec::new(Choice::Whole(suite), suite.node_count());
    let mut field = Field::start(
        args,
        starter,
        &spec,
        &args.brokers(suite),
        &args.placements(),
    )?;
    let mix = warm_up::mix(&plans, args.quick);
    let warm = |field: &Field, places: Vec<usize>, ledger: &mut Ledger| {
        for place in places {
            if let Err(error) = warm_up::run(&field.brokers[place], &mix, args.warm_up(suite)) {
                ledger.fail(Choice::Whole(suite), &error.context("in the warm-up"));
            }
        }
    };
    warm(&field, (0..field.brokers.len()).collect(), ledger);
    let loads = choices.iter().zip(&plans);
    let loads = Vec::from_iter(loads.filter(|(choice, _)| **choice != Choice::Failover));
    schedule.reserve(confirm::usual_time(&field) * loads.len() as u32);

    let mut measured = Vec::new();
    for (&choice, plan) in loads {
        let revived = field.revive()?;
        warm(&field, revived, ledger);
        let mut findings = Findings::new(choice);
        let rounds = rounds::run(&field, plan, schedule.take(choice));
        let outcome = field.explain(rounds).map(|rounds| {
            findings.outcome = Some(Outcome::new(plan, rounds));
        });
        ledger.enter(&mut findings, outcome);
        measured.push(findings);
    }
    // These come last, as another client's requests can make a JVM throw compiled code away.
    for findings in &mut measured {
        let Some(outcome) = &mut findings.outcome else {
            continue;
        };
        match confirm::run(&field, outcome) {
            Ok(confirmation) => outcome.confirmation = confirmation,
            Err(error) => ledger.fail(findings.choice, &error.context("with Kafka's own client")),
        }
        ledger.enter(findings, Ok(()));
    }
    if let (Some(Choice::Failover), Some(plan)) = (choices.last(), plans.last()) {
        field.revive()?;
        let (mut findings, deadline) = (
            Findings::new(Choice::Failover),
            schedule.take(Choice::Failover),
        );
        let outcome = failover::run(
            &mut field,
            plan,
            args.rounds,
            deadline,
            &mut findings.sheets,
        );
        ledger.enter(&mut findings, outcome);
    }
    Ok(())
}

/// Divides a suite's time among its workloads.
struct Schedule {
    /// With no time limit, the first workload to start sets it, from their usual times.
    end: Option<Instant>,
    waiting: Vec<Choice>,
}

impl Schedule {
    fn reserve(&mut self, time: Duration) {
        self.end = self.end.map(|end| end.checked_sub(time).unwrap_or(end));
    }

    /// The workload's deadline. It gets its share of what is left, so time that one saves goes to
    /// the rest.
    fn take(&mut self, choice: Choice) -> Instant {
        let (now, usual) = (Instant::now(), choice.usual_time());
        let place = self.waiting.iter().position(|&each| each == choice);
        self.waiting.drain(..place.expect("workloads run in order"));
        let all: Duration = self.waiting.iter().map(|each| each.usual_time()).sum();
        let left = self
            .end
            .get_or_insert(now + all)
            .saturating_duration_since(now);
        now + left.mul_f64(usual.div_duration_f64(all))
    }
}
