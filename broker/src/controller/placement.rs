//! Which nodes hold a new partition: the controller's choice, or a client's, checked.

use kafka_protocol::ResponseError::{InvalidReplicaAssignment, InvalidReplicationFactor};
use millrace_proto::NodeId;
use millrace_proto::stored::metadata::{Placement, Replica};

use super::command::Refusal;
use crate::metadata::Image;

/// Deals partitions round the nodes, going on from where the cluster's last one fell.
pub fn choose(image: &Image, partitions: usize, factor: usize) -> Result<Vec<Placement>, Refusal> {
    let nodes: Vec<_> = image.nodes().map(|node| node.id).collect();
    if factor > nodes.len() {
        return Err(Refusal::new(
            InvalidReplicationFactor,
            format!(
                "Unable to replicate the partition {factor} time(s): The target replication factor of {factor} cannot be reached because only {} broker(s) are registered.",
                nodes.len()
            ),
        ));
    }
    let place = |first: usize| placement((first..first + factor).map(|at| nodes[at % nodes.len()]));
    Ok((image.partition_count()..)
        .take(partitions)
        .map(place)
        .collect())
}

/// Checks a client's choice for a partition that must have `factor` replicas.
pub fn check(image: &Image, nodes: &[NodeId], factor: usize) -> Result<Placement, Refusal> {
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
        if image.node(*node).is_none() {
            return refuse(format!("broker {node}, but no such broker is registered"));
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
    Ok(placement(nodes.iter().copied()))
}

fn placement(nodes: impl Iterator<Item = NodeId>) -> Placement {
    let replicas = nodes.zip(1..).map(|(node, replica_id)| Replica {
        node_id: node.0,
        replica_id,
    });
    Placement {
        replicas: replicas.collect(),
    }
}
