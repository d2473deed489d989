//! The cluster's metadata at one point of the metadata log.
//!
//! A shared image never changes. The next one is a copy that has replayed more records, and the two
//! share every topic that those records left alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;
pub use millrace_proto::stored::metadata::NodeState;
use millrace_proto::stored::metadata::{self as stored, record::Change};
use millrace_proto::{ClusterId, IdMap, NodeId, Offset, PartitionId, ProducerId, Term, TopicId};
use millrace_shard::replicas::Origin;

use super::Partition;
use super::records::topic_id;
use crate::config::{
    Address, Altered, Config, Listener, NO_OVERRIDES, Overrides, TopicConfig, is_tiered,
};
use crate::quota::Quotas;
use crate::security::acl::Acls;
use crate::security::login::Credentials;

/// The first this many nodes of the metadata group vote, and the rest only learn.
pub const MAX_VOTERS: usize = 5;

/// The topic that holds groups and their committed offsets.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
/// The Schema Registry's. It is not internal, so that a mirror may write it.
pub const SCHEMAS_TOPIC: &str = "_schemas";

/// Those of the cluster's settings that a tiered topic's description in the store follows.
const RETENTION: [&str; 2] = ["log.retention.ms", "log.retention.bytes"];

#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    pub cluster_id: ClusterId,
    /// It has the records below this.
    pub offset: Offset,
    /// The incarnations that were decommissioned or replaced. None of them comes back.
    pub retired: BTreeSet<u64>,
    /// The most members that the metadata group has reached.
    pub largest_quorum: usize,
    pub altered: Arc<Altered>,
    pub acls: Arc<Acls>,
    pub credentials: Arc<Credentials>,
    pub(crate) quotas: Arc<Quotas>,
    /// Whether the cluster has put its mark into the remote store.
    pub has_marked_store: bool,
    /// The names of the deleted topics whose objects are yet to be removed from the remote store.
    pub discarded: Arc<BTreeMap<TopicId, String>>,
    nodes: BTreeMap<NodeId, Node>,
    /// The metadata group's placement, which has every node.
    quorum: Option<Partition>,
    loads: BTreeMap<NodeId, Load>,
    moving: BTreeSet<PartitionId>,
    topic_ids: BTreeMap<Arc<str>, TopicId>,
    topics: IdMap<TopicId, Arc<Topic>>,
    partition_count: usize,
    next_producer_id: ProducerId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub id: NodeId,
    /// One for each of its listeners, of which there is at least one.
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<StrBytes>,
    /// Names its data directory.
    pub incarnation: u64,
    /// None for a node that runs alone.
    pub peer: Option<Address>,
    pub state: NodeState,
    /// It leads nothing that another node can, and is the last choice for a new replica.
    pub is_in_maintenance: bool,
}

/// What the clients of one listener are told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub listener: String,
    pub host: StrBytes,
    pub port: u16,
}

impl Node {
    /// Where a client of `listener` finds it, if it has a listener of that name.
    pub fn address_on(&self, listener: &Listener) -> Option<(StrBytes, u16)> {
        let endpoint = (self.endpoints.iter()).find(|each| each.listener == listener.name)?;
        Some((endpoint.host.clone(), endpoint.port))
    }
}

/// A node's part in the topics' partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// The replicas that are wanted on it.
    pub replicas: usize,
    /// Those of them that are preferred leaders.
    pub preferred: usize,
    /// The replicas that it keeps until their moves end.
    pub leaving: usize,
}

