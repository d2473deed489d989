//! What bounds a coordinator. Kafka leaves most of this to the size of its heap.
//!
//! Limits are checked when a request comes in and never on replay, so a log always loads.

use std::time::Duration;

/// The broker settings that a coordinator obeys.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    pub initial_rebalance_delay: Duration,
    /// It counts only where it is below [`MAX_MEMBERS`].
    pub max_members: usize,
    pub max_offset_metadata_bytes: usize,
    pub offsets_retention: Duration,
    pub retention_check_interval: Duration,
}

/// Any id or name, and an offset's metadata: stored records give a string a 16-bit length.
pub const MAX_STRING_BYTES: usize = i16::MAX as usize;

/// The part of a member id that repeats the client or instance id. The rest is cut off, so that
/// the member id is always a legal string.
pub const MAX_MEMBER_ID_PREFIX_BYTES: usize = 255;

/// Groups per coordinator. With the default of 50 coordinators that is half a million.
pub const MAX_GROUPS: usize = 10_000;

/// An empty group keeps its id and its protocol type, for as long as it has offsets. A type is
/// no longer than this, so [`MAX_GROUPS`] with such ids leave most of [`MAX_MEMBERSHIP_BYTES`] free.
pub const MAX_SHORT_NAME_BYTES: usize = 255;

/// The longer ids of a coordinator's groups, together.
pub const MAX_LONG_IDS_BYTES: usize = 1 << 20;

/// Members per group. Each join looks at every member, so a rebalance costs the square of this.
pub const MAX_MEMBERS: usize = 5_000;

/// Member ids per group that are handed out and not used yet. A full group may start at once.
pub const MAX_PENDING_IDS: usize = MAX_MEMBERS;

/// Protocols (assignors) that a member offers. Clients offer one to three.
pub const MAX_PROTOCOLS: usize = 16;

/// One member's protocols together. Kafka's default allows this much for a whole group.
pub const MAX_MEMBER_METADATA_BYTES: usize = 1 << 20;

/// One write: a group with its subscriptions and assignments, or the offsets of one commit.
/// It holds a commit of 50,000 partitions with names of ordinary length.
pub const MAX_WRITE_BYTES: usize = 8 << 20;

/// Ids, subscriptions and assignments of all a coordinator's groups: four of the largest.
pub const MAX_MEMBERSHIP_BYTES: usize = 4 * MAX_WRITE_BYTES;

/// A coordinator's committed offsets, which is about a million. Beyond it an offset may still be
/// replaced by one that is no larger, so that running consumers carry on.
pub const MAX_OFFSETS_BYTES: usize = 128 << 20;

/// The offsets that a coordinator holds for open transactions.
pub const MAX_STAGED_BYTES: usize = 32 << 20;

/// Groups and offsets that one step of a sweep looks at, and so the most tombstones that it writes.
pub const SWEEP_STEP: usize = 250;

/// Between the commit of one step and the next. A full coordinator is swept in about 80 s.
pub const SWEEP_PAUSE: Duration = Duration::from_millis(20);
