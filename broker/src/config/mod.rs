//! A node's configuration.
//!
//! [`Given`] gathers what the operator wrote, [`Config::new`] checks it against the table, and the
//! rest of the broker reads typed fields. A `Config` is fixed from start-up on. What clients may
//! change is read through [`Layers`]. Nothing here reads a file, a variable or the machine.

mod access;
mod address;
mod alter;
mod connections;
mod consumer_groups;
mod descriptors;
mod file;
mod given;
mod layers;
mod listeners;
mod live;
mod login;
mod memory;
mod setting;
mod table;
#[cfg(test)]
mod tests;
mod tiering;
mod tls;
mod topic;
pub mod units;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use millrace_objects::Location;
use millrace_proto::NodeId;
use millrace_storage::Limits;

pub use access::AccessConfig;
pub use address::Address;
pub use alter::{Edit, EditError, Edits, MAX_SUGGESTIONS};
pub use connections::ConnectionLimits;
pub use consumer_groups::{Assignor, ConsumerGroups, Migration};
pub(crate) use descriptors::Descriptors;
pub use given::{ConfigError, Given, Origin, variable_name};
pub use layers::{Altered, Layer, Layers, NO_OVERRIDES, Overrides, Source};
pub use listeners::Listener;
pub(crate) use listeners::{own_key, split_key};
pub use live::LiveConfig;
pub use login::{JwksConfig, LoginConfig};
pub use memory::{Machine, Memory};
pub use setting::{Kind, Setting};
pub use table::{NodeOption, OPTIONS, SETTINGS};
pub use tiering::is_tiered;
pub use tls::{ClientAuth, TlsConfig};
pub(crate) use tls::{HTTP, PEER, REGISTRY};
pub use topic::{TimestampType, TopicConfig};

use crate::logging::{self, parse_format, parse_level};
use crate::metadata::{OFFSETS_TOPIC, SCHEMAS_TOPIC, TRANSACTIONS_TOPIC};
use crate::security::Principal;
use listeners::Scope;

/// A rack's name goes out in every Metadata reply.
const MAX_RACK_BYTES: usize = 255;
/// A node greets them all at once as it starts.
const MAX_SEEDS: usize = 32;
/// After a longer wait, waking a core is a small part of the delay.
const MAX_SPIN_US: u64 = 10_000;
/// For topics and for groups in `/metrics`, which then has 140,000 series of theirs.
const MAX_NAMED: usize = 20_000;
const DEFAULT_PEER_PORT: u16 = 9093;
/// Its segments are small, as a new leader reads all that compaction has not reached.
const SCHEMAS_FORM: InternalTopic = InternalTopic {
    partitions: 1,
    replication_factor: 3,
    segment_bytes: 16 << 20,
};

/// The table has each field's meaning, under the name that it is read from.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub data_dir: PathBuf,
    pub node_id: NodeId,
    pub rack: Option<String>,
    /// There is at least one.
    pub listeners: Vec<Listener>,
    pub http: Address,
    pub http_tls: Option<TlsConfig>,
    /// In lower case. One that starts with `*` is a suffix.
    pub http_hosts: Vec<String>,
    pub registry: Option<Address>,
    pub registry_tls: Option<TlsConfig>,
    /// None for a node that runs alone.
    pub peer: Option<Address>,
    pub peer_tls: Option<TlsConfig>,
    pub peer_principals: Vec<Principal>,
    pub seeds: Vec<Address>,
    pub remote_store: Option<Location>,
    pub shards: usize,
    pub spin: Duration,
    pub memory: Memory,
    /// For each shard. They follow from the memory, and only the simulator sets others.
    pub storage: Limits,
    pub log_level: tracing::Level,
    pub log_format: logging::Format,
    pub metrics_topics: usize,
    pub metrics_groups: usize,

    pub num_partitions: i32,
    /// None unless it was given.
    pub default_replication_factor: Option<i16>,
    pub balance_leaders: bool,
    pub metadata_bytes_between_snapshots: usize,
    pub auto_create_topics: bool,
    pub delete_topics: bool,
    pub socket_request_max_bytes: usize,
    pub fetch_max_bytes: usize,
    /// `Duration::MAX` where idle connections are never closed.
    pub connections_max_idle: Duration,
    pub tls_handshake_timeout: Duration,
    pub tls_reload_interval: Duration,
    pub max_described_partitions: usize,
    pub group_initial_rebalance_delay: Duration,
    pub group_min_session_timeout: Duration,
    pub group_max_session_timeout: Duration,
    pub group_max_size: usize,
    pub consumer_groups: ConsumerGroups,
    pub offsets_topic: InternalTopic,
    pub offset_metadata_max_bytes: usize,
    pub offsets_retention: Duration,
    pub offsets_retention_check: Duration,
    pub transactions_topic: InternalTopic,
    pub transaction_max_timeout: Duration,
    pub transactional_id_expiry: Duration,
    /// For how long a quiet client saves up its quota.
    pub quota_burst: Duration,
    pub login: LoginConfig,
    pub access: AccessConfig,

    /// The broker settings that the operator gave, in canonical form.
    given: BTreeMap<String, String>,
}

