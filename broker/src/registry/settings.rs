//! The config and the mode of a subject, a context or the whole registry.

use serde::{Deserialize, Serialize};

use super::content::{Metadata, RuleSet};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(super) enum Level {
    None,
    #[default]
    Backward,
    BackwardTransitive,
    Forward,
    ForwardTransitive,
    Full,
    FullTransitive,
}

impl Level {
    /// Whether a new schema must read what old ones wrote.
    pub fn is_backward(self) -> bool {
        !matches!(self, Self::None | Self::Forward | Self::ForwardTransitive)
    }

    pub fn is_forward(self) -> bool {
        !matches!(self, Self::None | Self::Backward | Self::BackwardTransitive)
    }

    /// How many of the latest versions it is about.
    pub fn depth(self) -> usize {
        match self {
            Self::None => 0,
            Self::Backward | Self::Forward | Self::Full => 1,
            Self::BackwardTransitive | Self::ForwardTransitive | Self::FullTransitive => usize::MAX,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(super) enum Mode {
    #[default]
    Readwrite,
    Readonly,
    /// It also holds for the subjects that have a mode of their own.
    ReadonlyOverride,
    Import,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Settings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub normalize: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compatibility_level: Option<Level>,
    /// A property of the metadata. Only versions that agree on it are compared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compatibility_group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_metadata: Option<Metadata>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub override_metadata: Option<Metadata>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_rule_set: Option<RuleSet>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub override_rule_set: Option<RuleSet>,
}

impl Settings {
    /// Field by field.
    pub fn or(self, lower: &Self) -> Self {
        let lower = lower.clone();
        Self {
            alias: self.alias.or(lower.alias),
            normalize: self.normalize.or(lower.normalize),
            compatibility_level: self.compatibility_level.or(lower.compatibility_level),
            compatibility_group: self.compatibility_group.or(lower.compatibility_group),
            default_metadata: self.default_metadata.or(lower.default_metadata),
            override_metadata: self.override_metadata.or(lower.override_metadata),
            default_rule_set: self.default_rule_set.or(lower.default_rule_set),
            override_rule_set: self.override_rule_set.or(lower.override_rule_set),
        }
    }

    pub fn level(&self) -> Level {
        self.compatibility_level.unwrap_or_default()
    }

    /// Whether it adds to the metadata or the rules of new versions.
    pub fn has_layers(&self) -> bool {
        (self.default_metadata.is_some() || self.override_metadata.is_some())
            || (self.default_rule_set.is_some() || self.override_rule_set.is_some())
    }
}
