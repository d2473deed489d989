//! What the replies that describe the cluster say of nodes that lack the client's listener.
//!
//! As in Kafka, their replicas count as offline, and their partitions have no leader to go to.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{BrokerId, DescribeTopicPartitionsResponse, MetadataResponse};

use super::Call;
use crate::metadata::Image;

/// The first version of Metadata whose clients know LISTENER_NOT_FOUND.
const KNOWN_FROM: i16 = 6;
const NO_LEADER: BrokerId = BrokerId(-1);

/// The nodes that the client cannot reach. Nearly always there are none.
pub(super) struct OutOfReach(BTreeSet<BrokerId>);

impl OutOfReach {
    pub fn of(call: &Call, image: &Image) -> Option<Self> {
        let nodes = image.nodes();
        let nodes = nodes.filter(|node| node.address_on(&call.listener).is_none());
        let ids = BTreeSet::from_iter(nodes.map(|node| BrokerId(node.id.0)));
        (!ids.is_empty()).then_some(Self(ids))
    }

    pub fn mark_in_metadata(&self, response: &mut MetadataResponse, version: i16) {
        let error = match version >= KNOWN_FROM {
            true => ResponseError::ListenerNotFound,
            false => ResponseError::LeaderNotAvailable,
        };
        for partition in response.topics.iter_mut().flat_map(|t| &mut t.partitions) {
            self.add_offline(&partition.replica_nodes, &mut partition.offline_replicas);
            if self.0.contains(&partition.leader_id) {
                (partition.leader_id, partition.error_code) = (NO_LEADER, error.code());
            }
        }
    }

    pub fn mark_in_partitions(&self, response: &mut DescribeTopicPartitionsResponse) {
        for partition in response.topics.iter_mut().flat_map(|t| &mut t.partitions) {
            self.add_offline(&partition.replica_nodes, &mut partition.offline_replicas);
            if self.0.contains(&partition.leader_id) {
                partition.leader_id = NO_LEADER;
            }
        }
    }

    fn add_offline(&self, replicas: &[BrokerId], offline: &mut Vec<BrokerId>) {
        let is_offline = |id: &&BrokerId| self.0.contains(*id) || offline.contains(*id);
        *offline = replicas.iter().filter(is_offline).copied().collect();
    }
}
