//! Nodes joining, coming back wiped, and being told to leave.

use kafka_protocol::ResponseError::{
    BrokerIdNotRegistered, DuplicateBrokerRegistration, InvalidReplicationFactor, PolicyViolation,
};
use millrace_proto::stored::metadata::record::Change;
use millrace_proto::{NodeId, PartitionId};

use super::command::{Decommission, Refusal, RegisterNode};
use super::machine::{Command, Decision, Machine};
use crate::metadata::records::placed;
use crate::metadata::{Image, Node, NodeState, Partition};

/// Every node keeps the metadata log, and beats with every other.
pub const MAX_NODES: usize = 100;

impl Command for RegisterNode {
    type Reply = ();

    fn decide(self, machine: &Machine, _: &mut dyn FnMut() -> u64) -> Decision<()> {
        let (image, mut node) = (&machine.image, self.node);
        let (id, old) = (node.id, image.node(node.id));
        let refuse = |message| Err(Refusal::new(DuplicateBrokerRegistration, message));
        if image.retired.contains(&node.incarnation) {
            return refuse(format!("node {id}'s data directory has been retired"));
        }
        let mut changes = Vec::new();
        match old {
            Some(old) if old.incarnation == node.incarnation => {}
            Some(old) if Some(old.incarnation) == self.replaces => changes = wipe(image, id),
            Some(_) => return refuse(format!("node {id} has another data directory")),
            None if image.nodes().len() >= MAX_NODES => {
                let message = format!("a cluster has at most {MAX_NODES} nodes");
                return Err(Refusal::new(PolicyViolation, message));
            }
            None => {
                let quorum = image.quorum().map_or(Partition::new([id]), |quorum| {
                    quorum.moved_to(&quorum.nodes().chain([id]).collect::<Vec<_>>())
                });
                changes.push(placed(PartitionId::METADATA, &quorum));
            }
        }
        node.state = match old {
            Some(old) => old.state,
            None if image.partition_count() > 0 => NodeState::Filling,
            None => NodeState::Active,
        };
        node.is_in_maintenance = image.is_in_maintenance(id);
        changes.extend((old != Some(&node)).then(|| Change::Node((&node).into())));
        Ok((changes, ()))
    }
}

/// In one batch with the new incarnation, so that the node never sees an old replica as its own.
fn wipe(image: &Image, node: NodeId) -> Vec<Change> {
    let quorum = image.quorum().map(|q| (PartitionId::METADATA, q));
    let partitions = quorum.into_iter().chain(image.partitions());
    partitions
        .filter(|(_, partition)| partition.replica_on(node).is_some())
        .map(|(id, partition)| placed(id, &partition.rebuilt_on(node)))
        .collect()
}

pub(super) fn known_node(image: &Image, id: NodeId) -> Result<&Node, Refusal> {
    let unknown = || Refusal::new(BrokerIdNotRegistered, format!("there is no node {id}"));
    image.node(id).ok_or_else(unknown)
}

impl Command for Decommission {
    type Reply = ();

    fn decide(self, machine: &Machine, _: &mut dyn FnMut() -> u64) -> Decision<()> {
        let (image, id) = (&machine.image, self.0);
        let node = known_node(image, id)?;
        if node.state == NodeState::Draining {
            return Ok((Vec::new(), ()));
        }
        let left = image.usable_nodes().count() - 1;
        let factors = image.topics().flat_map(|topic| {
            (topic.partitions.iter()).map(|partition| (partition.replicas.len(), &topic.name))
        });
        let fault = match factors.max() {
            _ if left == 0 => "it is the last".to_owned(),
            _ if (image.usable_nodes()).all(|n| n.id == id || n.is_in_maintenance) => {
                "the only node that would be left is in maintenance; end that first".to_owned()
            }
            Some((factor, topic)) if factor > left => format!(
                "topic {} has {factor} replicas, and {left} node(s) would be left; add a node first, or reassign the topic to fewer replicas",
                topic.0
            ),
            _ => {
                let draining = Node {
                    state: NodeState::Draining,
                    ..node.clone()
                };
                return Ok((vec![Change::Node((&draining).into())], ()));
            }
        };
        let message = format!("node {id} cannot be decommissioned: {fault}");
        Err(Refusal::new(InvalidReplicationFactor, message))
    }
}
