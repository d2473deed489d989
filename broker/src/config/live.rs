//! The typed broker settings that are read again whenever a client changes one.

use std::time::Duration;

use millrace_shard::replicas::Upkeep;

use super::{ConnectionLimits, Layers, typed};

/// A slower follower would time out on a single read.
const MIN_CATCH_UP_BYTES_PER_SECOND: u64 = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct LiveConfig {
    pub connections: ConnectionLimits,
    /// For each shard.
    pub catch_up_bytes_per_second: u64,
    /// For each shard.
    pub upkeep: Upkeep,
    /// For each consumer group.
    pub assignment_interval: Duration,
}

impl Layers<'_> {
    pub fn live(self) -> LiveConfig {
        let (shards, memory) = (self.config.shards, self.config.memory);
        let number = |name| typed::<u64>(&self.of_broker(name));
        let duration = |name| Duration::from_millis(number(name));
        let catch_up_rate = number("leader.replication.throttled.rate");
        let cleaner_rate: f64 = typed(&self.of_broker("log.cleaner.io.max.bytes.per.second"));
        let map_bytes = number("log.cleaner.dedupe.buffer.size").min(memory.total_bytes / 16);
        LiveConfig {
            connections: self.connection_limits(),
            catch_up_bytes_per_second: catch_up_rate.max(MIN_CATCH_UP_BYTES_PER_SECOND)
                / shards as u64,
            upkeep: Upkeep {
                retention_check: duration("log.retention.check.interval.ms"),
                tier_interval: duration("remote.log.manager.task.interval.ms"),
                cleaner_enabled: typed(&self.of_broker("log.cleaner.enable")),
                cleaner_backoff: duration("log.cleaner.backoff.ms"),
                cleaner_bytes_per_second: cleaner_rate / shards as f64,
                cleaner_map_bytes: map_bytes as usize / shards,
                producer_expiry: duration("producer.id.expiration.ms"),
                producer_check: duration("producer.id.expiration.check.interval.ms"),
                producer_quiet: duration("producer.id.eviction.ms"),
            },
            assignment_interval: duration("group.consumer.assignment.interval.ms"),
        }
    }
}
