//! Ageing, trickle and backlog: a broker's p99 while it does other work, over its own just before.
//!
//! Each has new brokers, so that none pays for another's settings or leavings.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use millrace_bench::{AGEING_SETTINGS, Beside, Compared, Length, Preset, Session, Work};

use super::Args;
use super::choice::{Choice, Suite};
use super::field::{Broker, Field, Kind, Spec, Starter};
use super::host::{self, Ticks, mib};
use super::plan::Plan;
use super::sheet::Target::{AtLeast, AtMost};
use super::sheet::{CPU, Figure, MEMORY, Sheet};
use super::turn::{MAX_STEAL_PERCENT, await_deletion, checked, least_robbed};
use super::{limits, warm_up};

const QUIET: Figure = ("Quiet p99, ms", None);
const BUSY: Figure = ("Busy p99, ms", None);
const RATIO: &str = "Busy p99 over quiet p99";
const LATENESS: Figure = ("Generator's lateness p99 while busy, ms", None);
const STEAL: Figure = ("Stolen by the host, %", None);
const DELETED: Figure = ("Freed by retention in the turn, MiB", None);
const COMPACTED: Figure = ("Freed by compaction in the turn, MiB", None);
const WRITTEN: Figure = ("Written in both turns, MiB", None);
const STORED: Figure = ("Bytes on disk over the batches' bytes", Some(AtMost(2.0)));
const UNJOURNALLED: Figure = ("The same without the journal's files", None);
const DRAIN: Figure = ("Drain, MiB/s", None);
const READ_LIMIT: Figure = ("The limit for reads, MiB/s", None);
const DRAIN_RATIO: Figure = ("Drain over the limit", Some(AtLeast(0.5)));

/// After the other work has been prepared, so that the quiet turn does not pay for that.
const FIRST_TURN: Length = Length::Time(Duration::from_secs(1));
/// Backlog's 4 GiB, with room to spare.
const NEEDED_BYTES: u64 = 8 << 30;

struct Sample {
    compared: Compared,
    steal_percent: f64,
    cpu_seconds: f64,
    peak_memory_bytes: u64,
    written_bytes: u64,
    usage: host::Usage,
    /// Those of steady's topic.
    batch_bytes: u64,
}

/// Runs the rounds, or as many as end by `deadline`, and one at least. Each placement has a sheet.
pub fn run(
    args: &Args,
    starter: &Starter,
    preset: Preset,
    deadline: Instant,
    sheets: &mut Vec<Sheet>,
) -> Result<()> {
    let (plan, suite) = (Plan::new(preset, args)?, Suite::Background);
    let mut spec = Spec::new(Choice::Load(preset), 1);
    let mut placements = args.placements();
    match preset {
        Preset::Ageing => spec.settings = &AGEING_SETTINGS,
        // Its turns take minutes.
        Preset::Trickle if args.placements.is_none() => placements.truncate(1),
        _ => {}
    }
    let mut field = Field::start(args, starter, &spec, &args.brokers(suite), &placements)?;
    for placement in &placements {
        Sheet::add(sheets, &placement.to_string(), plan.standard);
    }
    let started = Instant::now();
    let warmed = (field.brokers.iter()).try_for_each(|b| warm(b, &plan, args.warm_up(suite)));
    let deadline = deadline + started.elapsed();
    let outcome = warmed.and_then(|()| measure(&field, &plan, deadline, sheets));
    field.explain(outcome)
}

/// A JIT should have seen the clean-up, too.
fn warm(broker: &Broker, plan: &Plan, time: Duration) -> Result<()> {
    warm_up::run(broker, &[plan], time)?;
    if broker.kind != Kind::Millrace && plan.preset == Preset::Ageing && !time.is_zero() {
        sample(broker, plan)?;
    }
    Ok(())
}

