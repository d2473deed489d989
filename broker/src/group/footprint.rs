//! What a coordinator takes of its shard's memory.
//!
//! The limits of one coordinator count bytes of records. In memory the trees that hold them weigh
//! more than that, as even one entry takes a whole node.

use super::coordinator::Coordinator;
use super::kind::Group;
use crate::coordination::Footprint;

pub(super) const GROUP_BYTES: usize = 2 << 10;
/// For each topic that a group has offsets in.
const TOPIC_BYTES: usize = 1 << 10;
/// For a group that has members.
const ROSTER_BYTES: usize = 4 << 10;
/// A member is in the live group, and in what is stored of it.
const MEMBER_COPIES: usize = 2;
/// A staged offset is in two trees, and has a list of its own.
const STAGED_COPIES: usize = 5;
/// What a coordinator may stage in a shard that is full, so that its applications carry on.
pub(super) const MIN_STAGED_BYTES: usize = 32 << 10;

pub(super) fn roster_bytes(group: &Group, counted_bytes: usize) -> usize {
    match group.is_idle() {
        true => 0,
        false => ROSTER_BYTES + MEMBER_COPIES * counted_bytes,
    }
}

impl Coordinator {
    pub fn footprint(&self) -> Footprint {
        let stored = &self.stored;
        Footprint {
            lasting_bytes: self.group_count() * GROUP_BYTES
                + stored.topic_count() * TOPIC_BYTES
                + stored.offsets_bytes() / 2 * 3
                + stored.staged().bytes() * STAGED_COPIES,
            passing_bytes: self.rosters_bytes,
        }
    }

    /// By how many counted bytes the shard lets the group's members grow.
    pub(super) fn room_for_members(&self, group: &Group) -> usize {
        let roster_bytes = if group.is_idle() { ROSTER_BYTES } else { 0 };
        self.free.passing_bytes.saturating_sub(roster_bytes) / MEMBER_COPIES
    }
}