#[derive(Clone, Debug, PartialEq)]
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
    /// Whether the remote store may have objects of it.
    pub was_tiered: bool,
    /// For each of the partitions that it was restored with.
    pub origins: Arc<[Origin]>,
    /// Counts the changes to its settings and the cluster's retention, once it has been tiered.
    pub revision: u64,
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
            offset: Offset(0),
            retired: BTreeSet::new(),
            largest_quorum: 0,
            altered: Arc::default(),
            acls: Arc::default(),
            credentials: Arc::default(),
            quotas: Arc::default(),
            has_marked_store: false,
            discarded: Arc::default(),
            nodes: BTreeMap::new(),
            quorum: None,
            loads: BTreeMap::new(),
            moving: BTreeSet::new(),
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

    /// A topic's partition, or the metadata group.
    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        if id == PartitionId::METADATA {
            return self.quorum();
        }
        let partitions = &self.topic_by_id(id.topic)?.partitions;
        partitions.get(usize::try_from(id.index).ok()?)
    }

    /// Those of all topics, in order of name and index.
    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        self.topics().flat_map(Topic::partitions_by_id)
    }

    /// The topics' partitions that have not reached their placement.
    pub fn moving(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        (self.moving.iter()).filter_map(|&id| Some((id, self.partition(id)?)))
    }

    pub fn quorum(&self) -> Option<&Partition> {
        self.quorum.as_ref()
    }

    pub fn load(&self, node: NodeId) -> Load {
        self.loads.get(&node).copied().unwrap_or_default()
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(&id)
    }

    /// In order of id.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> {
        self.nodes.values()
    }

    pub fn is_in_maintenance(&self, id: NodeId) -> bool {
        self.node(id).is_some_and(|node| node.is_in_maintenance)
    }

    /// Those that may be given replicas.
    pub fn usable_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes().filter(|n| n.state != NodeState::Draining)
    }

    /// In all topics together.
    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// The first producer id that no node has been given.
    pub fn next_producer_id(&self) -> ProducerId {
        self.next_producer_id
    }

    /// Applies a record, and returns the topic that it names. The controller wrote the record to
    /// follow this very image, so one that does not fit is a broken invariant.
    pub fn replay(&mut self, change: &Change, config: &Config) -> Option<TopicId> {
        match change {
            Change::Node(node) => {
                let old = self.nodes.insert(NodeId(node.id), node.into());
                let old = old.map(|old| old.incarnation);
                self.retired
                    .extend(old.filter(|&old| old != node.incarnation));
                None
            }
            Change::NodeRemoval(removal) => {
                let node = self.nodes.remove(&NodeId(removal.id));
                (self.retired).insert(node.expect("the node exists").incarnation);
                self.set_for_brokers(Some(NodeId(removal.id)), &NO_OVERRIDES, config);
                None
            }
            Change::Placed(placed) => self.place(placed),
            Change::Proposer(_) => None,
            Change::Snapshot(snapshot) => {
                *self = Self {
                    offset: self.offset,
                    retired: snapshot.retired.iter().copied().collect(),
                    largest_quorum: snapshot.largest_quorum as usize,
                    next_producer_id: ProducerId(snapshot.next_producer_id),
                    ..Self::empty(self.cluster_id)
                };
                None
            }
            Change::Topic(topic) => Some(self.add_topic(topic, config)),
            Change::TopicSettings(settings) => Some(self.set_for_topic(settings, config)),
            Change::BrokerSettings(settings) => {
                self.set_for_brokers(settings.node_id.map(NodeId), &settings.configs, config);
                None
            }
            Change::Partitions(partitions) => Some(self.add_partitions(partitions)),
            Change::TopicRemoval(removal) => Some(self.remove_topic(topic_id(&removal.id))),
            Change::StoreMarked(_) => {
                self.has_marked_store = true;
                None
            }
            Change::Discarded(topic) => {
                Arc::make_mut(&mut self.discarded).insert(topic_id(&topic.id), topic.name.clone());
                None
            }
            Change::Purged(topic) => {
                Arc::make_mut(&mut self.discarded).remove(&topic_id(&topic.id));
                None
            }
            Change::Quota(quota) => {
                Arc::make_mut(&mut self.quotas).replay(quota);
                None
            }
            Change::Credential(credential) => {
                Arc::make_mut(&mut self.credentials).replay(credential);
                None
            }
            Change::Acl(acl) => {
                Arc::make_mut(&mut self.acls).add(acl);
                None
            }
            Change::AclRemoval(acl) => {
                Arc::make_mut(&mut self.acls).remove(acl);
                None
            }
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
        let origin = |stored: &stored::Origin| Origin {
            offsets: Offset(stored.start)..Offset(stored.end),
            term: Term(stored.term),
            serial: stored.serial,
        };
        let topic = Topic {
            id,
            name: TopicName(record.name.clone().into()),
            partitions: Vec::new(),
            config: config.layers(&self.altered).for_topic(&record.configs),
            overrides: record.configs.clone(),
            internal: [OFFSETS_TOPIC, TRANSACTIONS_TOPIC].contains(&record.name.as_str()),
            was_tiered: record.was_tiered || is_tiered(&record.configs),
            origins: record.origins.iter().map(origin).collect(),
            revision: record.revision,
        };
        let same_name = self.topic_ids.insert(record.name.as_str().into(), id);
        let same_id = self.topics.insert(id, Arc::new(topic));
        assert!(same_name.is_none() && same_id.is_none(), "a topic is new");
        id
    }

    fn set_for_topic(&mut self, record: &stored::TopicSettings, config: &Config) -> TopicId {
        let id = topic_id(&record.topic_id);
        let topic = Arc::make_mut(self.topics.get_mut(&id).expect("the topic exists"));
        topic.config = config.layers(&self.altered).for_topic(&record.configs);
        topic.overrides = record.configs.clone();
        topic.was_tiered |= is_tiered(&record.configs);
        topic.revision += u64::from(topic.was_tiered);
        id
    }

    /// This changes every topic that follows one of the settings.
    fn set_for_brokers(&mut self, node: Option<NodeId>, values: &Overrides, config: &Config) {
        let old = self.altered.iter().find(|(each, _)| each.is_none());
        let is_changed = |name: &str| old.and_then(|(_, old)| old.get(name)) != values.get(name);
        let changes_retention = node.is_none() && RETENTION.into_iter().any(is_changed);
        Arc::make_mut(&mut self.altered).replace(node, values.clone());
        if node.is_some_and(|node| node != config.node_id) {
            return;
        }
        let layers = config.layers(&self.altered);
        let plain = layers.for_topic(&NO_OVERRIDES);
        for id in self.topic_ids.values() {
            let topic = self.topics.get_mut(id).expect("a name has its topic");
            let new = match topic.overrides.is_empty() {
                true => plain,
                false => layers.for_topic(&topic.overrides),
            };
            if new != topic.config {
                Arc::make_mut(topic).config = new;
            }
            if changes_retention && topic.was_tiered {
                Arc::make_mut(topic).revision += 1;
            }
        }
    }

    fn add_partitions(&mut self, record: &stored::Partitions) -> TopicId {
        let id = topic_id(&record.topic_id);
        let topic = Arc::make_mut(self.topics.get_mut(&id).expect("the topic exists"));
        assert_eq!(record.first_index as usize, topic.partitions.len());
        let added: Vec<_> = record.placements.iter().map(Partition::from).collect();
        topic.partitions.extend_from_slice(&added);
        self.partition_count += added.len();
        for (index, partition) in (record.first_index..).zip(&added) {
            self.count(PartitionId { topic: id, index }, partition, 1);
        }
        id
    }

    fn place(&mut self, record: &stored::Placed) -> Option<TopicId> {
        let id = PartitionId {
            topic: topic_id(&record.topic_id),
            index: record.index,
        };
        let new = Partition::from(record.placement.as_ref().expect("it has a placement"));
        if id == PartitionId::METADATA {
            if new.moving.is_none() {
                self.largest_quorum = self.largest_quorum.max(new.replicas.len());
            }
            self.quorum = Some(new);
            return None;
        }
        let topic = Arc::make_mut(self.topics.get_mut(&id.topic).expect("the topic exists"));
        let old = std::mem::replace(&mut topic.partitions[id.index as usize], new.clone());
        self.count(id, &old, -1);
        self.count(id, &new, 1);
        Some(id.topic)
    }

    fn remove_topic(&mut self, id: TopicId) -> TopicId {
        let topic = self.topics.remove(&id).expect("the topic exists");
        self.topic_ids.remove(topic.name.as_str());
        self.partition_count -= topic.partitions.len();
        for (id, partition) in topic.partitions_by_id() {
            self.count(id, partition, -1);
        }
        id
    }

    /// Adds a partition to the totals, or with a `step` of -1 takes it out.
    fn count(&mut self, id: PartitionId, partition: &Partition, step: isize) {
        let add = |count: &mut usize, is_due: bool| {
            *count = count.strict_add_signed(if is_due { step } else { 0 });
        };
        for (place, replica) in partition.hosted().enumerate() {
            let load = self.loads.entry(replica.node()).or_default();
            add(&mut load.preferred, place == 0);
            add(&mut load.replicas, place < partition.replicas.len());
            add(&mut load.leaving, place >= partition.replicas.len());
            if *load == Load::default() {
                self.loads.remove(&replica.node());
            }
        }
        match partition.moving.is_some() && step > 0 {
            true => self.moving.insert(id),
            false => self.moving.remove(&id),
        };
    }
}

