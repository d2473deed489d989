//! The cluster's metadata at one point of the metadata log.
//!
//! A shared image never changes. The next one is a copy that has replayed more records, and the two
//! share every topic that those records left alone.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;
use millrace_proto::stored::metadata::{self as stored, record::Change};
use millrace_proto::{ClusterId, IdMap, NodeId, PartitionId, ProducerId, ReplicaId, TopicId};
use smallvec::SmallVec;
use uuid::Uuid;

use crate::config::{Config, Overrides, TopicConfig};

/// The topic that holds groups and their committed offsets.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub cluster_id: ClusterId,
    nodes: BTreeMap<NodeId, Node>,
    topic_ids: BTreeMap<Arc<str>, TopicId>,
    topics: IdMap<TopicId, Arc<Topic>>,
    partition_count: usize,
    next_producer_id: ProducerId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub id: NodeId,
    pub host: StrBytes,
    pub port: u16,
    pub rack: Option<StrBytes>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub id: TopicId,
    pub name: TopicName,
    /// By index.
    pub partitions: Vec<Partition>,
    /// Its settings, with this node's defaults filled in.
    pub config: TopicConfig,
    pub overrides: Overrides,
    /// The broker writes it, and clients may only read it.
    pub internal: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    /// Never empty. The first is the preferred leader.
    pub replicas: SmallVec<[Replica; 3]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Replica {
    pub node: NodeId,
    pub id: ReplicaId,
}

impl Topic {
    /// The id of the partition with this index, if the topic has one.
    pub fn partition_id(&self, index: i32) -> Option<PartitionId> {
        let exists = usize::try_from(index).is_ok_and(|index| index < self.partitions.len());
        exists.then_some(PartitionId {
            topic: self.id,
            index,
        })
    }

    /// Its partitions with their ids, in order.
    pub fn partitions_by_id(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        let ids = (0..).map(|index| PartitionId {
            topic: self.id,
            index,
        });
        ids.zip(&self.partitions)
    }
}

impl Image {
    /// The image before the first record.
    pub fn empty(cluster_id: ClusterId) -> Self {
        Self {
            cluster_id,
            nodes: BTreeMap::new(),
            topic_ids: BTreeMap::new(),
            topics: IdMap::default(),
            partition_count: 0,
            next_producer_id: ProducerId(0),
        }
    }

    pub fn topic(&self, name: &str) -> Option<&Topic> {
        self.topic_by_id(*self.topic_ids.get(name)?)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Topic> {
        self.topics.get(&id).map(Arc::as_ref)
    }

    /// In order of name.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.topic_ids.values().map(|id| &*self.topics[id])
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(&id)
    }

    /// In order of id.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> {
        self.nodes.values()
    }

    /// In all topics together.
    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// The first producer id that no node has been given.
    pub fn next_producer_id(&self) -> ProducerId {
        self.next_producer_id
    }

    /// Applies a record, and returns the topic that it changed. The controller wrote the record to
    /// follow this very image, so one that does not fit is a broken invariant.
    pub fn replay(&mut self, change: &Change, config: &Config) -> Option<TopicId> {
        match change {
            Change::Node(node) => {
                self.nodes.insert(NodeId(node.id), node.into());
                None
            }
            Change::Topic(topic) => Some(self.add_topic(topic, config)),
            Change::Partitions(partitions) => Some(self.add_partitions(partitions)),
            Change::TopicRemoval(removal) => Some(self.remove_topic(topic_id(&removal.id))),
            Change::ProducerIds(block) => {
                assert!(
                    block.end > self.next_producer_id.0,
                    "producer ids only rise"
                );
                self.next_producer_id = ProducerId(block.end);
                None
            }
        }
    }

    fn add_topic(&mut self, record: &stored::Topic, config: &Config) -> TopicId {
        let id = topic_id(&record.id);
        let topic = Topic {
            id,
            name: TopicName(record.name.clone().into()),
            partitions: Vec::new(),
            config: config.for_topic(&record.configs),
            overrides: record.configs.clone(),
            internal: record.name == OFFSETS_TOPIC,
        };
        let same_name = self.topic_ids.insert(record.name.as_str().into(), id);
        let same_id = self.topics.insert(id, Arc::new(topic));
        assert!(same_name.is_none() && same_id.is_none(), "a topic is new");
        id
    }

    fn add_partitions(&mut self, record: &stored::Partitions) -> TopicId {
        let id = topic_id(&record.topic_id);
        let topic = Arc::make_mut(self.topics.get_mut(&id).expect("the topic exists"));
        assert_eq!(record.first_index as usize, topic.partitions.len());
        topic
            .partitions
            .extend(record.placements.iter().map(Partition::from));
        self.partition_count += record.placements.len();
        id
    }

    fn remove_topic(&mut self, id: TopicId) -> TopicId {
        let topic = self.topics.remove(&id).expect("the topic exists");
        self.topic_ids.remove(topic.name.as_str());
        self.partition_count -= topic.partitions.len();
        id
    }
}

impl From<&stored::Node> for Node {
    fn from(node: &stored::Node) -> Self {
        Self {
            id: NodeId(node.id),
            host: node.host.clone().into(),
            port: node.port.try_into().expect("a port has 16 bits"),
            rack: node.rack.clone().map(Into::into),
        }
    }
}

impl From<&stored::Placement> for Partition {
    fn from(placement: &stored::Placement) -> Self {
        let replicas = placement.replicas.iter().map(|replica| Replica {
            node: NodeId(replica.node_id),
            id: ReplicaId(replica.replica_id),
        });
        Self {
            replicas: replicas.collect(),
        }
    }
}

pub(crate) fn topic_id(bytes: &Bytes) -> TopicId {
    TopicId(Uuid::from_slice(bytes).expect("a topic id has 16 bytes"))
}
