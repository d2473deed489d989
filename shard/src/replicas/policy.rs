//! How long a partition keeps its records, and how often a shard sees to that.

use std::time::Duration;

/// A topic's rules for its log. Times are in milliseconds of the wall clock, as records' are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cleanup {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    /// Up to this much is taken off `segment_ms`, so that partitions do not all roll together.
    pub segment_jitter_ms: i64,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub compaction: Option<Compaction>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Compaction {
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
    pub min_dirty_ratio: f64,
    pub tombstone_ms: i64,
}

impl Cleanup {
    /// For a log that only its owner trims.
    pub fn keep_all(segment_bytes: u64) -> Self {
        Self {
            segment_bytes,
            segment_ms: i64::MAX,
            segment_jitter_ms: 0,
            retention_ms: None,
            retention_bytes: None,
            compaction: None,
        }
    }
}

/// For one shard.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Upkeep {
    pub retention_check: Duration,
    pub cleaner_enabled: bool,
    /// The cleaner's pause after it has found nothing to do.
    pub cleaner_backoff: Duration,
    /// For what it reads and writes together.
    pub cleaner_bytes_per_second: f64,
    /// For the keys of one pass.
    pub cleaner_map_bytes: usize,
    pub producer_expiry: Duration,
    pub producer_check: Duration,
}
