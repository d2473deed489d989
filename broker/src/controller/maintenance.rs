//! Maintenance: a node goes on replicating but leads nothing, so that stopping it disturbs no client.
//!
//! The controller only marks the node. That node then reports itself unfit, as one does that is
//! stopping, and each Raft group's leader does the rest.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::PolicyViolation;
use millrace_proto::stored::metadata::record::Change;
use millrace_proto::{NodeId, PartitionId};

use super::command::{Refusal, SetMaintenance};
use super::machine::{Command, Decision, Machine};
use super::nodes::known_node;
use crate::metadata::{Image, MAX_VOTERS, Node, Partition};

impl Command for SetMaintenance {
    type Reply = ();

    fn decide(self, machine: &Machine, _: &mut dyn FnMut() -> u64) -> Decision<()> {
        let (image, id) = (&machine.image, self.node);
        let node = known_node(image, id)?;
        if node.is_in_maintenance == self.is_on {
            return Ok((Vec::new(), ()));
        }
        if self.is_on
            && let Some(fault) = obstacle(image, &machine.live, id)
        {
            let message = format!("node {id} cannot go into maintenance: {fault}");
            return Err(Refusal::new(PolicyViolation, message));
        }
        let marked = Node {
            is_in_maintenance: self.is_on,
            ..node.clone()
        };
        Ok((vec![Change::Node((&marked).into())], ()))
    }
}

fn obstacle(image: &Image, live: &BTreeSet<NodeId>, id: NodeId) -> Option<String> {
    if let Some(other) = image.nodes().find(|node| node.is_in_maintenance) {
        let other = other.id;
        return Some(format!(
            "node {other} already is, and only one may be; end that first, with `millrace cluster maintenance disable {other}`"
        ));
    }
    if image.usable_nodes().all(|node| node.id == id) {
        return Some("there is no other node to lead its partitions".to_owned());
    }
    // No leader would hand over to it, so such a move could not end. It is the same if it is down.
    let is_bound_here = |p: &Partition| p.reassignment().is_some() && p.nodes().eq([id]);
    if let Some((moving, _)) = image.moving().find(|(_, p)| is_bound_here(p))
        && let Some(topic) = image.topic_by_id(moving.topic)
    {
        return Some(format!(
            "partition {} of topic {} is moving there, and it would be the only replica; wait for that move, or cancel it",
            moving.index, topic.name.0
        ));
    }
    // Nothing more is lost with a node that is down already.
    if !live.contains(&id) {
        return None;
    }
    let quorum = image.quorum().map(|q| (PartitionId::METADATA, q));
    let mut groups = quorum.into_iter().chain(image.partitions());
    groups.find_map(|(group, partition)| {
        let topic = image.topic_by_id(group.topic);
        let voters = partition.nodes().take(topic.map_or(MAX_VOTERS, |_| usize::MAX));
        let down = voters.clone().find(|node| !live.contains(node))?;
        let left = voters.clone().filter(|&n| n != id && live.contains(&n));
        let is_needed = voters.clone().any(|n| n == id) && left.count() <= voters.count() / 2;
        is_needed.then(|| {
            let name = topic.map_or("the metadata group".to_owned(), |topic| {
                format!("partition {} of topic {}", group.index, topic.name.0)
            });
            format!(
                "node {down} is down, so {name} would have no majority without it; bring node {down} back, or decommission it"
            )
        })
    })
}
