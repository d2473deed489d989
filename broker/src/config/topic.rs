//! A topic's settings as typed fields.

use millrace_proto::batch::{Codec, Compression};
use millrace_shard::replicas::{Cleanup, Compaction, TierRules};

use super::{Layers, Overrides, typed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampType {
    CreateTime,
    LogAppendTime,
}

/// The topic settings that have an effect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TopicConfig {
    pub max_message_bytes: usize,
    pub max_decompressed_record_bytes: usize,
    /// `None` keeps the producer's.
    pub compression: Option<Compression>,
    pub cleanup: Cleanup,
    pub tiering: Option<TierRules>,
    pub timestamp_type: TimestampType,
    pub min_insync_replicas: usize,
    /// `cleanup.policy` has `compact`, which needs a key in every record.
    pub keys_required: bool,
    /// `cleanup.policy` is not `compact` alone, so records may be deleted by offset.
    pub may_delete: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
}

impl<'a> Layers<'a> {
    pub fn for_topic(self, overrides: &'a Overrides) -> TopicConfig {
        let value = |name| self.of_topic(name, overrides);
        let policy = value("cleanup.policy");
        let limit = |name| {
            Some(typed::<i64>(&value(name))).filter(|&n| n >= 0 && policy.contains("delete"))
        };
        let at_level = |codec, name| Compression {
            codec,
            level: typed(&value(name)),
        };
        let tiering = self.tier_rules(overrides);
        // A tiered topic may come to inherit the policy.
        let is_compacted = policy.contains("compact") && tiering.is_none();
        TopicConfig {
            tiering,
            max_message_bytes: typed(&value("max.message.bytes")),
            max_decompressed_record_bytes: typed(&value("max.decompressed.message.bytes")),
            compression: match &*value("compression.type") {
                "uncompressed" => Some(Codec::None.into()),
                "gzip" => Some(at_level(Codec::Gzip, "compression.gzip.level")),
                "snappy" => Some(Codec::Snappy.into()),
                "lz4" => Some(at_level(Codec::Lz4, "compression.lz4.level")),
                "zstd" => Some(at_level(Codec::Zstd, "compression.zstd.level")),
                _ => None,
            },
            cleanup: Cleanup {
                segment_bytes: typed(&value("segment.bytes")),
                segment_ms: typed(&value("segment.ms")),
                segment_jitter_ms: typed(&value("segment.jitter.ms")),
                retention_ms: limit("retention.ms"),
                retention_bytes: limit("retention.bytes").map(i64::unsigned_abs),
                compaction: is_compacted.then(|| Compaction {
                    min_lag_ms: typed(&value("min.compaction.lag.ms")),
                    max_lag_ms: typed(&value("max.compaction.lag.ms")),
                    min_dirty_ratio: typed(&value("min.cleanable.dirty.ratio")),
                    tombstone_ms: typed(&value("delete.retention.ms")),
                }),
            },
            timestamp_type: match &*value("message.timestamp.type") {
                "LogAppendTime" => TimestampType::LogAppendTime,
                _ => TimestampType::CreateTime,
            },
            min_insync_replicas: typed(&value("min.insync.replicas")),
            keys_required: is_compacted,
            may_delete: policy != "compact" || !is_compacted,
            timestamp_before_max_ms: typed(&value("message.timestamp.before.max.ms")),
            timestamp_after_max_ms: typed(&value("message.timestamp.after.max.ms")),
        }
    }
}
