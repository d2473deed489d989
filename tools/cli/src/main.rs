//! The `millrace` command. A failure is one line on standard error, and exit status 1.

mod start;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

// Shards free what other shards allocated, which glibc's allocator does under a lock.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Start(args) => start::run(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
