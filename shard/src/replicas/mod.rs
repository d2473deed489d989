//! The partition replicas that one shard owns, joined to its store and its links.
//!
//! Calls change a replica in memory and mark it. One driver task then steps every marked replica,
//! so that all that arrived in one turn of the executor shares a journal write and a send.

mod admissions;
pub mod audit;
mod catch_up;
mod cleaner;
mod driver;
mod expiry;
mod footprint;
mod health;
mod leader;
mod lifecycle;
mod peers;
mod policy;
mod producers;
mod query;
mod reading;
mod replica;
mod state;
mod status;
mod tier;
mod tombstones;
mod traffic;
mod transactions;
mod watch;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::task::Waker;

use futures::FutureExt;
use futures::channel::oneshot;
use millrace_consensus::Peers;
pub use millrace_consensus::{Standing, Wanted};
use millrace_proto::batch::Batch;
use millrace_proto::{IdMap, Instant, LeaderEpoch, NodeId, Offset, PartitionId, Timestamp};
use millrace_storage::Store;
pub use millrace_storage::{Compaction, ReadLimit};
use smallvec::SmallVec;

pub use self::admissions::{Admission, Round, Stamp};
use self::catch_up::CatchUp;
use self::footprint::Footprint;
pub use self::health::{Health, Room, STALL};
pub use self::lifecycle::{ReplicaSpec, Settings};
pub use self::policy::{Cleanup, Upkeep};
pub use self::producers::ActiveProducer;
pub use self::query::{Found, Position};
pub use self::reading::{Fetched, Reach};
use self::replica::{Answers, Replica, Request};
pub use self::status::{ReplicaStatus, ShardStatus};
pub use self::tier::{Basis, Bucket, Counts, Holdings, Origin, TierRules, TierStatus, Tiering};
use self::watch::Watchers;
pub use self::watch::{WatchGuard, Watcher};
use crate::env::{Env, PlantedBug};
use crate::links::Links;
use crate::sync::Notify;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PartitionError {
    #[error("this shard has no such partition")]
    Unknown,
    #[error("this replica is not the partition's leader")]
    NotLeader,
    #[error("the leader has not committed in its term yet")]
    NotReady,
    #[error("the caller's leader epoch is older than the leader's")]
    FencedEpoch,
    #[error("the caller's leader epoch is newer than the leader's")]
    UnknownEpoch,
    #[error("the offset is outside the log")]
    OffsetOutOfRange,
    #[error("the batch's sequence number does not follow the producer's last")]
    OutOfOrderSequence,
    #[error("the producer has written under a newer epoch")]
    StaleProducerEpoch,
    #[error("a newer coordinator has written a marker for the producer")]
    StaleCoordinatorEpoch,
    #[error("the producer has no open transaction in the partition")]
    NoTransaction,
    #[error("the producer has an open transaction, and the batch is not transactional")]
    InTransaction,
    #[error("the partition is at its limit of open or of aborted transactions")]
    TooManyTransactions,
    #[error("the leader has no room for another idempotent producer; it needs more --memory")]
    TooManyProducers,
    #[error("the partition has fewer replicas in sync than min.insync.replicas")]
    TooFewInSync,
    #[error("the batch is committed, but on fewer replicas than min.insync.replicas")]
    TooFewCopies,
    #[error("the leader's disk is full, or too many of its followers' are")]
    DiskFull,
    #[error("the partition's files cannot be read; the broker's log says which")]
    Storage,
    #[error("the remote store does not give those offsets; the broker's log says why")]
    Remote,
}

#[derive(Clone, Debug)]
pub struct Append {
    /// It must have been validated.
    pub batch: Batch,
    /// Whether the batch keeps a much larger buffer alive, and so has to be copied.
    pub shares_buffer: bool,
    /// Whether an earlier batch of its producer was turned away before it got here.
    pub follows_refusal: bool,
    pub terms: Terms,
}

/// On what terms a batch is appended. The broker's own may use the last of the disk's space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Terms {
    /// With `acks_all`, `min.insync.replicas` applies.
    Client { acks_all: bool },
    /// Only while the replica leads in this epoch.
    InEpoch(LeaderEpoch),
    /// Only if it gets this offset.
    At(Offset),
}

impl Terms {
    pub const ACKS_ALL: Self = Self::Client { acks_all: true };
}

/// For a resend, this describes the batch that was stored first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub offset: Offset,
    /// The batch's greatest.
    pub timestamp: Timestamp,
    pub log_start: Offset,
    pub is_resend: bool,
    /// When this replica's write of it ended. None if it had committed before it was sent again.
    pub stored_at: Option<Instant>,
    pub answered_at: Instant,
}

/// What a leader announces. Of two, the one with the greater epoch and version is newer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leadership {
    pub epoch: LeaderEpoch,
    pub version: u32,
    /// The leader first. Empty once it has stopped leading.
    pub in_sync: SmallVec<[NodeId; 4]>,
}

impl Leadership {
    fn ended(epoch: LeaderEpoch) -> Self {
        Self {
            epoch,
            version: u32::MAX,
            in_sync: SmallVec::new(),
        }
    }
}

pub struct Replicas<E: Env> {
    env: E,
    store: Store<E::Disk>,
    table: Rc<RefCell<Table>>,
    shared: Rc<Shared>,
    remote: Rc<tier::Remote<E>>,
}

impl<E: Env> Clone for Replicas<E> {
    fn clone(&self) -> Self {
        Self {
            env: self.env.clone(),
            store: self.store.clone(),
            table: self.table.clone(),
            shared: self.shared.clone(),
            remote: self.remote.clone(),
        }
    }
}

