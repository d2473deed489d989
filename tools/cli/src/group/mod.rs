//! `millrace group`: consumer groups and their offsets, on any Kafka broker.

mod describe;
mod seek;

use anyhow::{Error, Result, anyhow, ensure};
use millrace_client::{Client, Group, ListedGroup};
use serde_json::{Value, json};

use crate::confirm::Confirm;
use crate::remote::{Remote, cell, conclude, counted, parse_text, table};
use crate::suggest::hint;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the groups
    List,
    /// Show a group's members, and its lag in each partition
    Describe {
        #[arg(value_parser = parse_text)]
        group: String,
    },
    /// Move the offsets of a group that has no members
    Seek(seek::Args),
    /// Delete a group that has no members, and its offsets
    Delete {
        #[arg(value_parser = parse_text)]
        group: String,
        #[command(flatten)]
        confirm: Confirm,
    },
}

pub fn run(args: &Args) -> Result<()> {
    let remote = &args.remote;
    conclude(match &args.command {
        Command::List => list(remote),
        Command::Describe { group } => describe::run(remote, group),
        Command::Seek(args) => seek::run(remote, args),
        Command::Delete { group, confirm } => delete(remote, group, confirm),
    })
}

fn list(remote: &Remote) -> Result<()> {
    let groups = remote.connect()?.groups()?;
    let row = |each: &ListedGroup| {
        vec![
            cell(&each.id),
            cell(&each.protocol),
            cell(&each.state),
            each.coordinator.to_string(),
        ]
    };
    remote.print(&Value::from_iter(groups.iter().map(summary)), || {
        table(
            &["GROUP", "PROTOCOL", "STATE", "COORDINATOR"],
            groups.iter().map(row),
        )
    })
}

fn delete(remote: &Remote, id: &str, confirm: &Confirm) -> Result<()> {
    let mut client = remote.connect()?;
    check_idle(&find(&mut client, id)?)?;
    let count: usize = client.commits(id)?.values().map(|each| each.len()).sum();
    let offsets = counted(count, "committed offset");
    confirm.ask(&format!("delete group {id:?} and its {offsets}"))?;
    client.delete_group(id)?;
    remote.print(&json!({ "deleted": id }), || {
        format!("Deleted group {id:?}")
    })
}

fn summary(group: &ListedGroup) -> Value {
    json!({
        "group": group.id,
        "protocol": group.protocol,
        "state": group.state,
        "coordinator": group.coordinator.0,
    })
}

fn find(client: &mut Client, id: &str) -> Result<Group> {
    (client.group(id)?).ok_or_else(|| missing(client, id, "see `millrace group list`"))
}

fn missing(client: &mut Client, id: &str, advice: &str) -> Error {
    let others = client.groups().unwrap_or_default();
    let hint = hint(id, others.iter().map(|each| &each.id));
    anyhow!("group {id:?} does not exist{hint}; {advice}")
}

/// A member would go on from where it is, and commit over any change.
fn check_idle(group: &Group) -> Result<()> {
    let id = &group.listed.id;
    ensure!(
        group.members.is_empty(),
        "group {id:?} has {}; stop its consumers first, which `millrace group describe` shows. \
         One that was killed, or has a group.instance.id, stays until its session times out",
        counted(group.members.len(), "member")
    );
    Ok(())
}
