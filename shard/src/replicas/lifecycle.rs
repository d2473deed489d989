//! Replicas coming and going: recovery, creation, removal and shutdown.

use std::rc::Rc;

use futures::StreamExt;
use futures::channel::oneshot;
use millrace_consensus::{Group, Restored};
use millrace_proto::{Entry, LeaderEpoch, PartitionId, ReplicaId, ShardId};
use millrace_storage::{Layout, Limits, Stats, StorageError, Store};

use super::replica::Replica;
use super::state::State;
use super::{PartitionError, Replicas, Slot};
use crate::env::{Env, Lane};

/// Logs that are read back at once during recovery.
const REPLAYS: usize = 4;

/// A replica as the cluster's metadata wants it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplicaSpec {
    pub id: PartitionId,
    pub replica: ReplicaId,
    /// The group's first members.
    pub voters: Vec<ReplicaId>,
    pub segment_bytes: u64,
}

impl<E: Env> Replicas<E> {
    /// Recovers the shard's replicas.
    pub async fn open(
        env: E,
        layout: &Layout,
        shard: ShardId,
        limits: Limits,
    ) -> Result<Self, StorageError> {
        let (store, tasks) = Store::open(&env.disk(), layout, shard, limits, env.random()).await?;
        for task in tasks {
            let lane = if task.urgent {
                Lane::Client
            } else {
                Lane::Background
            };
            env.spawn(lane, task.future);
        }
        let replicas = Self {
            env,
            store,
            table: Rc::default(),
        };
        let table = replicas.table.clone();
        replicas.store.checkpoint_from(move |id, known| {
            let table = table.borrow();
            let state = &table.slots.get(&id)?.as_ref()?.replica.state;
            (state.applied > known).then(|| state.store())
        });

        let ids = futures::stream::iter(replicas.store.ids());
        ids.for_each_concurrent(REPLAYS, |id| replicas.recover(id))
            .await;
        replicas.env.spawn(Lane::Client, replicas.clone().drive());
        Ok(replicas)
    }

    async fn recover(&self, id: PartitionId) {
        match self.replay(id).await {
            Ok((state, unapplied)) => self.start(id, state, unapplied),
            Err(error) => {
                tracing::error!(partition = %id, "the partition is offline: {error}");
                self.table.borrow_mut().slots.insert(id, None);
            }
        }
    }

    /// The state after the entries that are known to be committed, and the entries after those.
    async fn replay(&self, id: PartitionId) -> Result<(State, Vec<Entry>), StorageError> {
        let stored = (self.store).with_log(id, |log| (State::load(&log.applied), log.commit));
        let (mut state, commit) = stored.ok_or(StorageError::NoLog(id))?;
        let mut unapplied = Vec::new();
        loop {
            let next = state.applied + unapplied.len() as u64 + 1;
            let entries = self.store.read_entries(id, next).await?;
            if entries.is_empty() {
                return Ok((state, unapplied));
            }
            for stored in entries {
                if stored.entry.index <= commit {
                    state.apply(&stored.entry);
                } else {
                    unapplied.push(stored.entry);
                }
            }
            self.env.yield_if_needed().await;
        }
    }

    fn start(&self, id: PartitionId, state: State, unapplied: Vec<Entry>) {
        let replica = self.store.with_log(id, |log| {
            let group = Group::new(Restored {
                replica: log.replica,
                voters: state.voters.clone(),
                term: log.vote.term,
                vote: log.vote.replica,
                applied: (
                    state.applied,
                    log.term_at(state.applied).unwrap_or_default(),
                ),
                unapplied,
            });
            Replica::new(group, state, log.start_offset)
        });
        let slot = Slot {
            replica: replica.expect("its log exists"),
            marked: false,
            watchers: Vec::new(),
            awaiting_service: Vec::new(),
        };
        let mut table = self.table.borrow_mut();
        table.slots.insert(id, Some(Box::new(slot)));
        table.mark(id);
    }

    /// Creates the replica if it is not here, and applies its settings.
    pub fn ensure(&self, spec: ReplicaSpec) {
        if self.table.borrow().closed {
            return;
        }
        if !self.table.borrow().slots.contains_key(&spec.id) {
            let state = State::new(spec.voters);
            self.store
                .create(spec.id, spec.replica, state.store().state);
            self.start(spec.id, state, Vec::new());
        }
        self.store.set_segment_bytes(spec.id, spec.segment_bytes);
    }

    /// Removes the replica and its data. Appends that wait on it end with `NotLeader`.
    pub fn remove(&self, id: PartitionId) {
        if self.table.borrow().closed {
            return;
        }
        let slot = self.table.borrow_mut().slots.remove(&id);
        self.store.remove(id);
        for (_, watcher) in slot.flatten().map_or(Vec::new(), |slot| slot.watchers) {
            watcher.changed(id, 0);
        }
    }

    /// The partitions that have a replica here, in order.
    pub fn ids(&self) -> Vec<PartitionId> {
        self.store.ids()
    }

    /// Waits until the replica leads and has committed in its term.
    pub async fn serving(&self, id: PartitionId) -> Result<LeaderEpoch, PartitionError> {
        loop {
            let (notify, notified) = oneshot::channel();
            {
                let mut table = self.table.borrow_mut();
                let slot = table.slot(id)?;
                match slot.replica.epoch() {
                    Err(PartitionError::NotReady) => slot.awaiting_service.push(notify),
                    settled => return settled,
                }
            }
            notified.await.ok();
        }
    }

    pub fn storage_stats(&self) -> Stats {
        self.store.stats()
    }

    /// Waits for a write to fail. Nothing is acknowledged after that, and the process must end.
    pub async fn failed(&self) -> StorageError {
        self.store.failed().await
    }

    /// Stops serving, and leaves the store so that the next start replays nothing.
    pub async fn shut_down(&self) -> Result<(), StorageError> {
        self.table.borrow_mut().closed = true;
        self.store.seal().await
    }
}
