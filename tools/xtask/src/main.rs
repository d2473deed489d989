//! `cargo xtask`: the chores that need more than cargo.

mod chaos;
mod compare;
mod compat;
mod conform;
mod deploy;
mod dist;
mod fuzz;
mod hops;
mod kafka;
mod lint;
mod millrace;
mod overload;
mod process;
mod secured;
mod server;
mod sim;
mod workspace;

use anyhow::Result;
use clap::Parser;

/// Millrace's development chores
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run a cluster and franz-go under real faults, and check what the clients saw
    Chaos(chaos::Args),
    /// Run real Kafka clients against a broker
    Compat(compat::Args),
    /// Measure Millrace beside Apache Kafka
    Compare(Box<compare::Args>),
    /// Send the same requests to Apache Kafka and Millrace, and compare the replies
    Conform(conform::Args),
    /// Fuzz what the broker parses, with cargo-fuzz
    Fuzz(fuzz::Args),
    /// Check the files in deploy/ with their own tools, and run what they describe
    Deploy(deploy::Args),
    /// Build a Debian package and a tarball, with checksums
    Dist(dist::Args),
    /// Count the messages between shards for each kind of request, in the simulator
    Hops,
    /// Run Apache Kafka in the foreground, as the reference for behaviour
    Kafka(kafka::Args),
    /// Lint everything that is not Rust
    Lint,
    /// Overload a node in several ways, and check its memory and a client that behaves
    Overload(overload::Args),
    /// Run whole nodes under seeded faults, and check what their clients saw
    Sim(sim::Args),
    /// Measure live traffic beside uploads and a replay, with an S3 server on loopback
    Tiering(compat::TieringArgs),
}

fn main() -> Result<()> {
    let task = Task::parse();
    process::stop_children_on_signal(server::delete_all_data)?;
    match task {
        Task::Chaos(args) => chaos::run(args),
        Task::Compat(args) => compat::run(args),
        Task::Compare(args) => compare::run(*args),
        Task::Conform(args) => conform::run(args),
        Task::Fuzz(args) => fuzz::run(args),
        Task::Deploy(args) => deploy::run(&args),
        Task::Dist(args) => dist::run(&args),
        Task::Hops => hops::run(),
        Task::Kafka(args) => kafka::run(args),
        Task::Lint => lint::run(),
        Task::Overload(args) => overload::run(args),
        Task::Sim(args) => sim::run(args),
        Task::Tiering(args) => compat::measure_tiering(&args),
    }
}