fn measure(field: &Field, plan: &Plan, deadline: Instant, sheets: &mut [Sheet]) -> Result<()> {
    let mut entrants = field.entrants();
    let (mut repeated, mut robbed) = (0, 0);
    for round in 0..plan.rounds {
        let started = Instant::now();
        let share = deadline.saturating_duration_since(started) / u32::from(plan.rounds - round);
        let read_limit = (plan.preset == Preset::Backlog).then(|| limits::for_reads(field.cpus));
        let (read_limit, mut repeat_until) = (read_limit.transpose()?, started);
        for &entrant in &entrants {
            let broker = field.seat(entrant)?;
            repeat_until += share / entrants.len() as u32;
            let sample = || sample(broker, plan).with_context(|| format!("on {}", broker.kind));
            let steal = |sample: &Sample| sample.steal_percent;
            let (sample, repeats) = least_robbed(sample, steal, |_| false, repeat_until)?;
            repeated += u32::from(repeats > 0);
            robbed += u32::from(sample.steal_percent > MAX_STEAL_PERCENT);
            let name = entrant.placement.to_string();
            let sheet = sheets.iter_mut().find(|sheet| sheet.name == name);
            let sheet = sheet.expect("each placement has a sheet");
            for (figure, value) in figures(&sample, read_limit) {
                sheet.record(figure, entrant.kind, value);
            }
            if entrant.kind == Kind::Millrace {
                let Compared { quiet, busy, .. } = &sample.compared;
                sheet
                    .turns
                    .push([quiet, busy].map(|turn| turn.curves.main().clone()));
            }
        }
        entrants.rotate_left(1);
        for sheet in &mut *sheets {
            sheet.note = format!(
                "Rounds: {} of {}. In the whole run, {repeated} pairs of turns were repeated for \
                 steal, and {robbed} count although steal stayed over 2%.",
                round + 1,
                plan.rounds
            );
        }
        if Instant::now() + started.elapsed() > deadline {
            break;
        }
    }
    Ok(())
}

fn figures(sample: &Sample, read_limit: Option<f64>) -> Vec<(Figure, f64)> {
    let Compared {
        quiet,
        busy,
        p99_ratio,
        work,
    } = &sample.compared;
    let ms = |us| us as f64 / 1e3;
    let most = if matches!(work, Work::Ageing(_)) {
        1.5
    } else {
        2.0
    };
    let mut records = quiet.records + busy.records;
    let mut figures = vec![
        (QUIET, ms(quiet.p99_us())),
        (BUSY, ms(busy.p99_us())),
        ((RATIO, Some(AtMost(most))), *p99_ratio),
    ];
    match work {
        Work::Ageing(freed) => figures.extend([
            (DELETED, mib(freed.deleted_bytes)),
            (COMPACTED, mib(freed.compacted_bytes)),
        ]),
        Work::Trickle(trickled) => {
            records += trickled.turn.records;
            let batch_bytes = (sample.batch_bytes + trickled.batch_bytes) as f64;
            let host::Usage {
                bytes,
                journal_bytes,
            } = sample.usage;
            figures.extend([
                (STORED, bytes as f64 / batch_bytes),
                (UNJOURNALLED, (bytes - journal_bytes) as f64 / batch_bytes),
                (WRITTEN, mib(sample.written_bytes)),
            ]);
        }
        Work::Backlog(drained) => {
            let limit = read_limit.expect("backlog measures the limit");
            figures.extend([
                (DRAIN, drained.mib_per_second),
                (READ_LIMIT, limit),
                (DRAIN_RATIO, drained.mib_per_second / limit),
            ]);
        }
    }
    figures.extend([
        (CPU, sample.cpu_seconds * 1e6 / records as f64),
        (MEMORY, mib(sample.peak_memory_bytes)),
        (LATENESS, busy.lateness.map_or(f64::NAN, |l| ms(l.p99_us))),
        (STEAL, sample.steal_percent),
    ]);
    figures
}

fn sample(broker: &Broker, plan: &Plan) -> Result<Sample> {
    host::ensure_free_space(NEEDED_BYTES)?;
    let (endpoint, pace) = (broker.endpoint(), plan.workload.pace);
    let data_dir = broker.servers[0].data_dir();
    let mut beside = Beside::prepare(&endpoint, &plan.workload)?;
    let mut session = Session::open(&endpoint, &plan.workload)?;
    broker.settle()?;
    if plan.preset == Preset::Backlog {
        host::drop_cached_pages(&data_dir)?;
    }
    checked(session.turn(pace, FIRST_TURN)?)?;

    broker.each(host::reset_peak_memory)?;
    let written_bytes = broker.total(host::written_bytes)?;
    let (ticks, cpu_seconds) = (Ticks::now()?, broker.total(host::cpu_seconds)?);
    let compared = beside.measure(&mut session, pace)?;
    let steal_percent = Ticks::now()?.steal_percent_since(ticks);
    let cpu_seconds = broker.total(host::cpu_seconds)? - cpu_seconds;
    let faults = compared.faults();
    ensure!(!faults.any(), "the record check failed: {faults}");
    broker.settle()?;
    let sample = Sample {
        compared,
        steal_percent,
        cpu_seconds,
        peak_memory_bytes: broker.total(host::peak_memory_bytes)?,
        written_bytes: broker.total(host::written_bytes)? - written_bytes,
        usage: host::disk_usage(&data_dir)?,
        batch_bytes: session.batch_bytes(),
    };
    session.close()?;
    beside.close()?;
    await_deletion(broker)?;
    Ok(sample)
}
