//! `millrace bench`: runs one workload against any Kafka broker, and prints what it measured.

mod destination;
mod disk;
mod output;
mod progress;
mod report;
mod text;
mod tools;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use millrace_bench::{Endpoint, Overrides, Preset};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use self::output::Output;
use crate::remote::Remote;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(disable_help_subcommand = true)]
// The subcommands talk to no broker, so they do not inherit its flags.
#[command(mut_args(|arg| arg.global(false)))]
pub struct Args {
    #[command(subcommand)]
    tool: Option<tools::Tool>,
    /// The load to make, on a topic of its own that is deleted afterwards
    #[arg(required = true)]
    workload: Option<Preset>,
    /// How long to run the load before measuring it; a JVM needs 60s or more
    #[arg(long, value_name = "TIME", default_value = "1s")]
    #[arg(value_parser = humantime::parse_duration)]
    warm_up: Duration,
    #[command(flatten)]
    overrides: Box<Overrides>,
    #[command(flatten)]
    output: output::Args,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(args: &Args) -> Result<()> {
    if let Some(tool) = &args.tool {
        return tool.run();
    }
    let source = args.workload.as_ref().expect("clap requires it");
    let workload = args.overrides.apply(source.workload())?;
    let endpoint = Endpoint {
        brokers: args.remote.brokers.clone(),
        timeout: args.remote.timeout,
        interrupt: interrupt_on_signal()?,
    };
    let output = Output::open(&args.output, &workload)?;
    let report = millrace_bench::run(&endpoint, &workload, args.warm_up, output.watch());
    output.finish(report, &args.remote)
}

/// The first signal ends the run and deletes its topic. The second exits at once.
fn interrupt_on_signal() -> Result<Arc<AtomicBool>> {
    let interrupt = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_shutdown(signal, 1, Arc::clone(&interrupt))?;
        flag::register(signal, Arc::clone(&interrupt))?;
    }
    Ok(interrupt)
}
