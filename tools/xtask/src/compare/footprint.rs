//! Footprint: how soon a broker is ready, and what it costs while it does nothing.
//!
//! Every broker is new, and runs alone. Kafka-fsync is left out, as nothing is produced.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use millrace_bench::{Length, Preset, Workload};
use millrace_client::NewTopic;

use super::choice::{Choice, Suite};
use super::failover::{is_whole, wait_for};
use super::field::{Broker, Kind, Spec, Starter};
use super::sheet::Target::{AtMost, OfKafkas};
use super::sheet::{Figure, Sheet};
use super::{Args, host};

const ROUNDS: u16 = 3;
const PARTITIONS: usize = 10_000;
/// Kafka's controller takes at most 10,000 records for one request.
const PARTITIONS_PER_TOPIC: usize = 1_000;
/// A cluster rests for this long, and is then watched for as long.
const IDLE_TIME: Duration = Duration::from_secs(10);
/// A lone node rests for this part of it.
const LONE_DIVISOR: u32 = 5;

const READY: Figure = ("One node: ready, ms", Some(OfKafkas(1.0 / 20.0)));
const MEMORY: Figure = ("One node: idle memory, MiB", Some(OfKafkas(1.0 / 8.0)));
const CLUSTER_READY: Figure = ("Three nodes: ready, ms", None);
const CLUSTER_MEMORY: Figure = ("Three nodes: idle memory of each, MiB", None);
const REPLICA_MEMORY: Figure = ("Idle partitions: memory a replica, KiB", Some(AtMost(20.0)));
const PEAK: Figure = ("Idle partitions: peak memory of each node, MiB", None);
const CPU: Figure = (
    "Idle partitions: busiest node's CPU, % of a core",
    Some(AtMost(2.0)),
);

pub struct Footprint {
    partitions: usize,
    replicas: Option<i16>,
    idle_time: Duration,
    rounds: u16,
    kinds: Vec<Kind>,
    standard: bool,
}

impl Footprint {
    pub fn new(args: &Args) -> Result<Self> {
        let workload = args.overrides.apply(Workload {
            partitions: PARTITIONS,
            length: Length::Time(IDLE_TIME),
            ..Preset::Replicated.workload()
        })?;
        let Length::Time(idle_time) = workload.length else {
            bail!("footprint sends nothing, so it takes --duration and not --bytes");
        };
        let mut kinds = vec![Kind::Millrace, Kind::Kafka];
        kinds.retain(|kind| args.brokers(Suite::Cluster).contains(kind));
        Ok(Self {
            partitions: workload.partitions,
            replicas: workload.replicas,
            idle_time,
            rounds: args.rounds.unwrap_or(ROUNDS),
            kinds,
            standard: args.is_standard(),
        })
    }

    pub fn run(&self, starter: &Starter, sheets: &mut Vec<Sheet>) -> Result<()> {
        let sheet = Sheet::add(sheets, "", self.standard);
        let start = |kind, nodes| starter.start(kind, &Spec::new(Choice::Footprint, nodes), None);
        sheet.note = format!(
            "Starts of one node: {}. The cluster is started once, and then has {} partitions.",
            self.rounds, self.partitions
        );
        for _ in 0..self.rounds {
            for &kind in &self.kinds {
                let broker = start(kind, 1)?;
                sheet.record(READY, kind, ready_ms(&broker));
                sleep(self.idle_time / LONE_DIVISOR);
                sheet.record(MEMORY, kind, resident_kib(&broker)? / 1024.0);
            }
        }
        for &kind in &self.kinds {
            let mut broker = start(kind, Suite::Cluster.node_count())?;
            let outcome = self.measure_cluster(&broker, sheet);
            broker.check_running()?;
            outcome.with_context(|| format!("footprint on {kind}"))?;
        }
        Ok(())
    }

    fn measure_cluster(&self, broker: &Broker, sheet: &mut Sheet) -> Result<()> {
        let (kind, nodes) = (broker.kind, broker.servers.len() as f64);
        sheet.record(CLUSTER_READY, kind, ready_ms(broker));
        sleep(self.idle_time);
        let empty_kib = resident_kib(broker)?;
        sheet.record(CLUSTER_MEMORY, kind, empty_kib / 1024.0 / nodes);

        let replica_count = self.create_partitions(broker)?;
        rustix::fs::sync();
        sleep(self.idle_time);
        let (before, started) = (broker.each(host::cpu_seconds)?, Instant::now());
        sleep(self.idle_time);
        let (after, seconds) = (
            broker.each(host::cpu_seconds)?,
            started.elapsed().as_secs_f64(),
        );
        let grown_kib = resident_kib(broker)? - empty_kib;
        sheet.record(REPLICA_MEMORY, kind, grown_kib / replica_count as f64);
        let peak_mib = host::mib(broker.total(host::peak_memory_bytes)?);
        sheet.record(PEAK, kind, peak_mib / nodes);
        let used = after
            .iter()
            .zip(before)
            .map(|(after, before)| after - before);
        sheet.record(CPU, kind, 100.0 * used.fold(0.0, f64::max) / seconds);
        Ok(())
    }

    /// Gives the number of replicas, once all are in sync.
    fn create_partitions(&self, broker: &Broker) -> Result<usize> {
        let (mut client, mut replica_count) = (broker.client()?, 0);
        for first in (0..self.partitions).step_by(PARTITIONS_PER_TOPIC) {
            let topic = client.create_topic(&NewTopic {
                name: format!("idle-{first}"),
                partitions: Some(PARTITIONS_PER_TOPIC.min(self.partitions - first) as i32),
                replicas: self.replicas,
                settings: Vec::new(),
            })?;
            let partitions = topic.partitions.iter();
            replica_count += partitions.map(|each| each.replicas.len()).sum::<usize>();
        }
        wait_for("every replica in sync", || {
            Ok(client
                .topics()?
                .iter()
                .flat_map(|topic| &topic.partitions)
                .all(is_whole))
        })?;
        Ok(replica_count)
    }
}

fn ready_ms(broker: &Broker) -> f64 {
    let times = broker.servers.iter().map(|server| server.time_to_ready());
    times.max().unwrap_or_default().as_secs_f64() * 1e3
}

fn resident_kib(broker: &Broker) -> Result<f64> {
    Ok(broker.total(host::resident_bytes)? as f64 / 1024.0)
}
