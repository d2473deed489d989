//! The nodes of one scenario, and the measuring of them.

use std::fs;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::{BrokerId, CreateTopicsRequest};
use millrace_client::{Client, Connection, Edge, Security, topic_name};

use super::crowd::Crowd;
use super::requests::{VERSION, batch, fetch, produce};
use super::witness::WITNESSES;
use super::{MEMORY_MIB, Outcome};
use crate::millrace::Millrace;
use crate::secured::Secrets;
use crate::server::{Options, Server};

pub const PATIENCE: Duration = Duration::from_secs(60);
/// The topic that fills the journal and the caches: 64 partitions with 2 MB each.
pub const BULK: &str = "bulk";
pub const BULK_PARTITIONS: i32 = 64;
pub const BULK_RECORDS: i64 = 100;
const BULK_RECORD_BYTES: usize = 20_000;

pub struct Stage {
    /// The first leads every topic.
    pub nodes: Vec<Server>,
    security: Security,
    _secrets: Secrets,
}

impl Stage {
    pub fn new(millrace: &Millrace, name: &str, node_count: usize, tls: bool) -> Result<Self> {
        let mut options = Options::named(&format!("overload-{name}"));
        let memory = format!("{MEMORY_MIB}MiB");
        options.flags = ["--memory", &memory, "--shards", "2"]
            .map(String::from)
            .into();
        let (secrets, mut security) = (Secrets::new()?, Security::default());
        if tls {
            options.flags.extend(secrets.tls_flags());
            security = security.with_tls(&secrets.authority.pem(), None)?;
        }
        let nodes = match node_count {
            1 => vec![millrace.start(&options, None)?],
            _ => millrace.start_cluster(&options, node_count)?,
        };
        let stage = Self {
            nodes,
            security,
            _secrets: secrets,
        };
        for witness in &WITNESSES {
            stage.create(witness.topic, 1)?;
        }
        stage.create(BULK, BULK_PARTITIONS)?;
        for _ in 0..BULK_RECORDS {
            stage.write(BULK, 0..BULK_PARTITIONS, BULK_RECORD_BYTES)?;
        }
        let mut connection = stage.connect()?;
        for index in 0..BULK_PARTITIONS {
            connection.call_at(VERSION, &fetch(BULK, index..index + 1, 0))?;
        }
        Ok(stage)
    }

    pub fn address(&self) -> SocketAddr {
        self.nodes[0].address()
    }

    pub fn connect(&self) -> Result<Connection> {
        self.connect_within(PATIENCE)
    }

    pub fn connect_within(&self, time: Duration) -> Result<Connection> {
        Ok(Connection::open_with(
            &self.address().to_string(),
            time,
            &self.security,
        )?)
    }

    pub fn client(&self) -> Result<Client> {
        Ok(Client::connect_with(
            &[self.address().to_string()],
            PATIENCE,
            &self.security,
        )?)
    }

    /// With a replica on every node.
    pub fn create(&self, name: &str, partitions: i32) -> Result<()> {
        let replicas = Vec::from_iter((1..=self.nodes.len() as i32).map(BrokerId));
        let assignments = (0..partitions).map(|index| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(replicas.clone())
        });
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(-1)
            .with_replication_factor(-1)
            .with_assignments(assignments.collect());
        let request = CreateTopicsRequest::default().with_topics(vec![topic]);
        let created = &self.connect()?.call(&request)?.topics[0];
        ensure!(
            created.error_code == 0,
            "{name}: {:?}",
            created.error_message
        );
        self.until_in_sync(name)?;
        Ok(self.client()?.offsets(name, Edge::End).map(drop)?)
    }

    /// Waits until the first node leads all of the topic, and the others have caught up.
    pub fn until_in_sync(&self, name: &str) -> Result<()> {
        const PAUSE: Duration = Duration::from_millis(20);
        for _ in 0..PATIENCE.as_millis() / PAUSE.as_millis() {
            let partitions = self.client()?.topic(name)?.partitions;
            if partitions.iter().all(|partition| {
                partition.leader.is_some_and(|node| node.0 == 1)
                    && partition.in_sync.len() == self.nodes.len()
            }) {
                return Ok(());
            }
            thread::sleep(PAUSE);
        }
        anyhow::bail!("the replicas of {name} did not get in sync")
    }

    /// A record in each partition.
    pub fn write(&self, topic: &str, partitions: Range<i32>, record_bytes: usize) -> Result<()> {
        let request = produce(topic, partitions, &batch(&vec![1; record_bytes], None));
        let reply = self.connect()?.call_at(VERSION, &request)?;
        let mut results = reply.responses.iter().flat_map(|t| &t.partition_responses);
        let failed = results.find(|result| result.error_code != 0);
        ensure!(failed.is_none(), "a write to {topic} failed: {failed:?}");
        Ok(())
    }

    /// Whether the first node has logged these words.
    pub fn has_logged(&self, words: &str) -> Result<bool> {
        Ok(fs::read_to_string(self.nodes[0].log())?.contains(words))
    }

    /// Runs `load` beside the witnesses. Its crowd stays until they have finished.
    pub fn measure(
        &mut self,
        load: impl FnOnce(&Self, &mut Crowd) -> Result<()>,
    ) -> Result<Outcome> {
        let (stage, is_over) = (&*self, &AtomicBool::new(false));
        let (before_mib, mut crowd) = (self.peak_mib()?, Crowd::new(self.security.clone()));
        let connections = WITNESSES.iter().map(|witness| witness.arrive(stage));
        let connections = connections.collect::<Result<Vec<_>>>()?;
        let (loaded, testimonies) = thread::scope(|scope| {
            let watching = Vec::from_iter(WITNESSES.iter().zip(connections).map(
                |(witness, connection)| {
                    scope.spawn(move || witness.watch((stage, connection), is_over))
                },
            ));
            let loaded = load(self, &mut crowd);
            is_over.store(true, Ordering::Relaxed);
            let testimonies = watching
                .into_iter()
                .map(|one| one.join().expect("it does not panic"));
            (loaded, testimonies.collect::<Result<Vec<_>>>())
        });
        self.nodes.iter_mut().try_for_each(Server::check_running)?;
        let (peak_mib, load) = (self.peak_mib()?, crowd.describe());
        let context = || format!("at {peak_mib} MiB, after {load}");
        Ok(Outcome {
            peak_mib: (before_mib, peak_mib),
            testimonies: loaded.and(testimonies).with_context(context)?,
            load,
        })
    }

    /// The kernel's own high-water mark, with the program's pages in it.
    fn peak_mib(&self) -> Result<u64> {
        let mut peak_kib: u64 = 0;
        for node in &self.nodes {
            let status = fs::read_to_string(format!("/proc/{}/status", node.pid()))?;
            let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
            let kib = line.and_then(|line| line.split_whitespace().next());
            peak_kib = peak_kib.max(kib.context("the node has exited")?.parse()?);
        }
        Ok(peak_kib.div_ceil(1024))
    }
}
