//! One turn of load: the loops that make records, and the reading of all that was acknowledged.
//!
//! A turn starts and ends with nothing queued, in flight or unread. When the broker cannot keep up,
//! records keep their due times, so the backlog shows in the latency, while the memory and the time
//! that it takes are bounded.

use std::time::Duration;

use crate::clock::{SECOND_NS, as_ns, now_ns, thread_cpu_ns};
use crate::ledger::Ledger;
use crate::producer::Run;
use crate::schedule::{Schedule, place};
use crate::tally::Timing;
use crate::{Consume, Error, Length, Pace, Result, Session, Turn};

/// With this many records queued or in flight, about 64 MiB, later ones wait in the schedule.
pub(crate) const MAX_BACKLOG_RECORDS: u64 = 2_000_000;
/// Records that are still unsent this long after the last one was due are given up.
pub(crate) const GRACE_NS: u64 = SECOND_NS;
/// How often a wait with no due time looks at the timeout and the interrupt.
const TICK_NS: u64 = SECOND_NS / 10;

/// A turn whose timed part is over, and whose records may still have to be read back.
#[must_use]
pub struct Unchecked<'a> {
    session: &'a mut Session,
    pub(crate) timing: Timing,
}

impl Session {
    pub fn turn(&mut self, pace: Pace, length: Length) -> Result<Turn> {
        self.load(pace, length)?.check()
    }

