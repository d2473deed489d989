//! One shard's open storage.
//!
//! Its methods change logs in memory and return at once. Its tasks do the I/O, and the owner learns
//! through tokens when an append is durable. After any failed write the store does nothing more,
//! unless the disk was only full.

mod append;
mod cache;
mod checkpointer;
mod chunks;
mod compact;
mod flush;
mod open;
mod read;
mod remove;
mod retention;
mod trim;
mod usage;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;
use std::rc::Rc;

use futures::channel::mpsc::UnboundedSender;
use futures::future::LocalBoxFuture;
use millrace_proto::{IdMap, LogIndex, PartitionId, Timestamp};

pub use self::append::Append;
use self::cache::TailCache;
pub use self::cache::Weighted;
use self::chunks::{Chunks, Load, SegmentRef};
pub use self::compact::{Compaction, Need, Pace, Pass};
pub use self::open::Task;
pub use self::read::ReadLimit;
use self::remove::Garbage;
pub use self::retention::Stretch;
pub use self::usage::{CacheUsage, JournalUsage, Lookups, Usage};
use crate::disk::Disk;
use crate::error::{Result, StorageError};
use crate::journal::Journal;
use crate::log::{Applied, Log};
use crate::pause::Pauses;
use crate::signal::Signal;
use crate::space::Space;
use crate::{Layout, Limits, Rolling};

/// Kafka's default for `segment.bytes`, which holds until the owner sets another.
const DEFAULT_SEGMENT_BYTES: u64 = 1 << 30;

pub struct Store<D: Disk>(Rc<Inner<D>>);

impl<D: Disk> Clone for Store<D> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// What a store has done since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub checkpoints: u64,
    pub journal_files_reused: u64,
    pub direct_writes: u64,
    pub flushes: u64,
    pub segments_created: u64,
    pub chunks_read: u64,
    pub indexes_rebuilt: u64,
    pub trims: u64,
    pub resets: u64,
    pub compactions: u64,
    pub gaps_appended: u64,
    pub tombstones_dropped: u64,
    pub damaged_logs_dropped: u64,
}

/// Gives a replica's state, if it has applied more than up to the given index.
type AppliedSource = Box<dyn Fn(PartitionId, LogIndex) -> Option<Applied>>;

struct Inner<D: Disk> {
    disk: D,
    layout: Layout,
    shard_dir: PathBuf,
    limits: Limits,
    journal: Journal<D>,
    state: RefCell<State>,
    files: RefCell<Weighted<SegmentRef, Rc<D::File>>>,
    chunks: RefCell<Chunks>,
    applied_source: RefCell<Option<AppliedSource>>,
    wall_clock: RefCell<Box<dyn Fn() -> Timestamp>>,
    pauses: Pauses,
    queues: Queues,
    space: Space,
    /// Raised when the store is sealed or fails.
    ended: Signal,
    /// Raised when something that kept a segment write from starting has passed.
    unblocked: Signal,
}

/// Work for the tasks. A log is in each write queue once at most, and a chunk is loaded once.
struct Queues {
    direct: UnboundedSender<PartitionId>,
    flush: UnboundedSender<PartitionId>,
    garbage: UnboundedSender<Garbage>,
    loads: UnboundedSender<Load>,
}

#[derive(Default)]
struct State {
    logs: IdMap<PartitionId, Box<Slot>>,
    incarnations: u64,
    /// Tokens in the journal, each with the record that must be durable first.
    tokens: VecDeque<(u64, PartitionId, u64)>,
    /// Partitions with a segment write in flight. It outlives the log if that is removed.
    writing: BTreeSet<PartitionId>,
    /// The partition in whose directory compaction is writing just now.
    rewriting: Option<PartitionId>,
    /// Partitions whose directory is yet to be removed, and how many times.
    removing: BTreeMap<PartitionId, usize>,
    /// Logs in which a read has met damage.
    damaged: BTreeSet<PartitionId>,
    tail_cache: TailCache,
    direct_bytes_since_checkpoint: usize,
    phase: Phase,
    stats: Stats,
}

#[derive(Clone, Debug, Default)]
enum Phase {
    #[default]
    Open,
    Closing,
    Sealed,
    Failed(StorageError),
}

/// A log, and the work under way on it.
struct Slot {
    log: Log,
    /// Tells it from an earlier log of the same partition.
    incarnation: u64,
    /// Counts truncations, each of which makes a segment write in flight useless.
    cuts: u64,
    rolling: Rolling,
    /// Whether a direct write is queued or in flight. Until it ends, no entry is journalled.
    direct: bool,
    flush_queued: bool,
    /// The entries up to this one are flushed however few they are.
    flush_to: LogIndex,
    /// Tokens whose entries, up to the given one, have not all reached the journal.
    waiting: VecDeque<(u64, LogIndex)>,
    /// The tail's entries up to this one count as cache.
    cached: LogIndex,
}

