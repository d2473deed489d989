//! A node as a real process: its ports, its locked directory, its limits and its shards' threads.
//!
//! The checks come first, so that a start which is refused has touched as little as it can. The
//! simulator has no use for anything here, and starts at [`crate::node`].

// This never runs under the simulator, and it times the start with the real clock.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod data_dir;
mod exposure;
mod jwks;
mod login;
mod machine;
mod needs;
mod notify;
mod ports;
mod tls;

use std::cell::OnceCell;
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::Receiver;
use std::time::Instant;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{Either, Shared, select};
use millrace_objects::RemoteStore;
use millrace_proto::NodeId;
use millrace_shard::env::real::{self, LaunchError, RealEnv};
use millrace_shard::env::{Env, Lane};

pub use data_dir::LOCK_FILE;
pub use machine::machine;
pub use needs::{Needs, try_shards};

use crate::config::{Address, Config, Descriptors, TlsConfig};
use crate::node::{self, Addresses, NodeError, Seat};
use crate::{Broker, http, registry};
use notify::Notifier;
use ports::Reservation;

/// One thread signs, encrypts and copies for this many shards.
const SHARDS_PER_REMOTE_THREAD: usize = 4;

/// Each message is one line, with the cause and the fix.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {address}: {cause}; {fix} --{flag}")]
    Port {
        address: Address,
        cause: io::Error,
        fix: &'static str,
        flag: &'static str,
    },
    #[error(
        "clients cannot connect to {listen}, and this machine's name {host:?} does not resolve; give the address that they should use with --advertise HOST:PORT, or advertised.listeners"
    )]
    NoAdvertisedAddress { listen: SocketAddr, host: String },
    #[error(
        "cannot use the data directory {path:?}: {cause}; give --data-dir a directory that this user can write to"
    )]
    DataDir { path: PathBuf, cause: io::Error },
    #[error(
        "the data directory {0:?} is locked by another process; stop that one, or give another --data-dir"
    )]
    Locked(PathBuf),
    #[error("{0}")]
    Tls(String),
    #[error(
        "the limit of {limit} open files is too low; raise it to {needed} or more with `ulimit -n`, or give fewer --shards"
    )]
    OpenFiles { limit: usize, needed: usize },
    #[error("{0}")]
    Login(String),
    #[error("cannot use --remote-store: {0}")]
    RemoteStore(String),
    #[error(transparent)]
    Launch(#[from] LaunchError),
}

/// A node whose shards are running.
pub struct Node {
    outcomes: Receiver<Result<(), NodeError>>,
    shard_count: usize,
    lock: File,
    _ports: Vec<Reservation>,
}

/// Stops the node cleanly, when it is used or dropped.
pub struct Stopper {
    status: Arc<Status>,
    _signal: oneshot::Sender<()>,
}

/// What the shards and the process share.
struct Status {
    started: Instant,
    addresses: Addresses,
    node_id: NodeId,
    http: SocketAddr,
    http_tls: Option<TlsConfig>,
    registry: Option<SocketAddr>,
    notifier: Notifier,
    /// Empty without `--remote-store`.
    remote_stores: Vec<RemoteStore>,
    shards_starting: AtomicUsize,
    is_ready: Arc<AtomicBool>,
}

impl Node {
    /// Returns as soon as the shards run. They log when the node is ready.
    pub fn start(mut config: Config) -> Result<(Self, Stopper), StartError> {
        let started = Instant::now();
        real::abort_on_panic();
        login::prepare(&mut config).map_err(StartError::Login)?;
        machine::raise_open_file_limit();
        fit_open_files(&mut config)?;
        let kafka = reserve_listeners(&mut config)?;
        let http = ports::reserve("http", &config.http)?;
        let registry = (config.registry.as_ref()).map(|wanted| ports::reserve("registry", wanted));
        let registry = registry.transpose()?;
        let registry_address = registry.as_ref().map(|port| port.address);
        let peer = config
            .peer
            .as_ref()
            .map(|peer| ports::reserve("peer", peer));
        let peer = peer.transpose()?;
        let advertised = config.listeners.iter().zip(&kafka).map(|(listener, port)| {
            ports::advertised(listener, port.address).map(|told| (port.address, told))
        });
        let advertised = advertised.collect::<Result<_, _>>()?;
        let peer_address = peer.as_ref().map(|peer| peer.address);
        let addresses = Addresses::new(&config, advertised, peer_address);
        let certificates = tls::Ports::load(&config, &addresses).map_err(StartError::Tls)?;
        let remote_stores = open_remote_stores(&config).map_err(StartError::RemoteStore)?;
        let (data_dir, lock) = data_dir::claim(&config.data_dir)?;
        config.data_dir = data_dir;
        certificates.follow().map_err(StartError::Tls)?;
        exposure::warn_of_open_ports(&config, &addresses, (http.address, registry_address));

        crate::metrics::start_encoder().map_err(LaunchError::Shard)?;
        registry::start_threads().map_err(LaunchError::Shard)?;
        let (shard_count, spin, http_tls) = (config.shards, config.spin, config.http_tls.clone());
        let notifier = Notifier::from_environment(&config);
        let node_id = config.node_id;
        let seats = node::seats(&Arc::new(config), &addresses);
        let status = Arc::new(Status {
            started,
            addresses,
            node_id,
            http: http.address,
            http_tls,
            registry: registry_address,
            notifier,
            remote_stores,
            shards_starting: shard_count.into(),
            is_ready: Arc::default(),
        });
        let (signal, stop) = oneshot::channel();
        let stopper = Stopper {
            status: status.clone(),
            _signal: signal,
        };
        let stop = stop.shared();
        let outcomes = real::launch(seats, spin, move |env, seat| {
            run_shard(env, seat, status.clone(), stop.clone())
        })?;
        Ok((
            Self {
                outcomes,
                shard_count,
                lock,
                _ports: kafka
                    .into_iter()
                    .chain([http])
                    .chain(registry)
                    .chain(peer)
                    .collect(),
            },
            stopper,
        ))
    }

