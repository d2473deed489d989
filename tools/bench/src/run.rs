//! A whole benchmark against one cluster.

use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::{
    Aged, Beside, Compared, Endpoint, Faults, Length, Pace, Phase, Result, Session, Sweep, Turn,
    Watch, Work, Workload,
};

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub workload: Workload,
    /// The measured turns: one, or those of a sweep.
    pub turns: Vec<Turn>,
    /// A sweep's answer.
    pub held_rate: Option<u64>,
    /// What ageing's turn is compared with.
    #[serde(skip)]
    pub ageing: Option<Aged>,
    /// What the turn is compared with, under the name of the work that was beside it.
    #[serde(flatten, serialize_with = "under_its_name")]
    pub beside: Option<Compared>,
    /// Those of the warm-up or of the last turn, as a run ends at its first faulty turn.
    pub faults: Faults,
}

fn under_its_name<S: Serializer>(
    beside: &Option<Compared>,
    to: S,
) -> std::result::Result<S::Ok, S::Error> {
    to.collect_map(beside.iter().map(|each| (each.work.name(), each)))
}

/// Warms up, measures, and deletes the topic. `watch` hears of each turn as it goes.
pub fn run(
    endpoint: &Endpoint,
    workload: &Workload,
    warm_up: Duration,
    watch: &Watch,
) -> Result<Report> {
    let mut session = Session::open(endpoint, workload)?;
    let side = workload.beside.map(|_| Beside::prepare(endpoint, workload));
    let (mut side, mut beside) = (side.transpose()?, None);
    let mut faults = Faults::default();
    session.watch(watch, Phase::WarmUp);
    if !warm_up.is_zero() {
        faults = session.turn(workload.pace, Length::Time(warm_up))?.faults;
    }
    let mut sweep = match workload.pace {
        Pace::Rate(rate) if workload.sweep => Some(Sweep::wide(rate)),
        _ => None,
    };
    session.watch(watch, Phase::Measured);
    let mut turns = Vec::new();
    let mut next_pace = Some(workload.pace);
    while let Some(pace) = next_pace.filter(|_| !faults.any()) {
        let turn = match &mut side {
            Some(side) => beside
                .insert(side.measure(&mut session, pace)?)
                .busy
                .clone(),
            None => session.turn(pace, workload.length)?,
        };
        watch.turn(&turn);
        next_pace = sweep.as_mut().and_then(|sweep| {
            sweep.record(&turn);
            sweep.next_rate().map(Pace::Rate)
        });
        faults = beside.as_ref().map_or(turn.faults, Compared::faults);
        turns.push(turn);
    }
    session.close()?;
    side.map_or(Ok(()), Beside::close)?;
    let ageing = beside.clone().and_then(|compared| match compared.work {
        Work::Ageing(freed) => Some(Aged {
            quiet: compared.quiet,
            ageing: compared.busy,
            p99_ratio: compared.p99_ratio,
            freed,
        }),
        _ => None,
    });
    Ok(Report {
        workload: workload.clone(),
        turns,
        held_rate: sweep.map(|sweep| sweep.held_rate()),
        ageing,
        beside,
        faults,
    })
}