/// The form in which a topic of the broker's own is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InternalTopic {
    pub partitions: i32,
    pub replication_factor: i16,
    pub segment_bytes: u64,
}

impl Config {
    pub fn new(given: &Given, machine: Machine) -> Result<Self, ConfigError> {
        let settings = check_settings(given)?;
        let value = |name: &str| {
            let setting = Setting::of_broker(name).expect("the setting is in the table");
            settings.get(name).map_or(setting.default, String::as_str)
        };
        let duration =
            |name| u64::from_str(value(name)).map_or(Duration::MAX, Duration::from_millis);
        let internal_topic = |prefix: &str| InternalTopic {
            partitions: typed(value(&format!("{prefix}.num.partitions"))),
            replication_factor: typed(value(&format!("{prefix}.replication.factor"))),
            segment_bytes: typed(value(&format!("{prefix}.segment.bytes"))),
        };
        let (shards, memory) = memory::divide(
            given.parse("shards", memory::parse_shards)?,
            given.parse("memory", memory::parse_size)?,
            machine,
        )?;
        let login = LoginConfig::new(given, value)?;
        let listeners = listeners::all(given, &login)?;
        let seeds = given.parse("seeds", parse_seeds)?.unwrap_or_default();
        let default_peer = (!seeds.is_empty()).then(|| Address {
            host: listeners[0].address.host.clone(),
            port: DEFAULT_PEER_PORT,
        });
        let peer = given.parse("peer", Address::from_str)?.or(default_peer);
        let told = peer.as_ref().map(|peer| told_peer(peer, &listeners[0]));
        let seed_place = seeds.iter().position(|seed| Some(seed) == told.as_ref());
        let default_id = NodeId(seed_place.unwrap_or(0) as i32 + 1);
        let port_tls = |flag, name| {
            let is_on = given.parse(flag, parse_switch)? == Some(true);
            Ok::<_, ConfigError>(is_on.then(|| Scope::new(given, name)))
        };
        let registry = given.parse("registry", Address::from_str)?;
        let registry_has_tls = (given.parse("registry-tls", parse_switch)?)
            .unwrap_or(registry.is_some() && listeners.iter().any(|each| each.has_tls));
        let config = Self {
            data_dir: given.parse_or_default("data-dir", parse_path)?,
            node_id: given.parse("node-id", parse_node_id)?.unwrap_or(default_id),
            rack: given.parse("rack", parse_rack)?,
            listeners,
            peer,
            peer_tls: port_tls("peer-tls", PEER)?
                .map(TlsConfig::of_peers)
                .transpose()?,
            peer_principals: (given.parse("ssl.peer.principals", tls::parse_principals)?)
                .unwrap_or_default(),
            seeds,
            remote_store: given.parse("remote-store", Location::from_str)?,
            http_tls: port_tls("http-tls", HTTP)?
                .map(TlsConfig::of_http)
                .transpose()?,
            http: given.parse_or_default("http", Address::from_str)?,
            http_hosts: (given.parse("http-hosts", address::parse_hosts)?).unwrap_or_default(),
            registry,
            registry_tls: registry_has_tls
                .then(|| TlsConfig::of_http(Scope::new(given, REGISTRY)))
                .transpose()?,
            shards,
            spin: given.parse_or_default("spin-us", parse_spin)?,
            memory,
            storage: Limits::for_memory(memory.storage_bytes),
            log_level: given.parse_or_default("log-level", parse_level)?,
            log_format: given.parse_or_default("log-format", parse_format)?,
            metrics_topics: given.parse_or_default("metrics-topics", parse_named)?,
            metrics_groups: given.parse_or_default("metrics-groups", parse_named)?,
            num_partitions: typed(value("num.partitions")),
            default_replication_factor: settings
                .get("default.replication.factor")
                .map(|v| typed(v)),
            balance_leaders: typed(value("auto.leader.rebalance.enable")),
            metadata_bytes_between_snapshots: typed(value(
                "metadata.log.max.record.bytes.between.snapshots",
            )),
            auto_create_topics: typed(value("auto.create.topics.enable")),
            delete_topics: typed(value("delete.topic.enable")),
            socket_request_max_bytes: typed(value("socket.request.max.bytes")),
            fetch_max_bytes: typed(value("fetch.max.bytes")),
            connections_max_idle: duration("connections.max.idle.ms"),
            tls_handshake_timeout: duration("ssl.handshake.timeout.ms"),
            tls_reload_interval: duration("ssl.reload.interval.ms"),
            max_described_partitions: typed(value("max.request.partition.size.limit")),
            group_initial_rebalance_delay: duration("group.initial.rebalance.delay.ms"),
            group_min_session_timeout: duration("group.min.session.timeout.ms"),
            group_max_session_timeout: duration("group.max.session.timeout.ms"),
            group_max_size: typed(value("group.max.size")),
            consumer_groups: ConsumerGroups::new(value).map_err(ConfigError::Conflict)?,
            offsets_topic: internal_topic("offsets.topic"),
            offset_metadata_max_bytes: typed(value("offset.metadata.max.bytes")),
            offsets_retention: Duration::from_mins(typed(value("offsets.retention.minutes"))),
            offsets_retention_check: duration("offsets.retention.check.interval.ms"),
            transactions_topic: internal_topic("transaction.state.log"),
            transaction_max_timeout: duration("transaction.max.timeout.ms"),
            transactional_id_expiry: duration("transactional.id.expiration.ms"),
            quota_burst: Duration::from_secs(typed(value("quota.window.size.seconds")))
                * (typed::<u32>(value("quota.window.num")) - 1).max(1),
            access: AccessConfig::new(&login, given, value)?,
            login,
            given: settings.clone(),
        };
        config.check().map_err(ConfigError::Conflict)?;
        Ok(config)
    }