    /// Waits until every shard has stopped, or one has failed. After a failure the others still
    /// run, so the process must exit.
    pub fn wait(self) -> Result<(), NodeError> {
        // Shards may have writes in flight until the process is gone, so the lock lasts as long.
        std::mem::forget(self.lock);
        for _ in 0..self.shard_count {
            match (self.outcomes.recv()).expect("a shard that panics aborts the process") {
                Err(end @ NodeError::Decommissioned) => {
                    tracing::info!("{end}");
                    return Ok(());
                }
                outcome => outcome?,
            }
        }
        tracing::info!("stopped");
        Ok(())
    }
}

impl Stopper {
    pub fn stop(self) {
        tracing::info!("stopping");
        self.status.notifier.stopping();
        // No shard is then the last to start, so the node cannot become ready after all.
        self.status
            .shards_starting
            .store(usize::MAX, Ordering::Release);
        self.status.is_ready.store(false, Ordering::Release);
    }
}

impl Status {
    fn shard_listens(&self, broker: &Broker<RealEnv>) {
        if self.shards_starting.fetch_sub(1, Ordering::AcqRel) != 1 {
            return;
        }
        data_dir::set_space_aside(&broker.config.data_dir);
        self.is_ready.store(true, Ordering::Release);
        let (config, image) = (&broker.config, broker.image());
        let (listen, advertise) = &self.addresses.listeners[0];
        let listeners = config.listeners.iter();
        let listeners = listeners.map(|each| format!("{}://{}", each.name, each.address));
        tracing::info!(
            %listen,
            %advertise,
            listeners = %Vec::from_iter(listeners).join(","),
            http = %self.http,
            registry = self.registry.map(tracing::field::display),
            peer = broker.cluster.own().node.peer.as_ref().map(tracing::field::display),
            node = %config.node_id,
            cluster = %image.cluster_id,
            data_dir = ?config.data_dir,
            shards = config.shards,
            memory_mib = config.memory.total_bytes >> 20,
            partitions = image.partition_count(),
            start_ms = self.started.elapsed().as_millis(),
            "ready"
        );
        self.notifier.ready(config);
    }
}

/// Leaves each listener with its real port, where 0 was asked for.
fn reserve_listeners(config: &mut Config) -> Result<Vec<Reservation>, StartError> {
    let is_named = config.given_settings().any(|(key, _)| key == "listeners");
    let flag = if is_named { "set listeners" } else { "listen" };
    let mut reservations = Vec::new();
    for listener in &mut config.listeners {
        let reservation = ports::reserve(flag, &listener.address)?;
        listener.address.port = reservation.address.port();
        reservations.push(reservation);
    }
    Ok(reservations)
}

fn open_remote_stores(config: &Config) -> Result<Vec<RemoteStore>, String> {
    let threads = 0..config.shards.div_ceil(SHARDS_PER_REMOTE_THREAD);
    let locations = threads.filter_map(|_| config.remote_store.as_ref());
    locations.map(RemoteStore::open).collect()
}

fn fit_open_files(config: &mut Config) -> Result<(), StartError> {
    let descriptors = Descriptors::of_process(config.shards);
    let (limit, needed) = (descriptors.limit, Descriptors::needed(config.shards));
    if limit < needed {
        return Err(StartError::OpenFiles { limit, needed });
    }
    config.storage.open_files = config.storage.open_files.min(descriptors.segment_files);
    Ok(())
}

async fn run_shard(
    env: RealEnv,
    seat: Seat<RealEnv>,
    status: Arc<Status>,
    stop: Shared<oneshot::Receiver<()>>,
) -> Result<(), NodeError> {
    let site = Rc::new(http::Site {
        node_id: status.node_id,
        is_ready: status.is_ready.clone(),
        broker: OnceCell::new(),
    });
    let is_home = seat.shard().0 == 0;
    if is_home {
        let address = status.http;
        let listener = env
            .listen(address)
            .map_err(|cause| NodeError::Listen { address, cause })?;
        env.spawn(
            Lane::Client,
            http::serve(
                env.clone(),
                (listener, status.http_tls.clone()),
                http::Port::new(env.clone(), site.clone()),
            ),
        );
    }
    let remote_store = status
        .remote_stores
        .get(seat.shard().0 / SHARDS_PER_REMOTE_THREAD);
    let watcher = status.clone();
    let (fail, failed) = oneshot::channel();
    let ready = |broker: &Rc<Broker<RealEnv>>| {
        site.broker.get_or_init(|| broker.clone());
        if is_home && let Err(error) = registry::start(broker, status.registry) {
            _ = fail.send(error);
            return;
        }
        status.shard_listens(broker);
    };
    let seat = seat.watched_by(move |phase| watcher.notifier.starting(phase));
    let remote_store = remote_store.map(|store| Rc::new(store.clone()) as _);
    match select(
        pin!(node::run(env, seat, remote_store, ready, stop.map(drop))),
        failed,
    )
    .await
    {
        Either::Left((outcome, _)) => outcome,
        Either::Right((Ok(error), _)) => Err(error),
        Either::Right((Err(oneshot::Canceled), run)) => run.await,
    }
}
