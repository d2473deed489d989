//! What a shard knows of the cluster: an image of the metadata log, which nodes are alive, and who
//! leads each partition.

mod ailing;
mod catalog;
mod follower;
mod image;
mod partition;
mod reconcile;
pub(crate) mod records;
mod view;

pub(crate) use ailing::Ailing;
pub use catalog::Catalog;
pub use follower::MetadataError;
pub(crate) use follower::{Follower, follow};
pub use image::{
    Endpoint, Image, Load, MAX_VOTERS, Node, NodeState, OFFSETS_TOPIC, SCHEMAS_TOPIC,
    TRANSACTIONS_TOPIC, Topic,
};
pub use partition::{Move, Partition};
pub(crate) use reconcile::adopt_metadata_replica;
pub use view::{Leader, Peer, PeerTable, View};
