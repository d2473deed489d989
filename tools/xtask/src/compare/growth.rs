//! Growth: one load on a broker, beside brokers that have ten times its data, its partitions or its
//! connections. All are up at once, and take alternating turns and restarts.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use millrace_bench::{Length, Pace, Preset, Session, Workload};
use millrace_client::Edge;

use super::Args;
use super::choice::Choice;
use super::field::{Broker, Kind, Spec, Starter};
use super::host::{self, mib};
use super::plan::Plan;
use super::sheet::Target::AtMost;
use super::sheet::{CPU, Column, Figure, Sheet};
use super::turn::{SPARE_BYTES, Stage, checked};

const FACTOR: u32 = 10;
const ROUNDS: u16 = 5;
/// Far from filling the CPUs, which would cap the CPU time of a record whatever it cost.
const RATE: u64 = 2_000;
const TURN: Length = Length::Time(Duration::from_secs(2));
const FIRST_TURN: Length = Length::Time(Duration::from_secs(1));
const BASE_DATA_BYTES: u64 = 512 << 20;
/// A quarter of the default on two cores, so that the budget is what holds memory down.
const MEMORY_MIB: u32 = 512;
/// At the default of 1 GiB, this much data would close no segment.
const SETTINGS: &[(&str, &str)] = &[("log.segment.bytes", "33554432")];

const CPU_RATIO: Figure = ("CPU a record over the base's", Some(AtMost(1.5)));
const P99: Figure = ("p99, ms", None);
const DATA: Figure = ("On disk, MiB", None);
const PEAK: Figure = ("Peak memory, MiB", Some(AtMost(MEMORY_MIB as f64)));
const AFTER_KILL: Figure = ("Ready after kill -9, ms", None);
const AFTER_STOP: Figure = ("Ready after a clean stop, ms", None);
/// "Does not grow" gets the margin that CPU has.
const RESTART_RATIO: Figure = ("Time to restart over the base's", Some(AtMost(1.5)));

/// A name, and the factors of the data, the partitions and the connections. The base comes first,
/// and then the one that differs in its closed segments alone.
const CASES: [(&str, [u32; 3]); 5] = [
    ("Base", [1, 1, 1]),
    ("10 × data", [FACTOR, 1, 1]),
    ("10 × partitions", [1, FACTOR, 1]),
    ("10 × connections", [1, 1, FACTOR]),
    ("10 × all", [FACTOR; 3]),
];

struct Case {
    column: Column,
    data: Workload,
    load: Plan,
}

pub struct Growth {
    cases: Vec<Case>,
    rounds: u16,
}

/// A topic of old data, which lasts as long as this does.
struct Stock {
    session: Session,
    records: u64,
}

impl Growth {
    pub fn new(args: &Args) -> Result<Self> {
        let load = args.overrides.apply(Workload {
            pace: Pace::Rate(RATE),
            sweep: false,
            length: TURN,
            ..Preset::Scatter.workload()
        })?;
        let data_bytes = match load.length {
            Length::Bytes(bytes) => bytes,
            Length::Time(_) => BASE_DATA_BYTES,
        };
        let cases = CASES
            .into_iter()
            .map(|(name, [data, partitions, connections])| {
                let mut plan = Plan::new(Preset::Steady, args)?;
                plan.workload = Workload {
                    partitions: load.partitions * partitions as usize,
                    producers: load.producers * connections as usize,
                    ..load.clone()
                };
                plan.workload
                    .validate()
                    .with_context(|| format!("growth with {name}"))?;
                Ok(Case {
                    column: Column::Case(name),
                    data: Workload {
                        length: Length::Bytes(data_bytes * u64::from(data)),
                        ..Preset::Bulk.workload()
                    },
                    load: plan,
                })
            });
        Ok(Self {
            cases: cases.collect::<Result<_>>()?,
            rounds: args.rounds.unwrap_or(ROUNDS),
        })
    }

    pub fn run(&self, starter: &Starter, deadline: Instant, sheets: &mut Vec<Sheet>) -> Result<()> {
        let sheet = Sheet::add(sheets, "", self.cases[0].load.standard);
        let start = |number| {
            let spec = Spec {
                settings: SETTINGS,
                flags: vec![format!("--memory={MEMORY_MIB}MiB")],
                ..Spec::new(format!("{}-{number}", Choice::Growth), 1)
            };
            starter.start(Kind::Millrace, &spec, None)
        };
        let mut brokers = (0..CASES.len()).map(start).collect::<Result<Vec<_>>>()?;
        let outcome = self.measure(&mut brokers, deadline, sheet);
        brokers.iter_mut().try_for_each(Broker::check_running)?;
        outcome
    }

