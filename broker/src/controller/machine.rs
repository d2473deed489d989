//! The controller's state, with no I/O and no clock.
//!
//! A command reads the state and gives records and a reply. Only `replay` changes the state. The
//! leader replays its records as it proposes them, so a command sees the committed log and every
//! proposal before it, and two commands cannot both create one topic. If a proposal fails, the
//! whole machine is dropped.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use millrace_proto::TopicId;
use millrace_proto::stored::metadata::{self as stored, record::Change};

use super::command::{AllocateProducerIds, Refusal, RegisterNode};
use super::names::collision_key;
use crate::config::Config;
use crate::metadata::{Image, Node, Topic};

/// As in Kafka. A restart wastes the rest of each shard's block.
const PRODUCER_ID_BLOCK: i64 = 1000;

pub trait Command: Send + 'static {
    type Reply: Send + 'static;

    fn decide(self, machine: &Machine, random: &mut dyn FnMut() -> u64) -> Decision<Self::Reply>;
}

/// The records, which commit together or not at all, and the reply to give when they have.
pub type Decision<R> = Result<(Vec<Change>, R), Refusal>;

pub struct Machine {
    pub(super) config: Arc<Config>,
    pub(super) image: Image,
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

    /// The topic whose name differs from this one in nothing but dots and underscores.
    pub(super) fn colliding_topic(&self, name: &str) -> Option<&Topic> {
        self.image
            .topic_by_id(*self.by_collision_key.get(&collision_key(name))?)
    }

    fn replay(&mut self, change: &Change) {
        if let Change::TopicRemoval(removal) = change {
            let topic = self
                .image
                .topic_by_id(crate::metadata::topic_id(&removal.id));
            self.by_collision_key
                .remove(&collision_key(&topic.expect("the topic exists").name));
        }
        let changed = self.image.replay(change, &self.config);
        if let (Change::Topic(topic), Some(id)) = (change, changed) {
            self.by_collision_key.insert(collision_key(&topic.name), id);
        }
    }
}

impl Command for RegisterNode {
    type Reply = ();

    fn decide(self, machine: &Machine, _: &mut dyn FnMut() -> u64) -> Decision<()> {
        let node = Node::from(&self.0);
        let is_news = machine.image.node(node.id) != Some(&node);
        Ok((Vec::from_iter(is_news.then_some(Change::Node(self.0))), ()))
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