impl From<&stored::Node> for Node {
    fn from(node: &stored::Node) -> Self {
        let endpoint = |listener: &str, host: &str, port: u32| Endpoint {
            listener: listener.to_owned(),
            host: host.to_owned().into(),
            port: port as u16,
        };
        let named = node.endpoints.iter();
        let named = named.map(|each| endpoint(&each.listener, &each.host, each.port));
        let only =
            (node.endpoints.is_empty()).then(|| endpoint("PLAINTEXT", &node.host, node.port));
        Self {
            id: NodeId(node.id),
            endpoints: named.chain(only).collect(),
            rack: node.rack.clone().map(Into::into),
            incarnation: node.incarnation,
            peer: node.peer.parse().ok(),
            state: node.state(),
            is_in_maintenance: node.maintenance,
        }
    }
}

impl From<&Node> for stored::Node {
    fn from(node: &Node) -> Self {
        let endpoint = |endpoint: &Endpoint| stored::Endpoint {
            listener: endpoint.listener.clone(),
            host: endpoint.host.to_string(),
            port: endpoint.port.into(),
        };
        Self {
            id: node.id.0,
            host: node.endpoints[0].host.to_string(),
            port: node.endpoints[0].port.into(),
            endpoints: node.endpoints.iter().map(endpoint).collect(),
            rack: node.rack.as_ref().map(StrBytes::to_string),
            incarnation: node.incarnation,
            peer: node
                .peer
                .as_ref()
                .map(Address::to_string)
                .unwrap_or_default(),
            state: node.state.into(),
            maintenance: node.is_in_maintenance,
        }
    }
}
