//! The ports for Kafka clients: the one that `--listen` gives, or those in `listeners`.

mod scope;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use super::setting::items;
use super::{Address, ClientAuth, ConfigError, Given, LoginConfig, TlsConfig, typed};
use super::{HTTP, PEER, REGISTRY};
use crate::security::login::Mechanism;
pub(super) use scope::{PER_LISTENER, PREFIX, Scope, check_own_settings};
pub(crate) use scope::{own_key, split_key};

/// Each takes a descriptor on every shard, and a node's greeting names them all.
const MAX_LISTENERS: usize = 16;
const MAX_NAME_BYTES: usize = 64;
/// TLS adds one to the index, and SASL two.
const PROTOCOLS: [&str; 4] = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

/// A port for Kafka clients.
#[derive(Clone, Debug, PartialEq)]
pub struct Listener {
    /// In upper case. Clients are told of the listeners of this name on the other nodes.
    pub name: String,
    pub address: Address,
    /// A wildcard stands for the machine's name.
    pub advertised: Option<Address>,
    pub has_tls: bool,
    pub has_sasl: bool,
    /// It counts only if the listener has TLS.
    pub tls: TlsConfig,
    /// These two count only if it has SASL.
    pub mechanisms: Vec<Mechanism>,
    pub max_session: Option<Duration>,
    /// Its own limit, within the node's.
    pub max_connections: Option<usize>,
    /// On all shards. It is kept only if there is such a limit.
    pub(crate) open_count: Shared<AtomicUsize>,
}

impl Listener {
    pub fn protocol(&self) -> &'static str {
        protocol(self.has_tls, self.has_sasl)
    }

    /// Whether every client has to prove who it is.
    pub fn authenticates(&self) -> bool {
        self.has_sasl || (self.has_tls && self.tls.client_auth == ClientAuth::Required)
    }

    fn new(
        given: &Given,
        login: &LoginConfig,
        (name, address): Named,
        protocol: &str,
    ) -> Result<Self, ConfigError> {
        let (scope, has_sasl) = (Scope::new(given, &name), protocol.starts_with("SASL"));
        let max_connections = scope.parse("max.connections", |text| Ok(typed(text)))?;
        let max_session = scope.parse("connections.max.reauth.ms", |text| {
            Ok(Duration::from_millis(typed(text)))
        })?;
        let named = |text: &str| Ok(items(text).filter_map(Mechanism::named).collect());
        Ok(Self {
            address,
            advertised: None,
            has_tls: protocol.ends_with("SSL"),
            has_sasl,
            tls: TlsConfig::of_listener(scope, has_sasl)?,
            mechanisms: match scope.has_own("sasl.enabled.mechanisms") {
                true => scope.parse("sasl.enabled.mechanisms", named)?,
                false => login.mechanisms.clone(),
            },
            max_session: Some(max_session).filter(|time| !time.is_zero()),
            max_connections: scope.has_own("max.connections").then_some(max_connections),
            open_count: Shared::default(),
            name,
        })
    }
}

/// What a running node keeps beside a setting, for all its shards. It is no part of the setting.
#[derive(Default)]
pub(crate) struct Shared<T>(Arc<T>);

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Shared<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.0
    }
}

impl<T> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl<T> PartialEq for Shared<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

type Named = (String, Address);

pub(super) fn all(given: &Given, login: &LoginConfig) -> Result<Vec<Listener>, ConfigError> {
    let conflict = |reason: &str| Err(ConfigError::Conflict(reason.to_owned()));
    if given.has("listeners") && given.has("listen") {
        return conflict("give --listen or listeners, and not both");
    }
    if given.has("advertise") && (given.has("listeners") || given.has("advertised.listeners")) {
        return conflict(
            "--advertise is for --listen alone; with listeners or advertised.listeners, put the address in advertised.listeners",
        );
    }
    let named = match given.parse("listeners", parse_listeners)? {
        Some(named) => named,
        None => {
            let has_tls = given.has("tls-cert") || given.has("ssl.keystore.location");
            let address = given.parse_or_default("listen", Address::from_str)?;
            vec![(protocol(has_tls, login.sasl).to_owned(), address)]
        }
    };
    let map = given.parse("listener.security.protocol.map", parse_map)?;
    let mut listeners = Vec::new();
    for (name, address) in named {
        let mapped = map.iter().flatten().find(|(each, _)| *each == name);
        let protocol = mapped.map_or(name.as_str(), |(_, protocol)| protocol);
        let Some(protocol) = PROTOCOLS.into_iter().find(|each| *each == protocol) else {
            return conflict(&format!(
                "listener {name} has no protocol; add {name}:PROTOCOL to listener.security.protocol.map, with one of {}",
                PROTOCOLS.join(", ")
            ));
        };
        listeners.push(Listener::new(given, login, (name, address), protocol)?);
    }
    if login.sasl && !listeners.iter().any(|each| each.has_sasl) {
        return conflict("--sasl is given, but no listener is SASL_PLAINTEXT or SASL_SSL");
    }
    listeners[0].advertised = given.parse("advertise", parse_advertised)?;
    let advertised = given.parse("advertised.listeners", parse_advertised_listeners)?;
    for (name, address) in advertised.unwrap_or_default() {
        match listeners.iter_mut().find(|each| each.name == name) {
            Some(listener) => listener.advertised = Some(address),
            None => {
                return conflict(&format!(
                    "advertised.listeners has {name}, and the listeners are {}",
                    names(&listeners)
                ));
            }
        }
    }
    Ok(listeners)
}

