//! Steady on pairs of Millraces that differ in one thing, for what that thing costs.

use std::time::Instant;

use anyhow::Result;
use millrace_bench::Preset;

use super::choice::Suite;
use super::field::Field;
use super::host::mib;
use super::plan::Plan;
use super::sheet::{CPU, Column, Figure, MEMORY, Sheet};
use super::turn::MAX_STEAL_PERCENT;
use super::{Args, rounds, warm_up};

const LOAD_CPU: Figure = ("Generator CPU, µs a record", None);
const SCRAPE_TIME: Figure = ("Slowest scrape, ms", None);
const PAGE_SIZE: Figure = ("Page, KiB", None);
/// The targets are nearer to 1 than any other, so their medians need more rounds.
const ROUNDS: u16 = 9;

pub struct Pairing {
    pub suite: Suite,
    /// Without the thing, and with it.
    pub columns: [Column; 2],
    pub ratio: Figure,
    /// It follows the placement in a sheet's name.
    pub case: &'static str,
}

pub fn plan(args: &Args) -> Result<Plan> {
    Ok(Plan {
        rounds: args.rounds.unwrap_or(ROUNDS),
        ..Plan::new(Preset::Steady, args)?
    })
}

impl Pairing {
    /// The field has a pair for each placement, in the order of the columns.
    pub fn measure(
        &self,
        args: &Args,
        field: &Field,
        deadline: Instant,
        sheets: &mut Vec<Sheet>,
    ) -> Result<()> {
        let plan = plan(args)?;
        for broker in &field.brokers {
            warm_up::run(broker, &[&plan], args.warm_up(self.suite))?;
        }
        let scores = rounds::run(field, &plan, deadline)?.scores;
        for [(entrant, without), (_, with)] in scores.as_chunks::<2>().0 {
            let name = format!("{}{}", entrant.placement, self.case);
            let sheet = Sheet::add(sheets, &name, plan.standard);
            let mut robbed = 0;
            for pair in without.iter().zip(with).map(<[_; 2]>::from) {
                for (column, score) in self.columns.into_iter().zip(pair) {
                    sheet.record((plan.metric.title(), None), column, score.value);
                }
                sheet.record(self.ratio, self.columns[1], pair[1].value / pair[0].value);
                for (column, score) in self.columns.into_iter().zip(pair) {
                    let Some(sample) = &score.sample else {
                        continue;
                    };
                    let load_us = sample.turn.generator_cpu_seconds * 1e6;
                    sheet.record(CPU, column, sample.cpu_us_per_record());
                    sheet.record(LOAD_CPU, column, load_us / sample.turn.records as f64);
                    sheet.record(MEMORY, column, mib(sample.broker_peak_memory_bytes));
                    if let Some(scrapes) = sample.scrapes {
                        sheet.record(SCRAPE_TIME, column, scrapes.slowest.as_secs_f64() * 1e3);
                        sheet.record(PAGE_SIZE, column, scrapes.page_bytes as f64 / 1024.0);
                    }
                    robbed += u32::from(sample.steal_percent > MAX_STEAL_PERCENT);
                }
            }
            sheet.note = format!(
                "Rounds: {} of {}. Turns that count although steal stayed over 2%: {robbed}.",
                without.len(),
                plan.rounds
            );
        }
        Ok(())
    }
}
