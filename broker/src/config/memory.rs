//! How many shards a node runs, and how they divide its memory.

use super::ConfigError;

const MIB: u64 = 1 << 20;
/// Below this, a shard cannot hold its journal buffers and a few full-sized batches.
const MIN_SHARD_BYTES: u64 = 64 * MIB;
/// More than this only makes the cache longer, which the operator should choose.
const MAX_DEFAULT_SHARD_BYTES: u64 = 1024 * MIB;
/// More than any machine has cores. Each shard costs a thread, a ring and a journal.
const MAX_SHARDS: usize = 1024;
/// An idle replica's state comes out of the slack, which this leaves 8 KiB for each.
const BYTES_PER_PARTITION: u64 = 32 << 10;
/// A connection takes a few KiB whatever the budgets say, and more with TLS.
const BYTES_PER_CONNECTION: u64 = 32 << 10;

/// What the process may use.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub cores: usize,
    /// The lesser of the machine's memory and the cgroup's limit.
    pub memory_bytes: u64,
}

/// The memory budgets. A quarter is left as slack, for replicas, groups and the allocator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    /// For the whole node.
    pub total_bytes: u64,
    /// For each shard's requests and replies.
    pub request_bytes: usize,
    /// For each shard's journal tails and caches.
    pub storage_bytes: usize,
}

impl Memory {
    /// The most partitions that the node creates, in all topics together.
    pub fn max_partitions(&self) -> usize {
        (self.total_bytes / BYTES_PER_PARTITION) as usize
    }

    /// A sixteenth of a shard's memory. Each kind of state that clients leave behind has that much.
    pub fn state_bytes(&self) -> usize {
        self.request_bytes / 4
    }

    /// A sixteenth of the node's memory, as one shard holds all the schemas.
    pub fn registry_bytes(&self) -> usize {
        (self.total_bytes / 16) as usize
    }

    pub fn max_connections(&self) -> usize {
        (self.total_bytes / BYTES_PER_CONNECTION) as usize
    }
}

pub(super) fn parse_shards(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok();
    count
        .filter(|count| (1..=MAX_SHARDS).contains(count))
        .ok_or_else(|| format!("it must be a whole number from 1 to {MAX_SHARDS}"))
}

pub(super) fn parse_size(text: &str) -> Result<u64, String> {
    // As in Docker and the JVM, 512M is 512 MiB.
    let parser = parse_size::Config::new().with_binary();
    parser
        .parse_size(text.trim())
        .map_err(|_| "it must be a size, such as 512MiB or 2GiB".to_owned())
}

/// The shard count and the budgets, with a default for whichever was not given.
pub(super) fn divide(
    shards: Option<usize>,
    total_bytes: Option<u64>,
    machine: Machine,
) -> Result<(usize, Memory), ConfigError> {
    let usable_bytes = total_bytes.unwrap_or(machine.memory_bytes / 2);
    let shards_that_fit = (usable_bytes / MIN_SHARD_BYTES).clamp(1, MAX_SHARDS as u64) as usize;
    let shards = shards.unwrap_or(machine.cores.min(shards_that_fit));
    let min_bytes = MIN_SHARD_BYTES * shards as u64;
    let total_bytes = total_bytes
        .unwrap_or(usable_bytes.clamp(min_bytes, MAX_DEFAULT_SHARD_BYTES * shards as u64));
    if total_bytes < min_bytes {
        return Err(ConfigError::Conflict(format!(
            "{}MiB of memory is too little, as each shard needs {}MiB: give --memory {}MiB or more{}",
            total_bytes / MIB,
            MIN_SHARD_BYTES / MIB,
            min_bytes / MIB,
            if shards > 1 {
                ", or fewer --shards"
            } else {
                ""
            },
        )));
    }
    let shard_bytes = (total_bytes / shards as u64) as usize;
    let memory = Memory {
        total_bytes,
        request_bytes: shard_bytes / 4,
        storage_bytes: shard_bytes / 2,
    };
    Ok((shards, memory))
}
