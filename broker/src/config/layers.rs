//! Which of a setting's values is in force: a topic's own, then what was set for this node while it
//! ran, then for the cluster, then what the node was started with, and then the default.

use std::borrow::Cow;
use std::collections::BTreeMap;

use millrace_proto::NodeId;

use super::{Config, Setting, typed};

/// The values that were set at one level, by name, checked and in canonical form.
pub type Overrides = BTreeMap<String, String>;

pub static NO_OVERRIDES: Overrides = Overrides::new();

/// The broker settings that clients have set. They are in the metadata log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Altered(BTreeMap<Option<NodeId>, Overrides>);

impl Altered {
    /// A node's own, or with `None` the cluster's.
    pub fn of(&self, node: Option<NodeId>) -> &Overrides {
        self.0.get(&node).unwrap_or(&NO_OVERRIDES)
    }

    pub fn replace(&mut self, node: Option<NodeId>, values: Overrides) {
        match values.is_empty() {
            true => self.0.remove(&node),
            false => self.0.insert(node, values),
        };
    }

    pub fn iter(&self) -> impl Iterator<Item = (Option<NodeId>, &Overrides)> {
        self.0.iter().map(|(node, values)| (*node, values))
    }
}

/// Where a value comes from, by its number in DescribeConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    Node = 2,
    Cluster = 3,
    StartUp = 4,
    Default = 5,
    Logger = 6,
}

/// A value that a setting has at one level, under one of its names.
#[derive(Clone, Copy, Debug)]
pub struct Layer<'a> {
    pub name: &'static str,
    pub value: &'a str,
    pub source: Source,
}

/// One node's settings at one point of the metadata log.
#[derive(Clone, Copy)]
pub struct Layers<'a> {
    pub(super) config: &'a Config,
    node: &'a Overrides,
    cluster: &'a Overrides,
}

impl Config {
    pub fn layers<'a>(&'a self, altered: &'a Altered) -> Layers<'a> {
        Layers {
            config: self,
            node: altered.of(Some(self.node_id)),
            cluster: altered.of(None),
        }
    }

    /// The settings before the metadata log has been read.
    pub fn at_start(&self) -> Layers<'_> {
        Layers {
            config: self,
            node: &NO_OVERRIDES,
            cluster: &NO_OVERRIDES,
        }
    }
}

impl<'a> Layers<'a> {
    /// The values under a setting's own names, for a topic with these overrides. The first wins.
    pub fn named(
        self,
        setting: &Setting,
        topic: &'a Overrides,
    ) -> impl Iterator<Item = Layer<'a>> + use<'a> {
        let levels = [
            (setting.topic_name, topic, Source::Topic),
            (setting.broker_name, self.node, Source::Node),
            (setting.broker_name, self.cluster, Source::Cluster),
            (setting.broker_name, &self.config.given, Source::StartUp),
        ];
        let set = levels.into_iter().filter_map(|(name, values, source)| {
            let (name, value) = (name?, values.get(name?)?.as_str());
            Some(Layer {
                name,
                value,
                source,
            })
        });
        let default = setting.broker_name.zip(setting.broker_default());
        set.chain(default.map(|(name, value)| Layer {
            name,
            value,
            source: Source::Default,
        }))
    }

    /// The values of the settings that it falls back on, each with what its unit is worth.
    pub fn fallbacks(self, setting: &Setting) -> impl Iterator<Item = (Layer<'a>, i64)> + use<'a> {
        setting.fallbacks.iter().flat_map(move |&(name, unit)| {
            let row = Setting::of_broker(name).expect("the setting is in the table");
            (self.named(row, &NO_OVERRIDES)).map(move |layer| (layer, unit))
        })
    }

    /// The value that counts for a topic with these overrides.
    pub fn in_force(self, setting: &Setting, topic: &'a Overrides) -> (Cow<'a, str>, Source) {
        if let Some(layer) = self.named(setting, topic).next() {
            return (layer.value.into(), layer.source);
        }
        match self.fallbacks(setting).next() {
            // -1 is for ever, in any unit.
            Some((layer, unit)) => {
                let value = (typed::<i64>(layer.value) * unit).max(-1);
                (value.to_string().into(), layer.source)
            }
            None => (setting.default.into(), Source::Default),
        }
    }

    pub(super) fn of_topic(self, name: &str, topic: &'a Overrides) -> Cow<'a, str> {
        let setting = Setting::of_topic(name).expect("the setting is in the table");
        self.in_force(setting, topic).0
    }

    pub(super) fn of_broker(self, name: &str) -> Cow<'a, str> {
        let setting = Setting::of_broker(name).expect("the setting is in the table");
        self.in_force(setting, &NO_OVERRIDES).0
    }
}
