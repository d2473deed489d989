//! Carries out a group coordinator's effects.
//!
//! A request calls its coordinator directly, and what that writes is proposed before the call
//! returns. A task per coordinator reports commits, in order, and deadlines.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use millrace_proto::batch::Marker;
use millrace_proto::{IdMap, LeaderEpoch, PartitionId, TopicId};
use millrace_shard::env::Env;
use millrace_shard::mesh::Reply;
use millrace_shard::replicas::PartitionError;

use super::coordinator::Coordinator;
use super::limits::Settings;
use super::messages::{Command, Now, Outcome, Summary, Text, Ticket, Topics, Viewer};
use crate::Broker;
use crate::config::Config;
use crate::coordination::{self, Appends, Event, Hosted, LoadError, Share, Tenures};
use crate::metadata::{Image, OFFSETS_TOPIC};

/// The coordinators of this shard's partitions of `__consumer_offsets`.
pub(crate) type Groups = Tenures<Host>;

pub(crate) struct Host {
    coordinator: RefCell<Coordinator>,
    waiters: RefCell<Waiters>,
    pub(super) appends: Appends,
    share: Share,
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

    fn name(&self, id: TopicId) -> Option<&str> {
        self.topic_by_id(id).map(|topic| topic.name.as_str())
    }

    fn names_from<'a>(&'a self, first: &'a str) -> Box<dyn Iterator<Item = &'a str> + 'a> {
        let names = self.topics().map(|topic| topic.name.as_str());
        Box::new(names.skip_while(move |name| *name < first))
    }

    fn is_seen_by(&self, viewer: &Viewer, name: &str) -> bool {
        viewer.sees_topic(&self.acls, name)
    }
}

/// Call it as soon as the shard has the `new` image.
pub(crate) fn image_changed<E: Env>(broker: &Rc<Broker<E>>, old: &Image, new: &Image) {
    coordination::image_changed::<Host, E>(broker, new);
    if old.altered != new.altered {
        let interval = settings(&broker.config, new).assignment_interval;
        for host in broker.groups.hosts().into_iter().flatten() {
            host.update(broker, |c, _| c.set_assignment_interval(interval));
        }
    }
    let has_deleted = old.topics().any(|t| new.topic_by_id(t.id).is_none());
    let has_new_acls = !Arc::ptr_eq(&old.acls, &new.acls);
    if has_deleted || has_new_acls || old.partition_count() != new.partition_count() {
        for host in broker.groups.hosts().into_iter().flatten() {
            host.update(broker, |coordinator, now| {
                coordinator.handle_changed_topics();
                if has_deleted {
                    coordinator.handle_deleted_topics(now);
                }
            });
        }
    }
}

/// Call it when this shard's replica of any partition may have started or stopped leading.
pub(crate) fn leader_changed<E: Env>(broker: &Rc<Broker<E>>, id: PartitionId) {
    coordination::leader_changed::<Host, E>(broker, id);
}

/// A list with groups missing would pass for a whole one, so it is an error instead.
pub(super) fn list<E: Env>(broker: &Broker<E>) -> Result<Vec<Summary>, ResponseError> {
    let mut groups = Vec::new();
    for host in broker.groups.hosts() {
        host?.read(|coordinator| groups.extend(coordinator.list()));
    }
    Ok(groups)
}

impl Hosted for Host {
    const TOPIC: &'static str = OFFSETS_TOPIC;

    fn tenures<E: Env>(broker: &Broker<E>) -> &Groups {
        &broker.groups
    }

    async fn load<E: Env>(
        broker: &Rc<Broker<E>>,
        id: PartitionId,
        epoch: LeaderEpoch,
    ) -> Result<Self, LoadError> {
        let stored = coordination::load(broker, id).await?;
        let settings = settings(&broker.config, &broker.image());
        let coordinator = Coordinator::new(settings, stored, Now::of(&broker.env));
        let host = Self {
            coordinator: RefCell::new(coordinator),
            waiters: RefCell::default(),
            appends: Appends::new(id, epoch),
            share: broker.clients.group_room.share(),
        };
        host.update(broker, Coordinator::handle_deleted_topics);
        Ok(host)
    }

    async fn serve<E: Env>(self: Rc<Self>, broker: &Rc<Broker<E>>) -> PartitionError {
        loop {
            let deadline = self.read(Coordinator::next_deadline);
            match self.appends.next(&broker.env, deadline).await {
                Err(error) => return error,
                Ok(Event::Committed) => self.update(broker, Coordinator::handle_committed),
                Ok(Event::Woken) => {}
            }
            // After any event, so that a stream of commits cannot put a deadline off.
            if deadline.is_some_and(|deadline| deadline <= broker.env.now()) {
                self.update(broker, |c, now| c.handle_deadline(now, &*broker.image()));
            }
            broker.env.yield_if_needed().await;
        }
    }
}

impl Host {
    /// The leader epoch that it serves in.
    pub fn epoch(&self) -> LeaderEpoch {
        self.appends.epoch
    }

    pub(super) fn read<R>(&self, read: impl FnOnce(&Coordinator) -> R) -> R {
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

    /// Writes a marker that the partition has just accepted.
    pub fn end_transaction<E: Env>(
        &self,
        broker: &Broker<E>,
        marker: Marker,
        reply: Reply<Outcome>,
    ) {
        let ticket = self.waiters.borrow_mut().add(reply);
        self.update(broker, |coordinator, _| {
            coordinator.handle_marker(ticket, marker)
        });
    }

    /// Gives the coordinator an input, and carries out its effects.
    pub(super) fn update<E: Env, R>(
        &self,
        broker: &Broker<E>,
        input: impl FnOnce(&mut Coordinator, Now) -> R,
    ) -> R {
        let now = Now::of(&broker.env);
        let mut coordinator = self.coordinator.borrow_mut();
        let awaited = coordinator.next_deadline();
        coordinator.free = broker.clients.group_room.free();
        let result = input(&mut coordinator, now);
        self.share.set(coordinator.footprint());
        while let Some(entry) = coordinator.poll_write() {
            self.appends.propose(broker, entry.batch(now.wall));
        }
        while let Some((ticket, outcome)) = coordinator.poll_reply() {
            let reply = self.waiters.borrow_mut().replies.remove(&ticket);
            reply.expect("a ticket is answered once").send(outcome);
        }
        if awaited != coordinator.next_deadline() {
            self.appends.wake();
        }
        result
    }
}

impl Waiters {
    fn add(&mut self, reply: Reply<Outcome>) -> Ticket {
        self.last_ticket += 1;
        self.replies.insert(Ticket(self.last_ticket), reply);
        Ticket(self.last_ticket)
    }
}

fn settings(config: &Config, image: &Image) -> Settings {
    Settings {
        min_session_timeout: config.group_min_session_timeout,
        max_session_timeout: config.group_max_session_timeout,
        initial_rebalance_delay: config.group_initial_rebalance_delay,
        max_members: config.group_max_size,
        max_offset_metadata_bytes: config.offset_metadata_max_bytes,
        offsets_retention: config.offsets_retention,
        retention_check_interval: config.offsets_retention_check,
        consumer: config.consumer_groups,
        assignment_interval: config.layers(&image.altered).live().assignment_interval,
    }
}
