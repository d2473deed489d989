//! Replicas coming and going: recovery, creation, removal and shutdown.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fmt::Display;
use std::rc::Rc;

use futures::StreamExt;
use millrace_consensus::{Group, Members, Peers, Restored, Wanted};
use millrace_proto::{Entry, NodeId, Offset, PartitionId, ReplicaId, ShardId};
use millrace_storage::remote::Objects;
use millrace_storage::{Base, Layout, Limits, Recovered, Stats, StorageError, Store};

use super::catch_up::CatchUp;
use super::footprint::Footprint;
use super::replica::Replica;
use super::state::State;
use super::tier::Remote;
use super::{Cleanup, Origin, Replicas, Shared, Slot, Tiering, Upkeep};
use crate::env::{Env, Lane, PlantedBug};
use crate::links::Links;
use crate::sync::Notify;

/// Logs that are read back at once during recovery.
const REPLAYS: usize = 4;

/// For one shard.
#[derive(Clone)]
pub struct Settings {
    pub node: NodeId,
    pub storage: Limits,
    /// For what is queued for one other node, and for what followers have yet to write.
    pub queue_bytes: usize,
    /// For what replicas remember of producers, and again for their aborted transactions and their remote segments.
    pub producer_bytes: usize,
    pub catch_up_bytes_per_second: u64,
    pub balance_leaders: bool,
    pub upkeep: Upkeep,
    pub remote_store: Option<Rc<dyn Objects>>,
}

/// A replica as the cluster's metadata wants it.
#[derive(Clone, Debug, PartialEq)]
pub struct ReplicaSpec {
    pub id: PartitionId,
    pub replica: ReplicaId,
    /// The group's first members. A replica that is not one of them may be given none.
    pub founders: Vec<ReplicaId>,
    pub wanted: Option<Wanted>,
    /// Whether the metadata waits to hear that `wanted` has been reached.
    pub is_moving: bool,
    pub cleanup: Cleanup,
    pub tiering: Option<Rc<Tiering>>,
    /// If the partition was restored.
    pub origin: Option<Origin>,
    pub min_in_sync: usize,
}

impl<E: Env> Replicas<E> {
    /// Starts the replicas that were recovered.
    pub async fn open(
        env: E,
        (layout, shard, recovered): (&Layout, ShardId, Recovered),
        settings: Settings,
    ) -> Result<Self, StorageError> {
        let (limits, seed) = (settings.storage.clone(), env.random());
        let (store, tasks) =
            Store::start(&env.disk(), layout, shard, recovered, limits, seed).await?;
        let clock = env.clone();
        store.tell_time_by(move || clock.wall_clock());
        let clock = env.clone();
        store.time_writes_by(move || clock.now());
        for task in tasks {
            let lane = if task.urgent {
                Lane::Client
            } else {
                Lane::Background
            };
            env.spawn(lane, task.future);
        }
        let replicas = Self {
            remote: Rc::new(Remote::new(
                &env,
                settings.remote_store.clone(),
                &settings.storage,
            )),
            env,
            store,
            table: Rc::default(),
            shared: Rc::new(Shared {
                upkeep: Cell::new(settings.upkeep),
                links: Links::new(settings.queue_bytes),
                peers: RefCell::new(Peers {
                    balance_leaders: settings.balance_leaders,
                    ..Peers::default()
                }),
                watchers: Rc::default(),
                catch_up: CatchUp::new(settings.catch_up_bytes_per_second),
                traffic: Default::default(),
                disk: Default::default(),
                woken: Notify::new(),
                announced: Notify::new(),
                settings,
            }),
        };
        replicas.pace_storage();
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
        (replicas.env).spawn(Lane::Client, replicas.clone().tick_forever());
        (replicas.env).spawn(Lane::Background, replicas.clone().expire_records_forever());
        (replicas.env).spawn(
            Lane::Background,
            replicas.clone().expire_producers_forever(),
        );
        (replicas.env).spawn(Lane::Background, replicas.clone().clean_forever());
        (replicas.env).spawn(Lane::Background, replicas.clone().tier_forever());
        let make_room = replicas.clone().make_room_for_producers_forever();
        replicas.env.spawn(Lane::Background, make_room);
        Ok(replicas)
    }

    async fn recover(&self, id: PartitionId) {
        match self.replay(id).await {
            Ok((state, unapplied)) => self.start(id, state, unapplied),
            Err(error) => self.take_offline(id, &error),
        }
    }

