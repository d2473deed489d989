//! The backlog: a topic that is filled beforehand, and that nobody reads until the busy turn.

use serde::Serialize;

use crate::beside::alongside;
use crate::tally::Timing;
use crate::validate::LONGEST_TURN;
use crate::{Endpoint, Faults, Length, Pace, Preset, Result, Session, Turn, Work, Workload};

/// So that the broker reads for one while the generator checks the other's records.
const CONSUMERS: usize = 2;

pub(crate) struct Backlog {
    pub session: Session,
    /// That of the writing, until the records have been read.
    written: Option<Timing>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Drained {
    /// Bytes of values.
    pub bytes: u64,
    pub seconds: f64,
    pub mib_per_second: f64,
    pub faults: Faults,
}

impl Backlog {
    pub fn write(endpoint: &Endpoint, live: &Workload, bytes: u64) -> Result<Self> {
        let workload = Workload {
            name: "backlog-side".to_owned(),
            replicas: live.replicas,
            consumers: CONSUMERS,
            ..Preset::Bulk.workload()
        };
        let mut session = Session::open(endpoint, &workload)?;
        let written = Some(session.load(Pace::FullSpeed, Length::Bytes(bytes))?.timing);
        Ok(Self { session, written })
    }

    pub fn measure(&mut self, live: &mut Session, pace: Pace) -> Result<(Turn, Turn, Work)> {
        let written = self.written.take().expect("a backlog is read once");
        let quiet = live.turn(pace, live.shared.workload.length)?;
        let (busy, read) = alongside(live, pace, LONGEST_TURN, &mut self.session, |side| {
            side.check(written)
        })?;
        let mib_per_second = read
            .read_back_mib_per_second
            .expect("bulk reads afterwards");
        let drained = Drained {
            bytes: read.bytes,
            seconds: read.bytes as f64 / f64::from(1 << 20) / mib_per_second,
            mib_per_second,
            faults: read.faults,
        };
        Ok((quiet, busy, Work::Backlog(drained)))
    }
}
