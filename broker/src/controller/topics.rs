//! Creating, growing and deleting topics, with Kafka's checks in Kafka's order.

use kafka_protocol::ResponseError::{
    InvalidConfig, InvalidPartitions, InvalidReplicaAssignment, InvalidReplicationFactor,
    InvalidRequest, InvalidTopicException, PolicyViolation, TopicAlreadyExists,
    TopicDeletionDisabled, UnknownTopicId, UnknownTopicOrPartition,
};
use kafka_protocol::messages::TopicName;
use millrace_proto::stored::metadata::{self as stored, record::Change};
use millrace_proto::{NodeId, TopicId};

use super::command::{CreateTopic, CreatedTopic, DeleteTopic, GrowTopic, Refusal, TopicLayout};
use super::machine::{Command, Decision, Machine};
use super::names::{check_topic_name, random_id};
use super::placement::{self, Placer};
use crate::metadata::records::{added, id_bytes};
use crate::metadata::{Partition, SCHEMAS_TOPIC, Topic};

/// Kafka's name for its metadata log.
const RESERVED_NAME: &str = "__cluster_metadata";

impl Command for CreateTopic {
    type Reply = CreatedTopic;

    fn decide(self, machine: &Machine, random: &mut dyn FnMut() -> u64) -> Decision<CreatedTopic> {
        let (name, validate_only) = (self.name.to_string(), self.validate_only);
        let (mut created, placements) = machine.plan_topic(self)?;
        if validate_only {
            return Ok((Vec::new(), created));
        }
        let id = machine.unused_id(random);
        created.id = Some(id);
        let topic = stored::Topic {
            id: id_bytes(id),
            name,
            configs: created.overrides.clone(),
            ..Default::default()
        };
        Ok((
            vec![Change::Topic(topic), added(id, 0, &placements)],
            created,
        ))
    }
}

impl Command for GrowTopic {
    type Reply = TopicId;

    fn decide(self, machine: &Machine, _: &mut dyn FnMut() -> u64) -> Decision<TopicId> {
        let topic = machine.named(&self.name)?;
        refuse_internal(
            topic,
            "its partition count decides where each group or transaction is kept",
        )?;
        machine.spare_registry(topic, "it needs one partition")?;
        let (old, new) = (topic.partitions.len() as i32, self.partitions);
        if new <= old {
            let message = if new == old {
                format!("Topic already has {old} partition(s).")
            } else {
                format!(
                    "The topic {} currently has {old} partition(s); {new} would not be an increase.",
                    self.name
                )
            };
            return Err(Refusal::new(InvalidPartitions, message));
        }
        let (count, factor) = ((new - old) as usize, topic.partitions[0].replicas.len());
        machine.check_room(&self.name, count)?;
        let placements = match self.assignments {
            None => Placer::new(&machine.image, &machine.live).choose(count, factor),
            Some(given) if given.len() != count => Err(Refusal::new(
                InvalidReplicaAssignment,
                format!(
                    "Attempted to add {count} additional partition(s), but only {} assignment(s) were specified.",
                    given.len()
                ),
            )),
            Some(given) => given
                .iter()
                .map(|nodes| placement::check(&machine.image, nodes, factor))
                .collect(),
        }?;
        let change = (!self.validate_only).then(|| added(topic.id, old, &placements));
        Ok((Vec::from_iter(change), topic.id))
    }
}

impl Command for DeleteTopic {
    type Reply = (TopicName, TopicId);

    fn decide(self, machine: &Machine, _: &mut dyn FnMut() -> u64) -> Decision<Self::Reply> {
        if !machine.config.delete_topics {
            let message = "Topic deletion is disabled: delete.topic.enable is false.";
            return Err(Refusal::new(TopicDeletionDisabled, message));
        }
        let topic = match self {
            Self::Named(name) => machine.named(&name)?,
            Self::WithId(id) => machine.image.topic_by_id(id).ok_or_else(|| {
                Refusal::new(UnknownTopicId, "This server does not host this topic ID.")
            })?,
        };
        refuse_internal(topic, "it holds the state of groups or of transactions")?;
        machine.spare_registry(topic, "new schemas would be given the ids of old ones")?;
        let removal = stored::TopicRemoval {
            id: id_bytes(topic.id),
        };
        let mut changes = vec![Change::TopicRemoval(removal)];
        changes.extend(machine.discard(topic)?);
        Ok((changes, (topic.name.clone(), topic.id)))
    }
}

