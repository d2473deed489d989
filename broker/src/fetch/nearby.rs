//! Which replica serves a consumer. One that names its rack may read from a follower, and a leader
//! in another rack sends it to one that is in sync in its own.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use millrace_proto::{NodeId, PartitionId};
use millrace_shard::env::Env;

use super::{Cursor, Marks};
use crate::Broker;
use crate::api::partition::error_code;

/// The nodes in the consumer's rack, if it has named one, except one that is in maintenance.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Nearby(Option<Arc<[NodeId]>>);

impl Nearby {
    pub fn new<E: Env>(broker: &Broker<E>, rack: &str) -> Self {
        Self((!rack.is_empty()).then(|| {
            let image = broker.image();
            let nodes = image.nodes().filter(|n| n.rack.as_deref() == Some(rack));
            let nodes = nodes.filter(|n| !n.is_in_maintenance);
            nodes.map(|node| node.id).collect()
        }))
    }

    pub(super) fn marks<E: Env>(
        &self,
        broker: &Broker<E>,
        id: PartitionId,
        cursor: &Cursor,
    ) -> Result<Marks, ResponseError> {
        let position = match self.0 {
            Some(_) => broker.replicas.position_here(id, cursor.epoch),
            None => broker.replicas.position(id, cursor.epoch),
        };
        let position = position.map_err(error_code)?;
        let (log_start, high_watermark) = (position.log_start, position.high_watermark);
        if cursor.offset > high_watermark && broker.replicas.may_reach(id, cursor.offset) {
            return Err(ResponseError::OffsetNotAvailable);
        }
        if !(log_start..=high_watermark).contains(&cursor.offset) {
            return Err(ResponseError::OffsetOutOfRange);
        }
        Ok(Marks {
            log_start,
            last_stable: position.last_stable,
            high_watermark,
        })
    }

    /// Where to send the consumer, if this node leads and there is a better place.
    pub(super) fn follower<E: Env>(&self, broker: &Broker<E>, id: PartitionId) -> Option<NodeId> {
        let own = broker.config.node_id;
        let near = self.0.as_ref().filter(|near| !near.contains(&own))?;
        let leader = broker.metadata.leader(id).filter(|l| l.node == own)?;
        let mut followers = leader.in_sync;
        followers.retain(|node| near.contains(node));
        // Partitions are shared out among them.
        let place = (id.index as usize).checked_rem(followers.len())?;
        Some(followers[place])
    }
}
