//! What a node needs of its machine, in the figures by which it refuses to start or to write.

use std::time::Duration;

use millrace_shard::env::real::{self, LaunchError, MEMLOCK_BYTES_PER_SHARD};
use millrace_shard::replicas::STALL;

use super::{data_dir, machine};
use crate::cluster::RESERVED_BYTES;
use crate::config::{Config, Descriptors, NO_OVERRIDES};

#[derive(Clone, Copy, Debug)]
pub struct Needs {
    pub memlock_bytes: u64,
    /// The process's limit, and the least with which a node starts.
    pub open_files: usize,
    pub min_open_files: usize,
    /// How many clients that limit has room for, and how many the memory has.
    pub connections: usize,
    pub connections_by_memory: usize,
    /// With less space free, clients' writes are refused.
    pub reserved_bytes: u64,
    /// What the journals and the spare file grow to, whatever the topics keep.
    pub working_bytes: u64,
    /// The size of a segment, unless its topic has another.
    pub segment_bytes: u64,
    /// A journal write that takes this long makes the node give up its partitions.
    pub stall: Duration,
}

impl Needs {
    /// Raises this process's limit on open files, as a node does.
    pub fn of(config: &Config) -> Self {
        machine::raise_open_file_limit();
        let (shards, descriptors) = (config.shards, Descriptors::of_process(config.shards));
        let journal_bytes = config.storage.journal_files * config.storage.journal_file_bytes;
        Self {
            memlock_bytes: MEMLOCK_BYTES_PER_SHARD * shards as u64,
            open_files: descriptors.limit,
            min_open_files: Descriptors::needed(shards),
            connections: descriptors.connections,
            connections_by_memory: config.memory.max_connections(),
            reserved_bytes: RESERVED_BYTES,
            working_bytes: (journal_bytes * shards) as u64 + data_dir::SPARE_BYTES,
            segment_bytes: config
                .at_start()
                .for_topic(&NO_OVERRIDES)
                .cleanup
                .segment_bytes,
            stall: STALL,
        }
    }
}

/// Starts this many shards as a node does, with no work. Their threads end with the process.
pub fn try_shards(count: usize) -> Result<(), LaunchError> {
    let ends = real::launch(vec![(); count], Duration::ZERO, |_, ()| async {})?;
    ends.iter().take(count).for_each(drop);
    Ok(())
}
