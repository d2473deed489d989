//! What one client has learnt from Metadata.

use std::collections::BTreeMap;

use kafka_protocol::messages::MetadataResponse;
use millrace_history::{Event, Partition};
use uuid::Uuid;

use super::squatter;
use crate::cluster::{self, KAFKA_PORT};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn new(host: &str, port: i32) -> Self {
        Self {
            host: host.to_owned(),
            port: port as u16,
        }
    }

    pub fn of_node(id: i32) -> Self {
        Self::new(&cluster::host(id).to_string(), KAFKA_PORT.into())
    }
}

#[derive(Clone, Debug)]
pub struct Route {
    pub topic_id: Uuid,
    pub leader: i32,
    pub epoch: i32,
    pub replicas: Vec<i32>,
}

#[derive(Default)]
pub struct View {
    pub nodes: BTreeMap<i32, Address>,
    /// The last leader of each partition that has been seen to have one.
    pub routes: BTreeMap<Partition, Route>,
    /// The leader and epoch that each node last gave for each partition.
    told: BTreeMap<(i32, Partition), (i32, i32)>,
}

impl View {
    /// Takes in all but older epochs, and gives what is news from this node.
    pub fn learn(&mut self, from: &Address, reply: &MetadataResponse) -> Vec<Event> {
        for node in &reply.brokers {
            let address = Address::new(&node.host, node.port);
            self.nodes.insert(node.node_id.0, address);
        }
        let teller = self.nodes.iter().find(|(_, address)| *address == from);
        let mut news = Vec::new();
        for topic in &reply.topics {
            for each in &topic.partitions {
                let (leader, epoch) = (each.leader_id.0, each.leader_epoch);
                let (Some(name), true) = (&topic.name, self.nodes.contains_key(&leader)) else {
                    continue;
                };
                let partition = Partition {
                    topic: name.to_string(),
                    index: each.partition_index,
                };
                if let Some((&told_by, _)) = teller
                    && !name.starts_with(squatter::PREFIX)
                    && self
                        .told
                        .insert((told_by, partition.clone()), (leader, epoch))
                        != Some((leader, epoch))
                {
                    news.push(Event::Leader {
                        partition: partition.clone(),
                        leader,
                        epoch,
                        told_by,
                    });
                }
                if self
                    .routes
                    .get(&partition)
                    .is_none_or(|old| old.epoch <= epoch)
                {
                    let route = Route {
                        topic_id: topic.topic_id,
                        leader,
                        epoch,
                        replicas: each.replica_nodes.iter().map(|id| id.0).collect(),
                    };
                    self.routes.insert(partition, route);
                }
            }
        }
        news
    }

    /// The partition that a reply means, which names its topic either way.
    pub fn find(&self, name: &str, id: Uuid, index: i32) -> Option<Partition> {
        let mut all = self.routes.iter();
        let found = all.find(|(partition, route)| {
            partition.index == index && (partition.topic == name || route.topic_id == id)
        });
        found.map(|(partition, _)| partition.clone())
    }
}

/// Whether there are partitions, and each has a leader and at least so many replicas, all in sync.
pub fn is_in_sync(reply: &MetadataResponse, replica_count: usize) -> bool {
    let mut partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
    partitions.clone().next().is_some()
        && partitions.all(|each| {
            each.leader_id.0 >= 0
                && each.replica_nodes.len() >= replica_count
                && each
                    .replica_nodes
                    .iter()
                    .all(|id| each.isr_nodes.contains(id))
        })
}
