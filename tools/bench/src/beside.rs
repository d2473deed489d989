//! What other work costs live traffic: a quiet turn, then a busy one beside that work.
//!
//! Whatever the work needs is made before both turns, so that they differ in the work alone.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use serde::Serialize;

use crate::ageing::OldData;
use crate::backlog::Backlog;
use crate::trickle::Trickle;
use crate::{
    Drained, Endpoint, Faults, Freed, Length, Pace, Result, Session, Side, Trickled, Turn, Workload,
};

/// The topics of a workload's side, for one pair of turns. Dropping it deletes them.
pub struct Beside(Prepared);

enum Prepared {
    Ageing(OldData),
    Trickle(Trickle),
    Backlog(Backlog),
}

#[derive(Clone, Debug, Serialize)]
pub struct Compared {
    pub quiet: Turn,
    /// A report lists it among its turns.
    #[serde(skip)]
    pub busy: Turn,
    /// The busy turn's p99 over the quiet one's.
    pub p99_ratio: f64,
    #[serde(flatten)]
    pub work: Work,
}

/// What went on beside the busy turn.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
#[expect(clippy::large_enum_variant, reason = "a run has one")]
pub enum Work {
    Ageing(Freed),
    Trickle(Trickled),
    Backlog(Drained),
}

impl Beside {
    pub fn prepare(endpoint: &Endpoint, workload: &Workload) -> Result<Self> {
        workload.validate()?;
        let side = workload.beside.expect("the workload has a side");
        Ok(Self(match side {
            Side::Ageing => Prepared::Ageing(OldData::write(endpoint, workload)?),
            Side::Trickle { partitions } => {
                Prepared::Trickle(Trickle::create(endpoint, workload, partitions)?)
            }
            Side::Backlog { bytes } => {
                Prepared::Backlog(Backlog::write(endpoint, workload, bytes)?)
            }
        }))
    }

    /// Runs the two turns on `live`. It uses up what was prepared, so call it once.
    pub fn measure(&mut self, live: &mut Session, pace: Pace) -> Result<Compared> {
        let (quiet, busy, work) = match &mut self.0 {
            Prepared::Ageing(old) => {
                let aged = old.measure(live, pace)?;
                (aged.quiet, aged.ageing, Work::Ageing(aged.freed))
            }
            Prepared::Trickle(trickle) => trickle.measure(live, pace)?,
            Prepared::Backlog(backlog) => backlog.measure(live, pace)?,
        };
        Ok(Compared {
            p99_ratio: busy.p99_us() as f64 / quiet.p99_us() as f64,
            quiet,
            busy,
            work,
        })
    }

    pub fn topics(&self) -> Vec<&str> {
        match &self.0 {
            Prepared::Ageing(old) => old.topics(),
            Prepared::Trickle(Trickle { session, .. })
            | Prepared::Backlog(Backlog { session, .. }) => vec![session.topic()],
        }
    }

    /// Deletes the topics.
    pub fn close(self) -> Result<()> {
        match self.0 {
            Prepared::Ageing(old) => old.close(),
            Prepared::Trickle(Trickle { session, .. })
            | Prepared::Backlog(Backlog { session, .. }) => session.close(),
        }
    }
}

impl Compared {
    /// Those of both turns and of the work beside them.
    pub fn faults(&self) -> Faults {
        let side = match &self.work {
            Work::Ageing(_) => Faults::default(),
            Work::Trickle(trickled) => trickled.turn.faults,
            Work::Backlog(drained) => drained.faults,
        };
        let all = [self.quiet.faults, self.busy.faults, side];
        Faults {
            lost: all.iter().map(|each| each.lost).sum(),
            repeated: all.iter().map(|each| each.repeated).sum(),
            corrupt: all.iter().map(|each| each.corrupt).sum(),
            aborted: all.iter().map(|each| each.aborted).sum(),
        }
    }
}

impl Work {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ageing(_) => "ageing",
            Self::Trickle(_) => "trickle",
            Self::Backlog(_) => "backlog",
        }
    }
}

/// A turn on `live` that ends when `work` does on a second thread, or after `longest`. If either
/// fails, both end.
pub(crate) fn alongside<T: Send>(
    live: &mut Session,
    pace: Pace,
    longest: Duration,
    side: &mut Session,
    work: impl FnOnce(&mut Session) -> Result<T> + Send,
) -> Result<(Turn, T)> {
    let stop = Arc::new(AtomicBool::new(false));
    let interrupt = std::mem::replace(&mut side.interrupt, Arc::clone(&stop));
    let (unchecked, done) = thread::scope(|scope| {
        let worker = scope.spawn(|| work(side));
        let unchecked = live.load_until(pace, Length::Time(longest), || worker.is_finished());
        stop.store(unchecked.is_err(), Ordering::Relaxed);
        (unchecked, worker.join().expect("the work does not panic"))
    });
    side.interrupt = interrupt;
    let (unchecked, done) = (unchecked?, done?);
    Ok((unchecked.check()?, done))
}
