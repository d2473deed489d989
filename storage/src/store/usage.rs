//! How hard a store's journal and caches are working, for those who watch a node.

use millrace_proto::{Instant, Timings};

use super::Store;
use crate::disk::Disk;

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub journal: JournalUsage,
    /// Of the entries that stay in memory after a flush.
    pub tail_cache: CacheUsage,
    /// Of what was read from segments.
    pub read_cache: CacheUsage,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct JournalUsage {
    pub writes: Timings,
    pub written_bytes: u64,
    /// How often a write found no file free.
    pub stalls: u64,
    /// The part of its files that wait for a checkpoint.
    pub full_ratio: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CacheUsage {
    pub bytes: usize,
    pub lookups: Lookups,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Lookups {
    pub hits: u64,
    pub misses: u64,
}

impl Lookups {
    pub(super) fn count(&mut self, is_hit: bool) {
        self.hits += u64::from(is_hit);
        self.misses += u64::from(!is_hit);
    }
}

impl<D: Disk> Store<D> {
    /// Gives the clock by which the journal's writes are timed.
    pub fn time_writes_by(&self, clock: impl Fn() -> Instant + 'static) {
        *self.0.journal.clock.borrow_mut() = Box::new(clock);
    }

    pub fn usage(&self) -> Usage {
        Usage {
            journal: self.0.journal.usage(),
            tail_cache: self.0.state.borrow().tail_cache.usage(),
            read_cache: self.0.chunks.borrow().usage(),
        }
    }
}
