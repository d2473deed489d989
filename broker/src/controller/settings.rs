//! Changing the settings of a topic, a node or the cluster. A change to nothing writes no record.

use kafka_protocol::ResponseError::{InvalidConfig, InvalidRequest, UnknownTopicOrPartition};
use millrace_proto::NodeId;
use millrace_proto::stored::metadata::{self as stored, record::Change};

use super::command::{Alter, Refusal, Resource};
use super::machine::{Command, Decision, Machine};
use crate::config::{EditError, Edits, NO_OVERRIDES};
use crate::metadata::records::{broker_settings, id_bytes};

impl Command for Alter {
    type Reply = ();

    fn decide(self, machine: &Machine, _: &mut dyn FnMut() -> u64) -> Decision<()> {
        let change = match self.resource {
            Resource::Topic(name) => machine.alter_topic(&name, &self.edits),
            Resource::Broker(node) => machine.alter_broker(node, &self.edits),
        }?;
        Ok((Vec::from_iter(change.filter(|_| !self.validate_only)), ()))
    }
}

impl Machine {
    fn alter_topic(&self, name: &str, edits: &Edits) -> Result<Option<Change>, Refusal> {
        // As in Kafka, a bad setting is reported before a missing topic.
        let topic = self.image.topic(name);
        let (old, size) = topic.map_or((&NO_OVERRIDES, 0), |t| (&t.overrides, t.partitions.len()));
        let new = self.layers().edit_topic(old, size, edits);
        let new = new.map_err(|message| Refusal::new(InvalidConfig, message))?;
        self.keep_local(name, &new)?;
        let topic = topic.ok_or_else(|| {
            let message = format!("The topic '{name}' does not exist.");
            Refusal::new(UnknownTopicOrPartition, message)
        })?;
        Ok((new != *old).then(|| {
            Change::TopicSettings(stored::TopicSettings {
                topic_id: id_bytes(topic.id),
                configs: new,
            })
        }))
    }

    fn alter_broker(&self, node: Option<NodeId>, edits: &Edits) -> Result<Option<Change>, Refusal> {
        if let Some(node) = node.filter(|&node| self.image.node(node).is_none()) {
            let message = format!("No node with id {node} found.");
            return Err(Refusal::new(InvalidRequest, message));
        }
        let altered = &self.image.altered;
        match self.config.edit_broker(altered, node, edits) {
            Ok(new) => Ok((new != *altered.of(node)).then(|| broker_settings(node, new))),
            Err(EditError::Config(message)) => Err(Refusal::new(InvalidConfig, message)),
            Err(EditError::Request(message)) => Err(Refusal::new(InvalidRequest, message)),
        }
    }
}
