//! Counting the partitions that are not as they should be, wherever their replicas are.

use millrace_proto::{NodeId, PartitionId};
use millrace_shard::env::Env;

use super::{Partition, Topic, View};
use crate::Broker;

#[derive(Default)]
pub(crate) struct Ailing {
    pub leaderless: usize,
    pub under_replicated: usize,
    pub under_min_isr: usize,
    pub moving: usize,
}

impl Ailing {
    /// Returns the partition's leader.
    pub fn count(
        &mut self,
        view: &View,
        topic: &Topic,
        (id, partition): (PartitionId, &Partition),
    ) -> Option<NodeId> {
        self.moving += usize::from(partition.moving.is_some());
        let leader = view.leader(id);
        self.leaderless += usize::from(leader.is_none());
        let (node, in_sync) = leader.map(|leader| (leader.node, leader.in_sync))?;
        self.under_replicated += usize::from(partition.nodes().any(|n| !in_sync.contains(&n)));
        let needed = (topic.config.min_insync_replicas).min(partition.replicas.len());
        self.under_min_isr += usize::from(in_sync.len() < needed);
        Some(node)
    }

    pub async fn add<E: Env>(&mut self, broker: &Broker<E>, topic: &Topic) {
        for partition in topic.partitions_by_id() {
            self.count(&broker.metadata, topic, partition);
            broker.env.yield_if_needed().await;
        }
    }
}
