//! Figures of a shard's replicas, for those who watch a node. None takes a walk over all of them.

use millrace_proto::PartitionId;
use millrace_storage::Usage;

use super::Replicas;
use crate::env::Env;

#[derive(Clone, Copy, Debug)]
pub struct ShardStatus {
    /// Those that its replicas have won.
    pub elections: u64,
    /// The replicas that are offline, or in which a read has met damage.
    pub damaged: usize,
    pub storage: Usage,
}

#[derive(Clone, Copy, Debug)]
pub struct ReplicaStatus {
    pub leads: bool,
    pub size_bytes: u64,
    /// What the remote store has.
    pub remote_bytes: u64,
    /// What stays in memory until a segment has it.
    pub unflushed_bytes: usize,
}

impl<E: Env> Replicas<E> {
    pub fn status(&self) -> ShardStatus {
        let table = self.table.borrow();
        let mut still_serving = self.store.damaged();
        still_serving.retain(|id| !table.offline.contains(id));
        ShardStatus {
            elections: table.elections,
            damaged: table.offline.len() + still_serving.len(),
            storage: self.store.usage(),
        }
    }

    /// None if the partition has no replica here.
    pub fn status_of(&self, id: PartitionId) -> Option<ReplicaStatus> {
        let leads = self.position(id, None).is_ok();
        let remote_bytes =
            (self.table.borrow_mut().slot(id)).map_or(0, |s| s.replica.state.tier.bytes);
        self.store.with_log(id, |log| ReplicaStatus {
            remote_bytes,
            leads,
            size_bytes: log.size_bytes(),
            unflushed_bytes: log.unflushed_bytes(),
        })
    }
}