    /// A configuration that does not depend on the machine, for the simulator and tests: one shard
    /// with 128 MiB unless `pairs`, which are options and settings, say otherwise.
    pub fn from_pairs(pairs: &[(&str, &str)]) -> Result<Self, ConfigError> {
        let mut given = Given::default();
        for (key, value) in pairs {
            given.set(key, value, Origin::CommandLine)?;
        }
        Self::new(
            &given,
            Machine {
                cores: 1,
                memory_bytes: 256 << 20,
            },
        )
    }

    /// `None` for a user's topic.
    pub fn internal_topic(&self, name: &str) -> Option<InternalTopic> {
        match name {
            OFFSETS_TOPIC => Some(self.offsets_topic),
            TRANSACTIONS_TOPIC => Some(self.transactions_topic),
            SCHEMAS_TOPIC => self.registry.is_some().then_some(SCHEMAS_FORM),
            _ => None,
        }
    }

    fn check(&self) -> Result<(), String> {
        if self.registry_tls.is_some() && self.registry.is_none() {
            return Err(
                "--registry-tls would have no effect, as --registry is not given".to_owned(),
            );
        }
        if self.group_min_session_timeout > self.group_max_session_timeout {
            return Err(
                "group.min.session.timeout.ms must not be above group.max.session.timeout.ms"
                    .to_owned(),
            );
        }
        listeners::check_own_settings(self)?;
        let max_partitions = self.memory.max_partitions();
        for (name, count) in [
            ("num.partitions", self.num_partitions),
            (
                "offsets.topic.num.partitions",
                self.offsets_topic.partitions,
            ),
            (
                "transaction.state.log.num.partitions",
                self.transactions_topic.partitions,
            ),
        ] {
            if count as usize > max_partitions {
                return Err(format!(
                    "{name} is {count}, but this node holds at most {max_partitions} partitions: lower it, or give more --memory"
                ));
            }
        }
        for name in ["log.retention.minutes", "log.retention.hours"] {
            alter::refuse_no_retention(name, &self.given)?;
        }
        self.at_start().check_connection_limits()?;
        self.at_start().check_together(&NO_OVERRIDES)
    }
}