    fn measure(&self, brokers: &mut [Broker], deadline: Instant, sheet: &mut Sheet) -> Result<()> {
        let stocks = self
            .cases
            .iter()
            .zip(&*brokers)
            .map(|(case, broker)| stock(case, broker));
        let stocks = stocks.collect::<Result<Vec<_>>>()?;
        let peak = |broker: &Broker| broker.total(host::peak_memory_bytes);
        let mut peaks = brokers.iter().map(peak).collect::<Result<Vec<_>>>()?;
        let (_topics, rounds) = self.load(brokers, &mut peaks, deadline, sheet)?;
        for (case, broker) in self.cases.iter().zip(&mut *brokers) {
            let usage = host::disk_usage(&broker.servers[0].data_dir())?;
            sheet.record(DATA, case.column, mib(usage.bytes));
            sheet.record(AFTER_KILL, case.column, restart_ms(broker)?);
        }
        for _ in 0..self.rounds {
            let mut times = Vec::new();
            for ((case, broker), most) in self.cases.iter().zip(&mut *brokers).zip(&mut peaks) {
                *most = peak(broker)?.max(*most);
                let status = broker.servers[0].stop()?;
                ensure!(
                    status.success(),
                    "the broker did not stop cleanly: {status}"
                );
                let time = restart_ms(broker)?;
                sheet.record(AFTER_STOP, case.column, time);
                times.push(time);
            }
            sheet.record(RESTART_RATIO, self.cases[1].column, times[1] / times[0]);
        }
        for (place, case) in self.cases.iter().enumerate() {
            let Stock { session, records } = &stocks[place];
            let ends = brokers[place]
                .client()?
                .offsets(session.topic(), Edge::End)?;
            let found: i64 = ends.values().map(|end| end.0).sum();
            ensure!(
                found as u64 == *records,
                "{found} of {records} records outlasted the restarts"
            );
            sheet.record(PEAK, case.column, mib(peaks[place]));
        }
        let base = &self.cases[0].load.workload;
        sheet.note = format!(
            "Every broker is Millrace, unpinned, with `--memory {MEMORY_MIB}MiB`. The base has {} \
             partitions and {} producers. Rounds of load: {rounds} of {2}. Clean restarts: {2}.",
            base.partitions, base.producers, self.rounds
        );
        Ok(())
    }

    /// Gives the load's topics, so that they are there for the restarts, and the rounds that ran.
    fn load(
        &self,
        brokers: &[Broker],
        peaks: &mut [u64],
        deadline: Instant,
        sheet: &mut Sheet,
    ) -> Result<(Vec<Session>, u16)> {
        let mut stages = Vec::new();
        for (case, broker) in self.cases.iter().zip(brokers) {
            let mut stage = Stage::new(broker, &case.load);
            stage.rehearse(case.load.workload.pace, FIRST_TURN)?;
            broker.settle()?;
            stages.push(stage);
        }
        let mut rounds = 0;
        while rounds < self.rounds && (rounds == 0 || Instant::now() < deadline) {
            let mut base_us = None;
            for ((case, stage), most) in self.cases.iter().zip(&mut stages).zip(&mut *peaks) {
                // CPU time is steady under steal, so no turn is repeated.
                let sample = stage.measure(case.load.workload.pace, Instant::now())?;
                let us = sample.cpu_us_per_record();
                sheet.record(CPU, case.column, us);
                match base_us {
                    Some(base_us) => sheet.record(CPU_RATIO, case.column, us / base_us),
                    None => base_us = Some(us),
                }
                sheet.record(P99, case.column, sample.turn.p99_us() as f64 / 1e3);
                *most = sample.broker_peak_memory_bytes.max(*most);
            }
            rounds += 1;
        }
        Ok((
            stages.into_iter().filter_map(Stage::into_session).collect(),
            rounds,
        ))
    }
}

fn stock(case: &Case, broker: &Broker) -> Result<Stock> {
    if let Length::Bytes(bytes) = case.data.length {
        host::ensure_free_space(SPARE_BYTES + bytes)?;
    }
    let mut session = Session::open(&broker.endpoint(), &case.data)?;
    let records = checked(session.turn(case.data.pace, case.data.length)?)?.records;
    broker.settle()?;
    Ok(Stock { session, records })
}

/// Kills it first, if it is running.
fn restart_ms(broker: &mut Broker) -> Result<f64> {
    broker.servers[0].kill_and_restart()?;
    broker.settle()?;
    Ok(broker.servers[0].time_to_ready().as_secs_f64() * 1e3)
}
