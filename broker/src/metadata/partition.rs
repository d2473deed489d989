//! Where a partition's replicas belong, and how that changes. The metadata group has a place too.
//!
//! The metadata says only what is wanted. The partition's leader gets its Raft group there and
//! reports that, and until then the replicas that are leaving stay.

use millrace_proto::stored::metadata as stored;
use millrace_proto::{NodeId, ReplicaId};
use smallvec::SmallVec;

pub type ReplicaIds = SmallVec<[ReplicaId; 3]>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    /// Never empty, and each on a node of its own. The first is the preferred leader.
    pub replicas: ReplicaIds,
    /// Counts the changes to `replicas`, and is the serial of those that a change brings in.
    pub epoch: u32,
    /// The Raft group's first members, which a replica that is created late must still know.
    pub founders: ReplicaIds,
    pub moving: Option<Box<Move>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Move {
    /// The nodes of the last placement that was reached.
    pub from: Vec<NodeId>,
    pub leaving: Vec<ReplicaId>,
    /// Nodes whose replica was lost, and starts again from nothing.
    pub rebuilt: Vec<NodeId>,
}

impl Partition {
    pub fn new(nodes: impl IntoIterator<Item = NodeId>) -> Self {
        let replicas: ReplicaIds = nodes.into_iter().map(|n| ReplicaId::new(n, 1)).collect();
        Self {
            founders: replicas.clone(),
            replicas,
            epoch: 1,
            moving: None,
        }
    }

    /// The nodes that are wanted, in order.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + Clone {
        self.replicas.iter().map(|replica| replica.node())
    }

    /// The replicas that exist: those that are wanted, and then those that are leaving.
    pub fn hosted(&self) -> impl Iterator<Item = ReplicaId> + Clone {
        let leaving = self.moving.iter().flat_map(|moving| &moving.leaving);
        self.replicas.iter().chain(leaving).copied()
    }

    pub fn replica_on(&self, node: NodeId) -> Option<ReplicaId> {
        self.hosted().find(|replica| replica.node() == node)
    }

    /// Its move, if that is to other nodes or another order. A rebuild alone is not.
    pub fn reassignment(&self) -> Option<&Move> {
        let moving = self.moving.as_deref()?;
        let is_same = moving.from.iter().copied().eq(self.nodes()) && moving.leaving.is_empty();
        (!is_same).then_some(moving)
    }

    /// Whether it has lost a replica that is not yet made good.
    pub fn is_rebuilding(&self) -> bool {
        (self.moving.as_ref()).is_some_and(|moving| !moving.rebuilt.is_empty())
    }

    /// A node that has a replica keeps it.
    pub fn moved_to(&self, nodes: &[NodeId]) -> Self {
        let mut next = self.changed();
        let replica = |&node| (self.replica_on(node)).unwrap_or(ReplicaId::new(node, next.epoch));
        next.replicas = nodes.iter().map(replica).collect();
        let leaving = self.hosted().filter(|old| !nodes.contains(&old.node()));
        next.moving.get_or_insert_default().leaving = leaving.collect();
        next
    }

    /// After the node has lost its replica. The new one has a new id, so that what the old one
    /// promised and how it voted do not count for it.
    pub fn rebuilt_on(&self, node: NodeId) -> Self {
        let mut next = self.changed();
        let moving = next.moving.get_or_insert_default();
        moving.leaving.retain(|replica| replica.node() != node);
        if !moving.rebuilt.contains(&node) {
            moving.rebuilt.push(node);
        }
        for replica in next.replicas.iter_mut().filter(|r| r.node() == node) {
            *replica = ReplicaId::new(node, next.epoch);
        }
        next
    }

    pub fn arrived(&self) -> Self {
        Self {
            moving: None,
            ..self.clone()
        }
    }

    fn changed(&self) -> Self {
        let mut next = self.clone();
        next.epoch += 1;
        next.moving.get_or_insert_with(|| {
            Box::new(Move {
                from: self.nodes().collect(),
                ..Move::default()
            })
        });
        next
    }
}

impl From<&stored::Placement> for Partition {
    fn from(placement: &stored::Placement) -> Self {
        let nodes = |ids: &[i32]| ids.iter().copied().map(NodeId).collect();
        let replicas = |ids: &[u64]| ids.iter().copied().map(ReplicaId).collect::<ReplicaIds>();
        let moving = |moving: &stored::Move| Move {
            from: nodes(&moving.from),
            leaving: replicas(&moving.leaving).to_vec(),
            rebuilt: nodes(&moving.rebuilt),
        };
        Self {
            replicas: replicas(&placement.replicas),
            epoch: placement.epoch,
            founders: match placement.founders.is_empty() {
                true => replicas(&placement.replicas),
                false => replicas(&placement.founders),
            },
            moving: placement.r#move.as_ref().map(moving).map(Box::new),
        }
    }
}

impl From<&Partition> for stored::Placement {
    fn from(partition: &Partition) -> Self {
        let nodes = |ids: &[NodeId]| ids.iter().map(|id| id.0).collect();
        let replicas = |ids: &[ReplicaId]| ids.iter().map(|id| id.0).collect();
        Self {
            replicas: replicas(&partition.replicas),
            epoch: partition.epoch,
            founders: match partition.founders == partition.replicas {
                true => Vec::new(),
                false => replicas(&partition.founders),
            },
            r#move: partition.moving.as_ref().map(|moving| stored::Move {
                from: nodes(&moving.from),
                leaving: replicas(&moving.leaving),
                rebuilt: nodes(&moving.rebuilt),
            }),
        }
    }
}
