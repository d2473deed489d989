//! What security costs: steady on a Millrace with TLS, SCRAM and ACLs, and on one with none of them.
//!
//! The load logs in as an ordinary user, since no ACL is looked up for a superuser.

use std::time::Instant;

use anyhow::Result;
use millrace_bench::Preset;

use super::choice::{Choice, Suite};
use super::field::{Field, Kind, Spec, Starter};
use super::host::mib;
use super::plan::Plan;
use super::sheet::Target::AtMost;
use super::sheet::{CPU, Column, Figure, MEMORY, Sheet};
use super::turn::MAX_STEAL_PERCENT;
use super::{Args, rounds, warm_up};
use crate::secured::{self, Secrets};

const COLUMNS: [Column; 2] = [Column::Case("Plaintext"), Column::Case("TLS")];
const RATIO: Figure = ("p99 over plaintext's", Some(AtMost(1.25)));
const LOAD_CPU: Figure = ("Generator CPU, µs a record", None);
/// The target is nearer to 1 than any other, so its median needs more rounds.
const ROUNDS: u16 = 9;
const USER: &str = "load";

pub fn plan(args: &Args) -> Result<Plan> {
    Ok(Plan {
        rounds: args.rounds.unwrap_or(ROUNDS),
        ..Plan::new(Preset::Steady, args)?
    })
}

pub fn run(
    args: &Args,
    starter: &Starter,
    deadline: Instant,
    sheets: &mut Vec<Sheet>,
) -> Result<()> {
    let secrets = Secrets::new()?;
    let plain = Spec::new(format!("{}-off", Choice::Tls), 1);
    let guarded = Spec {
        flags: secrets.tls_and_sasl_flags(),
        ..Spec::new(Choice::Tls, 1)
    };
    let mut brokers = Vec::new();
    for placement in args.placements() {
        let start = |spec| starter.start(Kind::Millrace, spec, starter.cpu(placement));
        let mut broker = start(&guarded)?;
        broker.security = secrets.superuser()?;
        let mut admin = broker.client()?;
        secured::add_user(&mut admin, USER)?;
        secured::allow(&mut admin, USER, "millrace-bench-")?;
        broker.security = secrets.login(USER)?;
        brokers.extend([start(&plain)?, broker]);
    }
    let mut field = Field::of(brokers, starter);
    let outcome = measure(args, &field, deadline, sheets);
    field.explain(outcome)
}

fn measure(args: &Args, field: &Field, deadline: Instant, sheets: &mut Vec<Sheet>) -> Result<()> {
    let plan = plan(args)?;
    for broker in &field.brokers {
        warm_up::run(broker, &[&plan], args.warm_up(Suite::Security))?;
    }
    let scores = rounds::run(field, &plan, deadline)?.scores;
    for [(entrant, plain), (_, guarded)] in scores.as_chunks::<2>().0 {
        let sheet = Sheet::add(sheets, &entrant.placement.to_string(), plan.standard);
        let mut robbed = 0;
        for pair in plain.iter().zip(guarded).map(<[_; 2]>::from) {
            for (column, score) in COLUMNS.into_iter().zip(pair) {
                sheet.record((plan.metric.title(), None), column, score.value);
            }
            sheet.record(RATIO, COLUMNS[1], pair[1].value / pair[0].value);
            for (column, score) in COLUMNS.into_iter().zip(pair) {
                let Some(sample) = &score.sample else {
                    continue;
                };
                let load_us = sample.turn.generator_cpu_seconds * 1e6;
                sheet.record(CPU, column, sample.cpu_us_per_record());
                sheet.record(LOAD_CPU, column, load_us / sample.turn.records as f64);
                sheet.record(MEMORY, column, mib(sample.broker_peak_memory_bytes));
                robbed += u32::from(sample.steal_percent > MAX_STEAL_PERCENT);
            }
        }
        sheet.note = format!(
            "Rounds: {} of {}. Turns that count although steal stayed over 2%: {robbed}.",
            plain.len(),
            plan.rounds
        );
    }
    Ok(())
}
