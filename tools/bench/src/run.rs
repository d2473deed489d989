//! A whole benchmark against one cluster.

use std::time::Duration;

use serde::Serialize;

use crate::{
    Aged, Endpoint, Faults, Length, OldData, Pace, Preset, Result, Session, Sweep, Turn, Workload,
};

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub workload: Workload,
    /// The measured turns: one, or those of a sweep.
    pub turns: Vec<Turn>,
    /// A sweep's answer.
    pub held_rate: Option<u64>,
    /// What ageing's turn is compared with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ageing: Option<Aged>,
    /// Those of the warm-up or of the last turn, as a run ends at its first faulty turn.
    pub faults: Faults,
}

/// Warms up, measures, and deletes the topic. `progress` sees each measured turn as it ends.
pub fn run(
    endpoint: &Endpoint,
    workload: &Workload,
    warm_up: Duration,
    mut progress: impl FnMut(&Turn),
) -> Result<Report> {
    let mut session = Session::open(endpoint, workload)?;
    let old = (workload.name == Preset::Ageing).then(|| OldData::write(endpoint, workload));
    let (mut old, mut ageing) = (old.transpose()?, None);
    let mut faults = Faults::default();
    if !warm_up.is_zero() {
        faults = session.turn(workload.pace, Length::Time(warm_up))?.faults;
    }
    let mut sweep = match workload.pace {
        Pace::Rate(rate) if workload.sweep => Some(Sweep::wide(rate)),
        _ => None,
    };
    let mut turns = Vec::new();
    let mut next_pace = Some(workload.pace);
    while let Some(pace) = next_pace.filter(|_| !faults.any()) {
        let turn = match &mut old {
            Some(old) => {
                let aged = ageing.insert(old.measure(&mut session, pace)?);
                // A fault in either turn fails the run.
                (if aged.quiet.faults.any() {
                    &aged.quiet
                } else {
                    &aged.ageing
                })
                .clone()
            }
            None => session.turn(pace, workload.length)?,
        };
        progress(&turn);
        next_pace = sweep.as_mut().and_then(|sweep| {
            sweep.record(&turn);
            sweep.next_rate().map(Pace::Rate)
        });
        faults = turn.faults;
        turns.push(turn);
    }
    session.close()?;
    old.map_or(Ok(()), OldData::close)?;
    Ok(Report {
        workload: workload.clone(),
        turns,
        held_rate: sweep.map(|sweep| sweep.held_rate()),
        ageing,
        faults,
    })
}
