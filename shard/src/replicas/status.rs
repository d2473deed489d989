//! Figures of a shard's replicas, for those who watch a node. None takes a walk over all of them.

use millrace_proto::PartitionId;
use millrace_storage::Usage;

use super::Replicas;
use crate::env::Env;

#[derive(Clone, Copy, Debug)]
pub struct ShardStatus {
    /// Those that its replicas have won.
    pub elections: u64,
    /// The replicas that serve nothing, as their logs cannot be trusted.
    pub offline: usize,
    pub storage: Usage,
}

#[derive(Clone, Copy, Debug)]
pub struct ReplicaStatus {
    pub leads: bool,
    pub size_bytes: u64,
    /// What stays in memory until a segment has it.
    pub unflushed_bytes: usize,
}

impl<E: Env> Replicas<E> {
    pub fn status(&self) -> ShardStatus {
        let table = self.table.borrow();
        ShardStatus {
            elections: table.elections,
            offline: table.offline.len(),
            storage: self.store.usage(),
        }
    }

    /// None if the partition has no replica here.
    pub fn status_of(&self, id: PartitionId) -> Option<ReplicaStatus> {
        let leads = self.position(id, None).is_ok();
        self.store.with_log(id, |log| ReplicaStatus {
            leads,
            size_bytes: log.size_bytes(),
            unflushed_bytes: log.unflushed_bytes(),
        })
    }
}