    /// The timed part of a turn, for a caller that measures the broker around it.
    pub fn load(&mut self, pace: Pace, length: Length) -> Result<Unchecked<'_>> {
        self.load_until(pace, length, || false)
    }

    /// Like [`Self::load`], but a paced turn ends early once `is_over` says so.
    pub fn load_until(
        &mut self,
        pace: Pace,
        length: Length,
        is_over: impl Fn() -> bool,
    ) -> Result<Unchecked<'_>> {
        self.shared.workload.validate_turn(pace, length)?;
        let consume = self.shared.workload.consume;
        self.shared.tally.reset(consume);
        self.shared.tally.readers = self.shared.ledgers.len() as u64;
        self.set_consuming(consume == Consume::Live)?;
        // The last turn's fetches have come back empty meanwhile: renew them before the clock starts.
        self.wait(Some(Duration::ZERO))?;

        let (start_ns, start_cpu_ns) = (now_ns(), thread_cpu_ns());
        self.shared.tally.begin(start_ns, pace, length);
        match pace {
            Pace::Rate(rate) => {
                let schedule = Schedule::new(&self.shared.workload, rate, length, start_ns);
                match self.shared.workload.transactions {
                    Some(shape) => self.transact(shape, schedule, is_over)?,
                    None => self.send_paced(schedule, is_over)?,
                }
            }
            Pace::FullSpeed => self.send_at_full_speed(length, start_ns)?,
        }
        if consume == Consume::Live {
            self.read_to_end()?;
        }
        self.shared.tally.end();
        let timing = Timing {
            pace,
            start_ns,
            wall_ns: now_ns() - start_ns,
            cpu_ns: thread_cpu_ns() - start_cpu_ns,
            read_back_ns: None,
        };
        Ok(Unchecked {
            session: self,
            timing,
        })
    }

    fn send_paced(&mut self, mut schedule: Schedule, is_over: impl Fn() -> bool) -> Result<()> {
        let linger_ns = self.shared.workload.linger_us * 1_000;
        let mut give_up_ns = schedule.last_due_ns().saturating_add(linger_ns + GRACE_NS);
        let mut idle_ns = now_ns();
        // Once records have had to wait in the schedule, their lateness is the broker's doing.
        let mut overflowed = false;
        loop {
            let now_ns = now_ns();
            if self.shared.tally.backlog() == 0 {
                idle_ns = now_ns;
            }
            if is_over() {
                schedule.end();
                give_up_ns = schedule.last_due_ns().saturating_add(linger_ns + GRACE_NS);
            }
            if now_ns > give_up_ns {
                self.give_up(&mut schedule, now_ns);
            }
            while self.shared.tally.backlog() < MAX_BACKLOG_RECORDS
                && let Some((number, due_ns)) = schedule.take(now_ns)
            {
                let run = Run { due_ns, count: 1 };
                if !overflowed {
                    self.shared.tally.notice(run, now_ns);
                }
                let (workload, keys) = (&self.shared.workload, self.shared.pool.keys.as_ref());
                let (producer, partition) = place(workload, keys, number, &mut self.random);
                self.enqueue(producer, partition, run);
            }
            let full = self.shared.tally.backlog() >= MAX_BACKLOG_RECORDS;
            overflowed |= full;
            self.send_queued(now_ns)?;
            let next_due_ns = schedule.next_due_ns();
            if next_due_ns.is_none() && self.shared.tally.backlog() == 0 {
                return Ok(());
            }
            self.expect_acks_since(idle_ns + linger_ns, now_ns)?;
            let lingered_ns = self.lingering.front().map(|&(until_ns, _)| until_ns);
            let wake_ns = next_due_ns
                .filter(|_| !full)
                .into_iter()
                .chain(lingered_ns)
                .min();
            self.wait_until(wake_ns, now_ns)?;
        }
    }

    fn send_queued(&mut self, now_ns: u64) -> Result<()> {
        while let Some((_, number)) = self.lingering.pop_front_if(|each| each.0 <= now_ns) {
            self.stirred.push(number);
        }
        for place in 0..self.stirred.len() {
            let number = self.stirred[place];
            let (producer, mut outcome) = (&mut self.producers[number], Ok(()));
            producer.settle_unanswered(&mut self.shared);
            while outcome.is_ok() && producer.is_ready(now_ns) && producer.has_room(&self.shared) {
                outcome = producer.send_request(&mut self.shared);
                producer.settle_unanswered(&mut self.shared);
            }
            self.survive(number, outcome)?;
        }
        self.stirred.clear();
        Ok(())
    }

    fn give_up(&mut self, schedule: &mut Schedule, now_ns: u64) {
        let tally = &mut self.shared.tally;
        for run in self.producers.iter_mut().flat_map(|each| each.abandon()) {
            tally.queued -= run.count as u64;
            tally.give_up(run, now_ns);
        }
        schedule
            .abandon()
            .for_each(|run| tally.give_up(run, now_ns));
    }

    fn send_at_full_speed(&mut self, length: Length, start_ns: u64) -> Result<()> {
        let record_bytes = self.shared.workload.mean_record_bytes() as u64;
        let (mut left, end_ns) = match length {
            Length::Bytes(bytes) => (bytes.div_ceil(record_bytes), u64::MAX),
            Length::Time(time) => (u64::MAX, start_ns + as_ns(time)),
        };
        self.stirred.extend(0..self.producers.len());
        loop {
            // With acks=0 no reply wakes a producer, so one whose socket took everything stays stirred.
            let mut kept = 0;
            for place in 0..self.stirred.len() {
                let number = self.stirred[place];
                let producer = &mut self.producers[number];
                while left > 0 && producer.has_room(&self.shared) {
                    let due_ns = now_ns();
                    let count = producer.fill(&self.shared, due_ns, left);
                    left = if due_ns < end_ns { left - count } else { 0 };
                    self.shared.tally.queued += count;
                    producer.send_request(&mut self.shared)?;
                }
                if producer.settle_unanswered(&mut self.shared)
                    && !self.stirred[..kept].contains(&number)
                {
                    self.stirred[kept] = number;
                    kept += 1;
                }
            }
            self.stirred.truncate(kept);
            if left == 0 && self.shared.tally.backlog() == 0 {
                self.stirred.clear();
                return Ok(());
            }
            let now_ns = now_ns();
            self.expect_acks_since(start_ns, now_ns)?;
            match kept {
                0 => self.wait_until(None, now_ns)?,
                _ => self.wait(Some(Duration::ZERO))?,
            }
        }
    }

    /// Fails if neither `since_ns` nor the last acknowledgement is within the timeout.
    pub(crate) fn expect_acks_since(&self, since_ns: u64, now_ns: u64) -> Result<()> {
        let progress_ns = since_ns.max(self.shared.tally.last_ack_ns);
        if now_ns.saturating_sub(progress_ns) > as_ns(self.timeout) {
            return Err(Error::Stalled(self.timeout));
        }
        Ok(())
    }

    /// Reads up to the last acknowledged offsets. What does not come within the timeout is lost.
    fn read_to_end(&mut self) -> Result<()> {
        self.set_consuming(true)?;
        let (mut least_lag, mut progress_ns) = (i64::MAX, now_ns());
        loop {
            let lags = self.shared.ledgers.iter().map(Ledger::lag);
            let (lag, now_ns) = (lags.fold(0, i64::saturating_add), now_ns());
            if lag < least_lag {
                (least_lag, progress_ns) = (lag, now_ns);
            }
            if lag == 0 || now_ns - progress_ns > as_ns(self.timeout) {
                return self.set_consuming(false);
            }
            self.wait_until(None, now_ns)?;
        }
    }

    pub(crate) fn wait_until(&mut self, due_ns: Option<u64>, now_ns: u64) -> Result<()> {
        // Ticks lie on a grid, so that the alarm is seldom set again, and epoll needs no timer.
        let tick_ns = (now_ns / TICK_NS + 1) * TICK_NS;
        self.alarm.set(due_ns.unwrap_or(tick_ns))?;
        self.wait(None)
    }

    pub(crate) fn check(&mut self, mut timing: Timing) -> Result<Turn> {
        if self.shared.workload.consume == Consume::After {
            let start_ns = now_ns();
            self.read_to_end()?;
            timing.read_back_ns = Some(now_ns() - start_ns);
        }
        self.groups.count(&mut self.shared.tally.errors)?;
        Ok(self.shared.tally.result(&self.shared.workload, &timing))
    }
}

impl Unchecked<'_> {
    /// Reads the records back, unless the consumers were live.
    pub fn check(self) -> Result<Turn> {
        self.session.check(self.timing)
    }
}