impl Machine {
    /// Checks a new topic, and places its partitions.
    pub(super) fn plan_topic(
        &self,
        create: CreateTopic,
    ) -> Result<(CreatedTopic, Vec<Partition>), Refusal> {
        self.check_new_name(&create.name)?;
        let configs = create
            .configs
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_deref()));
        let overrides = self
            .layers()
            .check_topic(configs, create.suggest)
            .map_err(|message| Refusal::new(InvalidConfig, message))?;
        self.keep_local(&create.name, &overrides)?;
        let placements = match create.layout {
            TopicLayout::Counts {
                partitions,
                replication_factor,
            } => self.place_by_counts(
                &create.name,
                partitions.unwrap_or(self.config.num_partitions),
                replication_factor.unwrap_or_else(|| self.default_factor()),
            ),
            TopicLayout::Assigned(assignments) => self.place_as_assigned(&create.name, assignments),
            TopicLayout::Both(count) => Err(Refusal::new(
                InvalidRequest,
                format!(
                    "A manual partition assignment was specified, but {count} was not set to -1."
                ),
            )),
        }?;
        let created = CreatedTopic {
            id: None,
            partitions: placements.len() as i32,
            replication_factor: placements[0].replicas.len() as i16,
            overrides,
        };
        Ok((created, placements))
    }

    /// Two replicas survive no more failures than one, so the default goes from 1 to 3.
    fn default_factor(&self) -> i16 {
        let by_size = if self.image.usable_nodes().count() >= 3 {
            3
        } else {
            1
        };
        self.config.default_replication_factor.unwrap_or(by_size)
    }

    fn named(&self, name: &str) -> Result<&Topic, Refusal> {
        self.image.topic(name).ok_or_else(|| {
            Refusal::new(
                UnknownTopicOrPartition,
                "This server does not host this topic-partition.",
            )
        })
    }

    /// With more partitions the topic is of no use to the registry, and has to be deleted.
    fn spare_registry(&self, topic: &Topic, reason: &str) -> Result<(), Refusal> {
        let is_in_use = self.config.registry.is_some() && topic.partitions.len() == 1;
        if is_in_use && topic.name.as_str() == SCHEMAS_TOPIC {
            let message = format!(
                "The topic {SCHEMAS_TOPIC} holds the Schema Registry: {reason}. Only a node without --registry allows this."
            );
            return Err(Refusal::new(PolicyViolation, message));
        }
        Ok(())
    }

    fn check_new_name(&self, name: &str) -> Result<(), Refusal> {
        if name == RESERVED_NAME {
            return Err(Refusal::new(
                InvalidRequest,
                format!("Creation of internal topic {name} is prohibited."),
            ));
        }
        check_topic_name(name)?;
        match self.colliding_topic(name).map(|topic| topic.name.as_str()) {
            None => Ok(()),
            Some(other) if other == name => Err(Refusal::new(
                TopicAlreadyExists,
                format!("Topic '{name}' already exists."),
            )),
            // The caller may have no right to the other's name.
            Some(_) => Err(Refusal::new(
                InvalidTopicException,
                format!(
                    "Topic '{name}' collides with existing topic: '.' and '_' count as the same."
                ),
            )),
        }
    }

    fn check_room(&self, name: &str, added: usize) -> Result<(), Refusal> {
        let (held, limit) = (
            self.image.partition_count(),
            self.config.memory.max_partitions(),
        );
        // No group or transaction works without its topic, so the others cannot crowd that out.
        let form = self.config.internal_topic(name);
        let is_reserved = form.is_some_and(|form| added <= form.partitions as usize);
        if held + added > limit && !is_reserved {
            return Err(Refusal::new(
                PolicyViolation,
                format!(
                    "Cannot add {added} partition(s) to the {held} that exist: the node's memory allows {limit}. Delete topics, or start it with more --memory."
                ),
            ));
        }
        Ok(())
    }

    fn place_by_counts(
        &self,
        name: &str,
        partitions: i32,
        factor: i16,
    ) -> Result<Vec<Partition>, Refusal> {
        if factor < 1 {
            let message =
                "Replication factor must be larger than 0, or -1 to use the default value.";
            return Err(Refusal::new(InvalidReplicationFactor, message));
        }
        if partitions < 1 {
            let message = "Number of partitions was set to an invalid non-positive value.";
            return Err(Refusal::new(InvalidPartitions, message));
        }
        self.check_room(name, partitions as usize)?;
        Placer::new(&self.image, &self.live).choose(partitions as usize, factor as usize)
    }

    fn place_as_assigned(
        &self,
        name: &str,
        mut assignments: Vec<(i32, Vec<NodeId>)>,
    ) -> Result<Vec<Partition>, Refusal> {
        assignments.sort_by_key(|(index, _)| *index);
        let consecutive = assignments
            .iter()
            .zip(0..)
            .all(|((index, _), due)| *index == due);
        let Some((_, first)) = assignments.first().filter(|_| consecutive) else {
            let message = "partitions should be a consecutive 0-based integer sequence";
            return Err(Refusal::new(InvalidReplicaAssignment, message));
        };
        self.check_room(name, assignments.len())?;
        let check = |(_, nodes): &(_, Vec<_>)| placement::check(&self.image, nodes, first.len());
        assignments.iter().map(check).collect()
    }

    fn unused_id(&self, random: &mut dyn FnMut() -> u64) -> TopicId {
        loop {
            let id = TopicId(random_id(random));
            if self.image.topic_by_id(id).is_none() {
                return id;
            }
        }
    }
}

fn refuse_internal(topic: &Topic, reason: &str) -> Result<(), Refusal> {
    if topic.internal {
        let message = format!(
            "The internal topic {} cannot be changed: {reason}.",
            topic.name.0
        );
        return Err(Refusal::new(InvalidTopicException, message));
    }
    Ok(())
}
