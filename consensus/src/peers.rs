//! What a node knows of every node, itself included. All its groups share it.

use std::collections::BTreeMap;

use millrace_proto::{NodeId, ReplicaId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// It is not heard, or does not hear us.
    #[default]
    Silent,
    /// Like `Unfit`, and its disk has no room for clients' writes.
    Full,
    /// It replicates but should not lead: it is starting, stopping or in maintenance, or its disk
    /// is in trouble.
    Unfit,
    Fit,
}

#[derive(Clone, Debug, Default)]
pub struct Peers {
    pub standings: BTreeMap<NodeId, Standing>,
    /// Whether leaders hand their groups back to the preferred replicas by themselves.
    pub balance_leaders: bool,
}

impl Peers {
    pub fn of(&self, replica: ReplicaId) -> Standing {
        let standing = self.standings.get(&replica.node());
        standing.copied().unwrap_or_default()
    }
}
