//! What a shard knows of the cluster: an image of the metadata log, and who leads each partition.

mod follower;
mod image;
mod reconcile;
mod view;

pub use follower::MetadataError;
pub(crate) use follower::{Follower, catch_up, encode, follow};
pub(crate) use image::topic_id;
pub use image::{Image, Node, OFFSETS_TOPIC, Partition, Replica, Topic};
pub use view::{Leader, View};
