//! The `millrace` command. A failure is one line on standard error, and exit status 1.

mod acl;
mod allocator;
mod bench;
mod cluster;
mod completions;
mod confirm;
mod credentials;
mod dev;
mod doctor;
mod group;
mod inspect;
mod position;
mod progress;
mod quota;
mod remote;
mod schema;
mod settings;
mod start;
mod suggest;
mod terminal;
mod topic;
mod txn;
mod user;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

#[derive(Parser)]
#[command(name = "millrace", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker
    Start(start::Args),
    /// Manage topics, and produce and consume records
    Topic(topic::Args),
    /// Show consumer groups and their lag, and move their offsets
    Group(group::Args),
    /// Manage the schemas in a Schema Registry
    Schema(schema::Args),
    /// List, describe and abort transactions
    Txn(txn::Args),
    /// Check a cluster's health, change its settings, move replicas, and take nodes out
    Cluster(cluster::Args),
    /// Manage users and their passwords
    User(user::Args),
    /// Manage who may do what
    Acl(acl::Args),
    /// Manage limits on the bytes a second of users and client ids
    Quota(quota::Args),
    /// Measure any Kafka broker under load
    Bench(bench::Args),
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Args),
    /// Run a cluster on this machine, to try things on
    Dev(dev::Args),
    /// Check that this machine can run a node
    Doctor(doctor::Args),
    /// Verify, print and salvage the data of a stopped node
    Inspect(inspect::Args),
}

fn main() -> ExitCode {
    allocator::keep_freed_memory();
    allocator::spare_address_space();
    let outcome = match Cli::parse().command {
        Command::Start(args) => start::run(args),
        Command::Topic(args) => topic::run(&args),
        Command::Group(args) => group::run(&args),
        Command::Schema(args) => schema::run(&args),
        Command::Txn(args) => txn::run(&args),
        Command::Cluster(args) => cluster::run(&args),
        Command::User(args) => user::run(&args),
        Command::Acl(args) => acl::run(&args),
        Command::Quota(args) => quota::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Completions(args) => remote::conclude(completions::run(&args, Cli::command())),
        Command::Dev(args) => dev::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Inspect(args) => inspect::run(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            remote::note(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
