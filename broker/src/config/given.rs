//! What the operator asked for, from the file, the environment and the flags.
//!
//! All three give pairs of a key and a text. A later pair replaces an earlier one with its key, and
//! each remembers where it came from, so that an error can say where to look.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use super::file::{self, Pair};
use super::listeners::{PER_LISTENER, PREFIX, own_key, split_key};
use super::setting::{Setting, nearest};
use super::table::{OPTIONS, SETTINGS};
use super::units;

const VARIABLE_PREFIX: &str = "MILLRACE_";
/// Kafka's names for what are options here.
const KAFKA_NAMES: [(&str, &str); 8] = [
    ("log.dir", "data-dir"),
    ("log.dirs", "data-dir"),
    ("broker.id", "node-id"),
    ("node.id", "node-id"),
    ("broker.rack", "rack"),
    ("controller.quorum.voters", "seeds"),
    ("controller.quorum.bootstrap.servers", "seeds"),
    ("num.network.threads", "shards"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// With the line.
    File(PathBuf, usize),
    Variable(String),
    CommandLine,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path, line) => write!(f, "on line {line} of {path:?}"),
            Self::Variable(name) => write!(f, "in the variable {}", name.escape_debug()),
            Self::CommandLine => f.write_str("on the command line"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("unknown setting {key:?} {origin}; the nearest is {nearest}")]
    Unknown {
        key: String,
        origin: Origin,
        nearest: String,
    },
    #[error("invalid value {value:?} for {key} {origin}: {reason}")]
    Invalid {
        key: String,
        value: String,
        origin: Origin,
        reason: String,
    },
    #[error("{key:?} {origin} is not a setting that a listener may have of its own; those are {}", PER_LISTENER.join(", "))]
    NotPerListener { key: String, origin: Origin },
    #[error("cannot use {path:?}: {reason}")]
    File { path: PathBuf, reason: String },
    #[error("{0}")]
    Conflict(String),
}

/// A URL may have been given with a password or keys, which an error must not put into a log.
fn without_login(value: &str) -> String {
    let url = value.split_once("://");
    match url.and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?.1))) {
        Some((scheme, place)) => format!("{scheme}://***@{place}"),
        None => value.to_owned(),
    }
}

#[derive(Clone, Debug, Default)]
pub struct Given(BTreeMap<String, (String, Origin)>);

impl Given {
    /// Sets an option, such as `data-dir`, or a broker setting, such as `num.partitions`.
    pub fn set(&mut self, key: &str, value: &str, origin: Origin) -> Result<(), ConfigError> {
        if key.starts_with(PREFIX) {
            let Some((listener, setting)) = split_key(key) else {
                let key = key.to_owned();
                return Err(ConfigError::NotPerListener { key, origin });
            };
            (self.0).insert(own_key(listener, setting), (value.to_owned(), origin));
            return Ok(());
        }
        let Some(key) = keys().find(|known| *known == key) else {
            // A topic setting's broker name may be nothing like it.
            let for_all_topics = Setting::of_topic(key).and_then(|row| row.broker_name);
            let option = KAFKA_NAMES.iter().find(|(name, _)| *name == key);
            let nearest = (for_all_topics.or(option.map(|(_, option)| *option)))
                .unwrap_or_else(|| nearest(&key.to_lowercase(), keys()));
            return Err(ConfigError::Unknown {
                key: key.to_owned(),
                origin,
                nearest: nearest.to_owned(),
            });
        };
        self.0.insert(key.to_owned(), (value.to_owned(), origin));
        Ok(())
    }

    /// Sets what a `MILLRACE_*` variable stands for. Any other variable is passed over.
    pub fn set_variable(&mut self, name: &str, value: &str) -> Result<(), ConfigError> {
        if !name.starts_with(VARIABLE_PREFIX) {
            return Ok(());
        }
        let origin = Origin::Variable(name.to_owned());
        let key = keys().find(|key| variable_name(key) == name);
        match key.map(str::to_owned).or_else(|| listener_key(name)) {
            // `VARIABLE=` is how shells and Compose files leave one unset.
            Some(_) if value.is_empty() => Ok(()),
            Some(key) => self.set(&key, value, origin),
            None => Err(ConfigError::Unknown {
                key: name.to_owned(),
                origin,
                nearest: nearest(name, keys().map(variable_name)),
            }),
        }
    }

    /// Sets all that a TOML file holds. Settings stand at the top level or under `[set]`.
    pub fn set_file(&mut self, path: &Path, content: &[u8]) -> Result<(), ConfigError> {
        let unusable = |reason| ConfigError::File {
            path: path.to_owned(),
            reason,
        };
        for Pair { key, value, line } in file::parse(content).map_err(unusable)? {
            self.set(&key, &value, Origin::File(path.to_owned(), line))?;
        }
        Ok(())
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// The keys of the settings that were given for single listeners.
    pub(super) fn listener_keys(&self) -> impl Iterator<Item = &str> {
        let keys = self.0.keys().map(String::as_str);
        keys.filter(|key| key.starts_with(PREFIX))
    }

    /// The parsed value of `key`, if it was given.
    pub(super) fn parse<T>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, ConfigError> {
        let Some((value, origin)) = self.0.get(key) else {
            return Ok(None);
        };
        units::bare(key, value)
            .and_then(|value| parse(&value))
            .map(Some)
            .map_err(|reason| ConfigError::Invalid {
                key: key.to_owned(),
                value: without_login(value),
                origin: origin.clone(),
                reason,
            })
    }

    /// The parsed value of an option that has a default in the table.
    pub(super) fn parse_or_default<T>(
        &self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<T, ConfigError> {
        Ok(self.parse(key, &parse)?.unwrap_or_else(|| {
            let option = OPTIONS.iter().find(|option| option.name == key);
            let default = option.and_then(|option| option.default);
            parse(default.expect("the option has a default")).expect("a default is valid")
        }))
    }
}

/// The environment variable that stands for an option or a broker setting.
pub fn variable_name(key: &str) -> String {
    let name = key.to_ascii_uppercase().replace(['.', '-'], "_");
    format!("{VARIABLE_PREFIX}{name}")
}

/// The setting of a single listener that a variable stands for.
fn listener_key(variable: &str) -> Option<String> {
    let rest = variable.strip_prefix(&variable_name(PREFIX))?;
    PER_LISTENER.iter().find_map(|setting| {
        let listener = rest.strip_suffix(&variable_name(setting)[VARIABLE_PREFIX.len()..])?;
        Some(own_key(listener.strip_suffix('_')?, setting))
    })
}

fn keys() -> impl Iterator<Item = &'static str> {
    let options = OPTIONS.iter().map(|option| option.name);
    options.chain(SETTINGS.iter().filter_map(|row| row.broker_name))
}
