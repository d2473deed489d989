//! The brokers, all up at once, and the ways in which each is placed on the CPUs.
//!
//! A JVM is warmed once, and its threads are moved before each turn. Millrace chooses its shards
//! and pins them when it starts, so it has a process for each placement.

use std::fmt;
use std::fs;
use std::iter::Sum;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use millrace_bench::Endpoint;
use millrace_client::{Client, Security};
use serde::Serialize;

use super::{Args, host};
use crate::kafka::Kafka;
use crate::millrace::Millrace;
use crate::server::{Options, Server};

/// Those of Kafka's own start script.
const KAFKA_JVM: &[&str] = &[
    "-Xms1G",
    "-Xmx1G",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
];
/// Kafka keeps a deleted topic's files for a minute by default, which would fill the disk.
pub const KAFKA_DELETE_DELAY: Duration = Duration::from_millis(300);
/// Long enough for Kafka-fsync to create 1,000 partitions.
const BROKER_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// With its defaults
    Millrace,
    /// With its defaults, which acknowledge from memory
    Kafka,
    /// With log.flush.interval.messages=1, which gives Millrace's durability
    KafkaFsync,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Placement {
    /// The broker on one CPU, and the load on another
    Pinned,
    /// Both on every CPU
    Unpinned,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Millrace => "Millrace",
            Self::Kafka => "Kafka",
            Self::KafkaFsync => "Kafka-fsync",
        })
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pinned => "pinned",
            Self::Unpinned => "unpinned",
        })
    }
}

pub struct Broker {
    pub kind: Kind,
    pub placements: Vec<Placement>,
    /// One node, or a cluster's.
    pub servers: Vec<Server>,
    /// How the load connects.
    pub security: Security,
    /// Whether its `/metrics` is read during its turns.
    pub is_scraped: bool,
}

impl Broker {
    /// Calls `of` with each node's process id.
    pub fn each<T>(&self, of: impl Fn(u32) -> Result<T>) -> Result<Vec<T>> {
        self.servers.iter().map(|server| of(server.pid())).collect()
    }

    pub fn total<T: Sum>(&self, of: impl Fn(u32) -> Result<T>) -> Result<T> {
        Ok(self.each(of)?.into_iter().sum())
    }

    pub fn settle(&self) -> Result<()> {
        self.each(host::settle).map(drop)
    }

    pub fn check_running(&mut self) -> Result<()> {
        self.servers.iter_mut().try_for_each(Server::check_running)
    }

    pub fn client(&self) -> Result<Client> {
        Ok(self.endpoint().connect()?)
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint {
            brokers: self
                .servers
                .iter()
                .map(|each| each.address().to_string())
                .collect(),
            security: self.security.clone(),
            timeout: BROKER_TIMEOUT,
            interrupt: Arc::default(),
        }
    }
}

/// A broker, by its place in the field, in one placement.
#[derive(Clone, Copy)]
pub struct Entrant {
    pub broker: usize,
    pub kind: Kind,
    pub placement: Placement,
}

pub struct Cpus {
    pub all: Vec<usize>,
    pub broker: usize,
    pub load: usize,
}

impl Cpus {
    fn choose(broker: Option<usize>) -> Result<Self> {
        let all = host::allowed_cpus()?;
        let broker = broker.or(all.last().copied()).context("there is no CPU")?;
        ensure!(all.contains(&broker), "--broker-cpu must be one of {all:?}");
        let load = all.iter().copied().find(|&cpu| cpu != broker);
        let load = load.context("a comparison needs two CPUs")?;
        Ok(Self { all, broker, load })
    }
}

/// What a broker has beyond its defaults.
pub struct Spec {
    /// For its logs.
    pub name: String,
    pub node_count: usize,
    pub settings: &'static [(&'static str, &'static str)],
    /// For `millrace start`.
    pub flags: Vec<String>,
}

impl Spec {
    pub fn new(name: impl ToString, node_count: usize) -> Self {
        Self {
            name: name.to_string(),
            node_count,
            settings: &[],
            flags: Vec::new(),
        }
    }
}

/// What brokers are started from.
pub struct Starter {
    millrace: Option<Millrace>,
    /// `None` if Millrace runs alone, which needs no Java.
    kafka: Option<Kafka>,
    cpus: Cpus,
}

impl Starter {
    pub fn new(args: &Args, kinds: &[Kind]) -> Result<Self> {
        let cpus = Cpus::choose(args.broker_cpu)?;
        let millrace = match &args.millrace {
            _ if !kinds.contains(&Kind::Millrace) => None,
            Some(binary) => Some(Millrace::at(binary)?),
            None => Some(Millrace::build(!args.debug)?),
        };
        let has_kafka = kinds.iter().any(|&kind| kind != Kind::Millrace);
        let kafka = has_kafka.then(Kafka::install).transpose()?;
        Ok(Self {
            millrace,
            kafka,
            cpus,
        })
    }