struct Shared {
    settings: Settings,
    upkeep: Cell<Upkeep>,
    links: Links,
    peers: RefCell<Peers>,
    watchers: Rc<Watchers>,
    catch_up: CatchUp,
    traffic: traffic::Traffic,
    disk: health::DiskState,
    /// A replica has woken, or there is news to announce.
    woken: Notify,
    announced: Notify,
}

type Waiter = oneshot::Sender<Result<Appended, PartitionError>>;

#[derive(Default)]
struct Table {
    /// `None` for a replica whose log cannot be trusted. It serves nothing and never votes.
    slots: IdMap<PartitionId, Option<Box<Slot>>>,
    /// The replicas that the driver has to step, each once.
    marked: Vec<PartitionId>,
    driver: Option<Waker>,
    /// The replicas that need ticks.
    awake: BTreeSet<PartitionId>,
    /// The replicas whose placement is yet to be reached.
    moving: BTreeSet<PartitionId>,
    offline: BTreeSet<PartitionId>,
    /// The replicas whose last trim had to spare a segment write.
    half_trimmed: BTreeSet<PartitionId>,
    news: Vec<(PartitionId, Leadership)>,
    /// What followers have taken from their leaders and not written yet.
    unwritten_bytes: usize,
    footprint: Footprint,
    elections: u64,
    closed: bool,
}

struct Slot {
    replica: Replica<Waiter>,
    marked: bool,
    is_awake: bool,
    /// The last epoch in which it led.
    led_in: Option<LeaderEpoch>,
    /// The local start up to which the store has been asked to trim.
    trimmed: Offset,
    /// It keeps everything until its topic's settings are known.
    cleanup: Cleanup,
    tiering: Option<Rc<Tiering>>,
    progress: Option<Box<tier::Progress>>,
    /// What the other replicas have said of their compaction.
    reports: tombstones::Reports,
    /// The high watermark at the last look for idle producers.
    swept: Offset,
    /// Its part of the table's `unwritten_bytes`, by token.
    unwritten: VecDeque<(u64, usize)>,
    /// Its part of the table's.
    footprint: Footprint,
}

impl Table {
    fn slot(&mut self, id: PartitionId) -> Result<&mut Slot, PartitionError> {
        if self.closed {
            return Err(PartitionError::NotLeader);
        }
        let slot = self.slots.get_mut(&id).ok_or(PartitionError::Unknown)?;
        slot.as_deref_mut().ok_or(PartitionError::Storage)
    }

    /// The replica, which the driver will step soon.
    fn change(&mut self, id: PartitionId) -> Result<&mut Replica<Waiter>, PartitionError> {
        if !std::mem::replace(&mut self.slot(id)?.marked, true) {
            self.marked.push(id);
            self.driver.take().into_iter().for_each(Waker::wake);
        }
        Ok(&mut self.slot(id)?.replica)
    }
}

/// A waiter that has gone needs no answer.
fn deliver(answers: &mut Answers<Waiter>, env: &impl Env) {
    if answers.is_empty() {
        return;
    }
    let answered_at = env.now();
    for (waiter, answer) in answers.drain(..) {
        waiter
            .send(answer.map(|a| Appended { answered_at, ..a }))
            .ok();
    }
}

impl<E: Env> Replicas<E> {
    /// Proposes the batch now, so appends keep the order of the calls. The future ends when the
    /// batch has committed, and need not be awaited. After `NotLeader` the batch may yet be there.
    pub fn append(
        &self,
        id: PartitionId,
        append: Append,
    ) -> impl Future<Output = Result<Appended, PartitionError>> + Unpin + use<E> {
        let needs_room = matches!(append.terms, Terms::Client { .. });
        self.request(id, Request::Append(append), needs_room)
    }

    /// Moves the log start up to `offset`, or with none to the high watermark, and gives the new one.
    pub fn trim(
        &self,
        id: PartitionId,
        offset: Option<Offset>,
    ) -> impl Future<Output = Result<Offset, PartitionError>> + Unpin + use<E> {
        let trimmed = self.request(id, Request::Trim(offset), false);
        trimmed.map(|trimmed| Ok(trimmed?.log_start))
    }

    fn request(
        &self,
        id: PartitionId,
        request: Request,
        needs_room: bool,
    ) -> impl Future<Output = Result<Appended, PartitionError>> + Unpin + use<E> {
        let (waiter, answer) = oneshot::channel();
        let mut answers = Vec::new();
        let is_full = |replica: &Replica<Waiter>| {
            self.is_disk_full() || replica.group.lacks_room(&self.shared.peers.borrow())
        };
        let footprint = self.table.borrow().footprint;
        match self.table.borrow_mut().change(id) {
            Ok(replica) if needs_room && replica.group.leading().is_some() && is_full(replica) => {
                replica.refuse(request, waiter, PartitionError::DiskFull, &mut answers);
            }
            Ok(replica) if self.is_one_too_many(footprint, replica, &request) => {
                answers.push((waiter, Err(PartitionError::TooManyProducers)));
            }
            Ok(replica) => {
                if self.env.has_bug(PlantedBug::NoDeduplication) {
                    replica.state.producers = Default::default();
                }
                replica.handle_request(request, waiter, &mut answers);
            }
            Err(error) => answers.push((waiter, Err(error))),
        }
        deliver(&mut answers, &self.env);
        answer.map(|answer| answer.unwrap_or(Err(PartitionError::NotLeader)))
    }
}
