//! `millrace schema`: subjects, their versions and their settings, in any Schema Registry.

pub mod address;
mod delete;
mod propose;
pub mod registry;
mod settings;
mod show;
mod transfer;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};

use self::address::{Address, USUAL_ADDRESS, VARIABLE};
use self::registry::{Refusal, Registry};
use crate::remote::{Common, conclude, parse_text};
use crate::suggest::hint;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// The registry; a URL's scheme says whether it has TLS
    #[arg(
        long,
        global = true,
        value_name = "HOST:PORT|URL",
        help_heading = "Connection and output"
    )]
    #[arg(env = VARIABLE, default_value = USUAL_ADDRESS)]
    registry: Address,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the subjects, each with its latest version
    List {
        /// Only those that start with this
        #[arg(value_parser = parse_text)]
        prefix: Option<String>,
        /// Include the soft-deleted ones
        #[arg(long)]
        deleted: bool,
    },
    /// List a subject's versions
    Versions {
        #[arg(value_parser = parse_text)]
        subject: String,
        /// Include the soft-deleted ones
        #[arg(long)]
        deleted: bool,
    },
    /// Print a schema, by its subject or its id
    Get(show::Get),
    /// Register a schema as a subject's next version
    Create(propose::Proposal),
    /// Say whether a schema could be registered, and fail if not
    Check(propose::Check),
    /// Delete a subject or one of its versions
    Delete(delete::Args),
    /// Show or set the compatibility level, of a subject or the registry
    Compatibility(settings::Compatibility),
    /// Show or set the mode, of a subject or the registry
    Mode(settings::Mode),
    /// Print every schema with its id, and the compatibility settings, as JSON
    Export,
    /// Register what `export` printed, under the same ids and versions
    Import(transfer::Import),
}

/// A registry, and how to print what it says.
struct Session<'a> {
    registry: Registry,
    common: &'a Common,
}

pub fn run(args: &Args) -> Result<()> {
    let common = &args.common;
    let registry = Registry::new(&args.registry, common, common.credentials.load()?)?;
    let session = &Session { registry, common };
    conclude(match &args.command {
        Command::List { prefix, deleted } => show::list(session, prefix.as_deref(), *deleted),
        Command::Versions { subject, deleted } => show::versions(session, subject, *deleted),
        Command::Get(args) => show::get(session, args),
        Command::Create(args) => propose::create(session, args),
        Command::Check(args) => propose::check(session, args),
        Command::Delete(args) => delete::run(session, args),
        Command::Compatibility(args) => settings::compatibility(session, args),
        Command::Mode(args) => settings::mode(session, args),
        Command::Export => transfer::export(session),
        Command::Import(args) => transfer::import(session, args),
    })
}

impl Session<'_> {
    fn no_subject(&self, subject: &str) -> anyhow::Error {
        let known = self.registry.subjects(None, true).unwrap_or_default();
        match known.iter().any(|each| each == subject) {
            true => anyhow!(
                "subject {subject:?} is soft-deleted; see `millrace schema versions --deleted`"
            ),
            false => anyhow!(
                "subject {subject:?} does not exist{}; see `millrace schema list`",
                hint(subject, known)
            ),
        }
    }

    /// Gives the nearest name with a refusal for a subject that does not exist.
    fn about<T>(&self, subject: &str, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| match Refusal::code_of(&error) {
            Some(Refusal::NO_SUBJECT) => self.no_subject(subject),
            _ => error,
        })
    }
}

/// A version's number, or `latest`.
fn parse_version(text: &str) -> Result<String, &'static str> {
    match text.parse::<i32>() {
        Ok(number @ 1..) => Ok(number.to_string()),
        _ if text.eq_ignore_ascii_case("latest") => Ok("latest".to_owned()),
        _ => Err("give a number from 1, or latest"),
    }
}

/// A file's text, or standard input's for `-`.
fn read_text(path: &Path, max_bytes: usize) -> Result<String> {
    let read = || {
        let source: Box<dyn Read> = match path.as_os_str() == "-" {
            true => Box::new(io::stdin()),
            false => Box::new(File::open(path)?),
        };
        let mut bytes = Vec::new();
        source.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() <= max_bytes,
            "it is over {} MiB",
            max_bytes >> 20
        );
        let text = millrace_proto::text::decode(&bytes).map_err(anyhow::Error::msg)?;
        ensure!(!text.trim().is_empty(), "it is empty");
        Ok(text)
    };
    read().map_err(|error: anyhow::Error| anyhow!("{path:?}: {error}"))
}
