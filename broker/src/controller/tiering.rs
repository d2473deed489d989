//! A topic's beginning and end in the remote store.

use kafka_protocol::ResponseError::{InvalidConfig, PolicyViolation, TopicAlreadyExists};
use millrace_proto::stored::metadata::{self as stored, record::Change};
use millrace_proto::{ReplicaId, TopicId};
use millrace_shard::replicas::Origin;

use super::command::{CreateTopic, CreatedTopic, Refusal};
use super::machine::{Command, Decision, Machine};
use crate::config::{Overrides, is_tiered};
use crate::metadata::Topic;
use crate::metadata::records::{added, discarded, id_bytes, origin};

/// Deleted topics whose objects are yet to be removed.
const MAX_DISCARDED: usize = 10_000;

/// Creates a topic under the id that it has in the store, with partitions that go on from there.
#[derive(Clone, Debug)]
pub struct RestoreTopic {
    pub create: CreateTopic,
    pub id: TopicId,
    /// One for each partition.
    pub origins: Vec<Origin>,
}

/// Says that the store has the cluster's mark.
#[derive(Clone, Copy, Debug)]
pub struct MarkStore;

/// Says that the store has nothing more of a deleted topic.
#[derive(Clone, Copy, Debug)]
pub struct Purge(pub TopicId);

impl Command for RestoreTopic {
    type Reply = CreatedTopic;

    fn decide(self, machine: &Machine, _: &mut dyn FnMut() -> u64) -> Decision<CreatedTopic> {
        let (name, image) = (self.create.name.to_string(), &machine.image);
        let validate_only = self.create.validate_only;
        let (created, mut placements) = machine.plan_topic(self.create)?;
        if image.topic_by_id(self.id).is_some() || image.discarded.contains_key(&self.id) {
            let message =
                format!("This cluster has deleted topic '{name}', and is removing its objects.");
            return Err(Refusal::new(TopicAlreadyExists, message));
        }
        if !is_tiered(&created.overrides) {
            let message = "A restored topic needs remote.storage.enable=true.";
            return Err(Refusal::new(InvalidConfig, message));
        }
        if validate_only {
            return Ok((Vec::new(), created));
        }
        // The cluster may have had the topic before, and a node that is down a replica from then.
        // Each placement since has taken a record.
        let epoch = u32::try_from(image.offset.0 + 1).expect("the log has fewer than 2^32 records");
        for partition in &mut placements {
            let replica = |node| ReplicaId::new(node, epoch);
            partition.replicas = partition.nodes().map(replica).collect();
            (partition.founders, partition.epoch) = (partition.replicas.clone(), epoch);
        }
        let topic = stored::Topic {
            id: id_bytes(self.id),
            name,
            configs: created.overrides.clone(),
            was_tiered: true,
            origins: self.origins.iter().map(origin).collect(),
            revision: 0,
        };
        let id = Some(self.id);
        Ok((
            vec![Change::Topic(topic), added(self.id, 0, &placements)],
            CreatedTopic { id, ..created },
        ))
    }
}

impl Command for MarkStore {
    type Reply = ();

    fn decide(self, machine: &Machine, _: &mut dyn FnMut() -> u64) -> Decision<()> {
        let change = Change::StoreMarked(stored::StoreMarked {});
        Ok((
            Vec::from_iter((!machine.image.has_marked_store).then_some(change)),
            (),
        ))
    }
}

impl Command for Purge {
    type Reply = ();

    fn decide(self, machine: &Machine, _: &mut dyn FnMut() -> u64) -> Decision<()> {
        let id = id_bytes(self.0);
        let is_due = machine.image.discarded.contains_key(&self.0);
        let change = is_due.then_some(Change::Purged(stored::Purged { id }));
        Ok((Vec::from_iter(change), ()))
    }
}

impl Machine {
    /// The record that keeps a deleted topic in mind until the store is rid of it.
    pub(super) fn discard(&self, topic: &Topic) -> Result<Option<Change>, Refusal> {
        if topic.was_tiered && self.image.discarded.len() >= MAX_DISCARDED {
            let message = format!(
                "{MAX_DISCARDED} deleted topics are yet to be removed from the remote store. See `millrace cluster health`."
            );
            return Err(Refusal::new(PolicyViolation, message));
        }
        Ok((topic.was_tiered).then(|| discarded(topic.id, &topic.name)))
    }

    /// A coordinator reads its whole log as it starts, which must not wait for a store.
    pub(super) fn keep_local(&self, name: &str, overrides: &Overrides) -> Result<(), Refusal> {
        match is_tiered(overrides) && self.config.internal_topic(name).is_some() {
            true => Err(Refusal::new(
                InvalidConfig,
                format!("The internal topic {name} cannot be tiered."),
            )),
            false => Ok(()),
        }
    }
}
