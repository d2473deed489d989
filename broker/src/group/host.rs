//! Runs the coordinators of one shard: loads each when its partition's replica starts to lead,
//! carries out its effects, and drops it when that epoch ends.
//!
//! A request calls its coordinator directly, and what that writes is proposed before the call
//! returns. A task per coordinator reports commits, in order, and deadlines.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Either, LocalBoxFuture, select};
use kafka_protocol::ResponseError;
use millrace_proto::batch::{BatchBuilder, Codec};
use millrace_proto::{IdMap, LeaderEpoch, PartitionId, TopicId};
use millrace_shard::env::{Env, Lane, Owned, timeout};
use millrace_shard::mesh::Reply;
use millrace_shard::replicas::{Append, PartitionError, Terms};
use millrace_shard::sync::Notify;

use super::coordinator::Coordinator;
use super::limits::Settings;
use super::load::load;
use super::messages::{Command, Now, Outcome, Summary, Text, Ticket, Topics};
use crate::Broker;
use crate::config::Config;
use crate::controller::{self, Refresh};
use crate::metadata::{Image, OFFSETS_TOPIC, Topic};

/// The controller refuses at once while its queue is full.
const REFRESH_PAUSE: Duration = Duration::from_millis(100);

/// The coordinators of this shard's partitions of `__consumer_offsets`.
#[derive(Default)]
pub(crate) struct Groups {
    slots: RefCell<BTreeMap<PartitionId, Tenure>>,
    loaded: Notify,
}

/// A coordinator for one leader epoch. Dropping it ends its task, and tells its waiters so.
struct Tenure {
    epoch: LeaderEpoch,
    slot: Slot,
    _task: Owned,
}

enum Slot {
    Loading,
    Serving(Rc<Host>),
    /// Its log cannot be read or written.
    Failed,
}

pub(super) struct Host {
    id: PartitionId,
    epoch: LeaderEpoch,
    coordinator: RefCell<Coordinator>,
    waiters: RefCell<Waiters>,
    /// One for each of the coordinator's proposed writes, the oldest first.
    appends: RefCell<VecDeque<LocalBoxFuture<'static, Result<(), PartitionError>>>>,
    /// The task has a first append or an earlier deadline to wait for.
    changed: Notify,
}

#[derive(Default)]
struct Waiters {
    last_ticket: u64,
    replies: IdMap<Ticket, Reply<Outcome>>,
}

impl Topics for Image {
    fn find(&self, name: &str) -> Option<(TopicId, usize)> {
        self.topic(name).map(|t| (t.id, t.partitions.len()))
    }
}

/// Call it as soon as the shard has the `new` image.
pub(crate) fn image_changed<E: Env>(broker: &Rc<Broker<E>>, old: &Image, new: &Image) {
    let partitions = new.topic(OFFSETS_TOPIC).into_iter();
    for (id, _) in partitions.flat_map(Topic::partitions_by_id) {
        leader_changed(broker, id);
    }
    if old.topics().any(|t| new.topic_by_id(t.id).is_none()) {
        for host in broker.groups.hosts().into_iter().flatten() {
            host.update(broker, Coordinator::handle_deleted_topics);
        }
    }
}

/// Call it when this shard's replica of any partition may have started or stopped leading.
pub(crate) fn leader_changed<E: Env>(broker: &Rc<Broker<E>>, id: PartitionId) {
    let image = broker.image();
    if image.topic(OFFSETS_TOPIC).is_none_or(|t| t.id != id.topic) {
        return;
    }
    let epoch = broker.replicas.position(id, None).ok().map(|p| p.epoch);
    let mut slots = broker.groups.slots.borrow_mut();
    if slots.get(&id).map(|tenure| tenure.epoch) == epoch {
        return;
    }
    slots.remove(&id);
    if let Some(epoch) = epoch {
        let task = take_over(broker.clone(), id, epoch);
        let tenure = Tenure {
            epoch,
            slot: Slot::Loading,
            _task: Owned::spawn(&broker.env, Lane::Client, task),
        };
        slots.insert(id, tenure);
    }
    broker.groups.loaded.notify();
}

async fn take_over<E: Env>(broker: Rc<Broker<E>>, id: PartitionId, epoch: LeaderEpoch) {
    // The last coordinator may have known topics that this node does not yet, and their offsets
    // would pass for those of deleted ones.
    while controller::submit_one(&broker, Refresh).await.is_err() {
        broker
            .env
            .sleep_until(broker.env.now() + REFRESH_PAUSE)
            .await;
    }
    let stored = match load(&broker, id).await {
        Ok(stored) => stored,
        Err(error) => {
            if broker.replicas.position(id, Some(epoch)).is_ok() {
                tracing::error!(partition = id.index, %error, "its groups have no coordinator");
            }
            return broker.groups.set(id, Slot::Failed);
        }
    };
    let coordinator = Coordinator::new(settings(&broker.config), stored, now(&broker.env));
    let host = Rc::new(Host {
        id,
        epoch,
        coordinator: RefCell::new(coordinator),
        waiters: RefCell::default(),
        appends: RefCell::default(),
        changed: Notify::new(),
    });
    host.update(&broker, Coordinator::handle_deleted_topics);
    broker.groups.set(id, Slot::Serving(host.clone()));
    let error = host.serve(&broker).await;
    tracing::debug!(
        partition = id.index,
        ?error,
        "a group coordinator has stopped"
    );
    broker.groups.set(id, Slot::Failed);
}

impl Groups {
    fn set(&self, id: PartitionId, slot: Slot) {
        if let Some(tenure) = self.slots.borrow_mut().get_mut(&id) {
            tenure.slot = slot;
        }
        self.loaded.notify();
    }

