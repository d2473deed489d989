//! Which nodes hold a new partition: the controller's choice, or a client's, checked.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{InvalidReplicaAssignment, InvalidReplicationFactor};
use millrace_proto::NodeId;

use super::command::Refusal;
use crate::metadata::{Image, Load, NodeState, Partition};

/// Chooses nodes for replicas, and counts its own choices as it goes.
///
/// A partition gets live nodes before silent ones, a node in maintenance as the last of those, and
/// then as many racks as there are. Among the rest, one run of choices is spread evenly, starting
/// with the nodes that hold least.
pub struct Placer<'a> {
    image: &'a Image,
    live: &'a BTreeSet<NodeId>,
    chosen: BTreeMap<NodeId, Load>,
    turn: usize,
}

impl<'a> Placer<'a> {
    pub fn new(image: &'a Image, live: &'a BTreeSet<NodeId>) -> Self {
        Self {
            image,
            live,
            chosen: BTreeMap::new(),
            turn: image.partition_count(),
        }
    }

    pub fn choose(mut self, partitions: usize, factor: usize) -> Result<Vec<Partition>, Refusal> {
        let node_count = self.image.usable_nodes().count();
        if factor > node_count {
            return Err(Refusal::new(
                InvalidReplicationFactor,
                format!(
                    "Unable to replicate the partition {factor} time(s): The target replication factor of {factor} cannot be reached because only {node_count} broker(s) are registered."
                ),
            ));
        }
        let place = |_| {
            let mut nodes = Vec::with_capacity(factor);
            for _ in 0..factor {
                let next = self.pick(&nodes, nodes.is_empty());
                nodes.push(next.expect("there are enough nodes"));
            }
            // Each round of leaders gets other followers, so a failure's load is shared.
            self.turn += 1;
            Partition::new(nodes)
        };
        Ok((0..partitions).map(place).collect())
    }

    /// The best node for one more replica of a partition that has the `others`.
    pub fn pick(&mut self, others: &[NodeId], is_preferred: bool) -> Option<NodeId> {
        let rack = |node| self.image.node(node).and_then(|node| node.rack.as_ref());
        let free = self.image.usable_nodes().map(|node| node.id);
        let free: Vec<_> = free.filter(|node| !others.contains(node)).collect();
        let turn = self.turn / self.image.nodes().len().max(1);
        let cost = |&(at, node): &(usize, NodeId)| {
            let count = |load: Load| {
                if is_preferred {
                    load.preferred
                } else {
                    load.replicas
                }
            };
            let in_rack = others
                .iter()
                .filter(|&&o| rack(o).is_some() && rack(o) == rack(node));
            let chosen = self.chosen.get(&node).copied().unwrap_or_default();
            (
                !self.live.contains(&node),
                self.image.is_in_maintenance(node),
                in_rack.count(),
                count(chosen),
                chosen.replicas,
                count(self.image.load(node)),
                (at + turn) % free.len(),
            )
        };
        let (_, node) = free.iter().copied().enumerate().min_by_key(cost)?;
        let chosen = self.chosen.entry(node).or_default();
        chosen.replicas += 1;
        chosen.preferred += usize::from(is_preferred);
        Some(node)
    }
}

/// Checks a client's choice for a partition that must have `factor` replicas.
pub fn check(image: &Image, nodes: &[NodeId], factor: usize) -> Result<Partition, Refusal> {
    let refuse = |fault: String| {
        Err(Refusal::new(
            InvalidReplicaAssignment,
            format!("The manual partition assignment includes {fault}."),
        ))
    };
    if nodes.is_empty() {
        return refuse("an empty replica list".to_owned());
    }
    for (at, node) in nodes.iter().enumerate() {
        match image.node(*node).map(|node| node.state) {
            None => return refuse(format!("broker {node}, but no such broker is registered")),
            Some(NodeState::Draining) => {
                return refuse(format!("broker {node}, which is being decommissioned"));
            }
            Some(_) => {}
        }
        if nodes[..at].contains(node) {
            return refuse(format!("the broker {node} more than once"));
        }
    }
    if nodes.len() != factor {
        return refuse(format!(
            "a partition with {} replica(s), but this is not consistent with previous partitions, which have {factor} replica(s)",
            nodes.len()
        ));
    }
    Ok(Partition::new(nodes.iter().copied()))
}
