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
use millrace_bench::{Endpoint, Overrides, Source, SourceParser};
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
    /// A built-in workload or a FILE.toml, to run on a topic of its own that is deleted afterwards
    #[arg(required = true, value_parser = SourceParser)]
    workload: Option<Source>,
    /// How long to run the load before measuring it; a JVM needs 60s or more [default: the workload's]
    #[arg(long, value_name = "TIME")]
    #[arg(value_parser = humantime::parse_duration)]
    warm_up: Option<Duration>,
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
    let mut workload = source.workload()?;
    workload.warm_up = args.warm_up.unwrap_or(workload.warm_up);
    let workload = args.overrides.apply(workload)?;
    let endpoint = Endpoint {
        brokers: args.remote.brokers.clone(),
        security: args.remote.credentials.load()?,
        timeout: args.remote.timeout,
        interrupt: interrupt_on_signal()?,
    };
    let output = Output::open(&args.output, &workload)?;
    let report = millrace_bench::run(&endpoint, &workload, output.watch());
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