impl State {
    fn insert(&mut self, log: Log) {
        self.incarnations += 1;
        let slot = Slot {
            incarnation: self.incarnations,
            cuts: 0,
            rolling: Rolling::by_size(DEFAULT_SEGMENT_BYTES),
            flush_to: LogIndex(0),
            direct: false,
            flush_queued: false,
            waiting: VecDeque::new(),
            cached: log.before_tail(),
            log,
        };
        let replaced = self.logs.insert(slot.log.id, Box::new(slot));
        assert!(replaced.is_none(), "a partition has one log");
    }

    fn slot(&self, id: PartitionId) -> Result<&Slot> {
        let slot = self.logs.get(&id).ok_or(StorageError::NoLog(id))?;
        Ok(slot)
    }

    /// Whether a segment write to the partition must wait.
    fn is_blocked(&self, id: PartitionId) -> bool {
        self.writing.contains(&id) || self.removing.contains_key(&id)
    }

    fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }
}

/// Sends work to a task. A task is gone only when the store has failed or its shard is ending.
fn enqueue<T>(queue: &UnboundedSender<T>, work: T) {
    queue.unbounded_send(work).ok();
}

impl<D: Disk> Store<D> {
    /// The partitions that have a log here, in order.
    pub fn ids(&self) -> Vec<PartitionId> {
        let mut ids: Vec<_> = self.0.state.borrow().logs.keys().copied().collect();
        ids.sort_unstable();
        ids
    }

    /// Looks at a log. `look` must not call the store.
    pub fn with_log<T>(&self, id: PartitionId, look: impl FnOnce(&Log) -> T) -> Option<T> {
        let state = self.0.state.borrow();
        state.logs.get(&id).map(|slot| look(&slot.log))
    }

    /// Sets when the log starts a new segment. It is not stored.
    pub fn set_rolling(&self, id: PartitionId, mut rolling: Rolling) {
        rolling.bytes = rolling.bytes.min(self.0.limits.max_segment_bytes);
        if let Some(slot) = self.0.state.borrow_mut().logs.get_mut(&id) {
            slot.rolling = rolling;
        }
    }

    /// Gives the clock by which segments age. It must come before the store's tasks first run.
    pub fn tell_time_by(&self, wall_clock: impl Fn() -> Timestamp + 'static) {
        *self.0.wall_clock.borrow_mut() = Box::new(wall_clock);
    }

    /// Says how flushes, checkpoints and removal give way: by a short pause if clients are writing.
    pub fn give_way_by(&self, pause: impl Fn() -> Option<LocalBoxFuture<'static, ()>> + 'static) {
        self.0.pauses.come_from(Box::new(pause));
    }

    fn now(&self) -> Timestamp {
        self.0.wall_clock.borrow()()
    }

    /// Says where checkpoints get each replica's state, given the index of the state that they
    /// have. It may not be beyond what was reported durable and committed, or call the store.
    pub fn checkpoint_from(
        &self,
        source: impl Fn(PartitionId, LogIndex) -> Option<Applied> + 'static,
    ) {
        *self.0.applied_source.borrow_mut() = Some(Box::new(source));
    }

    pub fn stats(&self) -> Stats {
        Stats {
            journal_files_reused: self.0.journal.files.reused(),
            ..self.0.state.borrow().stats
        }
    }

    /// The logs in which a read has met damage.
    pub fn damaged(&self) -> Vec<PartitionId> {
        self.0.state.borrow().damaged.iter().copied().collect()
    }

    /// Whether a write waits for space on the disk.
    pub fn is_out_of_space(&self) -> bool {
        self.0.space.is_short()
    }

    /// Lets the writes that wait for space try again. The owner calls it now and then.
    pub fn retry_writes(&self) {
        self.0.space.retry();
    }

    /// The journal's newest durable record, if a later one is waiting.
    pub fn writing_after(&self) -> Option<u64> {
        let journal = &self.0.journal;
        (journal.durable() < journal.recorded()).then(|| journal.durable())
    }

    /// Waits for a write to fail.
    pub async fn failed(&self) -> StorageError {
        let failure = || match &self.0.state.borrow().phase {
            Phase::Failed(error) => Some(error.clone()),
            _ => None,
        };
        self.0.ended.until(failure).await
    }

    /// Writes a last checkpoint, after which recovery needs no journal. From the first poll on,
    /// no token is reported and nothing may be changed.
    pub async fn seal(&self) -> Result<()> {
        if self.0.state.borrow().is_open() {
            self.0.state.borrow_mut().phase = Phase::Closing;
            self.0.space.give_up();
            self.0.journal.files.changed.raise();
            self.0.unblocked.raise();
        }
        let outcome = || match &self.0.state.borrow().phase {
            Phase::Sealed => Some(Ok(())),
            Phase::Failed(error) => Some(Err(error.clone())),
            Phase::Open | Phase::Closing => None,
        };
        self.0.ended.until(outcome).await
    }
}
