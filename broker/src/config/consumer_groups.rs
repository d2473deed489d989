//! The settings of groups that use the consumer protocol (KIP-848).

use std::time::Duration;

use super::setting::items;
use super::typed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConsumerGroups {
    pub is_enabled: bool,
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub max_members: usize,
    /// The first is for groups whose members ask for none.
    pub assignors: &'static [Assignor],
    pub migration: Migration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    Uniform,
    Range,
}

/// Which way a group with members may change its protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Migration {
    Bidirectional,
    Upgrade,
    Downgrade,
    Disabled,
}

impl ConsumerGroups {
    /// `value` gives a broker setting in canonical form.
    pub(super) fn new<'a>(value: impl Fn(&str) -> &'a str) -> Result<Self, String> {
        let duration = |name| Duration::from_millis(typed(value(name)));
        let protocols = Vec::from_iter(items(value("group.coordinator.rebalance.protocols")));
        if !protocols.contains(&"classic") {
            return Err("group.coordinator.rebalance.protocols must have classic".to_owned());
        }
        let settings = Self {
            is_enabled: protocols.contains(&"consumer"),
            session_timeout: duration("group.consumer.session.timeout.ms"),
            heartbeat_interval: duration("group.consumer.heartbeat.interval.ms"),
            max_members: typed(value("group.consumer.max.size")),
            assignors: assignors(value("group.consumer.assignors"))?,
            migration: match value("group.consumer.migration.policy") {
                "upgrade" => Migration::Upgrade,
                "downgrade" => Migration::Downgrade,
                "disabled" => Migration::Disabled,
                _ => Migration::Bidirectional,
            },
        };
        if settings.heartbeat_interval >= settings.session_timeout {
            return Err(
                "group.consumer.heartbeat.interval.ms must be below group.consumer.session.timeout.ms"
                    .to_owned(),
            );
        }
        Ok(settings)
    }
}

/// Each is given by its name or by its class in Kafka.
fn assignors(list: &str) -> Result<&'static [Assignor], String> {
    use Assignor::{Range, Uniform};
    let are_range = Vec::from_iter(items(list).map(|a| a.to_lowercase().contains("range")));
    let has_both = are_range.contains(&true) && are_range.contains(&false);
    match (are_range.first(), has_both) {
        (None, _) => Err("group.consumer.assignors must have an assignor".to_owned()),
        (Some(false), false) => Ok(&[Uniform]),
        (Some(false), true) => Ok(&[Uniform, Range]),
        (Some(true), false) => Ok(&[Range]),
        (Some(true), true) => Ok(&[Range, Uniform]),
    }
}

impl Assignor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }
}

impl Migration {
    pub fn upgrades(self) -> bool {
        matches!(self, Self::Bidirectional | Self::Upgrade)
    }

    pub fn downgrades(self) -> bool {
        matches!(self, Self::Bidirectional | Self::Downgrade)
    }
}
