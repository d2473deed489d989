//! `millrace txn`: transactions, on any Kafka broker.

mod abort;
mod show;

use anyhow::Result;

use crate::remote::{Remote, conclude};

/// What a string of the protocol holds.
const MAX_ID_BYTES: usize = i16::MAX as usize;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the transactional ids
    List {
        /// Only those with a transaction that has not ended
        #[arg(long)]
        open: bool,
    },
    /// Show an id's transaction, or those that are open in a topic
    Describe(show::Describe),
    /// Abort an id's open transaction, or one partition's part of a transaction
    Abort(abort::Args),
}

pub fn run(args: &Args) -> Result<()> {
    let remote = &args.remote;
    conclude(match &args.command {
        Command::List { open } => show::list(remote, *open),
        Command::Describe(args) => show::describe(remote, args),
        Command::Abort(args) => abort::run(remote, args),
    })
}

fn parse_id(text: &str) -> Result<String, &'static str> {
    match text.len() {
        1..=MAX_ID_BYTES => Ok(text.to_owned()),
        _ => Err("a transactional id is 1 to 32767 bytes"),
    }
}
