//! What `topic config` and `cluster config` share: showing, setting and unsetting by Kafka's names.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use millrace_broker::config::units;
use millrace_client::{Client, Scope, Setting, Source};
use serde_json::{Value, json};

use crate::remote::{Remote, cell, note, parse_text};
use crate::suggest::hint;

#[derive(clap::Args)]
pub struct Filter {
    /// Only these settings
    #[arg(value_name = "KEY")]
    keys: Vec<String>,
    /// Leave out those that have their default
    #[arg(long)]
    changed: bool,
}

#[derive(clap::Args)]
pub struct Pairs {
    /// By Kafka's names. All of them take effect, or none
    #[arg(required = true, value_name = "KEY=VALUE", value_parser = parse_setting)]
    pairs: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub struct Keys {
    #[arg(required = true, value_name = "KEY", value_parser = parse_text)]
    keys: Vec<String>,
}

impl Filter {
    pub fn apply(&self, mut settings: Vec<Setting>, scope: Scope<'_>) -> Result<Vec<Setting>> {
        for key in &self.keys {
            find(&settings, key, scope)?;
        }
        settings.retain(|each| {
            (self.keys.is_empty() || self.keys.contains(&each.name))
                && !(self.changed && each.source == Source::Default)
        });
        Ok(settings)
    }
}

impl Pairs {
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.pairs.iter().map(|(key, _)| key.as_str())
    }

    pub fn run(&self, remote: &Remote, client: &mut Client, scope: Scope<'_>) -> Result<()> {
        let mut seen = BTreeSet::new();
        if let Some(key) = self.keys().find(|key| !seen.insert(*key)) {
            bail!("{key:?} is given twice");
        }
        let pairs = self.pairs.iter();
        let changes = pairs.clone().map(|(k, v)| (k.as_str(), Some(v.as_str())));
        client.alter_settings(scope, &Vec::from_iter(changes))?;
        let shown = Vec::from_iter(pairs.clone().map(|(k, v)| format!("{k}={}", cell(v))));
        remote.print(&json!({ "set": Value::from_iter(pairs.cloned()) }), || {
            format!("Set {} for {}", shown.join(", "), scope.subject())
        })
    }
}

impl Keys {
    /// A broker takes any name here, so `known` are the settings that there are.
    pub fn run(
        &self,
        remote: &Remote,
        client: &mut Client,
        scope: Scope<'_>,
        known: &[Setting],
    ) -> Result<()> {
        let level = match scope {
            Scope::Topic(_) => Source::Topic,
            Scope::Node(_) => Source::Node,
            Scope::Cluster => Source::Cluster,
        };
        let keys = BTreeSet::from_iter(self.keys.iter().map(String::as_str));
        for key in &keys {
            find(known, key, scope)?;
        }
        let before = client.settings(scope)?;
        let changes = Vec::from_iter(keys.iter().map(|&key| (key, None)));
        client.alter_settings(scope, &changes)?;
        let was_set = |key: &&str| before.iter().any(|s| s.name == *key && s.source == level);
        let (unset, others): (Vec<_>, Vec<_>) = keys.into_iter().partition(was_set);
        if !others.is_empty() {
            note(&format!(
                "Not set for {}: {}",
                scope.subject(),
                others.join(", ")
            ));
        }
        remote.print(&json!({ "unset": unset }), || match unset.is_empty() {
            true => "Nothing has changed".to_owned(),
            false => format!("Unset {} for {}", unset.join(", "), scope.subject()),
        })
    }
}

pub fn find<'a>(settings: &'a [Setting], key: &str, scope: Scope<'_>) -> Result<&'a Setting> {
    let Some(found) = settings.iter().find(|each| each.name == key) else {
        let (hint, show) = (
            hint(key, settings.iter().map(|each| &each.name)),
            match scope {
                Scope::Topic(topic) => format!("topic config show {topic}"),
                _ => "cluster config show".to_owned(),
            },
        );
        bail!("there is no setting {key:?}{hint}; see `millrace {show}`");
    };
    Ok(found)
}

pub fn source(setting: &Setting) -> &'static str {
    match setting.source {
        Source::Topic => "topic",
        Source::Node => "node",
        Source::Cluster => "cluster",
        Source::StartUp => "start-up",
        Source::Default => "default",
    }
}

pub fn summary(setting: &Setting) -> Value {
    json!({ "name": setting.name, "value": setting.value, "source": source(setting) })
}

/// Its name, value and source.
pub fn row(setting: &Setting) -> Vec<String> {
    let value = setting.value.as_deref().map_or("-".to_owned(), cell);
    vec![setting.name.clone(), value, source(setting).to_owned()]
}

pub fn parse_setting(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').unwrap_or_default();
    ensure!(!key.is_empty(), "give KEY=VALUE");
    parse_text(text).map_err(anyhow::Error::msg)?;
    let value = units::bare(key, value).map_err(anyhow::Error::msg)?;
    Ok((key.to_owned(), value))
}
