//! Checking the settings that a client gives a topic or a broker. Each error is a message for that
//! client, and starts as Kafka's does.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::protocol::StrBytes;
use millrace_proto::NodeId;

use super::connections::refuse_lock_out;
use super::setting::{MAX_VALUE_BYTES, items, nearest};
use super::{Altered, Config, Layers, NO_OVERRIDES, Overrides, SETTINGS, Setting, tiering, typed};

/// How many of a request's resources are told the nearest name to an unknown setting.
pub const MAX_SUGGESTIONS: usize = 16;
/// A list of throttled replicas grows with its topic, by about 8 bytes a replica.
const VALUE_BYTES_PER_PARTITION: usize = 128;
/// The longest string of the protocol.
const MAX_LIST_BYTES: usize = i16::MAX as usize;
/// How many of the settings that cannot be changed an error names.
const MAX_NAMED: usize = 16;

#[derive(Clone, Debug)]
pub enum Edit {
    Set(StrBytes),
    Delete,
    /// Adds those of these items that a list lacks.
    Append(StrBytes),
    Subtract(StrBytes),
}

#[derive(Clone, Debug)]
pub struct Edits {
    /// No name comes twice.
    pub by_name: Vec<(StrBytes, Edit)>,
    /// Whether the settings that it does not name are deleted.
    pub replaces_all: bool,
    /// Whether the refusal of an unknown setting names the nearest, which is slow to find.
    pub suggest: bool,
}

/// Kafka has two error codes for a bad change to a broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EditError {
    Config(String),
    Request(String),
}

impl Edits {
    fn start_from(&self, old: &Overrides) -> Overrides {
        match self.replaces_all {
            true => Overrides::new(),
            false => old.clone(),
        }
    }
}

impl Edit {
    /// The value that it asks for, unchecked, or `None` to delete it. A list that is not set starts
    /// from `in_force`, so that appending to an inherited policy drops no part of it.
    fn value(
        &self,
        name: &str,
        setting: Option<&Setting>,
        in_force: impl FnOnce(&Setting) -> String,
    ) -> Result<Option<String>, String> {
        let (verb, given) = match self {
            Self::Set(value) => return Ok(Some(value.to_string())),
            Self::Delete => return Ok(None),
            Self::Append(given) => ("APPEND", given),
            Self::Subtract(given) => ("SUBTRACT", given),
        };
        let Some(setting) = setting.filter(|setting| setting.kind.is_list()) else {
            return Err(format!(
                "Can't {verb} to key {name:.249} because its type is not LIST."
            ));
        };
        let old = in_force(setting);
        let given = given.split(',').map(str::trim);
        let new: Vec<_> = if matches!(self, Self::Append(_)) {
            let mut seen = BTreeSet::new();
            let all = items(&old).chain(given);
            all.filter(|item| seen.insert(*item)).collect()
        } else {
            let unwanted: BTreeSet<_> = given.collect();
            items(&old).filter(|i| !unwanted.contains(i)).collect()
        };
        Ok(Some(new.join(",")))
    }
}

impl Layers<'_> {
    /// The settings of a new topic. Of a name that comes twice, only the last value is looked at.
    pub fn check_topic<'a>(
        self,
        pairs: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
        suggest: bool,
    ) -> Result<Overrides, String> {
        let mut overrides = Overrides::new();
        let mut last = BTreeMap::new();
        last.extend(pairs);
        for (name, value) in last {
            let setting = topic_setting(name, suggest)?;
            let value = value
                .ok_or_else(|| format!("Null value not supported for topic configs: {name}"))?;
            let value = checked(setting, name, value, MAX_VALUE_BYTES)?;
            overrides.insert(name.to_owned(), value);
        }
        self.check_together(&overrides)?;
        Ok(overrides)
    }

    /// What the edits make of a topic's settings.
    pub fn edit_topic(
        self,
        old: &Overrides,
        partition_count: usize,
        edits: &Edits,
    ) -> Result<Overrides, String> {
        let max_bytes =
            (partition_count * VALUE_BYTES_PER_PARTITION).clamp(MAX_VALUE_BYTES, MAX_LIST_BYTES);
        let mut new = edits.start_from(old);
        for (name, edit) in &edits.by_name {
            let in_force = |setting: &Setting| self.in_force(setting, old).0.into_owned();
            let Some(value) = edit.value(name, Setting::of_topic(name), in_force)? else {
                new.remove(name.as_str());
                continue;
            };
            let setting = topic_setting(name, edits.suggest)?;
            new.insert(name.to_string(), checked(setting, name, &value, max_bytes)?);
        }
        self.check_together(&new)?;
        tiering::check_change(old, &new)?;
        Ok(new)
    }

    pub(super) fn check_together(self, overrides: &Overrides) -> Result<(), String> {
        let value = |name| self.of_topic(name, overrides);
        let min_lag_ms: i64 = typed(&value("min.compaction.lag.ms"));
        let max_lag_ms: i64 = typed(&value("max.compaction.lag.ms"));
        if min_lag_ms > max_lag_ms {
            return Err(format!(
                "conflict topic config setting min.compaction.lag.ms ({min_lag_ms}) > max.compaction.lag.ms ({max_lag_ms})"
            ));
        }
        self.check_tiering(overrides)
    }
}

