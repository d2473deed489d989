//! Each key's last offset, in a fixed amount of memory.
//!
//! A key is known by 128 bits of SipHash under a random seed. So a collision, which would lose a
//! record, is out of reach by chance or by design.

use millrace_proto::Offset;
use siphasher::sip128::SipHasher13;

use super::Pace;

/// Filling this many takes tens of microseconds.
const SLOTS_PER_TURN: usize = 4096;

#[derive(Clone, Copy)]
struct Slot {
    hash: (u64, u64),
    offset: Offset,
}

const EMPTY: Slot = Slot {
    hash: (0, 0),
    offset: Offset(-1),
};

/// Open addressing, with a fifth of the slots kept empty.
pub(super) struct Keys {
    hasher: SipHasher13,
    slots: Vec<Slot>,
    room: usize,
}

impl Keys {
    pub async fn new(
        most_keys: usize,
        limit_bytes: usize,
        seed: (u64, u64),
        pace: &impl Pace,
    ) -> Self {
        let wanted = most_keys.saturating_mul(2);
        let count = wanted.min(limit_bytes / size_of::<Slot>()).max(2);
        let mut slots = Vec::with_capacity(count);
        while slots.len() < count {
            slots.resize(count.min(slots.len() + SLOTS_PER_TURN), EMPTY);
            pace.breathe().await;
        }
        Self {
            hasher: SipHasher13::new_with_keys(seed.0, seed.1),
            slots,
            room: count - count.div_ceil(5),
        }
    }

    /// The key's hash, and the slot that it has or would get.
    fn find(&self, key: &[u8]) -> ((u64, u64), usize) {
        let hash = self.hasher.hash(key).as_u64();
        let mut at = ((u128::from(hash.0) * self.slots.len() as u128) >> 64) as usize;
        while self.slots[at].offset != EMPTY.offset && self.slots[at].hash != hash {
            at = if at + 1 == self.slots.len() {
                0
            } else {
                at + 1
            };
        }
        (hash, at)
    }

    /// Returns false if the key is new and there is no room for it.
    pub fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let (hash, at) = self.find(key);
        if self.slots[at].offset == EMPTY.offset {
            let Some(room) = self.room.checked_sub(1) else {
                return false;
            };
            self.room = room;
        }
        self.slots[at] = Slot { hash, offset };
        true
    }

    /// Whether the key has a record after this one.
    pub fn replaces(&self, key: &[u8], offset: Offset) -> bool {
        self.slots[self.find(key).1].offset > offset
    }
}
