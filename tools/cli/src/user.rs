//! `millrace user`: those who log in with a password, on any Kafka broker.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use kafka_protocol::ResponseError::ResourceNotFound;
use millrace_client::{Client, Scram, User};
use serde_json::{Value, json};

use crate::confirm::Confirm;
use crate::credentials::{from_file, secret};
use crate::remote::{Remote, cell, conclude, parse_text, table};
use crate::suggest::hint;

/// Kafka's least, and its tools' default.
const ITERATIONS: u16 = 4_096;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create a user, who may do nothing until an ACL allows it
    Create(Password),
    /// Change a user's password
    Password(Password),
    /// List the users
    List,
    /// Delete a user, but not its ACLs or quotas
    Delete {
        #[arg(value_parser = parse_text)]
        name: String,
        #[command(flatten)]
        confirm: Confirm,
    },
}

#[derive(clap::Args)]
struct Password {
    #[arg(value_parser = parse_text)]
    name: String,
    /// A file whose one line is the new password [default: standard input]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// SCRAM-SHA-256, SCRAM-SHA-512 or both [default: those that the user has, or both]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = parse_mechanism)]
    mechanism: Vec<Scram>,
    /// How many times to hash it, from 4096 to 16384 [default: as before, or 4096]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(4_096..=16_384))]
    iterations: Option<u16>,
}

pub fn run(args: &Args) -> Result<()> {
    let remote = &args.remote;
    conclude(match &args.command {
        Command::Create(args) => create(remote, args),
        Command::Password(args) => change(remote, args),
        Command::List => list(remote),
        Command::Delete { name, confirm } => delete(remote, name, confirm),
    })
}

fn create(remote: &Remote, args: &Password) -> Result<()> {
    let (password, name) = (args.read()?, &args.name);
    let mut client = remote.connect()?;
    ensure!(
        find(&mut client, name)?.is_none(),
        "user {name:?} exists already; change its password with `millrace user password`"
    );
    let user = args.store(&mut client, &password, &[])?;
    remote.print(&summary(&user), || format!("Created user {name:?}"))
}

fn change(remote: &Remote, args: &Password) -> Result<()> {
    let (password, name) = (args.read()?, &args.name);
    let mut client = remote.connect()?;
    let old = existing(&mut client, name)?.credentials;
    let user = args.store(&mut client, &password, &old)?;
    remote.print(&summary(&user), || {
        format!("Changed the password of user {name:?}")
    })
}

fn list(remote: &Remote) -> Result<()> {
    let users = remote.connect()?.users()?;
    let row = |user: &User| {
        let (names, counts): (Vec<_>, Vec<_>) = (user.credentials.iter())
            .map(|(scram, iterations)| (scram.name(), iterations.to_string()))
            .unzip();
        vec![cell(&user.name), names.join(","), counts.join(",")]
    };
    remote.print(&Value::from_iter(users.iter().map(summary)), || {
        table(&["USER", "MECHANISMS", "ITERATIONS"], users.iter().map(row))
    })
}

fn delete(remote: &Remote, name: &str, confirm: &Confirm) -> Result<()> {
    let mut client = remote.connect()?;
    let user = existing(&mut client, name)?;
    confirm.ask(&format!("delete user {name:?}"))?;
    for (scram, _) in user.credentials {
        client.delete_password(name, scram)?;
    }
    remote.print(&json!({ "deleted": name }), || {
        format!("Deleted user {name:?}")
    })
}

impl Password {
    fn read(&self) -> Result<String> {
        if let Some(path) = &self.password_file {
            return from_file("--password-file", path, secret);
        }
        ensure!(
            !io::stdin().is_terminal(),
            "give the password with --password-file, or through a pipe: a terminal would show it"
        );
        secret(io::stdin()).context("the password on standard input")
    }

    /// A mechanism that does not get the new password loses the old one.
    fn store(&self, client: &mut Client, password: &str, old: &[(Scram, i32)]) -> Result<User> {
        let mut credentials = Vec::new();
        for scram in Scram::ALL {
            let before = old.iter().find(|each| each.0 == scram);
            let is_wanted = match self.mechanism.is_empty() {
                true => before.is_some() || old.is_empty(),
                false => self.mechanism.contains(&scram),
            };
            if is_wanted {
                let before = before.and_then(|each| u16::try_from(each.1).ok());
                let iterations = self.iterations.or(before).unwrap_or(ITERATIONS);
                client.set_password(&self.name, password, scram, iterations)?;
                credentials.push((scram, iterations.into()));
            }
        }
        for &(scram, _) in old {
            if credentials.iter().all(|each| each.0 != scram) {
                client.delete_password(&self.name, scram)?;
            }
        }
        let name = self.name.clone();
        Ok(User { name, credentials })
    }
}

fn find(client: &mut Client, name: &str) -> Result<Option<User>> {
    match client.user(name) {
        Err(error) if error.code() == Some(ResourceNotFound) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

fn existing(client: &mut Client, name: &str) -> Result<User> {
    find(client, name)?.with_context(|| {
        let others = client.users().unwrap_or_default();
        let hint = hint(name, others.iter().map(|user| &user.name));
        format!("there is no user {name:?}{hint}; see `millrace user list`")
    })
}

fn summary(user: &User) -> Value {
    let credentials = (user.credentials.iter())
        .map(|(scram, iterations)| json!({ "mechanism": scram.name(), "iterations": iterations }));
    json!({ "name": user.name, "credentials": Value::from_iter(credentials) })
}

fn parse_mechanism(text: &str) -> Result<Scram, &'static str> {
    let mut all = Scram::ALL.into_iter();
    all.find(|scram| scram.name().eq_ignore_ascii_case(text))
        .ok_or("give SCRAM-SHA-256 or SCRAM-SHA-512")
}
