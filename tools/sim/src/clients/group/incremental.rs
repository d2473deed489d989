//! The protocol of KIP-848. A member takes a new partition at once, and keeps a revoked one until
//! its next heartbeat, so that it may commit there first.

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, TopicName,
};
use millrace_history::{Partition, Protocol};
use uuid::Uuid;

use super::{Member, REBALANCE_TIMEOUT_MS, Tenure};
use crate::clients::client::Client;
use crate::clients::{by_topic, text};

const VERSION: i16 = 1;
const JOINING_EPOCH: i32 = 0;
const LEAVING_EPOCH: i32 = -1;
/// A heartbeat that arrives late may be given an assignment that its member never hears of, until
/// that member sends a full one.
const FULL_ONE_IN: u8 = 8;

pub struct Incremental {
    assignor: Option<&'static str>,
    uses_regex: bool,
    /// Its last assignment, which may have topics that it cannot name yet.
    target: Vec<(Uuid, i32)>,
    /// The part that it can name, in order.
    assigned: Vec<Partition>,
    /// What the coordinator has heard that it owns. With `None`, the next heartbeat says everything.
    told: Option<Vec<Partition>>,
}

impl Incremental {
    /// `None` for a classic member.
    pub fn draw(client: &mut Client, protocol: Protocol) -> Option<Self> {
        let is_incremental = match protocol {
            Protocol::Classic => false,
            Protocol::Incremental => true,
            Protocol::Mixed => client.rng.bool(),
        };
        is_incremental.then(|| Self {
            assignor: client.draw(&[None, Some("uniform"), Some("range")]),
            uses_regex: client.rng.u8(..4) == 0,
            target: Vec::new(),
            assigned: Vec::new(),
            told: None,
        })
    }
}

impl Member {
    /// Sends a heartbeat, which may be its first, and gives the partitions that it gains.
    pub(super) async fn reconcile(&mut self) -> Option<Vec<Partition>> {
        let (began, request) = (self.client.now(), self.next_heartbeat()?);
        let reply = self.call(VERSION, request.clone()).await?;
        (self.check("ConsumerGroupHeartbeat", reply.error_code)).ok()?;
        let (epoch, assigned) = (reply.member_epoch, self.take_assignment(reply).await?);
        let state = self.incremental.as_mut()?;
        let held = std::mem::replace(&mut state.assigned, assigned.clone());
        state.told = Some(held.clone());

        let is_new_epoch = epoch != request.member_epoch;
        if is_new_epoch || assigned != held {
            self.note_assignment(began, epoch, &assigned);
        }
        if let Some(taken) = held.iter().find(|p| is_new_epoch && !assigned.contains(p)) {
            self.client.complain(format_args!(
                "epoch {epoch} took {taken} away before it was given up"
            ));
        }
        let gained = Vec::from_iter(assigned.into_iter().filter(|p| !held.contains(p)));
        let mut owned = [held, gained.clone()].concat();
        owned.sort();
        let generation = epoch;
        self.tenure = Some(Tenure { generation, owned });
        Some(gained)
    }

    /// Gives up what has been revoked.
    fn next_heartbeat(&mut self) -> Option<ConsumerGroupHeartbeatRequest> {
        let (group, client) = (self.group_id(), &mut self.client);
        let state = self.incremental.as_mut()?;
        if self.id.is_empty() {
            self.id = text(&format!("{}-{}", client.name, client.scene.new_number()));
        }
        match &mut self.tenure {
            Some(tenure) => tenure.owned.clone_from(&state.assigned),
            None => (state.target, state.assigned, state.told) = Default::default(),
        }
        let epoch = self.tenure.as_ref().map_or(JOINING_EPOCH, |t| t.generation);
        let mut request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group)
            .with_member_id(self.id.clone())
            .with_member_epoch(epoch);
        let told = (state.told.take()).filter(|_| client.rng.u8(..FULL_ONE_IN) > 0);
        if told.as_ref() != Some(&state.assigned) {
            let topics = by_topic(state.assigned.iter().map(|p| (p, p.index)));
            let topics = topics.into_iter().map(|(first, indexes)| {
                TopicPartitions::default()
                    .with_topic_id(client.view.routes[first].topic_id)
                    .with_partitions(indexes)
            });
            request.topic_partitions = Some(topics.collect());
        }
        if told.is_none() {
            let topics = self.group.topics;
            let names = topics.iter().filter(|_| !state.uses_regex);
            request.subscribed_topic_names = Some(names.map(|n| TopicName(text(n))).collect());
            request.subscribed_topic_regex = state.uses_regex.then(|| text(&topics.join("|")));
            request.server_assignor = state.assignor.map(text);
            request.rebalance_timeout_ms = REBALANCE_TIMEOUT_MS;
        }
        Some(request)
    }

    /// Gives the partitions of its assignment that it can name.
    async fn take_assignment(
        &mut self,
        reply: ConsumerGroupHeartbeatResponse,
    ) -> Option<Vec<Partition>> {
        let (client, target) = (&mut self.client, &mut self.incremental.as_mut()?.target);
        if let Some(assignment) = reply.assignment {
            target.clear();
            for topic in assignment.topic_partitions {
                target.extend(topic.partitions.iter().map(|&p| (topic.topic_id, p)));
            }
        }
        let name = |client: &Client| {
            let named = target.iter();
            Vec::from_iter(named.filter_map(|&(id, index)| client.view.find("", id, index)))
        };
        if name(client).len() < target.len() {
            let from = client.any_node();
            client.metadata_from(&from).await;
        }
        let mut assigned = name(client);
        assigned.sort();
        Some(assigned)
    }

    pub(super) async fn send_last_heartbeat(&mut self) -> Option<()> {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.group_id())
            .with_member_id(self.id.clone())
            .with_member_epoch(LEAVING_EPOCH);
        let reply = self.call(VERSION, request).await?;
        self.check("ConsumerGroupHeartbeat", reply.error_code).ok()
    }
}
