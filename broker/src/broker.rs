//! One shard's part of the node. Every request handler and background task starts from it.

use std::sync::Arc;

use millrace_proto::ShardId;
use millrace_shard::env::Env;
use millrace_shard::mesh::Mesh;
use millrace_shard::replicas::Replicas;

use crate::config::Config;
use crate::connection::Clients;
use crate::fetch::Watches;
use crate::metadata::{Image, View};

/// It never leaves its shard. Other shards reach it through the mesh.
pub struct Broker<E: Env> {
    pub env: E,
    pub config: Arc<Config>,
    pub mesh: Mesh<Self>,
    pub metadata: View,
    pub replicas: Replicas<E>,
    pub clients: Clients,
    pub watches: Watches<E>,
}

impl<E: Env> Broker<E> {
    /// This shard's newest image. A later change does not show in it.
    pub fn image(&self) -> Arc<Image> {
        self.metadata.image()
    }

    /// Every shard of the node, this one included.
    pub fn shards(&self) -> impl Iterator<Item = ShardId> + use<E> {
        (0..self.mesh.count()).map(ShardId)
    }
}
