//! `millrace bench`: runs one workload against any Kafka broker, and prints what it measured.

mod text;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Result, ensure};
use millrace_bench::{Endpoint, Overrides, Preset, Turn};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use self::text::{ms, text};
use crate::remote::{Remote, conclude, note};

#[derive(clap::Args)]
pub struct Args {
    /// The load to make, on a topic of its own that is deleted afterwards
    workload: Preset,
    /// How long to run the load before measuring it; a JVM needs 60s or more
    #[arg(long, value_name = "TIME", default_value = "1s")]
    #[arg(value_parser = humantime::parse_duration)]
    warm_up: Duration,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(args: &Args) -> Result<()> {
    let workload = args.overrides.apply(args.workload.workload())?;
    let endpoint = Endpoint {
        brokers: args.remote.brokers.clone(),
        timeout: args.remote.timeout,
        interrupt: interrupt_on_signal()?,
    };
    let progress = |turn: &Turn| {
        if let Some(rate) = turn.offered_rate.filter(|_| workload.sweep) {
            note(&format!("{rate} records/s: p99 {} ms", ms(turn.p99_us())));
        }
    };
    let report = match millrace_bench::run(&endpoint, &workload, args.warm_up, progress) {
        Ok(report) => report,
        Err(error) => return conclude(Err(error.into())),
    };
    conclude(args.remote.print(&report, || text(&report)))?;
    ensure!(
        !report.faults.any(),
        "the record check failed: {}",
        report.faults
    );
    Ok(())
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
