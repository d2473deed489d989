//! One shard's part of the node. Every request handler and background task starts from it.

use std::rc::Rc;
use std::sync::Arc;

use millrace_proto::{NodeId, ShardId};
use millrace_shard::budget::Budget;
use millrace_shard::env::Env;
use millrace_shard::mesh::Mesh;
use millrace_shard::replicas::Replicas;

use crate::cluster::Cluster;
use crate::config::Config;
use crate::connection::Clients;
use crate::controller::{self, Controller, Decommission, ProducerIds, Refusal};
use crate::fetch::Watches;
use crate::group::Groups;
use crate::metadata::{Follower, Image, View};
use crate::metrics::Metrics;
use crate::quota::Meters;
use crate::registry::Registry;
use crate::security::RefusalLog;
use crate::security::login::Logins;
use crate::security::tls::Handshakes;
use crate::tiering::Keeper;
use crate::transaction::{Calls, Gates, Transactions};

/// It never leaves its shard. Other shards reach it through the mesh.
pub struct Broker<E: Env> {
    pub env: E,
    pub config: Arc<Config>,
    pub mesh: Mesh<Self>,
    pub replicas: Replicas<E>,
    pub metadata: View,
    pub clients: Clients,
    pub watches: Watches<E>,
    pub(crate) handshakes: Handshakes,
    /// One for each of its clients' TLS connections.
    pub(crate) tls_places: Budget,
    pub logins: Logins,
    pub(crate) refusal_log: Rc<RefusalLog>,
    pub(crate) meters: Meters,
    pub(crate) metrics: Metrics,
    pub(crate) cluster: Cluster,
    pub(crate) groups: Groups,
    pub(crate) transactions: Transactions,
    pub(crate) gates: Gates<E>,
    pub(crate) calls: Calls,
    /// Used only on shard 0.
    pub(crate) registry: Registry,
    pub(crate) follower: Follower,
    pub(crate) controller: Controller,
    pub(crate) producer_ids: ProducerIds,
    pub(crate) keeper: Keeper,
}

impl<E: Env> Broker<E> {
    pub(crate) fn new(
        env: E,
        config: Arc<Config>,
        mesh: Mesh<Self>,
        replicas: Replicas<E>,
        cluster: Cluster,
    ) -> Self {
        Self {
            metadata: View::new(cluster.id()),
            cluster,
            clients: Clients::new(&config),
            watches: Watches::default(),
            handshakes: Handshakes::default(),
            tls_places: Budget::new(config.max_tls_connections() / config.shards),
            logins: Logins::default(),
            refusal_log: Rc::default(),
            meters: Meters::default(),
            metrics: Metrics::default(),
            groups: Groups::default(),
            transactions: Transactions::default(),
            gates: Gates::default(),
            calls: Calls::default(),
            registry: Registry::default(),
            follower: Follower::default(),
            controller: Controller::default(),
            producer_ids: ProducerIds::default(),
            keeper: Keeper::default(),
            env,
            config,
            mesh,
            replicas,
        }
    }

    /// This shard's newest image. A later change does not show in it.
    pub fn image(&self) -> Arc<Image> {
        self.metadata.image()
    }

    /// Starts to empty a node, which is removed from the cluster once it has no replicas.
    pub async fn decommission(&self, node: NodeId) -> Result<(), Refusal> {
        controller::submit_one(self, Decommission(node)).await
    }

    /// Every shard of the node, this one included.
    pub fn shards(&self) -> impl Iterator<Item = ShardId> + use<E> {
        (0..self.mesh.count()).map(ShardId)
    }
}
