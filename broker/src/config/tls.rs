//! One port's TLS settings. `process::tls` checks them against the rest, and reads the files.

use std::path::PathBuf;

use super::listeners::{Scope, Shared};
use super::setting::items;
use super::{Config, ConfigError, Listener, parse_path};
use crate::security::Principal;
use crate::security::tls::{Fault, Keyring, MappingRules, Suite};

/// What the settings of the ports that are no listeners go by, as a listener's go by its name.
pub(crate) const PEER: &str = "PEER";
pub(crate) const HTTP: &str = "HTTP";
pub(crate) const REGISTRY: &str = "REGISTRY";

/// Such a connection may hold a record of 16 KiB, for which no budget is charged.
const MEMORY_PER_CONNECTION: u64 = 48 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    /// A client with no certificate is anonymous. One with a bad certificate is refused.
    Requested,
    Required,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TlsConfig {
    pub cert: Option<PathBuf>,
    /// None if the key is in the certificate's file.
    pub key: Option<PathBuf>,
    pub authorities: Option<PathBuf>,
    pub client_auth: ClientAuth,
    pub(crate) rules: MappingRules,
    pub(crate) suites: Vec<Suite>,
    /// Empty until the process has read the files.
    pub(crate) keyring: Shared<Keyring>,
}

impl TlsConfig {
    pub(super) fn of_listener(scope: Scope<'_>, has_sasl: bool) -> Result<Self, ConfigError> {
        // As in Kafka, only its own setting makes a SASL listener ask for certificates.
        let client_auth = match has_sasl && !scope.has_own("ssl.client.auth") {
            true => ClientAuth::None,
            false => client_auth(scope)?,
        };
        Self::new(scope, client_auth)
    }

    pub(super) fn of_peers(scope: Scope<'_>) -> Result<Self, ConfigError> {
        if scope.has_own("ssl.client.auth") && client_auth(scope)? != ClientAuth::Required {
            let reason = "listener.name.peer.ssl.client.auth can only be `required`: nodes always show each other their certificates";
            return Err(ConfigError::Conflict(reason.to_owned()));
        }
        Self::new(scope, ClientAuth::Required)
    }

    pub(super) fn of_http(scope: Scope<'_>) -> Result<Self, ConfigError> {
        // Probes of /ready have no certificate, and the rest of the port asks who is calling.
        let client_auth = match client_auth(scope)? {
            ClientAuth::Required if !scope.has_own("ssl.client.auth") => ClientAuth::Requested,
            other => other,
        };
        Self::new(scope, client_auth)
    }

    fn new(scope: Scope<'_>, client_auth: ClientAuth) -> Result<Self, ConfigError> {
        let path = |setting, flag| match scope.given.parse(flag, parse_path)? {
            Some(path) if !scope.has_own(setting) => Ok(Some(path)),
            _ => scope.parse(setting, |text| Ok(parse_path(text).ok())),
        };
        // The node's key is not that of a port's own certificate.
        let has_key = scope.has_own("ssl.key.location") || !scope.has_own("ssl.keystore.location");
        let versions = scope.parse("ssl.enabled.protocols", |text| match text {
            "" => Err("it must have a version".to_owned()),
            text => Ok(text.to_owned()),
        })?;
        Ok(Self {
            cert: path("ssl.keystore.location", "tls-cert")?,
            key: path("ssl.key.location", "tls-key")?.filter(|_| has_key),
            authorities: path("ssl.truststore.location", "tls-ca")?,
            client_auth,
            rules: scope.parse("ssl.principal.mapping.rules", str::parse)?,
            suites: scope.parse("ssl.cipher.suites", |names| {
                Suite::choose(&Vec::from_iter(items(&versions)), items(names))
            })?,
            keyring: Shared::default(),
        })
    }
}

impl Config {
    /// Every port that takes TLS, by the name that its own settings go by.
    pub(crate) fn tls_ports(&self) -> impl Iterator<Item = (&str, &TlsConfig)> {
        let listeners = self.listeners.iter().filter(|each| each.has_tls);
        listeners
            .map(|each| (each.name.as_str(), &each.tls))
            .chain(self.peer_tls.as_ref().map(|tls| (PEER, tls)))
            .chain(self.http_tls.as_ref().map(|tls| (HTTP, tls)))
            .chain(self.registry_tls.as_ref().map(|tls| (REGISTRY, tls)))
    }

    /// Whether some port asks its clients who they are.
    pub fn authenticates(&self) -> bool {
        self.authenticates_on(self.http_tls.as_ref())
            || self.authenticates_on(self.registry_tls.as_ref())
    }

    /// Whether the HTTP port or the registry's, by its TLS, takes no strangers: it or a listener
    /// asks its clients who they are.
    pub(crate) fn authenticates_on(&self, tls: Option<&TlsConfig>) -> bool {
        self.listeners.iter().any(Listener::authenticates)
            || tls.is_some_and(|tls| tls.client_auth != ClientAuth::None)
    }

    pub(crate) fn max_tls_connections(&self) -> usize {
        (self.memory.total_bytes / MEMORY_PER_CONNECTION) as usize
    }

    /// Whether a certificate that the peers' authorities have signed is a node's.
    pub(crate) fn check_is_node(&self, principal: Principal) -> Result<(), Fault> {
        match self.peer_principals.is_empty() || self.peer_principals.contains(&principal) {
            true => Ok(()),
            false => Err(Fault::NoNode(principal)),
        }
    }

    /// The settings that the operator gave, those of single listeners included.
    pub(crate) fn given_settings(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.given.iter()).map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

fn client_auth(scope: Scope<'_>) -> Result<ClientAuth, ConfigError> {
    scope.parse("ssl.client.auth", |text| {
        Ok(match text {
            "required" => ClientAuth::Required,
            "requested" => ClientAuth::Requested,
            _ => ClientAuth::None,
        })
    })
}

/// A subject has commas in it, so semicolons part them, as in `super.users`.
pub(super) fn parse_principals(text: &str) -> Result<Vec<Principal>, String> {
    let entries = text.split(';').map(str::trim).filter(|e| !e.is_empty());
    let principal = |entry: &str| match entry.strip_prefix("User:") {
        Some(name) if !name.is_empty() => Ok(Principal::user(name)),
        _ => Err(format!("{entry:?} is not User:NAME")),
    };
    entries.map(principal).collect()
}
