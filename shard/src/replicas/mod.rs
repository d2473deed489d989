//! The partition replicas that one shard owns, joined to its store.
//!
//! Calls change a replica in memory and mark it. One driver task then steps every marked replica,
//! so that all that arrived in one turn of the executor shares a journal write.

mod driver;
mod lifecycle;
mod producers;
mod query;
mod replica;
mod state;
mod watch;

use std::cell::RefCell;
use std::rc::Rc;
use std::task::Waker;

use futures::FutureExt;
use futures::channel::oneshot;
use millrace_proto::batch::Batch;
use millrace_proto::{IdMap, Offset, PartitionId, Timestamp};
pub use millrace_storage::ReadLimit;
use millrace_storage::Store;

pub use self::lifecycle::ReplicaSpec;
pub use self::query::{Found, Position};
use self::replica::{Answers, Replica};
pub use self::watch::{WatchGuard, Watcher};
use crate::env::Env;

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
    #[error("the partition's files cannot be read; the broker's log says which")]
    Storage,
}

#[derive(Clone, Debug)]
pub struct Append {
    /// It must have been validated.
    pub batch: Batch,
    /// Whether the batch keeps a much larger buffer alive, and so has to be copied.
    pub shares_buffer: bool,
}

/// For a resend, this describes the batch that was stored first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub offset: Offset,
    /// The batch's greatest.
    pub timestamp: Timestamp,
    pub log_start: Offset,
}

pub struct Replicas<E: Env> {
    env: E,
    store: Store<E::Disk>,
    table: Rc<RefCell<Table>>,
}

impl<E: Env> Clone for Replicas<E> {
    fn clone(&self) -> Self {
        Self {
            env: self.env.clone(),
            store: self.store.clone(),
            table: self.table.clone(),
        }
    }
}

type Waiter = oneshot::Sender<Result<Appended, PartitionError>>;

#[derive(Default)]
struct Table {
    /// `None` for a replica whose log could not be read back. It serves nothing.
    slots: IdMap<PartitionId, Option<Box<Slot>>>,
    /// The replicas that the driver has to step, each once.
    marked: Vec<PartitionId>,
    driver: Option<Waker>,
    watches_made: u64,
    closed: bool,
}

struct Slot {
    replica: Replica<Waiter>,
    marked: bool,
    watchers: Vec<(u64, Rc<dyn Watcher>)>,
    /// Those who wait for it to serve. Dropping one wakes it.
    awaiting_service: Vec<oneshot::Sender<()>>,
}

impl Table {
    fn slot(&mut self, id: PartitionId) -> Result<&mut Slot, PartitionError> {
        if self.closed {
            return Err(PartitionError::NotLeader);
        }
        let slot = self.slots.get_mut(&id).ok_or(PartitionError::Unknown)?;
        slot.as_deref_mut().ok_or(PartitionError::Storage)
    }

    fn mark(&mut self, id: PartitionId) {
        if (self.slot(id)).is_ok_and(|slot| !std::mem::replace(&mut slot.marked, true)) {
            self.marked.push(id);
            self.driver.take().into_iter().for_each(Waker::wake);
        }
    }
}

/// A waiter that has gone needs no answer.
fn deliver(answers: &mut Answers<Waiter>) {
    for (waiter, answer) in answers.drain(..) {
        waiter.send(answer).ok();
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
        let (waiter, answer) = oneshot::channel();
        let mut answers = Vec::new();
        let mut table = self.table.borrow_mut();
        match table.slot(id) {
            Ok(slot) => slot.replica.handle_append(append, waiter, &mut answers),
            Err(error) => answers.push((waiter, Err(error))),
        }
        table.mark(id);
        deliver(&mut answers);
        answer.map(|answer| answer.unwrap_or(Err(PartitionError::NotLeader)))
    }
}