    pub(super) fn host(&self, id: PartitionId) -> Result<Rc<Host>, ResponseError> {
        let slots = self.slots.borrow();
        let tenure = slots.get(&id).ok_or(ResponseError::NotCoordinator)?;
        tenure.slot.host()
    }

    fn hosts(&self) -> Vec<Result<Rc<Host>, ResponseError>> {
        self.slots
            .borrow()
            .values()
            .map(|t| t.slot.host())
            .collect()
    }

    /// Waits until the partition's load has ended, one way or the other.
    pub(super) async fn until_loaded(&self, id: PartitionId) {
        while (self.slots.borrow().get(&id)).is_some_and(|t| matches!(t.slot, Slot::Loading)) {
            self.loaded.notified().await;
        }
    }

    /// A list with groups missing would pass for a whole one, so it is an error instead.
    pub(super) fn list(&self) -> Result<Vec<Summary>, ResponseError> {
        let mut groups = Vec::new();
        for host in self.hosts() {
            host?.read(|coordinator| groups.extend(coordinator.list()));
        }
        Ok(groups)
    }
}

impl Slot {
    fn host(&self) -> Result<Rc<Host>, ResponseError> {
        match self {
            Self::Loading => Err(ResponseError::CoordinatorLoadInProgress),
            Self::Serving(host) => Ok(host.clone()),
            Self::Failed => Err(ResponseError::CoordinatorNotAvailable),
        }
    }
}

impl Host {
    pub fn read<R>(&self, read: impl FnOnce(&Coordinator) -> R) -> R {
        read(&self.coordinator.borrow())
    }

    pub fn submit<E: Env>(
        &self,
        broker: &Broker<E>,
        group: &Text,
        command: Command,
        reply: Reply<Outcome>,
    ) {
        let ticket = self.waiters.borrow_mut().add(reply);
        self.update(broker, |coordinator, now| {
            coordinator.handle_command(now, &*broker.image(), ticket, group, command);
        });
    }

    /// Gives the coordinator an input, and carries out its effects.
    pub fn update<E: Env, R>(
        &self,
        broker: &Broker<E>,
        input: impl FnOnce(&mut Coordinator, Now) -> R,
    ) -> R {
        let now = now(&broker.env);
        let mut coordinator = self.coordinator.borrow_mut();
        let mut appends = self.appends.borrow_mut();
        let awaited = (coordinator.next_deadline(), appends.is_empty());
        let result = input(&mut coordinator, now);
        while let Some(records) = coordinator.poll_write() {
            let mut batch = BatchBuilder::new(Codec::None);
            for record in records {
                let (key, value) = (record.key(), record.value());
                batch.push(now.wall, Some(&key), value.as_deref(), &[]);
            }
            let append = Append {
                batch: batch.finish(),
                shares_buffer: false,
                follows_refusal: false,
                terms: Terms::InEpoch(self.epoch),
            };
            let appended = broker.replicas.append(self.id, append);
            appends.push_back(appended.map(|result| result.map(drop)).boxed_local());
        }
        while let Some((ticket, outcome)) = coordinator.poll_reply() {
            let reply = self.waiters.borrow_mut().replies.remove(&ticket);
            reply.expect("a ticket is answered once").send(outcome);
        }
        if awaited != (coordinator.next_deadline(), appends.is_empty()) {
            self.changed.notify();
        }
        result
    }

    /// Ends only if a write fails.
    async fn serve<E: Env>(&self, broker: &Broker<E>) -> PartitionError {
        loop {
            let deadline = self.read(Coordinator::next_deadline);
            let event = select(poll_fn(|cx| self.poll_commit(cx)), self.changed.notified());
            let event = match deadline {
                Some(deadline) => timeout(&broker.env, deadline, event).await,
                None => Some(event.await),
            };
            match event {
                Some(Either::Left((Err(error), _))) => return error,
                Some(Either::Left((Ok(()), _))) => {
                    self.update(broker, Coordinator::handle_committed);
                }
                Some(Either::Right(_)) | None => {}
            }
            // After any event, so that a stream of commits cannot put a deadline off.
            if deadline.is_some_and(|deadline| deadline <= broker.env.now()) {
                self.update(broker, |c, now| c.handle_deadline(now, &*broker.image()));
            }
            broker.env.yield_if_needed().await;
        }
    }

    fn poll_commit(&self, cx: &mut Context<'_>) -> Poll<Result<(), PartitionError>> {
        let mut appends = self.appends.borrow_mut();
        let Some(oldest) = appends.front_mut() else {
            return Poll::Pending;
        };
        let result = ready!(oldest.poll_unpin(cx));
        appends.pop_front();
        Poll::Ready(result)
    }
}

impl Waiters {
    fn add(&mut self, reply: Reply<Outcome>) -> Ticket {
        self.last_ticket += 1;
        self.replies.insert(Ticket(self.last_ticket), reply);
        Ticket(self.last_ticket)
    }
}

fn now(env: &impl Env) -> Now {
    Now {
        instant: env.now(),
        wall: env.wall_clock(),
    }
}

fn settings(config: &Config) -> Settings {
    Settings {
        min_session_timeout: config.group_min_session_timeout,
        max_session_timeout: config.group_max_session_timeout,
        initial_rebalance_delay: config.group_initial_rebalance_delay,
        max_members: config.group_max_size,
        max_offset_metadata_bytes: config.offset_metadata_max_bytes,
        offsets_retention: config.offsets_retention,
        retention_check_interval: config.offsets_retention_check,
    }
}