    /// The replica keeps its files, and does nothing more until it is replaced.
    pub(super) fn take_offline(&self, id: PartitionId, cause: &dyn Display) {
        tracing::error!(partition = %id, "this node's replica is offline: {cause}");
        self.stop(id);
        let mut table = self.table.borrow_mut();
        table.slots.insert(id, None);
        table.offline.insert(id);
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
        let restored = self.store.with_log(id, |log| Restored {
            replica: log.replica,
            members: state.members.clone(),
            term: log.vote.term,
            vote: log.vote.replica,
            first_index: log.first_index,
            terms: log.terms.iter().map(|t| (t.index, t.term)).collect(),
            applied: state.applied,
            unapplied,
            seed: self.env.random(),
        });
        let mut replica = Replica::new(Group::new(restored.expect("its log exists")), state);
        replica.serves_early = self.env.has_bug(PlantedBug::ServeBeforeFirstCommit);
        let slot = Slot {
            replica,
            marked: false,
            is_awake: false,
            led_in: None,
            trimmed: Offset(0),
            cleanup: Cleanup::keep_all(u64::MAX),
            tiering: None,
            progress: None,
            reports: Default::default(),
            swept: Offset(0),
            unwritten: VecDeque::new(),
            footprint: Footprint::default(),
        };
        let mut table = self.table.borrow_mut();
        table.slots.insert(id, Some(Box::new(slot)));
        table.change(id).ok();
    }

    /// Requests that wait on the replica end with `NotLeader`.
    fn stop(&self, id: PartitionId) {
        {
            let table = &mut *self.table.borrow_mut();
            for set in [&mut table.awake, &mut table.moving, &mut table.offline] {
                set.remove(&id);
            }
            if let Some(Some(mut slot)) = table.slots.remove(&id) {
                (table.footprint).update(&mut slot.footprint, Footprint::default());
                table.unwritten_bytes -= slot.unwritten.iter().map(|(_, b)| b).sum::<usize>();
            }
        }
        self.shared.watchers.tell(id, 0);
    }

    /// Creates the replica if it is not here, in place of any other of its partition, and applies
    /// its settings.
    pub fn ensure(&self, spec: ReplicaSpec) {
        let id = spec.id;
        if self.table.borrow().closed {
            return;
        }
        if self.replica_id(id) != Some(spec.replica) {
            self.stop(id);
            let state = self.create(&spec);
            self.start(id, state, Vec::new());
        }
        self.store.set_rolling(id, spec.cleanup.rolling(id));
        let mut table = self.table.borrow_mut();
        let Ok(replica) = table.change(id) else {
            return;
        };
        replica.min_in_sync = spec.min_in_sync;
        if let Some(wanted) = spec.wanted {
            replica.group.want(wanted);
        }
        let slot = table.slot(id).expect("it was just changed");
        (slot.cleanup, slot.tiering) = (spec.cleanup, spec.tiering);
        match spec.is_moving {
            true => table.moving.insert(id),
            false => table.moving.remove(&id),
        };
    }

    fn create(&self, spec: &ReplicaSpec) -> State {
        let members = Members::founding(spec.founders.clone());
        let Some(origin) = &spec.origin else {
            let state = State::new(members);
            self.store
                .create(spec.id, spec.replica, state.store().state);
            return state;
        };
        let state = State::restored(members, origin);
        let base = Base {
            applied: state.store(),
            term: origin.term,
            offset: origin.offsets.end,
        };
        self.store.create_after(spec.id, spec.replica, base);
        state
    }

    pub fn upkeep(&self) -> Upkeep {
        self.shared.upkeep.get()
    }

    pub fn set_upkeep(&self, upkeep: Upkeep) {
        self.shared.upkeep.set(upkeep);
    }

    /// The shard's part of `leader.replication.throttled.rate`.
    pub fn set_catch_up_rate(&self, bytes_per_second: u64) {
        self.shared.catch_up.set_rate(bytes_per_second);
    }

    /// Removes the replica and its data.
    pub fn remove(&self, id: PartitionId) {
        if !self.table.borrow().closed {
            self.stop(id);
            self.store.remove(id);
        }
    }

    /// The partitions that have a replica here, in order.
    pub fn ids(&self) -> Vec<PartitionId> {
        self.store.ids()
    }

    pub fn replica_id(&self, id: PartitionId) -> Option<ReplicaId> {
        self.store.with_log(id, |log| log.replica)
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
