//! `cargo xtask`: the chores that need more than cargo.

mod kafka;
mod millrace;
mod process;
mod server;
mod workspace;

use anyhow::Result;
use clap::Parser;

/// Millrace's development chores
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run Apache Kafka in the foreground, as the reference for behaviour
    Kafka(kafka::Args),
}

fn main() -> Result<()> {
    let task = Task::parse();
    process::stop_children_on_signal(server::delete_all_data)?;
    match task {
        Task::Kafka(args) => kafka::run(args),
    }
}
