//! A shard's life, from the data directory to a clean stop, on any `Env`.
//!
//! Every shard recovers its replicas, which then take part in their groups at once. Shard 0 waits
//! until the node has the newest metadata and its replicas match that. Only then do the shards
//! listen for clients, so a client never sees a node that is half way.

mod lead;
mod open;

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{Either, Shared, join_all, pending, select, try_join, try_join4};
use millrace_proto::ShardId;
use millrace_shard::env::{Env, Lane};
use millrace_shard::mesh::{self, Port};
use millrace_shard::replicas::{Replicas, Settings};
use millrace_storage::StorageError;
use millrace_storage::remote::Objects;

use self::open::{Opener, Opening};
pub use crate::cluster::Refused;
use crate::cluster::{self, Cluster};
use crate::config::{Address, Config};
use crate::controller::HOME;
use crate::metadata::MetadataError;
use crate::{Broker, connection};

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error("{}{}", .0, .0.advice())]
    Storage(StorageError),
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error(transparent)]
    Refused(#[from] Refused),
    #[error("the cluster refused this node: {0}")]
    NotRegistered(String),
    #[error(
        "cannot listen on {address}: {cause}; give --listen, --http, --registry and --peer free ports"
    )]
    Listen {
        address: SocketAddr,
        cause: io::Error,
    },
    /// No fault, but like one it ends the whole node.
    #[error("the node has been decommissioned")]
    Decommissioned,
}

impl From<StorageError> for NodeError {
    fn from(error: StorageError) -> Self {
        Self::Storage(error)
    }
}

/// Where the node takes Kafka clients and other nodes. Every shard listens on all, so no port is 0.
#[derive(Clone, Debug)]
pub struct Addresses {
    /// For each of the configuration's listeners: where it is bound, and what clients are told.
    pub listeners: Vec<(SocketAddr, Address)>,
    /// Where it listens for other nodes, and what they are told.
    peer: Option<(SocketAddr, Address)>,
}

impl Addresses {
    /// `peer` is where `--peer` is bound, if it is given.
    pub fn new(
        config: &Config,
        listeners: Vec<(SocketAddr, Address)>,
        peer: Option<SocketAddr>,
    ) -> Self {
        assert_eq!(listeners.len(), config.listeners.len());
        let peer = peer.zip(config.peer.as_ref()).map(|(bound, given)| {
            let named = if given.is_wildcard() {
                &listeners[0].1
            } else {
                given
            };
            let (host, port) = (named.host.clone(), bound.port());
            (bound, Address { host, port })
        });
        Self { listeners, peer }
    }

    pub fn peer_port(&self) -> Option<SocketAddr> {
        self.peer.as_ref().map(|(bound, _)| *bound)
    }

    /// The host that other nodes dial.
    pub fn peer_host(&self) -> Option<&str> {
        self.peer.as_ref().map(|(_, told)| told.host.as_str())
    }
}

/// What a node is doing before it serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It has no data, and asks the seeds for a cluster.
    Seeking,
    Recovering,
    /// It waits for the metadata, which takes a majority of the voters.
    Joining,
}

/// One shard's place in a node, to be carried to its thread.
pub struct Seat<E: Env> {
    config: Arc<Config>,
    addresses: Addresses,
    port: Port<Broker<E>>,
    opener: Opener,
    /// Shard 0 has them: for when the shards may listen, and when they may stop.
    signals: Option<[oneshot::Sender<()>; 2]>,
    may_listen: Shared<oneshot::Receiver<()>>,
    may_stop: Shared<oneshot::Receiver<()>>,
    watcher: Box<dyn Fn(Phase) + Send>,
}

impl<E: Env> Seat<E> {
    pub fn shard(&self) -> ShardId {
        self.port.id()
    }

    /// Shard 0 calls `watcher` as the node enters each phase. The other shards never do.
    pub fn watched_by(mut self, watcher: impl Fn(Phase) + Send + 'static) -> Self {
        if self.shard() == HOME {
            self.watcher = Box::new(watcher);
        }
        self
    }
}

/// The seats of a node, in the order of their shards.
pub fn seats<E: Env>(config: &Arc<Config>, addresses: &Addresses) -> Vec<Seat<E>> {
    let ((listen, may_listen), (stop, may_stop)) = (oneshot::channel(), oneshot::channel());
    let (may_listen, may_stop) = (may_listen.shared(), may_stop.shared());
    let mut signals = Some([listen, stop]);
    let seat = |(port, opener)| Seat {
        config: config.clone(),
        addresses: addresses.clone(),
        port,
        opener,
        signals: signals.take(),
        may_listen: may_listen.clone(),
        may_stop: may_stop.clone(),
        watcher: Box::new(|_| {}),
    };
    let ports = mesh::wire(config.shards).into_iter();
    ports.zip(open::openers(config.shards)).map(seat).collect()
}

