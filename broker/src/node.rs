//! A shard's life, from the data directory to a clean stop, on any `Env`.
//!
//! Shard 0 prepares the directory. Then every shard recovers its replicas. Shard 0 replays the
//! metadata log, and waits until the replicas match it and have leaders. Only then do the shards
//! listen, so a client never sees a node that is half way.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{Either, Shared, pending, select, try_join};
use millrace_proto::stored::metadata as stored;
use millrace_proto::{ClusterId, ShardId};
use millrace_shard::env::{Env, Lane};
use millrace_shard::mesh::{self, Port};
use millrace_shard::replicas::Replicas;
use millrace_storage::{Identity, Layout, StorageError};

use crate::config::{Address, Config};
use crate::controller::{self, RegisterNode};
use crate::metadata::{self, MetadataError};
use crate::{Broker, connection};

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error("cannot listen on {address}: {cause}; give --listen and --http free ports")]
    Listen {
        address: SocketAddr,
        cause: io::Error,
    },
}

/// Where the node takes Kafka clients.
#[derive(Clone, Debug)]
pub struct Addresses {
    /// Every shard listens here, so the port is not 0.
    pub listen: SocketAddr,
    pub advertised: Address,
}

/// One shard's place in a node, to be carried to its thread.
pub struct Seat<E: Env> {
    config: Arc<Config>,
    addresses: Addresses,
    port: Port<Broker<E>>,
    /// Shard 0 has it.
    lead: Option<Lead>,
    prepared: Shared<oneshot::Receiver<Layout>>,
    recovered: Shared<oneshot::Receiver<()>>,
}

impl<E: Env> Seat<E> {
    pub fn shard(&self) -> ShardId {
        self.port.id()
    }
}

struct Lead {
    prepared: oneshot::Sender<Layout>,
    recovered: oneshot::Sender<()>,
}

/// The seats of a node, in the order of their shards.
pub fn seats<E: Env>(config: &Arc<Config>, addresses: &Addresses) -> Vec<Seat<E>> {
    let (prepared, on_prepared) = oneshot::channel();
    let (recovered, on_recovered) = oneshot::channel();
    let (on_prepared, on_recovered) = (on_prepared.shared(), on_recovered.shared());
    let mut lead = Some(Lead {
        prepared,
        recovered,
    });
    let seat = |port| Seat {
        config: config.clone(),
        addresses: addresses.clone(),
        port,
        lead: lead.take(),
        prepared: on_prepared.clone(),
        recovered: on_recovered.clone(),
    };
    mesh::wire(config.shards).into_iter().map(seat).collect()
}

/// Runs one shard until `stop`, which every shard must be given, and then stops it cleanly.
///
/// It calls `ready` when it listens. The node serves once every shard has. After an error from any
/// shard the others may wait for ever, so the caller ends the whole node. The data directory must
/// exist, and no other node may be using it.
pub async fn run<E: Env>(
    env: E,
    seat: Seat<E>,
    ready: impl FnOnce(&Rc<Broker<E>>),
    stop: impl Future<Output = ()>,
) -> Result<(), NodeError> {
    let Seat {
        config,
        addresses,
        port,
        lead,
        prepared,
        recovered,
    } = seat;
    let mut open_doors = None;
    if let Some(lead) = lead {
        // Every seat holds a receiver, this one included.
        _ = lead.prepared.send(prepare(&env, &config).await?);
        open_doors = Some(lead.recovered);
    }
    let layout = from_shard_0(prepared).await;
    let replicas = Replicas::open(env.clone(), &layout, port.id(), config.storage.clone()).await?;
    let mesh = port.open(&env);
    let broker = Rc::new(Broker::new(
        env,
        config,
        mesh,
        replicas,
        layout.identity().cluster,
    ));
    broker.env.spawn(Lane::Client, broker.mesh.attach(&broker));

    let control = async {
        match open_doors {
            Some(open_doors) => control(&broker, &addresses.advertised, open_doors).await,
            None => pending().await,
        }
    };
    let serve = async {
        from_shard_0(recovered).await;
        let address = addresses.listen;
        let listener = broker
            .env
            .listen(address)
            .map_err(|cause| NodeError::Listen { address, cause })?;
        ready(&broker);
        connection::serve(broker.clone(), listener).await;
        Ok(())
    };
    // A failed write comes first, as it is the cause of whatever else goes wrong.
    let failed = async { Err::<(), _>(broker.replicas.failed().await.into()) };
    let work = try_join(failed, try_join(control, serve));
    if let Either::Right((outcome, _)) = select(pin!(stop), pin!(work)).await {
        outcome?;
    }
    Ok(broker.replicas.shut_down().await?)
}

async fn prepare<E: Env>(env: &E, config: &Config) -> Result<Layout, StorageError> {
    let identity = Identity {
        cluster: ClusterId(controller::random_id(&mut || env.random())),
        node: config.node_id,
    };
    millrace_storage::prepare(&env.disk(), &config.data_dir, identity, config.shards).await
}

/// If shard 0 fails, its own error is the one to report.
async fn from_shard_0<T: Clone>(signal: Shared<oneshot::Receiver<T>>) -> T {
    match signal.await {
        Ok(value) => value,
        Err(oneshot::Canceled) => pending().await,
    }
}

/// Shard 0's part. It ends only with an error.
async fn control<E: Env>(
    home: &Rc<Broker<E>>,
    advertised: &Address,
    open_doors: oneshot::Sender<()>,
) -> Result<(), NodeError> {
    metadata::catch_up(home).await?;
    controller::lead(home, (*home.image()).clone());
    let register = async {
        let node = stored::Node {
            id: home.config.node_id.0,
            host: advertised.host.clone(),
            port: advertised.port.into(),
            rack: home.config.rack.clone(),
        };
        // Only a failed write refuses it, and `run` reports that.
        if controller::submit_one(home, RegisterNode(node))
            .await
            .is_ok()
        {
            _ = open_doors.send(());
        }
        Ok(())
    };
    let follow = async { Err(metadata::follow(home).await.into()) };
    try_join(follow, register).await.map(|((), ())| ())
}
