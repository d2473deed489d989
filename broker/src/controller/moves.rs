//! Changing where one partition's replicas belong, and ending such a change.

use kafka_protocol::ResponseError::{
    InvalidReplicaAssignment, InvalidReplicationFactor, NoReassignmentInProgress,
    UnknownTopicOrPartition,
};
use millrace_proto::{PartitionId, ReplicaId};

use super::command::{Arrive, Reassign, Rebuild, Refusal};
use super::machine::{Command, Decision, Machine};
use super::placement;
use crate::metadata::records::placed;
use crate::metadata::{Image, Partition};

impl Command for Reassign {
    type Reply = ();

    fn decide(self, machine: &Machine, _: &mut dyn FnMut() -> u64) -> Decision<()> {
        let (image, index) = (&machine.image, self.index);
        // The reply names the topic once. A message that did would repeat it for each partition.
        let unknown = |message| Refusal::new(UnknownTopicOrPartition, message);
        let topic = image.topic(&self.topic);
        let topic = topic.ok_or_else(|| unknown("Unable to find the topic."))?;
        let id = topic.partition_id(index);
        let id = id.ok_or_else(|| unknown("Unable to find the partition."))?;
        let partition = &topic.partitions[index as usize];
        let nodes = match (self.nodes, partition.reassignment()) {
            (Some(nodes), _) => nodes,
            (None, Some(moving)) => moving.from.clone(),
            (None, None) => {
                let message = "No partition reassignment is in progress.";
                return Err(Refusal::new(NoReassignmentInProgress, message));
            }
        };
        // Such a move could not end, as no leader hands over to that node.
        if let [only] = nodes[..]
            && image.is_in_maintenance(only)
            && !partition.nodes().eq([only])
        {
            let message =
                format!("Broker {only} is in maintenance, so it cannot be given the only replica.");
            return Err(Refusal::new(InvalidReplicaAssignment, message));
        }
        placement::check(image, &nodes, nodes.len())?;
        let (old, new) = (partition.replicas.len(), nodes.len());
        if old != new && !self.may_change_factor {
            let message = format!("The replication factor is changed from {old} to {new}");
            return Err(Refusal::new(InvalidReplicationFactor, message));
        }
        let is_news = !partition.nodes().eq(nodes.iter().copied());
        let change = is_news.then(|| placed(id, &partition.moved_to(&nodes)));
        Ok((Vec::from_iter(change), ()))
    }
}

/// The partition, if it waits to hear that it has reached this placement.
pub(crate) fn has_arrived(image: &Image, (id, epoch): (PartitionId, u32)) -> Option<&Partition> {
    (image.partition(id)).filter(|partition| partition.moving.is_some() && partition.epoch == epoch)
}

impl Command for Arrive {
    type Reply = ();

    fn decide(self, machine: &Machine, _: &mut dyn FnMut() -> u64) -> Decision<()> {
        let end = |(id, epoch)| {
            let partition = has_arrived(&machine.image, (id, epoch))?;
            Some(placed(id, &partition.arrived()))
        };
        Ok((self.0.into_iter().filter_map(end).collect(), ()))
    }
}

/// The partition, if it has this replica and can spare it. A group that is already making good one
/// node's loss cannot, or two nodes that each count on the other could both drop their copies.
pub(crate) fn may_rebuild(
    image: &Image,
    (id, replica): (PartitionId, ReplicaId),
) -> Option<&Partition> {
    image.partition(id).filter(|partition| {
        let mut rebuilt = partition.moving.iter().flat_map(|moving| &moving.rebuilt);
        partition.replicas.contains(&replica) && rebuilt.all(|&node| node == replica.node())
    })
}

impl Command for Rebuild {
    type Reply = ();

    fn decide(self, machine: &Machine, _: &mut dyn FnMut() -> u64) -> Decision<()> {
        let rebuild = |(id, replica): (PartitionId, ReplicaId)| {
            let partition = may_rebuild(&machine.image, (id, replica))?;
            Some(placed(id, &partition.rebuilt_on(replica.node())))
        };
        Ok((self.0.into_iter().filter_map(rebuild).collect(), ()))
    }
}
