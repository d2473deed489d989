//! What the controller can be asked, and what it answers.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use millrace_proto::{NodeId, PartitionId, ReplicaId, TopicId};

use crate::config::{Edits, Overrides};
use crate::metadata::Node;

#[derive(Clone, Debug)]
pub struct CreateTopic {
    pub name: StrBytes,
    pub layout: TopicLayout,
    /// As the client gave them. The controller checks them.
    pub configs: Vec<(StrBytes, Option<StrBytes>)>,
    /// Whether the refusal of an unknown setting names the nearest.
    pub suggest: bool,
    pub validate_only: bool,
}

#[derive(Clone, Debug)]
pub enum TopicLayout {
    /// The controller chooses the nodes. `None` is the broker's default.
    Counts {
        partitions: Option<i32>,
        replication_factor: Option<i16>,
    },
    /// Each partition's index and nodes, in any order.
    Assigned(Vec<(i32, Vec<NodeId>)>),
    /// Assigned, and given this count too. Kafka refuses that only after it has checked the name.
    Both(&'static str),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CreatedTopic {
    /// `None` if it was only validated.
    pub id: Option<TopicId>,
    pub partitions: i32,
    pub replication_factor: i16,
    pub overrides: Overrides,
}

#[derive(Clone, Debug)]
pub struct GrowTopic {
    pub name: StrBytes,
    /// The old partitions and the new together.
    pub partitions: i32,
    /// The nodes of each new partition, unless the controller is to choose.
    pub assignments: Option<Vec<Vec<NodeId>>>,
    pub validate_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeleteTopic {
    Named(StrBytes),
    WithId(TopicId),
}

/// Changes settings: all that it names, or none.
#[derive(Clone, Debug)]
pub struct Alter {
    pub resource: Resource,
    pub edits: Edits,
    pub validate_only: bool,
}

#[derive(Clone, Debug)]
pub enum Resource {
    Topic(StrBytes),
    /// One node, or with `None` the default of all.
    Broker(Option<NodeId>),
}

/// Gives a partition other nodes, or with none goes back to those that it is moving from.
#[derive(Clone, Debug)]
pub struct Reassign {
    pub topic: StrBytes,
    pub index: i32,
    pub nodes: Option<Vec<NodeId>>,
    pub may_change_factor: bool,
}

/// Leaders' word that their groups have reached the placements with these epochs.
#[derive(Clone, Debug)]
pub struct Arrive(pub Vec<(PartitionId, u32)>);

/// Replaces damaged replicas with empty ones on the same nodes.
#[derive(Clone, Debug)]
pub struct Rebuild(pub Vec<(PartitionId, ReplicaId)>);

/// Takes the next steps in filling new nodes and emptying those that are leaving.
#[derive(Clone, Copy, Debug)]
pub struct Rebalance;

#[derive(Clone, Copy, Debug)]
pub struct TakeSnapshot;

/// Changes nothing. Once it is answered, the node's image has all that had committed before.
#[derive(Clone, Copy, Debug)]
pub struct Refresh;

/// Adds a node, or records its addresses and its rack. Its state is the controller's to choose.
#[derive(Clone, Debug)]
pub struct RegisterNode {
    pub node: Node,
    /// The incarnation that it takes the place of, if it was wiped.
    pub replaces: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Decommission(pub NodeId);

#[derive(Clone, Copy, Debug)]
pub struct SetMaintenance {
    pub node: NodeId,
    pub is_on: bool,
}

/// Asks for a block of producer ids for a node.
#[derive(Clone, Copy, Debug)]
pub struct AllocateProducerIds(pub NodeId);

/// Why a command changed nothing, as a client is told.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub error: ResponseError,
    pub message: String,
}

impl Refusal {
    pub fn new(error: ResponseError, message: impl Into<String>) -> Self {
        Self {
            error,
            message: message.into(),
        }
    }
}
