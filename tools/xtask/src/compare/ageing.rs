//! Ageing: each broker's p99 while it cleans up old data, over its own p99 just before.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use millrace_bench::{Aged, Length, OldData, Session};

use super::field::{Broker, Field, Placement};
use super::host::{self, Ticks};
use super::plan::Plan;
use super::sheet::{Figure, Sheet, Target};
use super::turn::{MAX_STEAL_PERCENT, SPARE_BYTES, await_deletion, checked, least_robbed};

const QUIET: Figure = ("Quiet p99, ms", None);
const AGEING: Figure = ("Ageing p99, ms", None);
const RATIO: Figure = ("Ageing p99 over quiet p99", Some(Target::AtMost(1.5)));
const DELETED: Figure = ("Freed by retention in the turn, MiB", None);
const COMPACTED: Figure = ("Freed by compaction in the turn, MiB", None);
const LATENESS: Figure = ("Generator's lateness p99 while ageing, ms", None);
const CPU: Figure = ("Broker CPU over both turns, µs a record", None);
const MEMORY: Figure = ("Peak memory, MiB", None);

/// After the old data has been written, so that the quiet turn does not pay for that.
const FIRST_TURN: Length = Length::Time(Duration::from_secs(1));

struct Sample {
    aged: Aged,
    steal_percent: f64,
    cpu_seconds: f64,
    peak_memory_bytes: u64,
}

/// A sheet for each placement of the field.
pub fn sheets(field: &Field, standard: bool) -> Vec<(Placement, Sheet)> {
    let names = [
        (Placement::Pinned, "ageing, pinned"),
        (Placement::Unpinned, "ageing, unpinned"),
    ];
    let is_used = |placement| field.entrants().iter().any(|e| e.placement == placement);
    let used = names
        .into_iter()
        .filter(|&(placement, _)| is_used(placement));
    used.map(|(placement, name)| (placement, Sheet::new(name, standard)))
        .collect()
}

/// Ends with an unmeasured pair of turns on each broker, so that a JIT has seen the clean-up too.
pub fn warm_up(field: &Field, plan: &Plan, jvm_time: Duration) -> Result<()> {
    if jvm_time.is_zero() {
        return Ok(());
    }
    super::warm_up::run(field, std::slice::from_ref(plan), jvm_time)?;
    (field.brokers.iter()).try_for_each(|broker| sample(broker, plan).map(drop))
}

/// Runs the rounds, or as many as end by `deadline`, and one at least.
pub fn run(
    field: &Field,
    plan: &Plan,
    deadline: Instant,
    sheets: &mut [(Placement, Sheet)],
) -> Result<()> {
    let mut entrants = field.entrants();
    let (mut repeated, mut robbed) = (0, 0);
    for round in 0..plan.rounds {
        let started = Instant::now();
        let share = deadline.saturating_duration_since(started) / u32::from(plan.rounds - round);
        let mut repeat_until = started;
        for &entrant in &entrants {
            let broker = field.seat(entrant)?;
            repeat_until += share / entrants.len() as u32;
            let steal = |sample: &Sample| sample.steal_percent;
            let (sample, repeats) =
                least_robbed(|| sample(broker, plan), steal, |_| false, repeat_until)?;
            repeated += u32::from(repeats > 0);
            robbed += u32::from(sample.steal_percent > MAX_STEAL_PERCENT);
            let sheet = sheets.iter_mut().find(|each| each.0 == entrant.placement);
            let (_, sheet) = sheet.expect("each placement has a sheet");
            for (figure, value) in figures(&sample) {
                sheet.record(figure, entrant.kind, value);
            }
        }
        entrants.rotate_left(1);
        for (_, sheet) in &mut *sheets {
            sheet.note = format!(
                "Every ageing turn deleted and compacted, and no quiet turn did. Rounds: {} of {}. \
                 In the whole run, {repeated} pairs of turns were repeated for steal, and {robbed} \
                 count although steal stayed over 2%.",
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

fn figures(sample: &Sample) -> [(Figure, f64); 8] {
    let Aged {
        quiet,
        ageing,
        p99_ratio,
        freed,
    } = &sample.aged;
    let (ms, mib) = (
        |us| us as f64 / 1e3,
        |bytes| bytes as f64 / f64::from(1 << 20),
    );
    let records = (quiet.records + ageing.records) as f64;
    [
        (QUIET, ms(quiet.p99_us())),
        (AGEING, ms(ageing.p99_us())),
        (RATIO, *p99_ratio),
        (DELETED, mib(freed.deleted_bytes)),
        (COMPACTED, mib(freed.compacted_bytes)),
        (LATENESS, ageing.lateness.map_or(f64::NAN, |l| ms(l.p99_us))),
        (CPU, sample.cpu_seconds * 1e6 / records),
        (MEMORY, mib(sample.peak_memory_bytes)),
    ]
}

fn sample(broker: &Broker, plan: &Plan) -> Result<Sample> {
    pair_of_turns(broker, plan).with_context(|| format!("ageing on {}", broker.kind))
}

fn pair_of_turns(broker: &Broker, plan: &Plan) -> Result<Sample> {
    host::ensure_free_space(SPARE_BYTES)?;
    let (endpoint, pace) = (broker.endpoint(), plan.workload.pace);
    let mut old = OldData::write(&endpoint, &plan.workload)?;
    let mut session = Session::open(&endpoint, &plan.workload)?;
    broker.settle()?;
    checked(session.turn(pace, FIRST_TURN)?)?;

    broker.each(host::reset_peak_memory)?;
    let (ticks, cpu_seconds) = (Ticks::now()?, broker.total(host::cpu_seconds)?);
    let aged = old.measure(&mut session, pace)?;
    let sample = Sample {
        steal_percent: Ticks::now()?.steal_percent_since(ticks),
        cpu_seconds: broker.total(host::cpu_seconds)? - cpu_seconds,
        peak_memory_bytes: broker.total(host::peak_memory_bytes)?,
        aged: Aged {
            quiet: checked(aged.quiet)?,
            ageing: checked(aged.ageing)?,
            ..aged
        },
    };
    session.close()?;
    old.close()?;
    await_deletion(broker)?;
    Ok(sample)
}
