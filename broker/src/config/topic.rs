//! A topic's settings: its own values, over the broker's, over the table's defaults.

use std::collections::BTreeMap;

use millrace_shard::replicas::{Cleanup, Compaction};

use super::setting::{Setting, nearest};
use super::table::SETTINGS;
use super::{Config, typed};

/// The values that were set on one topic, by name, checked and in canonical form.
pub type Overrides = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampType {
    CreateTime,
    LogAppendTime,
}

/// The topic settings that have an effect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TopicConfig {
    pub max_message_bytes: usize,
    pub cleanup: Cleanup,
    pub timestamp_type: TimestampType,
    pub min_insync_replicas: usize,
    /// `cleanup.policy` has `compact`, which needs a key in every record.
    pub keys_required: bool,
    /// `cleanup.policy` is not `compact` alone, so records may be deleted by offset.
    pub may_delete: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
}

/// Where a value comes from, by its number in DescribeConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    Broker = 4,
    Default = 5,
}

/// A value that a setting has at one level.
#[derive(Clone, Copy, Debug)]
pub struct Layer<'a> {
    pub name: &'static str,
    pub value: &'a str,
    pub source: Source,
}

impl Config {
    /// A setting's values for a topic with these overrides. The first is the one in force, and the
    /// last is the default.
    pub fn layers<'a>(
        &'a self,
        setting: &Setting,
        overrides: &'a Overrides,
    ) -> impl Iterator<Item = Layer<'a>> + use<'a> {
        let layer = |name: Option<&'static str>, values: &'a Overrides, source| {
            let name = name?;
            Some(Layer {
                name,
                value: values.get(name)?,
                source,
            })
        };
        let default = Layer {
            name: setting
                .broker_name
                .or(setting.topic_name)
                .expect("a setting has a name"),
            value: setting.default,
            source: Source::Default,
        };
        let topic = layer(setting.topic_name, overrides, Source::Topic);
        let broker = layer(setting.broker_name, &self.given, Source::Broker);
        topic.into_iter().chain(broker).chain([default])
    }

    /// The value in force for a topic with these overrides.
    pub fn in_force<'a>(&'a self, setting: &Setting, overrides: &'a Overrides) -> Layer<'a> {
        self.layers(setting, overrides)
            .next()
            .expect("a setting has a default")
    }

    pub fn for_topic(&self, overrides: &Overrides) -> TopicConfig {
        let value = |name| {
            let setting = Setting::of_topic(name).expect("the setting is in the table");
            self.in_force(setting, overrides).value
        };
        let policy = value("cleanup.policy");
        let limit =
            |name| Some(typed::<i64>(value(name))).filter(|&n| n >= 0 && policy.contains("delete"));
        TopicConfig {
            max_message_bytes: typed(value("max.message.bytes")),
            cleanup: Cleanup {
                segment_bytes: typed(value("segment.bytes")),
                segment_ms: typed(value("segment.ms")),
                segment_jitter_ms: typed(value("segment.jitter.ms")),
                retention_ms: limit("retention.ms"),
                retention_bytes: limit("retention.bytes").map(i64::unsigned_abs),
                compaction: policy.contains("compact").then(|| Compaction {
                    min_lag_ms: typed(value("min.compaction.lag.ms")),
                    max_lag_ms: typed(value("max.compaction.lag.ms")),
                    min_dirty_ratio: typed(value("min.cleanable.dirty.ratio")),
                    tombstone_ms: typed(value("delete.retention.ms")),
                }),
            },
            timestamp_type: match value("message.timestamp.type") {
                "LogAppendTime" => TimestampType::LogAppendTime,
                _ => TimestampType::CreateTime,
            },
            min_insync_replicas: typed(value("min.insync.replicas")),
            keys_required: policy.contains("compact"),
            may_delete: policy != "compact",
            timestamp_before_max_ms: typed(value("message.timestamp.before.max.ms")),
            timestamp_after_max_ms: typed(value("message.timestamp.after.max.ms")),
        }
    }

    /// Checks the settings that a client gives a topic. An error is a message for that client.
    /// With `suggest`, it gives the nearest name to an unknown one, which is slow to find.
    pub fn check_topic<'a>(
        &self,
        pairs: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
        suggest: bool,
    ) -> Result<Overrides, String> {
        let mut overrides = Overrides::new();
        for (name, value) in pairs {
            let Some(setting) = Setting::of_topic(name) else {
                let mut message = format!("Unknown topic config name: {name:.249}.");
                if suggest {
                    let nearest = nearest(name, SETTINGS.iter().filter_map(|row| row.topic_name));
                    message += &format!(" The nearest is {nearest}.");
                }
                return Err(message);
            };
            let value = value
                .ok_or_else(|| format!("Null value not supported for topic configs: {name}"))?;
            let value = setting.check(value).map_err(|reason| {
                format!("Invalid value {value:.249} for configuration {name}: {reason}")
            })?;
            overrides.insert(name.to_owned(), value);
        }
        self.check_together(&overrides)?;
        Ok(overrides)
    }

    fn check_together(&self, overrides: &Overrides) -> Result<(), String> {
        let value = |name| {
            let setting = Setting::of_topic(name).expect("the setting is in the table");
            self.in_force(setting, overrides).value
        };
        let min_lag_ms: i64 = typed(value("min.compaction.lag.ms"));
        let max_lag_ms: i64 = typed(value("max.compaction.lag.ms"));
        if min_lag_ms > max_lag_ms {
            return Err(format!(
                "conflict topic config setting min.compaction.lag.ms ({min_lag_ms}) > max.compaction.lag.ms ({max_lag_ms})"
            ));
        }
        if typed(value("remote.storage.enable")) {
            return Err(
                "Tiered storage is not built, so remote.storage.enable must be false.".to_owned(),
            );
        }
        Ok(())
    }
}
