//! How long a partition keeps its records, and how often a shard sees to that.

use std::time::Duration;

use millrace_proto::PartitionId;
use millrace_storage::{Compaction, Rolling};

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

    /// The jitter follows from the partition, so that its replicas roll alike.
    pub(super) fn rolling(&self, id: PartitionId) -> Rolling {
        let max_lag_ms = self.compaction.map_or(i64::MAX, |rules| rules.max_lag_ms);
        let span_ms = self.segment_ms.min(max_lag_ms);
        let mixed =
            (id.topic.0.as_u64_pair().1 ^ id.index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let jitter_ms = (mixed >> 1) as i64 % self.segment_jitter_ms.clamp(1, span_ms);
        Rolling {
            bytes: self.segment_bytes,
            span_ms: span_ms - jitter_ms,
        }
    }
}

/// For one shard.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Upkeep {
    pub retention_check: Duration,
    /// Between rounds of uploading.
    pub tier_interval: Duration,
    pub cleaner_enabled: bool,
    /// The cleaner's pause after it has found nothing to do.
    pub cleaner_backoff: Duration,
    /// For what it reads and writes together.
    pub cleaner_bytes_per_second: f64,
    /// For the keys of one pass.
    pub cleaner_map_bytes: usize,
    pub producer_expiry: Duration,
    pub producer_check: Duration,
    /// After this, a shard that is short of memory may forget a producer.
    pub producer_quiet: Duration,
}
