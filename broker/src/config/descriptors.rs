//! How a node divides `ulimit -n` between its clients and its shards.

use rustix::process::{Resource, getrlimit};

/// What a shard gets unless that leaves clients less than a quarter.
const SHARD_DESCRIPTORS: usize = 512;
/// A shard's journal, rings and listeners, and the files and directories of its I/O in flight.
const WORKING_DESCRIPTORS: usize = 128;
const MIN_SEGMENT_FILES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Descriptors {
    pub limit: usize,
    /// For the whole node.
    pub connections: usize,
    /// How many each shard may keep open between uses.
    pub segment_files: usize,
}

impl Descriptors {
    pub fn of_process(shards: usize) -> Self {
        let limit = getrlimit(Resource::Nofile).current;
        Self::divide(limit.map_or(usize::MAX, |limit| limit as usize), shards)
    }

    fn divide(limit: usize, shards: usize) -> Self {
        let connections = limit
            .saturating_sub(SHARD_DESCRIPTORS * shards)
            .max(limit / 4);
        Self {
            limit,
            connections,
            segment_files: ((limit - connections) / shards).saturating_sub(WORKING_DESCRIPTORS),
        }
    }

    /// A limit that is enough for this many shards.
    pub fn needed(shards: usize) -> usize {
        ((WORKING_DESCRIPTORS + MIN_SEGMENT_FILES) * shards * 4).div_ceil(3)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_and_clients_together_stay_within_the_limit() {
        for (limit, shards, connections, segment_files) in [
            (65_536, 8, 61_440, 384),
            (1024, 1, 512, 384),
            (1024, 4, 256, 64),
            (Descriptors::needed(3), 3, 144, 16),
        ] {
            let wanted = Descriptors {
                limit,
                connections,
                segment_files,
            };
            assert_eq!(Descriptors::divide(limit, shards), wanted);
        }
    }
}
