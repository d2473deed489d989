//! The trickle: many partitions that each get a small record now and then.
//!
//! One producer goes round them evenly. Its records are read and checked after the busy turn.

use std::time::Duration;

use serde::Serialize;

use crate::beside::alongside;
use crate::{Consume, Endpoint, Length, Pace, Preset, Result, Session, Turn, Work, Workload};

const RECORD_BYTES: usize = 100;
/// From one record of a partition to its next.
const INTERVAL_SECONDS: u64 = 5;
/// The busy turn is long so that a broker's slow cycles come round. The quiet one need not be.
const LONGEST_QUIET_TURN: Duration = Duration::from_secs(30);

pub(crate) struct Trickle {
    pub session: Session,
    duration: Duration,
}

#[derive(Clone, Debug, Serialize)]
pub struct Trickled {
    pub partitions: usize,
    /// Whole batches, as the broker gave them back: the least that it could store.
    pub batch_bytes: u64,
    /// The trickle's own records.
    pub turn: Turn,
}

impl Trickle {
    pub fn create(endpoint: &Endpoint, live: &Workload, partitions: usize) -> Result<Self> {
        let duration = live.duration()?;
        let workload = Workload {
            name: "trickle-side".to_owned(),
            partitions,
            replicas: live.replicas,
            producers: 1,
            record_bytes: RECORD_BYTES,
            consume: Consume::After,
            pace: Pace::Rate((partitions as u64).div_ceil(INTERVAL_SECONDS)),
            ..Preset::Light.workload()
        };
        let session = Session::open(endpoint, &workload)?;
        Ok(Self { session, duration })
    }

    pub fn measure(&mut self, live: &mut Session, pace: Pace) -> Result<(Turn, Turn, Work)> {
        let quiet = live.turn(pace, Length::Time(self.duration.min(LONGEST_QUIET_TURN)))?;
        let length = Length::Time(self.duration);
        let (busy, timing) = alongside(live, pace, self.duration, &mut self.session, |side| {
            Ok(side.load(side.shared.workload.pace, length)?.timing)
        })?;
        let turn = self.session.check(timing)?;
        let trickled = Trickled {
            partitions: self.session.shared.workload.partitions,
            batch_bytes: self.session.batch_bytes(),
            turn,
        };
        Ok((quiet, busy, Work::Trickle(trickled)))
    }
}
