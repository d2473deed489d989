//! A coordinator's log: replaying it from its start, and appending to it in order.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::{Either, LocalBoxFuture, OptionFuture, select};
use millrace_proto::batch::{Batch, BatchError, Placed, Record};
use millrace_proto::{Instant, LeaderEpoch, Offset, PartitionId};
use millrace_shard::env::{Env, timeout};
use millrace_shard::replicas::{Append, Appended, PartitionError, ReadLimit, Terms};
use millrace_shard::sync::Notify;

use super::RecordError;
use crate::Broker;
use crate::metadata::Partition;

/// A shard loads all its partitions at once, 100 at most by default, so each takes little at a time.
const READ_LIMIT: ReadLimit = ReadLimit {
    max_bytes: 256 << 10,
    at_least_one: true,
};

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("the partition cannot be read ({0:?})")]
    Partition(PartitionError),
    #[error("the batch at offset {0} cannot be read: {1}")]
    Batch(Offset, BatchError),
    #[error("the batch at offset {0} cannot be read: {1}")]
    Record(Offset, RecordError),
}

/// What a log's records add up to.
pub trait Replay: Default {
    fn replay_from(&mut self, batch: &Batch, record: Record) -> Result<(), RecordError>;
}

/// Only the coordinator writes to the partition, so its end stands still meanwhile.
pub async fn load<S: Replay, E: Env>(broker: &Broker<E>, id: PartitionId) -> Result<S, LoadError> {
    let replicas = &broker.replicas;
    let position = replicas.position(id, None).map_err(LoadError::Partition)?;
    let mut stored = S::default();
    let mut next = position.log_start;
    while next < position.high_watermark {
        let read = replicas.read(id, next, READ_LIMIT).await;
        for placed in read.map_err(LoadError::Partition)? {
            replay(&broker.env, &mut stored, &placed).await?;
            next = placed.next_offset();
        }
        broker.env.yield_if_needed().await;
    }
    Ok(stored)
}

async fn replay(
    env: &impl Env,
    stored: &mut impl Replay,
    placed: &Placed,
) -> Result<(), LoadError> {
    let bad_batch = |error| LoadError::Batch(placed.offset, error);
    for record in placed.batch.records().map_err(bad_batch)? {
        let replayed = stored.replay_from(&placed.batch, record.map_err(bad_batch)?);
        replayed.map_err(|error| LoadError::Record(placed.offset, error))?;
        env.yield_if_needed().await;
    }
    Ok(())
}

/// The writes of one tenure that have not committed, and what its task waits for.
pub struct Appends {
    pub id: PartitionId,
    pub epoch: LeaderEpoch,
    /// The oldest first.
    pending: RefCell<VecDeque<LocalBoxFuture<'static, Result<(), PartitionError>>>>,
    changed: Notify,
}

pub enum Event {
    /// The oldest write has committed.
    Committed,
    /// The deadline has come, or there may be another to wait for.
    Woken,
}

impl Appends {
    pub fn new(id: PartitionId, epoch: LeaderEpoch) -> Self {
        Self {
            id,
            epoch,
            pending: RefCell::default(),
            changed: Notify::new(),
        }
    }

    fn append<E: Env>(
        &self,
        broker: &Broker<E>,
        batch: Batch,
    ) -> impl Future<Output = Result<Appended, PartitionError>> + use<E> {
        let append = Append {
            batch,
            shares_buffer: false,
            follows_refusal: false,
            terms: Terms::InEpoch(self.epoch),
        };
        broker.replicas.append(self.id, append)
    }

    pub fn propose<E: Env>(&self, broker: &Broker<E>, batch: Batch) {
        let appended = self.append(broker, batch);
        let mut pending = self.pending.borrow_mut();
        pending.push_back(appended.map(|result| result.map(drop)).boxed_local());
        if pending.len() == 1 {
            self.wake();
        }
    }

    /// Succeeds only if no newer coordinator had written anything at the time of the call. It commits
    /// an empty batch to show that, which compaction removes.
    pub fn confirm<E: Env>(&self, broker: &Broker<E>) -> impl Future<Output = bool> + use<E> {
        let is_alone = |p: &Partition| p.replicas.len() == 1 && p.moving.is_none();
        let is_needed = !broker.image().partition(self.id).is_some_and(is_alone);
        let appended =
            is_needed.then(|| self.append(broker, Batch::empty(broker.env.wall_clock())));
        OptionFuture::from(appended).map(|result| result.is_none_or(|result| result.is_ok()))
    }

    /// Ends the wait in [`Self::next`], if there is one.
    pub fn wake(&self) {
        self.changed.notify();
    }

    pub async fn next(
        &self,
        env: &impl Env,
        deadline: Option<Instant>,
    ) -> Result<Event, PartitionError> {
        let event = select(poll_fn(|cx| self.poll_commit(cx)), self.changed.notified());
        let event = match deadline {
            Some(deadline) => timeout(env, deadline, event).await,
            None => Some(event.await),
        };
        match event {
            Some(Either::Left((result, _))) => result.map(|()| Event::Committed),
            Some(Either::Right(_)) | None => Ok(Event::Woken),
        }
    }

    fn poll_commit(&self, cx: &mut Context<'_>) -> Poll<Result<(), PartitionError>> {
        let mut pending = self.pending.borrow_mut();
        let Some(oldest) = pending.front_mut() else {
            return Poll::Pending;
        };
        let result = ready!(oldest.poll_unpin(cx));
        pending.pop_front();
        Poll::Ready(result)
    }
}
