//! `millrace cluster`. Settings and moves go by Kafka's protocol, and the rest by a node's HTTP port.

mod config;
mod decommission;
mod health;
pub mod http;
mod latency;
mod log_level;
mod maintenance;
mod moves;
mod status;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgMatches, FromArgMatches};
use millrace_client::Client;

pub use self::http::{Admin, Call, GIVE_ADMIN};
use self::status::{Cluster, Node};
use crate::remote::{Remote, conclude, parse_address};

/// With no progress for this long, a command says what may be in the way.
const STANDSTILL: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    // First, as each later field takes its flag out of the matches.
    #[command(flatten)]
    given: Given,
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: Remote,
    /// The HTTP port of any of the cluster's nodes
    #[arg(
        long,
        global = true,
        value_name = "HOST:PORT",
        env = "MILLRACE_CLIENT_ADMIN"
    )]
    #[arg(default_value = "127.0.0.1:9644", value_parser = parse_address)]
    #[arg(help_heading = "Connection and output")]
    admin: String,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the nodes, and the partitions that are not at rest
    Status,
    /// Say what is wrong, and exit with 0 only if nothing is
    Health(health::Args),
    /// Show where the node's produce requests spend their time
    Latency {
        /// Cover all since the node started, not just the last one to two minutes
        #[arg(long)]
        since_start: bool,
    },
    /// Show and change the brokers' settings
    Config(config::Args),
    /// Move a partition's replicas to other nodes
    #[command(subcommand)]
    Move(moves::Command),
    /// Take a node's leadership away before you stop it, and give it back
    #[command(subcommand)]
    Maintenance(maintenance::Command),
    /// Move a node's replicas to the others, and remove it for good
    Decommission(decommission::Args),
    /// Show or change how much the node logs
    LogLevel(log_level::Args),
}

pub fn run(args: &Args) -> Result<()> {
    let remote = &args.remote;
    let admin = &Admin {
        address: args.admin.clone(),
        advice: GIVE_ADMIN,
        timeout: remote.timeout,
        security: remote.credentials.load()?,
    };
    let client = || connect(args, admin);
    conclude(match &args.command {
        Command::Status => status::show(remote, admin),
        Command::Health(args) => health::run(remote, admin, args),
        Command::Latency { since_start } => latency::show(remote, admin, *since_start),
        Command::Config(args) => client().and_then(|client| config::run(remote, client, args)),
        Command::Move(command) => client().and_then(|client| moves::run(remote, client, command)),
        Command::Maintenance(command) => maintenance::run(remote, admin, command),
        Command::Decommission(args) => decommission::run(remote, admin, args),
        Command::LogLevel(args) => log_level::run(remote, admin, args),
    })
}

/// Someone who names only `--admin` means that cluster, and not one on the default Kafka port.
fn connect(args: &Args, admin: &Admin) -> Result<Client> {
    let mut brokers = args.remote.brokers.clone();
    if args.given.prefers_admin {
        let nodes = Cluster::ask(admin)?.nodes;
        brokers = nodes.iter().filter(|n| n.live).map(Node::address).collect();
        ensure!(!brokers.is_empty(), admin.strange());
    }
    Ok(Client::connect_with(
        &brokers,
        admin.timeout,
        &admin.security,
    )?)
}

fn parse_node(text: &str) -> Result<i32, &'static str> {
    let id = text.trim().parse().ok().filter(|&id| id >= 0);
    id.ok_or("give a node's id, as `millrace cluster status` shows it")
}

/// How the addresses were given: a flag counts for more than a variable, and that than a default.
struct Given {
    prefers_admin: bool,
}

impl FromArgMatches for Given {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let source = |id| matches.value_source(id);
        Ok(Self {
            prefers_admin: source("admin") > source("brokers"),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl clap::Args for Given {
    fn augment_args(command: clap::Command) -> clap::Command {
        command
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        command
    }
}