impl Config {
    /// What the edits make of a node's own settings, or with no node of the cluster's.
    pub fn edit_broker(
        &self,
        altered: &Altered,
        node: Option<NodeId>,
        edits: &Edits,
    ) -> Result<Overrides, EditError> {
        // The cluster's list must not take its items from the one node that was asked.
        let mut trial = altered.clone();
        if node.is_none() {
            trial.replace(Some(self.node_id), Overrides::new());
        }
        let before = self.layers(&trial);
        let in_force = |setting: &Setting| before.in_force(setting, &NO_OVERRIDES).0.into_owned();
        let (mut new, mut fixed) = (edits.start_from(altered.of(node)), Vec::new());
        for (name, edit) in &edits.by_name {
            if node.is_some() && name.as_str() == "min.insync.replicas" {
                return Err(EditError::Config(
                    "Broker-level min.insync.replicas cannot be altered: set it for the whole cluster, or for a topic.".to_owned(),
                ));
            }
            let setting = Setting::of_broker(name);
            let value = edit.value(name, setting, in_force);
            match (value.map_err(EditError::Config)?, setting) {
                (None, _) => _ = new.remove(name.as_str()),
                (Some(value), Some(setting)) if setting.is_live => {
                    let value = checked(setting, name, &value, MAX_VALUE_BYTES);
                    new.insert(name.to_string(), value.map_err(EditError::Request)?);
                }
                (Some(_), _) => fixed.push(name.as_str()),
            }
        }
        if !fixed.is_empty() {
            return Err(EditError::Request(not_live(&fixed, edits.suggest)));
        }
        refuse_no_retention("log.retention.ms", &new).map_err(EditError::Request)?;
        refuse_lock_out(&new).map_err(EditError::Request)?;
        trial.replace(node, new.clone());
        let together = self.layers(&trial).check_together(&NO_OVERRIDES);
        together.map(|()| new).map_err(EditError::Request)
    }
}

/// A broker's retention of 0 would empty every topic, and is more likely meant as "no limit".
pub(super) fn refuse_no_retention(name: &str, values: &Overrides) -> Result<(), String> {
    match values.get(name) {
        Some(value) if value == "0" => Err(format!(
            "Invalid value 0 for configuration {name}: it must be at least 1, or -1 for no limit"
        )),
        _ => Ok(()),
    }
}

fn topic_setting(name: &str, suggest: bool) -> Result<&'static Setting, String> {
    Setting::of_topic(name).ok_or_else(|| {
        let mut message = format!("Unknown topic config name: {name:.249}.");
        if suggest {
            // A broker's name for a topic setting may be nothing like it.
            let same = Setting::of_broker(name).and_then(|row| row.topic_name);
            let names = SETTINGS.iter().filter_map(|row| row.topic_name);
            let nearest = same.unwrap_or_else(|| nearest(name, names));
            message += &format!(" The nearest is {nearest}.");
        }
        message
    })
}

fn checked(setting: &Setting, name: &str, value: &str, max_bytes: usize) -> Result<String, String> {
    (setting.check_within(value, max_bytes))
        .map_err(|reason| format!("Invalid value {value:.249} for configuration {name}: {reason}"))
}

fn not_live(names: &[&str], suggest: bool) -> String {
    let named = names.iter().take(MAX_NAMED);
    let list = Vec::from_iter(named.clone().map(|name| format!("{name:.249}"))).join(", ");
    let mut message = format!("Cannot update these configs dynamically: [{list}]");
    let mut unknown = named.filter(|name| suggest && Setting::of_broker(name).is_none());
    if let Some(name) = unknown.next() {
        let same = Setting::of_topic(name).and_then(|row| row.broker_name);
        let live = SETTINGS.iter().filter(|row| row.is_live);
        let nearest = same.unwrap_or_else(|| nearest(name, live.filter_map(|row| row.broker_name)));
        message += &format!(". Millrace has no {name:.249}, and the nearest is {nearest}.");
    }
    message
}
