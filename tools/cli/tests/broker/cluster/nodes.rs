//! The processes of a cluster, by node id.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::{Index, IndexMut};
use std::sync::atomic::{AtomicU16, Ordering};

use rdkafka::ClientConfig;
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Broker, Launch, eventually};

/// Seeds are named before they start, so they cannot take port 0. No other process has this
/// loopback host, which holds the process id, and no other test is given the port. The ports are
/// below those that the kernel hands out.
pub fn free_address() -> String {
    static NEXT_PORT: AtomicU16 = AtomicU16::new(20_000);
    let host = Ipv4Addr::from_bits(0x7f40_0000 | std::process::id());
    loop {
        let port = NEXT_PORT.fetch_add(1, Ordering::Relaxed);
        // A server on the wildcard address has its port on every host.
        match TcpListener::bind((host, port)) {
            Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => {}
            bound => return bound.unwrap().local_addr().unwrap().to_string(),
        }
    }
}

pub struct Cluster {
    nodes: BTreeMap<i32, Broker>,
    running: BTreeSet<i32>,
    /// The peer addresses of nodes 1 to 3.
    pub seeds: [String; 3],
    settings: Vec<(&'static str, &'static str)>,
}

impl Cluster {
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// Three nodes with these broker settings, all ready.
    pub fn with(settings: &[(&'static str, &'static str)]) -> Self {
        let mut cluster = Self::plan(settings);
        for id in 1..=3 {
            cluster.spawn(id, cluster.launch(id));
        }
        cluster.until_ready();
        cluster
    }

    /// With no node yet.
    pub fn plan(settings: &[(&'static str, &'static str)]) -> Self {
        let common = [
            ("offsets.topic.num.partitions", "3"),
            ("group.initial.rebalance.delay.ms", "0"),
        ];
        Self {
            nodes: BTreeMap::new(),
            running: BTreeSet::new(),
            seeds: std::array::from_fn(|_| free_address()),
            settings: [&common, settings].concat(),
        }
    }

    /// A node that knows of no other.
    pub fn lone_launch(&self, shards: usize) -> Launch {
        Launch::new()
            .flag("shards", &shards.to_string())
            .flag("memory", &format!("{}MiB", 64 * shards))
            .set_all(&self.settings)
    }

    /// Nodes with even ids have two shards, and the others one. Seeds are not told their ids.
    pub fn launch(&self, id: i32) -> Launch {
        let launch = self.lone_launch(2 - id as usize % 2);
        let launch = launch.flag("seeds", &self.seeds.join(","));
        match self.seeds.get(id as usize - 1) {
            Some(peer) => launch.flag("peer", peer),
            None => (launch.flag("peer", &free_address())).flag("node-id", &id.to_string()),
        }
    }

    pub fn spawn(&mut self, id: i32, launch: Launch) {
        let node = launch.spawn_on(free_address(), free_address());
        self.nodes.insert(id, node);
        self.running.insert(id);
    }

    /// Starts a node that is no seed.
    pub fn add(&mut self, id: i32) {
        self.spawn(id, self.launch(id));
        self.until_ready();
    }

    /// Waits until the running nodes serve, and each sees the others.
    pub fn until_ready(&mut self) {
        for id in self.running.clone() {
            self[id].process.wait_until_ready();
        }
        self.until_status("the nodes to see each other", |status| {
            let live = nodes(status).iter().filter(|node| node["live"] == true);
            live.map(|node| &node["id"]).eq(&self.ids_as_json())
        });
    }

    fn ids_as_json(&self) -> Vec<Value> {
        self.running.iter().map(|&id| id.into()).collect()
    }

    pub fn kill(&mut self, id: i32) {
        self[id].kill();
        self.running.remove(&id);
    }

    /// SIGSTOP. Returns when every thread of the nodes has stopped.
    pub fn freeze(&mut self, ids: &[i32]) {
        for &id in ids {
            self[id].process.signal(Signal::STOP);
        }
        for &id in ids {
            let tasks = format!("/proc/{}/task", self[id].process.id());
            let is_stopped = |task: fs::DirEntry| {
                let status = fs::read_to_string(task.path().join("status"));
                status.is_ok_and(|s| s.contains("(stopped)") || s.starts_with("Name:\tiou-"))
            };
            let all_stopped = || fs::read_dir(&tasks).unwrap().flatten().all(is_stopped);
            eventually("the node to stop", || all_stopped().then_some(()));
        }
    }

