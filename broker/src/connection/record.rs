//! The memory that a connection's TLS takes for a record.
//!
//! TLS gives nothing of a record until it holds all 16 KiB, so a peek at each of thousands of
//! connections would take more than the budget. What a stream holds is therefore charged to
//! requests, and while they are short a large record queues as a large frame does.

use millrace_shard::budget::Charge;

use super::inbox::PEEK_BYTES;
use super::memory::Memory;

/// It holds a request that is always let in.
pub(super) const MAX_FREE_BYTES: usize = PEEK_BYTES + PEEK_BYTES / 8;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Leave {
    #[default]
    NotNeeded,
    /// For a record of this size, of which only the start has been read.
    Wanted(usize),
    Given(usize),
}

#[derive(Default)]
pub(super) struct Record {
    pub leave: Leave,
    /// What it got between frames, for the frame that it begins.
    pub overdraft: Option<Charge>,
    pub place: Option<u64>,
    charge: Option<Charge>,
}

impl Record {
    pub fn given_bytes(&self) -> usize {
        match self.leave {
            Leave::Given(bytes) => bytes,
            _ => 0,
        }
    }

    /// It has been opened, and the frame that it begins has taken what it could use.
    pub fn finish(&mut self) {
        (self.leave, self.overdraft, self.place) = (Leave::NotNeeded, None, None);
    }

    pub fn charge(&mut self, held_bytes: usize, memory: &Memory) {
        let bytes = held_bytes.max(self.given_bytes());
        match &mut self.charge {
            _ if bytes == 0 => self.charge = None,
            Some(charge) => charge.resize(bytes),
            None => self.charge = Some(memory.requests.force(bytes)),
        }
    }
}
