//! The controller's state, with no I/O and no clock.
//!
//! A command reads the state and gives records and a reply. Only `replay` changes the state. The
//! records are replayed as they are proposed, so a command sees the committed log and every command
//! before it in its batch. If the batch does not commit, the whole machine is dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use millrace_proto::stored::metadata::{self as stored, record::Change};
use millrace_proto::{NodeId, TopicId};

use super::command::{AllocateProducerIds, Refresh, Refusal, TakeSnapshot};
use super::names::collision_key;
use crate::config::{Config, Layers};
use crate::metadata::{Image, Topic, records};

/// As in Kafka. A restart wastes the rest of each shard's block.
const PRODUCER_ID_BLOCK: i64 = 1000;

/// It is decided again if another node's batch gets into the log first.
pub trait Command: Clone + Send + 'static {
    type Reply: Send + 'static;

    fn decide(self, machine: &Machine, random: &mut dyn FnMut() -> u64) -> Decision<Self::Reply>;
}

/// The records, which commit together or not at all, and the reply to give when they have.
pub type Decision<R> = Result<(Vec<Change>, R), Refusal>;

pub struct Machine {
    pub(super) config: Arc<Config>,
    pub(super) image: Image,
    /// The nodes that are heard now.
    pub(super) live: BTreeSet<NodeId>,
    by_collision_key: BTreeMap<String, TopicId>,
}

impl Machine {
    /// `image` is the whole committed log.
    pub fn new(config: Arc<Config>, image: Image) -> Self {
        let keys = image
            .topics()
            .map(|topic| (collision_key(&topic.name), topic.id));
        Self {
            config,
            live: BTreeSet::new(),
            by_collision_key: keys.collect(),
            image,
        }
    }

    /// Decides a command, and takes its records as proposed.
    pub fn propose<C: Command>(
        &mut self,
        command: C,
        random: &mut dyn FnMut() -> u64,
    ) -> Decision<C::Reply> {
        let (changes, reply) = command.decide(self, random)?;
        changes.iter().for_each(|change| self.replay(change));
        Ok((changes, reply))
    }

    /// With every record that has been proposed.
    pub fn image(&self) -> &Image {
        &self.image
    }

    pub(super) fn layers(&self) -> Layers<'_> {
        self.config.layers(&self.image.altered)
    }

    /// The topic whose name differs from this one in nothing but dots and underscores.
    pub(super) fn colliding_topic(&self, name: &str) -> Option<&Topic> {
        self.image
            .topic_by_id(*self.by_collision_key.get(&collision_key(name))?)
    }

    fn replay(&mut self, change: &Change) {
        if let Change::TopicRemoval(removal) = change {
            let topic = self.image.topic_by_id(records::topic_id(&removal.id));
            self.by_collision_key
                .remove(&collision_key(&topic.expect("the topic exists").name));
        }
        let changed = self.image.replay(change, &self.config);
        if let (Change::Topic(topic), Some(id)) = (change, changed) {
            self.by_collision_key.insert(collision_key(&topic.name), id);
        }
    }
}

impl Command for Refresh {
    type Reply = ();

    fn decide(self, _: &Machine, _: &mut dyn FnMut() -> u64) -> Decision<()> {
        Ok((Vec::new(), ()))
    }
}

impl Command for TakeSnapshot {
    type Reply = ();

    fn decide(self, machine: &Machine, _: &mut dyn FnMut() -> u64) -> Decision<()> {
        Ok((records::snapshot(&machine.image), ()))
    }
}

impl Command for AllocateProducerIds {
    type Reply = Range<i64>;

    fn decide(self, machine: &Machine, _: &mut dyn FnMut() -> u64) -> Decision<Range<i64>> {
        let start = machine.image.next_producer_id().0;
        let end = start + PRODUCER_ID_BLOCK;
        let block = stored::ProducerIds {
            node_id: self.0.0,
            end,
        };
        Ok((vec![Change::ProducerIds(block)], start..end))
    }
}