fn check_settings(given: &Given) -> Result<BTreeMap<String, String>, ConfigError> {
    let mut settings = BTreeMap::new();
    for setting in SETTINGS {
        if let Some(name) = setting.broker_name
            && let Some(value) = given.parse(name, |value| setting.check(value))?
        {
            settings.insert(name.to_owned(), value);
        }
    }
    for key in given.listener_keys() {
        let setting = split_key(key).and_then(|(_, name)| Setting::of_broker(name));
        let setting = setting.expect("it was known when it was set");
        let value = given.parse(key, |value| setting.check(value))?;
        settings.extend(value.map(|value| (key.to_owned(), value)));
    }
    Ok(settings)
}

fn typed<T: FromStr<Err: Debug>>(checked: &str) -> T {
    checked.parse().expect("the table's range fits the field")
}

fn parse_path(text: &str) -> Result<PathBuf, String> {
    match text {
        "" => Err("it must not be empty".to_owned()),
        path => Ok(path.into()),
    }
}

fn parse_node_id(text: &str) -> Result<NodeId, String> {
    let id = text.trim().parse().ok().filter(|id| *id >= 0);
    id.map(NodeId)
        .ok_or_else(|| format!("it must be a whole number from 0 to {}", i32::MAX))
}

fn parse_rack(text: &str) -> Result<String, String> {
    match text.trim() {
        rack if (1..=MAX_RACK_BYTES).contains(&rack.len()) => Ok(rack.to_owned()),
        _ => Err(format!("it must be 1 to {MAX_RACK_BYTES} bytes long")),
    }
}

fn parse_switch(text: &str) -> Result<bool, String> {
    let switch = text.trim().to_ascii_lowercase().parse();
    switch.map_err(|_| "it must be true or false".to_owned())
}

fn parse_seeds(text: &str) -> Result<Vec<Address>, String> {
    let mut seeds = Vec::new();
    for seed in text.split(',').filter(|seed| !seed.trim().is_empty()) {
        let seed: Address = seed
            .parse()
            .map_err(|form| format!("for each seed, {form}"))?;
        if seed.is_wildcard() || seed.port == 0 {
            return Err(format!("no node can connect to {seed}"));
        }
        if seeds.contains(&seed) {
            return Err(format!("it has {seed} twice"));
        }
        seeds.push(seed);
    }
    match seeds.len() {
        1..=MAX_SEEDS => Ok(seeds),
        _ => Err(format!(
            "it must be 1 to {MAX_SEEDS} addresses, with commas between them"
        )),
    }
}

/// What other nodes are told of `peer`, as far as that is known before any port is bound.
fn told_peer(peer: &Address, first: &Listener) -> Address {
    let named = match peer.is_wildcard() {
        true => first.advertised.as_ref().unwrap_or(&first.address),
        false => peer,
    };
    let (host, port) = (named.host.clone(), peer.port);
    Address { host, port }
}

fn parse_spin(text: &str) -> Result<Duration, String> {
    let us = text.parse().ok().filter(|&us| us <= MAX_SPIN_US);
    let reason = || format!("expected a whole number from 0 to {MAX_SPIN_US}");
    us.map(Duration::from_micros).ok_or_else(reason)
}

fn parse_named(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|&count| count <= MAX_NAMED);
    count.ok_or_else(|| format!("it must be a whole number from 0 to {MAX_NAMED}"))
}
