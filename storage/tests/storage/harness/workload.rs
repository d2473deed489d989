//! Workloads as data. Any step makes sense in any state, so a script can go on after a crash.

use bytes::Bytes;
use fastrand::Rng;
use millrace_proto::batch::{BatchBuilder, Codec};
use millrace_proto::{Payload, Timestamp};

/// Enough for three shards to have one each, and for one shard to exceed its open files.
pub const LOGS: usize = 4;

/// With `Limits::tiny`: carried by a checkpoint, flushed after a few, and written once.
pub const SMALL: usize = 100;
pub const MEDIUM: usize = 2500;
pub const LARGE: usize = 7000;

#[derive(Clone)]
pub enum Step {
    /// Creates the log if there is none.
    Append(usize, Vec<Payload>),
    /// A new term, whose leader replaces up to this many uncommitted entries.
    Overwrite(usize, usize, Vec<Payload>),
    /// A new term and vote, with no entries.
    Vote(usize),
    /// Commits all but this many entries.
    Commit(usize, usize),
    Remove(usize),
    /// Checks the committed entries by offset and by time.
    Read(usize),
    /// Lets the store's tasks have this many turns.
    Pause(u32),
    /// Waits until every append is reported durable.
    Settle,
}

/// Makes payloads that all differ, so that stale bytes never pass for the right ones.
pub struct Writer(Rng);

impl Writer {
    pub fn new(seed: u64) -> Self {
        Self(Rng::with_seed(seed))
    }

    pub fn batches(&mut self, sizes: &[usize]) -> Vec<Payload> {
        sizes.iter().map(|&bytes| self.batch(bytes)).collect()
    }

    fn batch(&mut self, bytes: usize) -> Payload {
        let mut builder = BatchBuilder::new(Codec::None);
        let records = self.0.usize(1..=3);
        for _ in 0..records {
            let value = self.0.u64(..).to_le_bytes().repeat(bytes / records / 8 + 1);
            builder.push(Timestamp(self.0.i64(0..10_000)), None, Some(&value), &[]);
        }
        Payload::Data(builder.finish())
    }

    fn payloads(&mut self) -> Vec<Payload> {
        let count = self.0.usize(1..=3);
        let payload = |_| {
            let bytes = match self.0.u8(..16) {
                0 => return Payload::Noop,
                1 => return Payload::Membership(Bytes::from(self.0.u64(..).to_string())),
                2 => self.0.usize(LARGE..3 * LARGE),
                3..=7 => self.0.usize(SMALL..MEDIUM),
                _ => self.0.usize(..SMALL),
            };
            self.batch(bytes)
        };
        (0..count).map(payload).collect()
    }

    pub fn random_steps(&mut self, count: usize) -> Vec<Step> {
        let step = |_| {
            let log = self.0.usize(..LOGS);
            match self.0.u8(..40) {
                0 => Step::Remove(log),
                1 => Step::Vote(log),
                2..=4 => Step::Overwrite(log, self.0.usize(..5), self.payloads()),
                5..=6 => Step::Read(log),
                7..=12 => Step::Commit(log, self.0.usize(..3)),
                13..=17 => Step::Settle,
                18..=24 => Step::Pause(self.0.u32(..30)),
                _ => Step::Append(log, self.payloads()),
            }
        };
        (0..count).map(step).collect()
    }

    /// One committed append at a time, going round the logs. Each costs a journal block.
    pub fn steady(&mut self, sizes: &[usize], count: usize) -> Vec<Step> {
        let steps = |n| {
            let (log, bytes) = (n % LOGS, sizes[n % sizes.len()]);
            [
                Step::Append(log, self.batches(&[bytes])),
                Step::Settle,
                Step::Commit(log, 0),
            ]
        };
        (0..count).flat_map(steps).collect()
    }
}
