//! One turn of load on one broker, with what it cost the broker and what the host stole.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use millrace_bench::{Length, Pace, Session, Sweep, Turn};
use serde::Serialize;

use super::field::{Broker, KAFKA_DELETE_DELAY, Kind};
use super::host::{self, Ticks};
use super::plan::Plan;
use super::scrape::{self, Scrapes};

/// More steal than this can decide a p99 by itself.
pub const MAX_STEAL_PERCENT: f64 = 2.0;
const MAX_REPEATS: u32 = 3;
const SHORT_TURN: Duration = Duration::from_secs(4);
/// Free space that a turn needs beyond twice its own bytes.
pub const SPARE_BYTES: u64 = 4 << 30;

#[derive(Clone, Serialize)]
pub struct Sample {
    #[serde(flatten)]
    pub turn: Turn,
    pub steal_percent: f64,
    /// How many more times the turn was run because of steal.
    pub repeats: u32,
    pub broker_cpu_seconds: f64,
    pub broker_written_bytes: u64,
    pub broker_peak_memory_bytes: u64,
    #[serde(skip)]
    pub scrapes: Option<Scrapes>,
}

impl Sample {
    pub fn cpu_us_per_record(&self) -> f64 {
        self.broker_cpu_seconds * 1e6 / self.turn.records as f64
    }
}

/// A workload on one broker. Its topic is made when a turn needs it.
pub struct Stage<'a> {
    broker: &'a Broker,
    plan: &'a Plan,
    session: Option<Session>,
}

impl<'a> Stage<'a> {
    pub fn new(broker: &'a Broker, plan: &'a Plan) -> Self {
        Self {
            broker,
            plan,
            session: None,
        }
    }

    fn session(&mut self) -> Result<&mut Session> {
        let session = match self.session.take() {
            Some(session) => session,
            None => Session::open(&self.broker.endpoint(), &self.plan.workload)?,
        };
        Ok(self.session.insert(session))
    }

    /// A turn that is checked and not measured.
    pub fn rehearse(&mut self, pace: Pace, length: Length) -> Result<Turn> {
        let turn = self
            .session()
            .and_then(|session| checked(session.turn(pace, length)?));
        turn.with_context(|| self.name())
    }

    /// Runs a turn, and again while the host steals and there is time.
    pub fn measure(&mut self, pace: Pace, repeat_until: Instant) -> Result<Sample> {
        let is_sweep = self.plan.workload.sweep;
        let (kept, repeats) = least_robbed(
            || self.sample(pace).with_context(|| self.name()),
            |sample| sample.steal_percent,
            // Steal can only make a sweep's rate fail, so one that held stands.
            |sample| is_sweep && Sweep::holds(&sample.turn),
            repeat_until,
        )?;
        Ok(Sample { repeats, ..kept })
    }

    fn sample(&mut self, pace: Pace) -> Result<Sample> {
        let (broker, length) = (self.broker, self.plan.workload.length);
        host::ensure_free_space(match length {
            Length::Bytes(bytes) => SPARE_BYTES + 2 * bytes,
            Length::Time(_) => SPARE_BYTES,
        })?;
        let is_new = self.session.is_none();
        let session = self.session()?;
        if is_new {
            broker.settle()?;
        }
        broker.each(host::reset_peak_memory)?;
        let written_before = broker.total(host::written_bytes)?;
        let (ticks_before, cpu_before) = (Ticks::now()?, broker.total(host::cpu_seconds)?);
        let (unchecked, scrapes) = if broker.is_scraped {
            let http = broker.servers[0].http_address();
            let (unchecked, scrapes) = scrape::during(http, || session.load(pace, length))?;
            (unchecked?, Some(scrapes))
        } else {
            (session.load(pace, length)?, None)
        };
        let (ticks_after, cpu_after) = (Ticks::now()?, broker.total(host::cpu_seconds)?);
        let turn = checked(unchecked.check()?)?;
        broker.settle()?;
        let sample = Sample {
            turn,
            steal_percent: ticks_after.steal_percent_since(ticks_before),
            repeats: 0,
            broker_cpu_seconds: cpu_after - cpu_before,
            broker_written_bytes: broker.total(host::written_bytes)? - written_before,
            broker_peak_memory_bytes: broker.total(host::peak_memory_bytes)?,
            scrapes,
        };
        if self.plan.fills_the_disk() {
            self.clear()?;
        }
        Ok(sample)
    }

    /// The topic lasts as long as its session.
    pub fn into_session(self) -> Option<Session> {
        self.session
    }

    /// Deletes the topic.
    pub fn clear(&mut self) -> Result<()> {
        if let Some(session) = self.session.take() {
            session.close().with_context(|| self.name())?;
            await_deletion(self.broker)?;
        }
        Ok(())
    }

    fn name(&self) -> String {
        format!("{} on {}", self.plan.workload.name, self.broker.kind)
    }
}

/// Takes a sample, and again while the host steals and there is time, unless the one that is kept
/// `stands` anyway. Gives the least robbed one, and the number of repeats.
pub fn least_robbed<T>(
    mut sample: impl FnMut() -> Result<T>,
    steal_percent: impl Fn(&T) -> f64,
    stands: impl Fn(&T) -> bool,
    repeat_until: Instant,
) -> Result<(T, u32)> {
    let started = Instant::now();
    let (mut kept, mut repeats) = (sample()?, 0);
    // A long turn is repeated only if most of it fits.
    let margin = started.elapsed().saturating_sub(SHORT_TURN);
    while steal_percent(&kept) > MAX_STEAL_PERCENT
        && !stands(&kept)
        && repeats < MAX_REPEATS
        && Instant::now() + margin < repeat_until
    {
        repeats += 1;
        let again = sample()?;
        if steal_percent(&again) < steal_percent(&kept) {
            kept = again;
        }
    }
    Ok((kept, repeats))
}

pub fn checked(turn: Turn) -> Result<Turn> {
    ensure!(
        !turn.faults.any(),
        "the record check failed: {}",
        turn.faults
    );
    Ok(turn)
}

/// Waits until the broker has removed a deleted topic's files.
pub fn await_deletion(broker: &Broker) -> Result<()> {
    if broker.kind != Kind::Millrace {
        std::thread::sleep(KAFKA_DELETE_DELAY);
    }
    broker.settle()
}
