//! Tiered storage, with a directory as the store. `cargo xtask compat tiering` has a real S3 server.

mod cluster;
mod deletion;
mod faults;
mod reads;
mod restore;
mod settings;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use millrace_proto::stored::remote::Manifest;
use millrace_storage::remote::open;
use rustix::fs::CWD;
use serde_json::Value;
use tempfile::TempDir;

use crate::cluster::Cluster;
use crate::cluster::requests::{held, numbered};
use crate::harness::records::{Topic, batch};
use crate::harness::settings::{SET, TOPIC};
use crate::harness::{Broker, Launch, eventually};

const OFTEN: [(&str, &str); 3] = [
    ("remote.log.manager.task.interval.ms", "50"),
    ("log.retention.check.interval.ms", "50"),
    ("transaction.state.log.num.partitions", "1"),
];
/// Every record leaves the disk as soon as it can.
const EAGER: [(&str, &str); 3] = [
    ("remote.storage.enable", "true"),
    ("retention.ms", "-1"),
    ("local.retention.bytes", "0"),
];
/// A segment has four of [`large`]'s records, and one or two segments stay on the disk.
const BY_SIZE: [(&str, &str); 4] = [
    ("remote.storage.enable", "true"),
    ("retention.ms", "-1"),
    ("segment.bytes", "1048576"),
    ("local.retention.bytes", "1000000"),
];
/// The times that stand for marks in ListOffsets.
const START: i64 = -2;
const LATEST_TIME: i64 = -3;
pub const LOCAL_START: i64 = -4;
pub const LAST_TIERED: i64 = -5;

fn large(count: usize) -> Vec<Bytes> {
    numbered(count, 255_000)
}

pub struct Store(TempDir);

impl Store {
    pub fn new() -> Self {
        let store = Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        fs::create_dir(store.path()).unwrap();
        fs::write(store.0.path().join("away"), "").unwrap();
        store
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("store")
    }

    pub fn url(&self) -> String {
        format!("file://{}", self.path().display())
    }

    pub fn for_node(&self, launch: Launch) -> Launch {
        launch.flag("remote-store", &self.url()).set_all(&OFTEN)
    }

    /// Copies a stopped node's data directory to a place beside the store.
    fn back_up(&self, node: &Broker) -> PathBuf {
        let (backup, mut copy) = (self.0.path().join("backup"), Command::new("cp"));
        copy.arg("-a").args([&node.data_dir(), &backup]);
        assert!(copy.status().unwrap().success());
        backup
    }

    fn broker(&self) -> Broker {
        self.for_node(Launch::new()).start()
    }

    /// On one shard, another topic's upload shows that a round has passed.
    fn broker_with_one_shard(&self) -> Broker {
        self.for_node(Launch::new().flag("shards", "1")).start()
    }

    fn cluster(&self) -> Cluster {
        let mut cluster = Cluster::plan(&[]);
        for id in 1..=3 {
            cluster.spawn(id, self.for_node(cluster.launch(id)));
        }
        cluster.until_ready();
        cluster
    }

    fn partition(&self, topic: &Topic) -> PathBuf {
        (self.path()).join(format!("{}/{}/0", topic.name.0, topic.id.0.simple()))
    }

    /// The folders of partition 0's segments, in order.
    pub fn segments(&self, topic: &Topic) -> Vec<PathBuf> {
        let mut all = children(&self.partition(topic));
        all.retain(|path| {
            !path
                .file_name()
                .unwrap()
                .to_string_lossy()
                .starts_with("manifest")
        });
        all
    }

    /// Waits until partition 0's one manifest has so many segments.
    pub fn until_listed(&self, topic: &Topic, count: usize) {
        eventually("the manifest", || {
            let [path] = <[PathBuf; 1]>::try_from(manifests(&self.partition(topic))).ok()?;
            let manifest: Manifest = open("", &fs::read(path).ok()?).ok()?;
            (manifest.segments.len() == count).then_some(())
        });
    }

