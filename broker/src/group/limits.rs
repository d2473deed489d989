//! What bounds a coordinator. Kafka leaves most of this to the size of its heap.
//!
//! Limits are checked when a request comes in and never on replay, so a log always loads.

use std::time::Duration;

use crate::config::ConsumerGroups;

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
    pub consumer: ConsumerGroups,
    /// The only one that may change.
    pub assignment_interval: Duration,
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

/// Members per group. Each classic join looks at every member, so a rebalance costs its square.
pub const MAX_MEMBERS: usize = 5_000;

/// Member ids per group that are handed out and not used yet. A full group may start at once.
pub const MAX_PENDING_IDS: usize = MAX_MEMBERS;

/// Protocols (assignors) that a member offers. Clients offer one to three.
pub const MAX_PROTOCOLS: usize = 16;

/// One member's protocols together, or its topics. Kafka allows this much for a whole group.
pub const MAX_MEMBER_METADATA_BYTES: usize = 1 << 20;

/// One write: a group with its subscriptions and assignments, or the offsets of one commit.
/// It holds a commit of 50,000 partitions with names of ordinary length. A consumer group's
/// assignments come on top, and a change of protocol writes as much again at most.
pub const MAX_WRITE_BYTES: usize = 8 << 20;

/// Ids, subscriptions and assignments of all a coordinator's groups: four of the largest.
pub const MAX_MEMBERSHIP_BYTES: usize = 4 * MAX_WRITE_BYTES;

/// A coordinator's committed offsets, which is about a million. Beyond it an offset may still be
/// replaced by one that is no larger, so that running consumers carry on.
pub const MAX_OFFSETS_BYTES: usize = 128 << 20;

/// The offsets that a coordinator holds for open transactions.
pub const MAX_STAGED_BYTES: usize = 32 << 20;

/// The partitions that a consumer group is assigned. Its assignor looks at all of them at once.
pub const MAX_GROUP_PARTITIONS: usize = 100_000;

/// The partitions that a heartbeat may list: an assignment, and what is left of the one before.
pub const MAX_OWNED_PARTITIONS: usize = 2 * MAX_GROUP_PARTITIONS;

/// A consumer group's different subscriptions that have a regular expression. Each may match
/// every topic. The members of one application all have the same.
pub const MAX_PATTERNS: usize = 32;

pub const MAX_PATTERN_BYTES: usize = 8 << 10;

/// It holds a list of alternatives as long as [`MAX_PATTERN_BYTES`].
pub const MAX_COMPILED_PATTERN_BYTES: usize = 512 << 10;

/// Between two steps of matching a regular expression against the topics.
pub const SCAN_PAUSE: Duration = Duration::from_millis(1);

/// Between two such scans for one expression, however often topics come and go.
pub const RESCAN_PAUSE: Duration = Duration::from_secs(1);

/// The members of a consumer group whose time is up that are removed in one write.
pub const EXPIRY_STEP: usize = 250;

/// Groups and offsets that one step of a sweep looks at, and so the most tombstones that it writes.
pub const SWEEP_STEP: usize = 250;

/// Between the commit of one step and the next. A full coordinator is swept in about 80 s.
pub const SWEEP_PAUSE: Duration = Duration::from_millis(20);
