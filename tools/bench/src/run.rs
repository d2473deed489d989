//! A whole benchmark against one cluster.

use serde::{Serialize, Serializer};

use crate::validate::SHORTEST_TURN;
use crate::{
    Beside, Compared, Endpoint, Errors, Faults, Length, Pace, Phase, Result, Session, Sweep, Turn,
    Watch, Workload,
};

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub workload: Workload,
    /// The measured turns: one, or those of a sweep.
    pub turns: Vec<Turn>,
    /// A sweep's answer.
    pub held_rate: Option<u64>,
    /// What the turn is compared with, under the name of the work that was beside it.
    #[serde(flatten, serialize_with = "under_its_name")]
    pub beside: Option<Compared>,
    /// Those of the warm-up or of the last turn, as a run ends at its first faulty turn.
    pub faults: Faults,
    /// Those of all turns but the warm-up.
    pub errors: Errors,
}

fn under_its_name<S: Serializer>(
    beside: &Option<Compared>,
    to: S,
) -> std::result::Result<S::Ok, S::Error> {
    to.collect_map(beside.iter().map(|each| (each.work.name(), each)))
}

/// Warms up, measures, and deletes the topic. `watch` hears of each turn as it goes.
pub fn run(endpoint: &Endpoint, workload: &Workload, watch: &Watch) -> Result<Report> {
    let mut session = Session::open(endpoint, workload)?;
    let side = workload.beside.map(|_| Beside::prepare(endpoint, workload));
    let (mut side, mut beside) = (side.transpose()?, None);
    let mut faults = Faults::default();
    session.watch(watch, Phase::WarmUp);
    if !workload.warm_up.is_zero() {
        let length = Length::Time(workload.warm_up.max(SHORTEST_TURN));
        faults = session.turn(workload.pace, length)?.faults;
    }
    let mut sweep = match workload.pace {
        Pace::Rate(rate) if workload.sweep => {
            Some(Sweep::wide(rate).with_limit(workload.p99_limit_us))
        }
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
    let mut errors = Errors::default();
    for turn in turns.iter().chain(beside.as_ref().map(|each| &each.quiet)) {
        errors.add(&turn.errors);
    }
    Ok(Report {
        workload: workload.clone(),
        turns,
        held_rate: sweep.map(|sweep| sweep.held_rate()),
        errors,
        beside,
        faults,
    })
}
