//! `cluster config`: the brokers' settings, for all nodes or for one.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use millrace_client::{Client, Scope, Setting, Source};
use millrace_proto::NodeId;
use serde_json::{Value, json};

use super::parse_node;
use crate::remote::{Remote, joined, note, table};
use crate::settings::{self, Filter, Keys, Pairs};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// One node's own settings, which override the cluster's
    #[arg(long, global = true, value_name = "ID", value_parser = parse_node)]
    node: Option<i32>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the settings in effect on the nodes that are up, and where each comes from
    Show(Filter),
    /// Change settings while the nodes run; the change outlasts restarts
    Set(Pairs),
    /// Take back what `set` did
    Unset(Keys),
}

/// Each setting, with the nodes that have it so.
type InEffect = BTreeMap<Setting, Vec<i32>>;

pub fn run(remote: &Remote, mut client: Client, args: &Args) -> Result<()> {
    let mut nodes = client.live_nodes()?;
    let scope = (args.node).map_or(Scope::Cluster, |id| Scope::Node(NodeId(id)));
    if let Scope::Node(node) = scope {
        ensure!(
            nodes.contains(&node),
            "node {node} is down or does not exist, and only it can be asked; those that are up are {}",
            joined(&nodes)
        );
        nodes = vec![node];
    }
    let mut in_effect = InEffect::new();
    for &node in &nodes {
        let asked = client.settings(Scope::Node(node));
        for setting in asked.with_context(|| format!("cannot ask node {node}"))? {
            in_effect.entry(setting).or_default().push(node.0);
        }
    }
    let known = Vec::from_iter(in_effect.keys().cloned());
    match &args.command {
        Command::Show(filter) => show(remote, &filter.apply(known, scope)?, &in_effect),
        Command::Set(set) => {
            for key in set.keys() {
                ensure!(
                    !settings::find(&known, key, scope)?.is_read_only,
                    "{key} cannot change while a node runs; give it in each node's flags or \
                     configuration file, and restart them one at a time"
                );
            }
            set.run(remote, &mut client, scope)?;
            if scope == Scope::Cluster {
                warn_of_overrides(set, &in_effect);
            }
            Ok(())
        }
        Command::Unset(unset) => unset.run(remote, &mut client, scope, &known),
    }
}

fn show(remote: &Remote, shown: &[Setting], in_effect: &InEffect) -> Result<()> {
    let summary = |setting: &Setting| {
        let mut summary = settings::summary(setting);
        summary["needs_restart"] = setting.is_read_only.into();
        summary["nodes"] = json!(in_effect[setting]);
        summary
    };
    let row = |setting: &Setting| {
        let mut row = settings::row(setting);
        // Last, as some are long.
        let value = row.remove(1);
        let change = if setting.is_read_only {
            "restart"
        } else {
            "live"
        };
        row.extend([joined(&in_effect[setting]), change.to_owned(), value]);
        row
    };
    remote.print(&Value::from_iter(shown.iter().map(summary)), || {
        table(
            &["SETTING", "SOURCE", "NODES", "CHANGE", "VALUE"],
            shown.iter().map(row),
        )
    })
}

fn warn_of_overrides(set: &Pairs, in_effect: &InEffect) {
    for (Setting { name, source, .. }, nodes) in in_effect {
        let is_overridden = *source == Source::Node && set.keys().any(|key| key == name);
        for node in nodes.iter().filter(|_| is_overridden) {
            note(&format!(
                "warning: node {node} keeps its own {name}; drop that with `millrace cluster config unset {name} --node {node}`"
            ));
        }
    }
}
