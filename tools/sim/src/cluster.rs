//! The nodes, as their operator sees them: configured, started, stopped and watched.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures::FutureExt;
use futures::channel::oneshot;
use millrace_broker::Broker;
use millrace_broker::config::Config;
use millrace_broker::node::{self, Addresses, NodeError, Refused};
use millrace_shard::env::fake::{FakeEnv, Sim};
use millrace_shard::env::{Env, Lane};
use millrace_storage::Limits;
use millrace_storage::disk::FakeDisk;

use crate::clients::SESSION_TIMEOUT_MS;
use crate::scene::Scene;
use crate::store::Access;

pub const KAFKA_PORT: u16 = 9092;
/// Short enough that an id expires during a long fault, or once its producer has gone.
pub const TRANSACTIONAL_ID_EXPIRY: Duration = Duration::from_secs(4);
pub const TIER_INTERVAL: Duration = Duration::from_millis(200);
const PEER_PORT: u16 = 9093;
const DATA_DIR: &str = "/data";
const MAX_SHARDS: usize = 3;
const KIB: usize = 1024;

/// Node ids count from 1.
pub fn host(id: i32) -> IpAddr {
    Ipv4Addr::new(10, 0, 0, id as u8).into()
}

pub fn rack(id: i32) -> String {
    format!("rack-{id}")
}

/// The first `seed_count` nodes are the seeds.
fn configure(id: i32, scene: &Scene, shards: usize, storage: Limits) -> Config {
    let seed_count = scene.node_count;
    let peer = |id| SocketAddr::new(host(id), PEER_PORT).to_string();
    let mut pairs = vec![
        ("node-id", id.to_string()),
        ("rack", rack(id)),
        ("data-dir", DATA_DIR.into()),
        ("listen", SocketAddr::new(host(id), KAFKA_PORT).to_string()),
        ("shards", shards.to_string()),
        ("offsets.topic.num.partitions", "2".into()),
        ("group.initial.rebalance.delay.ms", "100".into()),
        (
            "metadata.log.max.record.bytes.between.snapshots",
            "1500".into(),
        ),
        ("group.min.session.timeout.ms", "100".into()),
        ("group.consumer.min.session.timeout.ms", "100".into()),
        (
            "group.consumer.session.timeout.ms",
            SESSION_TIMEOUT_MS.to_string(),
        ),
        ("group.consumer.min.heartbeat.interval.ms", "100".into()),
        ("group.consumer.heartbeat.interval.ms", "500".into()),
        ("transaction.state.log.num.partitions", "2".into()),
        (
            "transactional.id.expiration.ms",
            TRANSACTIONAL_ID_EXPIRY.as_millis().to_string(),
        ),
        // For the coordinators' topics, which are then compacted within a run.
        ("log.roll.ms", "1500".into()),
        ("log.retention.check.interval.ms", "400".into()),
        ("log.cleaner.backoff.ms", "200".into()),
        ("log.cleaner.dedupe.buffer.size", "1024".into()),
    ];
    if scene.has_tiers {
        pairs.extend([
            ("remote-store", "s3://simulated".into()),
            (
                "remote.log.manager.task.interval.ms",
                TIER_INTERVAL.as_millis().to_string(),
            ),
        ]);
    }
    if seed_count > 1 {
        let seeds = Vec::from_iter((1..=seed_count as i32).map(peer));
        pairs.extend([("peer", peer(id)), ("seeds", seeds.join(","))]);
    }
    let pairs = Vec::from_iter(pairs.iter().map(|(key, value)| (*key, value.as_str())));
    let mut config = Config::from_pairs(&pairs).expect("the simulator's settings are valid");
    config.storage = storage;
    config
}

/// Small enough that journals are recycled and segments roll within a run.
fn draw_limits(rng: &mut Rng) -> Limits {
    match rng.u8(..4) {
        0 => Limits {
            journal_file_bytes: 64 * KIB,
            journal_write_bytes: 48 * KIB,
            direct_bytes: 32 * KIB,
            max_segment_bytes: 64 * KIB as u64,
            tail_cache_bytes: 256 * KIB,
            open_files: 16,
            ..Limits::tiny()
        },
        _ => Limits::tiny(),
    }
}

pub struct Node {
    pub id: i32,
    pub disk: FakeDisk,
    /// Of its latest process, which may have ended.
    pub env: FakeEnv,
    pub is_disk_full: bool,
    pub has_flipped_bits: bool,
    pub was_stopped_cleanly: bool,
    pub is_leaving: bool,
    /// It has exited for good, after its decommission.
    pub is_retired: bool,
    shards: usize,
    limits: Limits,
    process: Option<Process>,
}

