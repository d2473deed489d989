//! What the controller can be asked, and what it answers.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use millrace_proto::stored::metadata as stored;
use millrace_proto::{NodeId, TopicId};

use crate::config::Overrides;

#[derive(Clone, Debug)]
pub struct CreateTopic {
    pub name: StrBytes,
    pub layout: TopicLayout,
    /// As the client gave them. The controller checks them.
    pub configs: Vec<(StrBytes, Option<StrBytes>)>,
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

#[derive(Clone, Debug)]
pub struct RegisterNode(pub stored::Node);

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
