//! The `millrace` command. A failure is one line on standard error, and exit status 1.

mod allocator;
mod bench;
mod cluster;
mod remote;
mod start;
mod topic;
mod txn;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    /// List, describe and abort transactions
    Txn(txn::Args),
    /// Show a cluster's nodes, and decommission one
    Cluster(cluster::Args),
    /// Measure any Kafka broker under load
    Bench(bench::Args),
}

fn main() -> ExitCode {
    allocator::keep_freed_memory();
    let outcome = match Cli::parse().command {
        Command::Start(args) => start::run(args),
        Command::Topic(args) => topic::run(&args),
        Command::Txn(args) => txn::run(&args),
        Command::Cluster(args) => cluster::run(&args),
        Command::Bench(args) => bench::run(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