    pub fn stop(&mut self, id: i32) {
        self[id].stop();
        self.running.remove(&id);
    }

    /// Waits for a node to exit by itself, with 0.
    pub fn until_gone(&mut self, id: i32) {
        assert_eq!(self[id].process.wait().code(), Some(0));
        self.running.remove(&id);
    }

    pub fn wipe(&self, id: i32) {
        fs::remove_dir_all(self[id].data_dir()).unwrap();
    }

    /// Starts a node again, and returns at once.
    pub fn respawn(&mut self, id: i32) {
        self[id].respawn(&[]);
        self.running.insert(id);
    }

    pub fn restart(&mut self, ids: &[i32]) {
        ids.iter().for_each(|&id| self.respawn(id));
        self.until_ready();
    }

    pub fn running(&self) -> impl Iterator<Item = &Broker> {
        self.running.iter().map(|id| &self.nodes[id])
    }

    pub fn is_running(&self, id: i32) -> bool {
        self.running.contains(&id)
    }

    pub fn any(&self) -> &Broker {
        self.running().next().unwrap()
    }

    /// `GET /v1/cluster`.
    pub fn status(&self) -> Value {
        status(self.any())
    }

    /// Waits until it holds of every running node's `GET /v1/cluster`.
    #[track_caller]
    pub fn until_status(&self, what: &str, holds: impl Fn(&Value) -> bool) {
        let all_hold = || self.running().all(|node| holds(&status(node)));
        eventually(what, || all_hold().then_some(()));
    }

    /// Waits until every replica is in its place and in sync.
    #[track_caller]
    pub fn settle(&self) {
        self.until_status("the cluster to settle", |status| {
            let counts = ["leaderless", "under_replicated", "moving"];
            counts.iter().all(|count| status[count] == 0)
                && status["metadata_leader"].is_number()
                && nodes(status).iter().all(|node| node["state"] == "active")
        });
    }

    #[track_caller]
    pub fn until_logged(&self, id: i32, words: &str) {
        let is_logged = || self[id].process.log().contains(words);
        eventually(words, || is_logged().then_some(()));
    }

    /// For a librdkafka client that is quick to try again.
    pub fn rdkafka_config(&self, settings: &[(&str, &str)]) -> ClientConfig {
        let addresses = Vec::from_iter(self.running().map(|node| node.address.as_str()));
        let addresses = addresses.join(",");
        let common = [
            ("bootstrap.servers", addresses.as_str()),
            ("reconnect.backoff.ms", "20"),
            ("reconnect.backoff.max.ms", "200"),
            ("retry.backoff.ms", "20"),
            ("retry.backoff.max.ms", "200"),
        ];
        self.any().rdkafka_config(&[&common, settings].concat())
    }
}

fn status(node: &Broker) -> Value {
    let (code, body) = node.http_call("GET /v1/cluster", "");
    assert_eq!(code, 200, "{body}");
    serde_json::from_str(&body).unwrap()
}

pub fn nodes(status: &Value) -> &[Value] {
    status["nodes"].as_array().unwrap()
}

/// One field of each node in a status, as a JSON array.
pub fn column(status: &Value, field: &str) -> Value {
    nodes(status).iter().map(|n| n[field].clone()).collect()
}

impl Index<i32> for Cluster {
    type Output = Broker;

    fn index(&self, id: i32) -> &Broker {
        &self.nodes[&id]
    }
}

impl IndexMut<i32> for Cluster {
    fn index_mut(&mut self, id: i32) -> &mut Broker {
        self.nodes.get_mut(&id).unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Their logs follow, in this order.
        if std::thread::panicking() {
            let ids = Vec::from_iter(self.nodes.keys());
            eprintln!("nodes {ids:?}, of which {:?} ran", self.running);
        }
    }
}
