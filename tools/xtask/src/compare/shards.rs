//! What a second shard adds: two Millraces that differ in `--shards` alone, both unpinned.

use std::time::Instant;

use anyhow::Result;
use millrace_bench::Preset;

use super::choice::{Choice, Suite};
use super::field::{Field, Kind, Spec, Starter};
use super::host::mib;
use super::plan::Plan;
use super::sheet::{CPU, Column, Figure, MEMORY, Sheet};
use super::{Args, rounds, warm_up};

const COLUMNS: [Column; 2] = [Column::Case("1 shard"), Column::Case("2 shards")];
const RATIO: Figure = ("Rate over one shard's", None);
const ROUNDS: u16 = 3;

pub fn plans(args: &Args) -> Result<[Plan; 2]> {
    let plan = |preset| {
        Plan::new(preset, args).map(|plan| Plan {
            rounds: args.rounds.unwrap_or(ROUNDS),
            ..plan
        })
    };
    Ok([plan(Preset::Flood)?, plan(Preset::Scatter)?])
}

pub fn run(
    args: &Args,
    starter: &Starter,
    deadline: Instant,
    sheets: &mut Vec<Sheet>,
) -> Result<()> {
    let start = |count: usize| {
        let spec = Spec {
            flags: vec![format!("--shards={count}")],
            ..Spec::new(format!("{}-{count}", Choice::Shards), 1)
        };
        starter.start(Kind::Millrace, &spec, None)
    };
    let mut field = Field::of(vec![start(1)?, start(2)?], starter);
    let outcome = measure(args, &field, deadline, sheets);
    field.explain(outcome)
}

fn measure(args: &Args, field: &Field, deadline: Instant, sheets: &mut Vec<Sheet>) -> Result<()> {
    let [flood, scatter] = plans(args)?;
    for broker in &field.brokers {
        warm_up::run(broker, &[&flood], args.warm_up(Suite::Scale))?;
    }
    // A sweep takes the longer.
    let early = Instant::now() + deadline.saturating_duration_since(Instant::now()) / 3;
    for (plan, deadline) in [(flood, early), (scatter, deadline)] {
        let scores = rounds::run(field, &plan, deadline)?.scores;
        let sheet = Sheet::add(sheets, &plan.preset.to_string(), plan.standard);
        let (one, two) = (&scores[0].1, &scores[1].1);
        for pair in one.iter().zip(two).map(<[_; 2]>::from) {
            for (column, score) in COLUMNS.into_iter().zip(pair) {
                sheet.record((plan.metric.title(), None), column, score.value);
            }
            let ratio = pair[1].value / pair[0].value;
            sheet.record(RATIO, COLUMNS[1], ratio);
            for (column, score) in COLUMNS.into_iter().zip(pair) {
                if let Some(sample) = &score.sample {
                    sheet.record(CPU, column, sample.cpu_us_per_record());
                    sheet.record(MEMORY, column, mib(sample.broker_peak_memory_bytes));
                }
            }
        }
        sheet.highlight(RATIO);
        sheet.note = format!(
            "Rounds: {} of {}. The load shares the machine's {} CPUs with the shards.",
            one.len(),
            plan.rounds,
            field.cpus.all.len()
        );
    }
    Ok(())
}
