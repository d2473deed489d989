//! Keeps the leader's state level with the committed log, which a mirror may write too.

use std::future::ready;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::oneshot;
use millrace_proto::batch::{AbortFilter, BatchError, Placed};
use millrace_proto::{LeaderEpoch, Offset, PartitionId};
use millrace_shard::env::{Env, Lane};
use millrace_shard::replicas::{Fetched, PartitionError, Position, Reach, ReadLimit};

use super::state::State;
use super::threads::briefly;
use super::{leader, topic};
use crate::Broker;
use crate::metadata::SCHEMAS_TOPIC;

/// Between looks at the log when no request comes. It is far less than a tombstone lasts.
const PERIOD: Duration = Duration::from_secs(1);
/// About a millisecond's work.
const READ_LIMIT: ReadLimit = ReadLimit {
    max_bytes: 64 << 10,
    at_least_one: true,
};
/// A log is loaded up to this many times the registry's memory, so that schemas can be deleted.
const OVERDRAFT: usize = 2;

/// The state as of an offset, in one leader epoch.
#[derive(Clone)]
pub(super) struct View {
    pub id: PartitionId,
    pub epoch: LeaderEpoch,
    log_start: Offset,
    pub next: Offset,
    pub state: Arc<State>,
    /// The log was not read to its end, and the state means nothing.
    pub is_too_large: bool,
}

/// Loads the state when this node starts to lead, and frees it when that ends.
pub(super) async fn keep_up<E: Env>(home: Rc<Broker<E>>) {
    let env = &home.env;
    loop {
        let is_here = |id: &PartitionId| {
            (home.metadata.leader(*id)).is_some_and(|leader| leader.node == home.config.node_id)
        };
        let led = topic::find(&home).ok().flatten().filter(is_here);
        match led {
            Some(id) => {
                let view = catch_up(&home, id).await;
                // Without `--registry`, the topic may be some other registry's.
                if view.is_ok_and(|view| view.state.needs_repair())
                    && home.config.registry.is_some()
                {
                    leader::repair(&home, id).await;
                }
            }
            None => {
                let _turn = home.registry.follow_turn.acquire(1).await;
                home.registry.held.set(None);
                discard(home.registry.view.take());
            }
        }
        env.sleep_until(env.now().next_round(PERIOD)).await;
    }
}

/// Freeing a state may take milliseconds.
fn discard(view: Option<View>) {
    if let Some(view) = view {
        drop(briefly(move || drop(view)));
    }
}

pub(super) async fn position<E: Env>(
    home: &Broker<E>,
    id: PartitionId,
) -> Result<Position, PartitionError> {
    let ask = move |owner: &Rc<Broker<E>>| ready(owner.replicas.position(id, None));
    home.mesh.call(id.shard(home.mesh.count()), ask).await
}

/// A view with all that had committed at the call. A load goes on if the future is dropped.
pub(super) async fn catch_up<E: Env>(
    home: &Rc<Broker<E>>,
    id: PartitionId,
) -> Result<View, PartitionError> {
    let turn = home.registry.follow_turn.acquire(1).await;
    let (this, (sender, outcome)) = (home.clone(), oneshot::channel());
    home.env.spawn(Lane::Background, async move {
        let view = advance(&this, id).await;
        let registry = &this.registry;
        let held = |view: &View| view.state.held(view.log_start > Offset(0));
        registry.held.set(view.as_ref().ok().map(held));
        discard(registry.view.replace(view.clone().ok()));
        _ = sender.send(view);
        drop(turn);
    });
    outcome.await.unwrap_or(Err(PartitionError::NotLeader))
}

async fn advance<E: Env>(home: &Broker<E>, id: PartitionId) -> Result<View, PartitionError> {
    let position = position(home, id).await?;
    let (epoch, log_start, end) = (position.epoch, position.log_start, position.last_stable);
    let mut view = match home.registry.view.take() {
        Some(view) if (view.id, view.epoch, view.log_start) == (id, epoch, log_start) => view,
        old => {
            let state = briefly(move || {
                let old = old.filter(|old| old.id == id);
                old.map(|old| old.state.successor()).unwrap_or_default()
            });
            if log_start > Offset(0) {
                tracing::warn!(%log_start, "records at the start of {SCHEMAS_TOPIC} have been deleted, so the registry may have lost schemas");
            }
            View {
                id,
                epoch,
                log_start,
                next: log_start,
                state: Arc::new(state.await),
                is_too_large: false,
            }
        }
    };
    let max_bytes = OVERDRAFT * home.config.memory.registry_bytes();
    while view.next < end && !view.is_too_large {
        let (from, lists_aborts) = (view.next, true);
        let fetched = home.mesh.call(id.shard(home.mesh.count()), move |owner| {
            let replicas = owner.replicas.clone();
            async move { (replicas.fetch(id, from, Reach { end, lists_aborts }, READ_LIMIT)).await }
        });
        let fetched = fetched.await?;
        view.next = (fetched.batches.last().ok_or(PartitionError::Storage)?).next_offset();
        view = briefly(move || view.replay(&fetched, max_bytes).map(|()| view)).await?;
    }
    Ok(view)
}

impl View {
    fn replay(&mut self, fetched: &Fetched, max_bytes: usize) -> Result<(), PartitionError> {
        let starts = fetched.aborted.iter().map(|it| (it.first, it.producer));
        let mut aborted = AbortFilter::from_iter(starts);
        for placed in &fetched.batches {
            let batch = &placed.batch;
            let last = placed.offset + i64::from(batch.last_offset_delta());
            let producer = batch.producer_id().filter(|_| batch.is_transactional());
            let is_aborted =
                producer.is_some_and(|it| aborted.covers(it, last, batch.is_control()));
            if !is_aborted && !batch.is_control() && !self.is_too_large {
                self.replay_batch(placed, max_bytes).map_err(|error| {
                    tracing::error!(offset = %placed.offset, "cannot read a batch of {SCHEMAS_TOPIC}: {error}");
                    PartitionError::Storage
                })?;
            }
        }
        Ok(())
    }

    fn replay_batch(&mut self, placed: &Placed, max_bytes: usize) -> Result<(), BatchError> {
        for record in placed.batch.records_with_headers(0)? {
            let record = record?;
            // It copies the state only while a request still reads the last one.
            let state = Arc::make_mut(&mut self.state);
            let key = record.key.as_deref().unwrap_or_default();
            if let Err(reason) = state.replay(key, record.value.as_deref()) {
                let offset = placed.offset + i64::from(record.offset_delta);
                tracing::warn!(%offset, ?reason, "the registry passes over a record of {SCHEMAS_TOPIC}");
            }
            if state.bytes > max_bytes {
                tracing::error!(
                    "{SCHEMAS_TOPIC} is too large for the registry, which answers nothing until this node has more --memory"
                );
                let bytes = state.bytes;
                *state = State::default();
                (state.bytes, self.is_too_large) = (bytes, true);
                break;
            }
        }
        Ok(())
    }
}
