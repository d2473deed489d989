//! What a shard knows of the cluster: an image of the metadata log, and who leads each partition.

mod image;
mod view;

pub use image::{Image, Node, OFFSETS_TOPIC, Partition, Replica, Topic};
pub use view::{Leader, View};