struct Process {
    /// Taken when it is asked to stop.
    stop: Option<oneshot::Sender<()>>,
    serving: Rc<RefCell<Vec<Weak<Broker<FakeEnv>>>>>,
    ended: Rc<RefCell<Vec<Result<(), NodeError>>>>,
}

impl Node {
    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn is_stopping(&self) -> bool {
        self.process.as_ref().is_some_and(|p| p.stop.is_none())
    }

    pub fn is_serving(&self) -> bool {
        let listens = |process: &Process| process.serving.borrow().len() == self.shards;
        self.process.as_ref().is_some_and(listens) && !self.is_stopping()
    }

    /// Its shards that listen.
    pub fn brokers(&self) -> Vec<Rc<Broker<FakeEnv>>> {
        let serving = self.process.iter().flat_map(|p| p.serving.borrow().clone());
        serving.filter_map(|broker| broker.upgrade()).collect()
    }

    /// As SIGTERM does.
    pub fn ask_to_stop(&mut self) {
        if let Some(process) = &mut self.process {
            process.stop = None;
        }
    }
}

pub struct Cluster<'a> {
    pub nodes: Vec<Node>,
    sim: &'a Sim,
    scene: &'a Rc<Scene>,
    rng: Rng,
    /// For each new node, in place of a drawn count.
    shards: Option<usize>,
    has_a_shard_ended: Rc<Cell<bool>>,
}

impl<'a> Cluster<'a> {
    pub fn start(sim: &'a Sim, scene: &'a Rc<Scene>, rng: Rng, shards: Option<usize>) -> Self {
        let mut cluster = Self {
            nodes: Vec::new(),
            sim,
            scene,
            rng,
            shards,
            has_a_shard_ended: Rc::default(),
        };
        (0..scene.node_count).for_each(|_| cluster.add_node());
        cluster
    }

    pub fn add_node(&mut self) {
        let (id, disk) = (self.nodes.len() as i32 + 1, self.new_disk());
        self.nodes.push(Node {
            id,
            env: self.sim.process_on(host(id), disk.clone()),
            disk,
            is_disk_full: false,
            has_flipped_bits: false,
            was_stopped_cleanly: false,
            is_leaving: false,
            is_retired: false,
            shards: self.shards.unwrap_or(self.rng.usize(1..=MAX_SHARDS)),
            limits: draw_limits(&mut self.rng),
            process: None,
        });
        self.launch(self.nodes.len() - 1);
    }

    fn new_disk(&mut self) -> FakeDisk {
        FakeDisk::new(self.rng.u64(..)).with_dir(DATA_DIR)
    }

    /// Starts a node that is down, at times with another shard count and other limits.
    pub fn restart(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        if self.rng.u8(..3) == 0 {
            let shards = self.rng.usize(1..=MAX_SHARDS);
            let is_changed = shards != node.shards;
            self.scene.count("shard count changes", is_changed.into());
            (node.shards, node.limits) = (shards, draw_limits(&mut self.rng));
        }
        node.env = self.sim.process_on(host(node.id), node.disk.clone());
        self.launch(index);
    }

    fn launch(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        assert!(!node.is_running(), "a node is started twice");
        tracing::info!(node = node.id, shards = node.shards, "starting");
        let limits = node.limits.clone();
        let config = configure(node.id, self.scene, node.shards, limits);
        let [kafka, peer] =
            [KAFKA_PORT, PEER_PORT].map(|port| SocketAddr::new(host(node.id), port));
        let listener = (kafka, config.listeners[0].address.clone());
        let addresses = Addresses::new(&config, vec![listener], Some(peer));
        let (stop, stopped) = oneshot::channel();
        let stopped = stopped.map(drop).shared();
        let process = Process {
            stop: Some(stop),
            serving: Rc::default(),
            ended: Rc::default(),
        };
        for seat in node::seats(&Arc::new(config), &addresses) {
            let (serving, ended) = (process.serving.clone(), process.ended.clone());
            let ready = move |broker: &Rc<_>| serving.borrow_mut().push(Rc::downgrade(broker));
            let env = node.env.on_new_core();
            let store = Rc::new(Access {
                env: env.clone(),
                node: node.id,
                scene: self.scene.clone(),
            });
            let shard = node::run(env.clone(), seat, Some(store), ready, stopped.clone());
            let has_ended = self.has_a_shard_ended.clone();
            let note_end = move |outcome| {
                ended.borrow_mut().push(outcome);
                has_ended.set(true);
            };
            env.spawn(Lane::Client, shard.map(note_end));
        }
        node.was_stopped_cleanly = false;
        node.process = Some(process);
    }

