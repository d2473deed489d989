//! The metadata of a stopped node, from a log that may have lost records.

use std::collections::BTreeSet;

use bytes::Bytes;
use millrace_proto::batch::Batch;
use millrace_proto::stored::metadata::{self as stored, record::Change};
use millrace_proto::{PartitionId, ReplicaId, Timestamp, TopicId};
use millrace_storage::Identity;
use prost::Message;

use super::records::{self, id_bytes, topic_id};
use super::{Image, Partition};
use crate::config::Config;

/// More than a node gives out, so that no producer gets the id of one whose block was lost.
const SKIPPED_PRODUCER_IDS: i64 = 1 << 32;

/// An image that passes over each record that builds on a lost one.
#[derive(Clone)]
pub struct Catalog {
    image: Image,
    identity: Identity,
    /// Its defaults reach no record.
    config: Config,
    acls: BTreeSet<Vec<u8>>,
    removed: BTreeSet<TopicId>,
}

impl Catalog {
    pub fn new(identity: Identity) -> Self {
        Self {
            image: Image::empty(identity.cluster),
            identity,
            config: Config::from_pairs(&[]).expect("the defaults are valid"),
            acls: BTreeSet::new(),
            removed: BTreeSet::new(),
        }
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn replay(&mut self, batch: &Batch) {
        for change in records::decode(batch).unwrap_or_default() {
            self.apply(&change);
        }
    }

    fn apply(&mut self, change: &Change) {
        if let Change::Topic(topic) = change
            && let Some(old) = self.image.topic(&topic.name)
        {
            let id = id_bytes(old.id);
            self.apply(&Change::TopicRemoval(stored::TopicRemoval { id }));
        }
        let image = &self.image;
        let topic = |id: &Bytes| image.topic_by_id(topic_id(id));
        let fits = match change {
            Change::Snapshot(_) => {
                self.acls.clear();
                true
            }
            Change::NodeRemoval(removal) => image.nodes().any(|node| node.id.0 == removal.id),
            Change::Placed(placed) => {
                let (topic, index) = (topic_id(&placed.topic_id), placed.index);
                let id = PartitionId { topic, index };
                id == PartitionId::METADATA || image.partition(id).is_some()
            }
            Change::TopicSettings(settings) => topic(&settings.topic_id).is_some(),
            Change::Partitions(added) => (topic(&added.topic_id))
                .is_some_and(|topic| topic.partitions.len() == added.first_index as usize),
            Change::TopicRemoval(removal) => {
                self.removed.insert(topic_id(&removal.id));
                topic(&removal.id).is_some()
            }
            Change::Topic(topic) => {
                self.removed.remove(&topic_id(&topic.id));
                true
            }
            Change::Acl(acl) => self.acls.insert(acl.encode_to_vec()),
            Change::AclRemoval(acl) => self.acls.remove(&acl.encode_to_vec()),
            Change::ProducerIds(block) => block.end > image.next_producer_id().0,
            _ => true,
        };
        if fits {
            self.image.replay(change, &self.config);
        }
    }

    /// Makes it name each of a lone node's replicas, as the node deletes any that it does not.
    /// Returns the names that it gave to topics whose own are lost. They keep their records for ever.
    pub fn adopt(&mut self, replicas: &[(PartitionId, ReplicaId)]) -> Vec<String> {
        let (node, mut names) = (self.identity.node, Vec::new());
        if self.image.node(node).is_none() {
            // The node gives its real address at each start.
            self.apply(&Change::Node(stored::Node {
                id: node.0,
                incarnation: self.identity.incarnation,
                ..Default::default()
            }));
        }
        for &(id, replica) in replicas {
            if self.removed.contains(&id.topic) {
                continue;
            }
            if id != PartitionId::METADATA {
                names.extend(self.make_room(id));
            }
            if self.image.partition(id).and_then(|p| p.replica_on(node)) != Some(replica) {
                let placement = Partition {
                    replicas: [replica].into_iter().collect(),
                    epoch: (replica.0 >> 32) as u32,
                    founders: [replica].into_iter().collect(),
                    moving: None,
                };
                self.apply(&records::placed(id, &placement));
            }
        }
        self.apply(&Change::ProducerIds(stored::ProducerIds {
            node_id: node.0,
            end: self.image.next_producer_id().0 + SKIPPED_PRODUCER_IDS,
        }));
        names
    }

    /// Sees that the partition exists, and returns its topic's name if it had to make one up.
    fn make_room(&mut self, id: PartitionId) -> Option<String> {
        let count = self.image.topic_by_id(id.topic).map(|t| t.partitions.len());
        let name = (count.is_none()).then(|| format!("salvaged-{}", id.topic.0.simple()));
        if let Some(name) = &name {
            let for_ever = ["retention.ms", "retention.bytes"].map(|key| (key, "-1"));
            let configs = for_ever.into_iter().chain([("cleanup.policy", "delete")]);
            self.apply(&Change::Topic(stored::Topic {
                id: id_bytes(id.topic),
                name: name.clone(),
                configs: configs.map(|(k, v)| (k.to_owned(), v.to_owned())).collect(),
                ..Default::default()
            }));
        }
        let first = count.unwrap_or(0) as i32;
        let added = (first..=id.index).map(|_| Partition::new([self.identity.node]));
        self.apply(&records::added(id.topic, first, &Vec::from_iter(added)));
        name
    }

    /// The batch after which the log before it is not needed.
    pub fn snapshot(&self, now: Timestamp) -> Batch {
        records::encode(records::snapshot(&self.image), now)
    }
}
