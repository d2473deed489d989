//! `millrace acl`: who may do what, on any Kafka broker.

mod selection;
mod words;

use anyhow::{Result, ensure};
use millrace_client::Acl;
use serde_json::{Value, json};

use self::selection::Selection;
use crate::confirm::Confirm;
use crate::remote::{Remote, cell, conclude, counted, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Allow or deny each of these users each of these operations on each of these resources
    Create(Selection),
    /// List the ACLs, or those that fit the flags
    List {
        #[command(flatten)]
        selection: Selection,
        /// Also the wildcards and prefixes that cover these users, resources, operations and host
        #[arg(long, conflicts_with = "prefixed")]
        covering: bool,
    },
    /// Delete the ACLs that `list` shows with the same flags
    Delete {
        #[command(flatten)]
        selection: Selection,
        /// Delete every ACL
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        confirm: Confirm,
    },
}

pub fn run(args: &Args) -> Result<()> {
    let remote = &args.remote;
    conclude(match &args.command {
        Command::Create(selection) => create(remote, selection),
        Command::List {
            selection,
            covering,
        } => list(remote, selection, *covering),
        Command::Delete {
            selection,
            all,
            confirm,
        } => delete(remote, selection, *all, confirm),
    })
}

fn create(remote: &Remote, selection: &Selection) -> Result<()> {
    let acls = selection.acls()?;
    remote.connect()?.create_acls(&acls)?;
    remote.print(&json!({ "created": summaries(&acls) }), || {
        format!("Created:\n{}", text(&acls))
    })
}

fn list(remote: &Remote, selection: &Selection, covering: bool) -> Result<()> {
    let mut acls = remote.connect()?.acls()?;
    acls.retain(|acl| selection.fits(acl, covering));
    remote.print(&summaries(&acls), || text(&acls))
}

fn delete(remote: &Remote, selection: &Selection, all: bool, confirm: &Confirm) -> Result<()> {
    ensure!(
        all == (*selection == Selection::default()),
        "say which ACLs to delete, with flags such as --user and --topic, or with --all alone"
    );
    let mut client = remote.connect()?;
    let mut acls = client.acls()?;
    acls.retain(|acl| selection.fits(acl, false));
    ensure!(
        all || !acls.is_empty(),
        "no ACL fits these flags; see `millrace acl list`"
    );
    if !acls.is_empty() {
        confirm.ask_showing(
            &text(&acls),
            &format!("delete {}", counted(acls.len(), "ACL")),
        )?;
    }
    client.delete_acls(&acls)?;
    remote.print(&json!({ "deleted": summaries(&acls) }), || {
        format!("Deleted:\n{}", text(&acls))
    })
}

fn summaries(acls: &[Acl]) -> Value {
    Value::from_iter(acls.iter().map(|acl| {
        json!({
            "principal": acl.principal,
            "permission": words::permission(acl.permission),
            "operation": words::operation(acl.operation),
            "resource": words::resource(acl.resource_type),
            "pattern": words::pattern(acl.pattern),
            "name": acl.name,
            "host": acl.host,
        })
    }))
}

fn text(acls: &[Acl]) -> String {
    let row = |acl: &Acl| {
        vec![
            cell(&acl.principal),
            words::permission(acl.permission),
            words::operation(acl.operation),
            words::resource(acl.resource_type),
            words::pattern(acl.pattern),
            cell(&acl.name),
            cell(&acl.host),
        ]
    };
    let header = [
        "PRINCIPAL",
        "PERMISSION",
        "OPERATION",
        "RESOURCE",
        "PATTERN",
        "NAME",
        "HOST",
    ];
    table(&header, acls.iter().map(row))
}