    /// As `kill -9` does.
    pub fn kill(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        if let Some(process) = node.process.take() {
            for broker in process.serving.borrow().iter().filter_map(Weak::upgrade) {
                let (stats, scene) = (broker.replicas.storage_stats(), self.scene);
                scene.count("journal files reused", stats.journal_files_reused);
                scene.count("segments created", stats.segments_created);
                scene.count("direct writes", stats.direct_writes);
                scene.count("chunks read from segments", stats.chunks_read);
                scene.count("logs trimmed", stats.trims);
                scene.count("logs reset", stats.resets);
                scene.count("compactions", stats.compactions);
                scene.count("gaps sent to followers", stats.gaps_appended);
                scene.count("tombstones dropped", stats.tombstones_dropped);
                scene.count("damaged replicas dropped", stats.damaged_logs_dropped);
            }
        }
        self.sim.kill(&node.env);
        node.disk.restart_process();
    }

    pub fn kill_all(&mut self) {
        (0..self.nodes.len()).for_each(|index| self.kill(index));
    }

    pub fn cut_power(&mut self, index: usize) {
        self.kill(index);
        self.sim.power_off(&self.nodes[index].env);
        self.nodes[index].disk.restart();
    }

    pub fn wipe(&mut self, index: usize) {
        self.kill(index);
        let disk = self.new_disk();
        let node = &mut self.nodes[index];
        (node.disk, node.has_flipped_bits, node.is_disk_full) = (disk, false, false);
    }

    pub fn nodes_not_serving(&self) -> Vec<i32> {
        let idle = self
            .nodes
            .iter()
            .filter(|node| !node.is_serving() && !node.is_retired);
        idle.map(|node| node.id).collect()
    }

    /// Runs the world until `done`, which gives true, or until `limit` has passed. An error is a
    /// client's complaint or a node's exit.
    pub fn run_until(&mut self, limit: Duration, done: impl Fn() -> bool) -> Result<bool, String> {
        let end = self.sim.now() + limit;
        loop {
            let is_needed = || self.has_a_shard_ended.get() || self.scene.complaint().is_some();
            let left = end.since(self.sim.now());
            let is_in_time = self.sim.run_until(left, || done() || is_needed());
            if let Some(complaint) = self.scene.complaint() {
                return Err(complaint.clone());
            }
            if !self.has_a_shard_ended.take() {
                return Ok(is_in_time);
            }
            (0..self.nodes.len()).try_for_each(|index| self.tend(index))?;
        }
    }

    /// Runs the world until every node `is_done`, or says what is the matter with one that is not.
    pub fn wait_for_each(
        &mut self,
        limit: Duration,
        is_done: fn(&Node) -> bool,
        matter: &str,
    ) -> Result<(), String> {
        let deadline = self.sim.now() + limit;
        while let Some(node) = self.nodes.iter().find(|node| !is_done(node)) {
            if self.sim.now() >= deadline {
                return Err(format!("no progress: node {} {matter}", node.id));
            }
            self.run_until(Duration::from_millis(100), || false)?;
        }
        Ok(())
    }

    /// Ends the process of a node whose shards have all stopped, or one of whose shards has failed.
    fn tend(&mut self, index: usize) -> Result<(), String> {
        let node = &self.nodes[index];
        let Some(ended) = node.process.as_ref().map(|process| process.ended.clone()) else {
            return Ok(());
        };
        let (ended, id) = (ended.borrow(), node.id);
        match ended.iter().find_map(|outcome| outcome.as_ref().err()) {
            None if ended.len() < node.shards => {}
            None if !node.is_stopping() => return Err(format!("node {id} stopped unasked")),
            None => {
                tracing::info!(node = id, "stopped cleanly");
                self.kill(index);
                self.nodes[index].was_stopped_cleanly = true;
            }
            Some(
                NodeError::Decommissioned
                | NodeError::Refused(Refused {
                    is_retired: true, ..
                }),
            ) if node.is_leaving => {
                self.scene.count("nodes decommissioned", 1);
                self.kill(index);
                self.nodes[index].is_retired = true;
            }
            // A node need not be able to start, or to stop cleanly, on a full disk.
            Some(error) if (node.is_disk_full || lacked_space(error)) && !node.is_serving() => {
                tracing::info!(node = id, %error, "ended on a full disk");
                self.scene.count("exits on a full disk", 1);
                self.kill(index);
                if !self.nodes[index].is_disk_full {
                    self.restart(index);
                }
            }
            // Its operator's remedy is to have it rebuilt from its peers.
            Some(error) if node.has_flipped_bits && !node.is_serving() => {
                tracing::info!(node = id, %error, "refused a damaged disk, which is wiped");
                self.scene.count("wipes of a damaged disk", 1);
                self.wipe(index);
                self.restart(index);
            }
            Some(error) => return Err(format!("node {id} exited: {error}")),
        }
        Ok(())
    }
}

/// The disk may have been given its space back since the write that failed.
fn lacked_space(error: &NodeError) -> bool {
    error.to_string().contains("No space left on device")
}