fn protocol(has_tls: bool, has_sasl: bool) -> &'static str {
    PROTOCOLS[usize::from(has_tls) + 2 * usize::from(has_sasl)]
}

fn names(listeners: &[Listener]) -> String {
    Vec::from_iter(listeners.iter().map(|each| each.name.as_str())).join(", ")
}

fn parse_listeners(text: &str) -> Result<Vec<Named>, String> {
    let named = parse_named(text, Address::from_str)?;
    for (index, (name, address)) in named.iter().enumerate() {
        if let Some(flag) = [PEER, HTTP, REGISTRY].into_iter().find(|each| each == name) {
            let flag = flag.to_ascii_lowercase();
            return Err(format!("the name {name} is kept for the port of --{flag}"));
        }
        if name == "CONTROLLER" {
            return Err("it needs no CONTROLLER listener, as nodes meet on --peer".to_owned());
        }
        // A wildcard has its port on every address.
        let clashes = |(_, other): &&Named| {
            (address.port != 0 && other.port == address.port)
                && (other.host == address.host || other.is_wildcard() || address.is_wildcard())
        };
        if let Some((other, _)) = named[..index].iter().find(clashes) {
            return Err(format!("{other} and {name} have the same port"));
        }
    }
    match named.len() {
        1..=MAX_LISTENERS => Ok(named),
        _ => Err(format!("it must have 1 to {MAX_LISTENERS} listeners")),
    }
}

fn parse_advertised_listeners(text: &str) -> Result<Vec<Named>, String> {
    parse_named(text, |address| match Address::from_str(address)? {
        // Kafka reads no host as the machine's name.
        any if address.starts_with(':') && any.port != 0 => Ok(any),
        _ => parse_advertised(address),
    })
}

fn parse_advertised(text: &str) -> Result<Address, String> {
    let address: Address = text.parse()?;
    if address.is_wildcard() || address.port == 0 {
        return Err("it must be a host and port that clients can connect to".to_owned());
    }
    Ok(address)
}

fn parse_named(
    text: &str,
    parse_address: impl Fn(&str) -> Result<Address, String>,
) -> Result<Vec<Named>, String> {
    let form = "NAME://HOST:PORT, such as SSL://0.0.0.0:9094";
    parse_pairs(text, ("://", form), parse_address)
}

fn parse_map(text: &str) -> Result<Vec<(String, String)>, String> {
    parse_pairs(text, (":", "NAME:PROTOCOL"), |protocol| {
        let protocol = protocol.trim().to_ascii_uppercase();
        match PROTOCOLS.contains(&protocol.as_str()) {
            true => Ok(protocol),
            false => Err(format!("it must be one of {}", PROTOCOLS.join(", "))),
        }
    })
}

/// A list whose items each have a listener's name, the separator and a value.
fn parse_pairs<T>(
    text: &str,
    (separator, form): (&str, &str),
    parse_value: impl Fn(&str) -> Result<T, String>,
) -> Result<Vec<(String, T)>, String> {
    let mut pairs = Vec::<(String, T)>::new();
    for item in items(text.trim()) {
        let (name, value) =
            (item.split_once(separator)).ok_or_else(|| format!("each item must be {form}"))?;
        let name = name.trim().to_ascii_uppercase();
        if !is_name(&name) {
            return Err(format!(
                "a listener's name must be 1 to {MAX_NAME_BYTES} letters, digits, '_' or '-'"
            ));
        }
        if (pairs.iter()).any(|(other, _)| own_key(other, "") == own_key(&name, "")) {
            return Err(format!("it has {name} twice"));
        }
        let value = parse_value(value).map_err(|reason| format!("for {name}, {reason}"))?;
        pairs.push((name, value));
    }
    Ok(pairs)
}

fn is_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    (1..=MAX_NAME_BYTES).contains(&text.len()) && text.chars().all(is_allowed)
}