    /// Puts a file in its place, or it back. In two steps, a write could make it again between them.
    fn go_or_return(&self) {
        let exchange = rustix::fs::RenameFlags::EXCHANGE;
        rustix::fs::renameat_with(CWD, self.path(), CWD, self.0.path().join("away"), exchange)
            .unwrap();
    }

    /// The names of the topics that it has anything of.
    fn topics(&self) -> Vec<String> {
        let names = children(&self.path()).into_iter();
        let names = names.map(|path| path.file_name().unwrap().to_str().unwrap().to_owned());
        names.filter(|name| !name.starts_with('=')).collect()
    }
}

fn start_from(node: &mut Broker, backup: &Path) {
    fs::remove_dir_all(node.data_dir()).unwrap();
    fs::rename(backup, node.data_dir()).unwrap();
    node.restart();
}

fn manifests(partition: &Path) -> Vec<PathBuf> {
    let all = children(partition)
        .into_iter()
        .map(|folder| folder.join("manifest"));
    all.filter(|path| path.exists()).collect()
}

fn children(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut all = Vec::from_iter(entries.map(|entry| entry.path()));
    all.sort();
    all
}

impl Topic {
    fn put(&self, node: &Broker, values: &[Bytes]) {
        let connection = &mut node.connect();
        for value in values {
            self.append(connection, 0, &batch(value)).unwrap();
        }
    }

    /// The offset, timestamp and leader epoch that ListOffsets gives for partition 0.
    fn mark(&self, node: &Broker, time: i64) -> (i64, i64, i32) {
        let reply = node.call(9, &self.list_offsets(&[(0, time)]));
        let answer = &reply.topics[0].partitions[0];
        (answer.offset, answer.timestamp, answer.leader_epoch)
    }

    #[track_caller]
    pub fn until_mark(&self, node: &Broker, time: i64, offset: i64) {
        let what = format!("mark {time} to be {offset}");
        eventually(&what, || (self.mark(node, time).0 == offset).then_some(()));
    }

    fn values_from(&self, node: &Broker, offset: i64) -> Result<Vec<Bytes>, ResponseError> {
        held(node, (self, 0), offset)
    }

    /// It asks for no end offset, as a coordinator that has crashed may write a marker twice.
    #[track_caller]
    fn assert_committed(&self, node: &Broker, offset: i64, expected: &[&str]) {
        let (read, _) = eventually("the markers", || {
            (self.committed(node, offset).ok()).filter(|(_, [stable, end])| stable == end)
        });
        assert_eq!(read, expected);
    }

    /// A failure is given to readers for a moment after its cause has passed.
    #[track_caller]
    fn until_values(&self, node: &Broker, offset: i64, values: &[Bytes]) {
        let found = eventually("a read", || self.values_from(node, offset).ok());
        assert!(
            found == values,
            "{} values for {}",
            found.len(),
            values.len()
        );
    }
}

/// The messages of this kind in `/v1/health`.
fn problems(node: &Broker, kind: &str) -> Vec<String> {
    let health: Value = serde_json::from_str(&node.http_call("GET /v1/health", "").1).unwrap();
    let all = health["problems"].as_array().unwrap().iter();
    let those = all.filter(|problem| problem["kind"].as_str().unwrap().starts_with(kind));
    Vec::from_iter(those.map(|problem| problem["message"].as_str().unwrap().to_owned()))
}

#[track_caller]
fn until_problem(node: &Broker, kind: &str, words: &str) {
    eventually(&format!("{kind}: {words}"), || {
        (problems(node, kind).into_iter()).find(|message| message.contains(words))
    });
}

#[track_caller]
fn until_healthy(node: &Broker) {
    eventually("health", || {
        problems(node, "remote").is_empty().then_some(())
    });
}

/// Changes the settings of the topic `t`, or gives the message of the refusal.
fn set(node: &Broker, settings: &[(&str, &str)]) -> Result<(), String> {
    let edits = Vec::from_iter(
        settings
            .iter()
            .map(|&(name, value)| (name, SET, Some(value))),
    );
    node.edit((TOPIC, "t"), &edits).map_err(|(error, message)| {
        assert_eq!(error, ResponseError::InvalidConfig);
        message
    })
}
