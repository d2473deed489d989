//! `topic config`: a topic's own settings, and those that it inherits.

use anyhow::Result;
use millrace_client::Scope;
use serde_json::Value;

use super::{find, parse_name};
use crate::remote::{Remote, table};
use crate::settings::{self, Filter, Keys, Pairs};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the settings in effect, and where each comes from
    Show {
        #[arg(value_parser = parse_name)]
        topic: String,
        #[command(flatten)]
        filter: Filter,
    },
    /// Give the topic its own values
    Set {
        #[arg(value_parser = parse_name)]
        topic: String,
        #[command(flatten)]
        set: Pairs,
    },
    /// Go back to the cluster's values
    Unset {
        #[arg(value_parser = parse_name)]
        topic: String,
        #[command(flatten)]
        unset: Keys,
    },
}

pub fn run(remote: &Remote, command: &Command) -> Result<()> {
    let (Command::Show { topic, .. } | Command::Set { topic, .. } | Command::Unset { topic, .. }) =
        command;
    let (mut client, scope) = (remote.connect()?, Scope::Topic(topic));
    find(&mut client, topic)?;
    match command {
        Command::Show { filter, .. } => {
            let shown = filter.apply(client.settings(scope)?, scope)?;
            remote.print(
                &Value::from_iter(shown.iter().map(settings::summary)),
                || {
                    table(
                        &["SETTING", "VALUE", "SOURCE"],
                        shown.iter().map(settings::row),
                    )
                },
            )
        }
        Command::Set { set, .. } => set.run(remote, &mut client, scope),
        Command::Unset { unset, .. } => {
            let known = client.settings(scope)?;
            unset.run(remote, &mut client, scope, &known)
        }
    }
}
