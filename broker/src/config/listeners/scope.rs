//! Settings as one port sees them: `listener.name.NAME.SETTING`, and then `SETTING`.

use super::{is_name, names};
use crate::config::{Config, ConfigError, Given, HTTP, PEER, REGISTRY, Setting};

pub const PREFIX: &str = "listener.name.";

/// The settings that a listener may have of its own.
pub const PER_LISTENER: &[&str] = &[
    "ssl.keystore.location",
    "ssl.key.location",
    "ssl.truststore.location",
    "ssl.keystore.type",
    "ssl.truststore.type",
    "ssl.client.auth",
    "ssl.principal.mapping.rules",
    "ssl.enabled.protocols",
    "ssl.cipher.suites",
    "sasl.enabled.mechanisms",
    "connections.max.reauth.ms",
    "max.connections",
];

/// The key of a listener's own setting. A variable cannot tell `-` from `_`, so nor does this.
pub fn own_key(listener: &str, setting: &str) -> String {
    let listener = listener.to_ascii_lowercase().replace('-', "_");
    format!("{PREFIX}{listener}.{setting}")
}

/// The listener and the setting, if it is such a key.
pub fn split_key(key: &str) -> Option<(&str, &'static str)> {
    let (listener, setting) = key.strip_prefix(PREFIX)?.split_once('.')?;
    let setting = PER_LISTENER.iter().find(|each| **each == setting)?;
    is_name(listener).then_some((listener, *setting))
}

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub given: &'a Given,
    listener: &'a str,
}

impl<'a> Scope<'a> {
    pub fn new(given: &'a Given, listener: &'a str) -> Self {
        Self { given, listener }
    }

    pub fn has_own(self, setting: &str) -> bool {
        self.given.has(&own_key(self.listener, setting))
    }

    /// `parse` gets the value in force, in canonical form, and must pass the default.
    pub fn parse<T>(
        self,
        setting: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<T, ConfigError> {
        let row = Setting::of_broker(setting).expect("the setting is in the table");
        let key = match self.has_own(setting) {
            true => own_key(self.listener, setting),
            false => setting.to_owned(),
        };
        let value = self.given.parse(&key, |text| parse(&row.check(text)?))?;
        Ok(value.unwrap_or_else(|| parse(row.default).expect("a default is valid")))
    }
}

/// Refuses a port's own setting that would do nothing, as a slip there leaves a port open.
pub fn check_own_settings(config: &Config) -> Result<(), String> {
    for (key, _) in config.given_settings() {
        let Some((name, setting)) = split_key(key) else {
            continue;
        };
        let is_its = |port: &str| own_key(port, setting) == key;
        let listener = config.listeners.iter().find(|each| is_its(&each.name));
        let is_for_tls = setting.starts_with("ssl.");
        let fault = match listener {
            _ if is_for_tls && config.tls_ports().any(|(port, _)| is_its(port)) => continue,
            Some(_) if setting == "max.connections" => continue,
            Some(each) if each.has_sasl && !is_for_tls => continue,
            Some(each) => format!("the protocol of {} is {}", each.name, each.protocol()),
            None if ![PEER, HTTP, REGISTRY].into_iter().any(is_its) => {
                format!("the listeners are {}", names(&config.listeners))
            }
            None if is_for_tls => format!("--{name}-tls is not given"),
            None => format!("the port of --{name} has only ssl settings of its own"),
        };
        return Err(format!("{key} would have no effect, as {fault}"));
    }
    Ok(())
}
