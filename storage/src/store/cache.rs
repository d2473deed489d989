//! What stays in memory only while there is room.

use std::collections::VecDeque;
use std::hash::Hash;

use lru::LruCache;
use millrace_proto::{LogIndex, PartitionId};
use rustc_hash::FxBuildHasher;

use super::{CacheUsage, Lookups, Slot, State};
use crate::frame::Stored;

/// Bounds the runs, which outlive their entries when those are trimmed or compacted.
const BYTES_PER_RUN: usize = 1024;

/// The entries that are flushed and committed, and still in their logs' tails. They go in the order
/// in which they came, across all logs: readers at the tail want the newest, and reads from
/// segments have a cache of their own.
#[derive(Default)]
pub(super) struct TailCache {
    /// A log, its incarnation, and the last entry of a run.
    runs: VecDeque<(PartitionId, u64, LogIndex)>,
    bytes: usize,
    pub lookups: Lookups,
}

impl TailCache {
    pub fn usage(&self) -> CacheUsage {
        CacheUsage {
            bytes: self.bytes,
            lookups: self.lookups,
        }
    }

    /// Stops counting the log's entries up to `through`, which are about to be dropped.
    pub fn forget(&mut self, slot: &Slot, through: LogIndex) {
        let cached = (slot.log).between(slot.log.before_tail(), slot.cached.min(through));
        self.bytes -= cached.map(Stored::memory_bytes).sum::<usize>();
    }
}

impl State {
    /// Counts as cache what the log no longer needs in memory, and makes room for that.
    pub(super) fn cache_settled(&mut self, id: PartitionId, limit_bytes: usize) {
        let cache = &mut self.tail_cache;
        let slot = self.logs.get_mut(&id).expect("the log exists");
        let settled = slot.log.flushed().min(slot.log.commit);
        if settled <= slot.cached {
            return;
        }
        let run = slot.log.between(slot.cached, settled);
        cache.bytes += run.map(Stored::memory_bytes).sum::<usize>();
        cache.runs.push_back((id, slot.incarnation, settled));
        slot.cached = settled;

        while let Some(&(id, incarnation, through)) = cache.runs.front() {
            if let Some(slot) = (self.logs.get_mut(&id)).filter(|s| s.incarnation == incarnation) {
                if cache.bytes <= limit_bytes && cache.runs.len() <= limit_bytes / BYTES_PER_RUN {
                    break;
                }
                cache.bytes -= slot.log.evict(through);
            }
            cache.runs.pop_front();
        }
    }
}

/// Keeps the most recently used values up to a total weight, and always the newest.
pub struct Weighted<K, V> {
    values: LruCache<K, (V, usize), FxBuildHasher>,
    weight: usize,
    limit: usize,
}

impl<K: Hash + Eq + Copy, V: Clone> Weighted<K, V> {
    pub fn new(limit: usize) -> Self {
        Self {
            values: LruCache::unbounded_with_hasher(FxBuildHasher),
            weight: 0,
            limit,
        }
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn contains(&self, key: &K) -> bool {
        self.values.contains(key)
    }

    pub fn get(&mut self, key: &K) -> Option<V> {
        self.values.get(key).map(|(value, _)| value.clone())
    }

    pub fn insert(&mut self, key: K, value: V, weight: usize) {
        self.remove(&key);
        while self.weight + weight > self.limit
            && let Some((_, (_, evicted))) = self.values.pop_lru()
        {
            self.weight -= evicted;
        }
        self.weight += weight;
        self.values.put(key, (value, weight));
    }

    pub fn remove(&mut self, key: &K) {
        if let Some((_, weight)) = self.values.pop(key) {
            self.weight -= weight;
        }
    }

    pub fn remove_where(&mut self, unwanted: impl Fn(&K) -> bool) {
        let keys = self.values.iter().map(|(key, _)| *key);
        for key in keys.filter(unwanted).collect::<Vec<_>>() {
            self.remove(&key);
        }
    }
}
