//! Moving a partition's replicas to other nodes.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, DescribeLogDirsRequest,
    ListPartitionReassignmentsRequest,
};
use millrace_proto::NodeId;

use crate::metadata::{node_ids, partition_subject};
use crate::{Client, Error, Result, topic_name};

/// A move that has not ended.
#[derive(Clone, Debug)]
pub struct Move {
    pub topic: String,
    pub partition: i32,
    /// Those that it will have.
    pub replicas: Vec<NodeId>,
    pub adding: Vec<NodeId>,
    pub removing: Vec<NodeId>,
}

impl Client {
    /// Begins to move a partition to these nodes, or with `None` back to where it is moving from.
    pub fn reassign(&mut self, topic: &str, index: i32, nodes: Option<&[NodeId]>) -> Result<()> {
        let nodes = nodes.map(|nodes| nodes.iter().map(|node| BrokerId(node.0)).collect());
        let partition = ReassignablePartition::default()
            .with_partition_index(index)
            .with_replicas(nodes);
        let asked = ReassignableTopic::default()
            .with_name(topic_name(topic))
            .with_partitions(vec![partition]);
        let request = AlterPartitionReassignmentsRequest::default()
            .with_timeout_ms(self.timeout_ms())
            .with_topics(vec![asked]);
        let subject = || partition_subject(topic, index);
        self.retry(|client| {
            let reply = client.call_any(i16::MAX, &request)?;
            Error::check(reply.error_code, reply.error_message.as_deref(), subject)?;
            let result = reply.responses.iter().flat_map(|t| &t.partitions).next();
            let result = result.ok_or_else(|| Error::Unanswered(subject()))?;
            Error::check(result.error_code, result.error_message.as_deref(), subject)
        })
    }

    /// By topic and partition.
    pub fn moves(&mut self) -> Result<Vec<Move>> {
        let request =
            ListPartitionReassignmentsRequest::default().with_timeout_ms(self.timeout_ms());
        self.retry(|client| {
            let reply = client.call_any(i16::MAX, &request)?;
            let message = reply.error_message.as_deref();
            Error::check(reply.error_code, message, || "the list of moves".to_owned())?;
            let mut moves = Vec::new();
            for topic in &reply.topics {
                moves.extend(topic.partitions.iter().map(|each| {
                    let (mut replicas, removing) =
                        (node_ids(&each.replicas), node_ids(&each.removing_replicas));
                    replicas.retain(|node| !removing.contains(node));
                    Move {
                        topic: topic.name.to_string(),
                        partition: each.partition_index,
                        replicas,
                        adding: node_ids(&each.adding_replicas),
                        removing,
                    }
                }));
            }
            moves.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
            Ok(moves)
        })
    }

    /// The bytes of one node's replicas of these partitions. It tries once.
    pub fn replica_bytes(
        &mut self,
        node: NodeId,
        moves: &[Move],
    ) -> Result<BTreeMap<(String, i32), u64>> {
        let topics = moves.chunk_by(|a, b| a.topic == b.topic).map(|moves| {
            DescribableLogDirTopic::default()
                .with_topic(topic_name(&moves[0].topic))
                .with_partitions(moves.iter().map(|each| each.partition).collect())
        });
        let request = DescribeLogDirsRequest::default().with_topics(Some(topics.collect()));
        let reply = self.call_node(node, &request)?;
        Error::check(reply.error_code, None, || format!("node {node}"))?;
        let topics = reply.results.iter().flat_map(|dir| &dir.topics);
        let sizes = topics.flat_map(|topic| {
            topic.partitions.iter().map(|each| {
                let bytes = each.partition_size.max(0) as u64;
                ((topic.name.to_string(), each.partition_index), bytes)
            })
        });
        Ok(sizes.collect())
    }
}
