//! The memory that the coordinators of one shard share.
//!
//! A coordinator is told what is free before each input, and says what it holds after. A log is
//! loaded whatever it takes, so a shard that takes over another's coordinators may be overdrawn.

use std::cell::RefCell;

use millrace_shard::budget::{Budget, Charge};

use crate::config::Memory;

/// Bytes of one kind of coordinator's state. The two parts are apart so that a shard which is full
/// of the first still serves the clients that it has.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// Groups and their offsets, or transactional ids.
    pub lasting_bytes: usize,
    /// Members, or open transactions.
    pub passing_bytes: usize,
}

impl Footprint {
    pub const UNLIMITED: Self = Self {
        lasting_bytes: usize::MAX,
        passing_bytes: usize::MAX,
    };
}

pub(crate) struct Room {
    lasting: Budget,
    passing: Budget,
}

impl Room {
    pub fn for_groups(memory: &Memory) -> Self {
        Self {
            lasting: Budget::new(memory.state_bytes()),
            passing: Budget::new(memory.state_bytes()),
        }
    }

    pub fn for_transactions(memory: &Memory) -> Self {
        Self {
            lasting: Budget::new(memory.state_bytes() / 4 * 3),
            passing: Budget::new(memory.state_bytes() / 4),
        }
    }

    pub fn free(&self) -> Footprint {
        Footprint {
            lasting_bytes: self.lasting.free_bytes(),
            passing_bytes: self.passing.free_bytes(),
        }
    }

    pub fn used_bytes(&self) -> usize {
        self.lasting.used_bytes() + self.passing.used_bytes()
    }

    pub fn share(&self) -> Share {
        Share(RefCell::new([self.lasting.force(0), self.passing.force(0)]))
    }
}

/// One coordinator's part, which is free again when this is dropped.
pub(crate) struct Share(RefCell<[Charge; 2]>);

impl Share {
    pub fn set(&self, held: Footprint) {
        let [lasting, passing] = &mut *self.0.borrow_mut();
        lasting.resize(held.lasting_bytes);
        passing.resize(held.passing_bytes);
    }
}