/// Runs one shard until `stop`, which every shard must be given, and then stops it cleanly.
///
/// It calls `ready` when it listens. The node serves once every shard has. After an error from any
/// shard the others may wait for ever, so the caller ends the whole node. The data directory must
/// exist, and no other node may be using it.
pub async fn run<E: Env>(
    env: E,
    seat: Seat<E>,
    remote_store: Option<Rc<dyn Objects>>,
    ready: impl FnOnce(&Rc<Broker<E>>),
    stop: impl Future<Output = ()>,
) -> Result<(), NodeError> {
    let (config, addresses, shard) = (seat.config, seat.addresses, seat.port.id());
    let listen =
        |address| (env.listen(address)).map_err(|cause| NodeError::Listen { address, cause });
    let listen_for_peers = || addresses.peer_port().map(listen).transpose();
    let mut stop = pin!(stop);

    let early = if seat.signals.is_some() {
        listen_for_peers()?
    } else {
        None
    };
    let opening = Opening {
        env: &env,
        config: &config,
        addresses: &addresses,
        listener: early.as_ref(),
        watcher: &*seat.watcher,
    };
    let (claimed, recovered) = match select(pin!(opening.open(shard, seat.opener)), &mut stop).await
    {
        Either::Left((opened, _)) => opened?,
        Either::Right(((), _)) => return Ok(()),
    };
    let logs = (&claimed.layout, shard, recovered);
    let replicas = Replicas::open(env.clone(), logs, settings(&config, remote_store)).await?;
    let (mesh, cluster) = (seat.port.open(&env), Cluster::new(claimed.own));
    let broker = Rc::new(Broker::new(env.clone(), config, mesh, replicas, cluster));
    env.spawn(Lane::Client, broker.mesh.attach(&broker));
    let peers = early.map_or_else(listen_for_peers, |listener| Ok(Some(listener)))?;

    (seat.watcher)(Phase::Joining);
    let (open_doors, let_stop) = seat.signals.map(|[listen, stop]| (listen, stop)).unzip();
    let control = async {
        match open_doors {
            Some(doors) => lead::control(&broker, claimed.layout.identity().founder, doors).await,
            None => pending().await,
        }
    };
    let serve = async {
        from_shard_0(seat.may_listen).await;
        let sockets = addresses.listeners.iter().map(|(bound, _)| listen(*bound));
        let sockets = sockets.collect::<Result<Vec<_>, _>>()?;
        ready(&broker);
        let listeners = broker.config.listeners.iter().cloned().map(Arc::new);
        let serve = |(listener, socket)| connection::serve(broker.clone(), listener, socket);
        join_all(listeners.zip(sockets).map(serve)).await;
        Ok(())
    };
    let accept = async {
        match peers {
            Some(listener) => Ok(cluster::accept_forever(&broker, listener).await),
            None => pending().await,
        }
    };
    let announce = cluster::announce_forever(&broker).map(Ok);
    // A failed write comes first, as it is the cause of whatever else goes wrong.
    let failed = async { Err::<(), _>(broker.replicas.failed().await.into()) };
    let work = try_join(failed, try_join4(control, serve, accept, announce));
    let stopping = async {
        stop.await;
        match let_stop {
            Some(_let_stop) => lead::hand_over(&broker).await,
            None => _ = seat.may_stop.await,
        }
    };
    if let Either::Right((Err(error), _)) = select(pin!(stopping), pin!(work)).await {
        let was_serving = broker.cluster.roster.is_serving.get();
        return Err(match error {
            NodeError::Refused(refused) if refused.is_retired && was_serving => {
                NodeError::Decommissioned
            }
            error => error,
        });
    }
    Ok(broker.replicas.shut_down().await?)
}

fn settings(config: &Config, remote_store: Option<Rc<dyn Objects>>) -> Settings {
    let live = config.at_start().live();
    Settings {
        node: config.node_id,
        storage: config.storage.clone(),
        queue_bytes: config.memory.request_bytes / 2,
        producer_bytes: config.memory.state_bytes(),
        catch_up_bytes_per_second: live.catch_up_bytes_per_second,
        balance_leaders: config.balance_leaders,
        upkeep: live.upkeep,
        remote_store,
    }
}

/// If shard 0 fails, its own error is the one to report.
async fn from_shard_0<T: Clone>(signal: Shared<oneshot::Receiver<T>>) -> T {
    match signal.await {
        Ok(value) => value,
        Err(oneshot::Canceled) => pending().await,
    }
}