    /// A new broker, unpinned unless it is given a CPU. It unpins this thread, whose CPUs it inherits.
    pub fn start(&self, kind: Kind, spec: &Spec, cpu: Option<usize>) -> Result<Broker> {
        host::pin_this_thread(&self.cpus.all)?;
        let (name, node_count) = (&spec.name, spec.node_count);
        let (placement, suffix) = match (cpu, kind) {
            (Some(_), _) => (Placement::Pinned, "-pinned"),
            (None, Kind::Millrace) => (Placement::Unpinned, "-unpinned"),
            (None, _) => (Placement::Unpinned, ""),
        };
        let options = Options {
            cpus: cpu.map(|cpu| cpu.to_string()),
            flags: spec.flags.clone(),
            ..Options::named(&format!("{name}-{kind}{suffix}").to_lowercase())
        };
        let settings = spec.settings.iter();
        let options = settings.fold(options, |options, (key, value)| options.set(key, value));
        let servers = if kind == Kind::Millrace {
            let millrace = self.millrace.as_ref().expect("it is among the brokers");
            match node_count {
                1 => vec![millrace.start(&options, None)?],
                _ => millrace.start_cluster(&options, node_count)?,
            }
        } else {
            let kafka = self.kafka.as_ref().expect("it is among the brokers");
            let options = kafka_options(options, kind);
            match node_count {
                1 => vec![kafka.start(&options, KAFKA_JVM)?],
                _ => kafka.start_cluster(&options, KAFKA_JVM, node_count)?,
            }
        };
        Ok(Broker {
            kind,
            placements: vec![placement],
            servers,
            security: Security::default(),
            is_scraped: false,
        })
    }

    /// The CPU that a broker in this placement is held to.
    pub fn cpu(&self, placement: Placement) -> Option<usize> {
        (placement == Placement::Pinned).then_some(self.cpus.broker)
    }

    /// From the name of its jar.
    pub fn kafka_version(&self) -> Option<String> {
        let jars = self.kafka.as_ref()?.class_path().trim_end_matches('*');
        fs::read_dir(jars).ok()?.flatten().find_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            Some(
                name.strip_prefix("kafka-clients-")?
                    .strip_suffix(".jar")?
                    .to_owned(),
            )
        })
    }
}

pub struct Field<'a> {
    pub brokers: Vec<Broker>,
    pub cpus: &'a Cpus,
    /// `None` if its clients are not to run.
    pub kafka: Option<&'a Kafka>,
}

impl<'a> Field<'a> {
    pub fn of(brokers: Vec<Broker>, starter: &'a Starter) -> Self {
        Self {
            brokers,
            cpus: &starter.cpus,
            kafka: None,
        }
    }

    pub fn start(
        args: &Args,
        starter: &'a Starter,
        spec: &Spec,
        kinds: &[Kind],
        placements: &[Placement],
    ) -> Result<Self> {
        let mut brokers = Vec::new();
        for &kind in kinds {
            if kind == Kind::Millrace {
                for &placement in placements {
                    brokers.push(starter.start(kind, spec, starter.cpu(placement))?);
                }
                continue;
            }
            let mut broker = starter.start(kind, spec, None)?;
            // A quick run leaves a JVM unpinned, where it has mostly done better.
            if !args.quick || args.placements.is_some() {
                broker.placements = placements.to_vec();
            }
            brokers.push(broker);
        }
        let is_confirmed = !args.no_confirm && !args.quick;
        Ok(Self {
            kafka: starter.kafka.as_ref().filter(|_| is_confirmed),
            ..Self::of(brokers, starter)
        })
    }

    /// Starts the nodes that have exited again, and gives the places of their brokers.
    pub fn revive(&mut self) -> Result<Vec<usize>> {
        host::pin_this_thread(&self.cpus.all)?;
        let mut places = Vec::new();
        for (place, broker) in self.brokers.iter_mut().enumerate() {
            for server in &mut broker.servers {
                if let Err(error) = server.check_running() {
                    eprintln!("starting {} again, as {error:#}", broker.kind);
                    server.kill_and_restart()?;
                    places.push(place);
                }
            }
        }
        places.dedup();
        Ok(places)
    }

    pub fn entrants(&self) -> Vec<Entrant> {
        let brokers = self.brokers.iter().enumerate();
        let entrants = brokers.flat_map(
            |(
                broker,
                Broker {
                    kind, placements, ..
                },
            )| {
                placements.iter().map(move |&placement| Entrant {
                    broker,
                    kind: *kind,
                    placement,
                })
            },
        );
        entrants.collect()
    }

    /// Puts the broker, and this thread, which makes the load, where the entrant has them.
    pub fn seat(&self, entrant: Entrant) -> Result<&Broker> {
        let Cpus { all, broker, load } = self.cpus;
        let (broker_cpus, load_cpus) = match entrant.placement {
            Placement::Pinned => (&[*broker][..], &[*load][..]),
            Placement::Unpinned => (&all[..], &all[..]),
        };
        let broker = &self.brokers[entrant.broker];
        if broker.kind != Kind::Millrace {
            broker.each(|pid| host::pin_process(pid, broker_cpus))?;
        }
        host::pin_this_thread(load_cpus)?;
        Ok(broker)
    }

    /// Adds to an error the last words of a broker that has exited.
    pub fn explain<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if let Err(error) = &outcome {
            for broker in &mut self.brokers {
                let running = broker.check_running();
                running.with_context(|| format!("{error:#}"))?;
            }
        }
        outcome
    }
}

fn kafka_options(options: Options, kind: Kind) -> Options {
    let delay_ms = KAFKA_DELETE_DELAY.as_millis().to_string();
    let options = options
        .set("log.segment.delete.delay.ms", &delay_ms)
        .set("log.initial.task.delay.ms", &delay_ms);
    match kind {
        Kind::KafkaFsync => options.set("log.flush.interval.messages", "1"),
        _ => options,
    }
}
