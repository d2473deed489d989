//! What a coordinator is asked, and what it answers, free of protocol versions.
//!
//! Everything here owns its memory: a slice of a request would keep the request's whole buffer
//! alive for as long as the group lives.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use millrace_proto::{LeaderEpoch, Offset, ProducerId, TopicId};
use uuid::Uuid;

use super::consumer::messages::{Beat, Heard, Refusal};
use super::limits::MAX_SHORT_NAME_BYTES;
pub use crate::coordination::{Now, Text};
pub(crate) use crate::security::acl::Viewer;

/// The topics that exist.
pub trait Topics {
    /// The topic's id and its number of partitions.
    fn find(&self, name: &str) -> Option<(TopicId, usize)>;

    fn name(&self, id: TopicId) -> Option<&str>;

    /// In order, from `first` on.
    fn names_from<'a>(&'a self, first: &'a str) -> Box<dyn Iterator<Item = &'a str> + 'a>;

    /// Whether ACLs let it describe the topic.
    fn is_seen_by(&self, viewer: &Viewer, name: &str) -> bool;
}

/// Names a command until it is answered, which happens exactly once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

/// A request whose answer may have to wait for other members or for the log.
#[derive(Clone, Debug)]
pub enum Command {
    Join(Join),
    Sync(SyncGroup),
    Leave(Vec<Identity>),
    /// A heartbeat of the consumer protocol.
    Beat(Beat),
    Commit(Commit),
    /// Removes the group, with its offsets.
    Delete,
    DeleteOffsets(Wanted),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Joined(Joined),
    /// The client must join again under this id.
    MemberIdRequired(Text),
    Synced(Synced),
    /// This and the next answer a [`Beat`].
    Heard(Heard),
    Refused(Refusal),
    Deleted,
    /// A transaction's marker is in the log.
    Marked,
    /// A result for each member or partition of the command, in its order.
    Each(Vec<Result<(), ResponseError>>),
}

pub type Outcome = Result<Answer, ResponseError>;

/// Who a request says it is from. The member id is empty until the client has one.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub member_id: Text,
    pub instance_id: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: Text,
    pub metadata: Bytes,
}

#[derive(Clone, Debug)]
pub struct Join {
    pub who: Identity,
    pub client_id: Text,
    pub client_host: Text,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: Text,
    /// The most wanted first.
    pub protocols: Vec<Protocol>,
    /// Random, for a new member's id.
    pub nonce: Uuid,
    /// The client understands [`Answer::MemberIdRequired`].
    pub can_rejoin_with_id: bool,
    /// The client understands [`Joined::skip_assignment`].
    pub can_skip_assignment: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Joined {
    pub generation: i32,
    pub protocol_type: Text,
    pub protocol: Text,
    pub leader: Text,
    pub member_id: Text,
    /// The leader is to watch the members' topics, but the assignment stands.
    pub skip_assignment: bool,
    /// Empty for all but the leader.
    pub members: Vec<MemberView>,
}

#[derive(Clone, Debug)]
pub struct SyncGroup {
    pub who: Identity,
    pub generation: i32,
    pub protocol_type: Option<Text>,
    pub protocol: Option<Text>,
    /// By member id. Only the leader's count.
    pub assignments: BTreeMap<Text, Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synced {
    pub protocol_type: Text,
    pub protocol: Text,
    pub assignment: Bytes,
}

#[derive(Clone, Debug)]
pub struct Commit {
    pub who: Identity,
    /// Or the member's epoch. Negative from a client that manages its partitions itself.
    pub generation: i32,
    pub offsets: Vec<PartitionOffset>,
    /// How long to keep them, in place of `offsets.retention.minutes`.
    pub retention_ms: Option<i64>,
    /// What to say if the group does not exist, which depends on the client's age.
    pub unknown_group: ResponseError,
    /// The producer and epoch of the transaction that they are part of. The partition must have
    /// admitted it just before.
    pub transaction: Option<(ProducerId, i16)>,
}

impl Commit {
    /// The version that brought member epochs also brought that error for an unknown group.
    pub fn knows_member_epochs(&self) -> bool {
        self.unknown_group == ResponseError::GroupIdNotFound
    }
}

#[derive(Clone, Debug)]
pub struct PartitionOffset {
    pub topic: Text,
    pub partition: i32,
    pub position: Position,
}

/// How far a group has read in a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub offset: Offset,
    pub leader_epoch: LeaderEpoch,
    pub metadata: Text,
}

/// Topics and their partitions.
pub type Wanted = Vec<(Text, Vec<i32>)>;

/// What OffsetFetch asks of one group.
#[derive(Clone, Debug)]
pub struct Query {
    /// `None` is all that the group has.
    pub wanted: Option<Wanted>,
    /// The id and the epoch of the member that asks, if it says.
    pub member: Option<(Text, i32)>,
}

/// By topic and partition. `None` where nothing is committed.
pub type Fetched = Vec<(Text, Vec<(i32, Option<Position>)>)>;

/// Like [`Fetched`], with an error where an offset is withheld.
pub type Read = Vec<(Text, Vec<(i32, Result<Option<Position>, ResponseError>)>)>;

/// A member as the leader, an operator and the log see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberView {
    pub id: Text,
    pub instance_id: Option<Text>,
    pub client_id: Text,
    pub client_host: Text,
    pub rebalance_timeout: Duration,
    pub session_timeout: Duration,
    /// The metadata of the group's protocol.
    pub subscription: Bytes,
    pub assignment: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub id: Text,
    /// Which group protocol it uses.
    pub kind: &'static str,
    pub state: &'static str,
    pub protocol_type: Text,
}

/// Why a group has no description of the kind that was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absent {
    Unknown,
    NotClassic,
    NotConsumer,
}

impl Absent {
    pub fn message(self, group: &str) -> String {
        // The message must fit in a string, and the id alone may fill one.
        let group = &group[..group.floor_char_boundary(MAX_SHORT_NAME_BYTES)];
        match self {
            Self::Unknown => format!("Group {group} not found."),
            Self::NotClassic => format!("Group {group} is not a classic group."),
            Self::NotConsumer => format!("Group {group} is not a consumer group."),
        }
    }
}

/// The protocol and the subscriptions are empty unless the group is stable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub summary: Summary,
    pub protocol: Text,
    pub members: Vec<MemberView>,
}
