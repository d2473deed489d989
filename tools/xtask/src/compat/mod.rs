//! `cargo xtask compat`: real Kafka clients against a real broker process.
//!
//! Each suite gets a new, empty broker or three, which must outlive the suite and then stop cleanly. The
//! same suites pass on Apache Kafka, so what they expect is what Kafka does. The exceptions are
//! `cluster`, `security`, `registry`, `console` and the examples, which start Millrace nodes of their own.

mod cluster;
mod examples;
mod kgo;
mod log_file;
mod registry;
mod runner;
mod security;
mod stored;
mod streams;
pub mod suites;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};

use crate::kafka::{Kafka, LIGHT_JVM};
use crate::millrace::Millrace;
use crate::server::{Options, Server};
pub use examples::{TieringArgs, measure_tiering};
use suites::Suite;

#[derive(clap::Args)]
pub struct Args {
    /// The suites to run [default: all but debezium, s3-sink, flink, spark and tiering]
    suites: Vec<Suite>,
    /// Run every suite and example
    #[arg(long, conflicts_with = "suites")]
    all: bool,
    /// The broker under test
    #[arg(long, default_value = "millrace")]
    against: Against,
    /// A millrace binary to test, in place of a debug build of this tree
    #[arg(long, value_name = "FILE", conflicts_with = "against")]
    binary: Option<PathBuf>,
    /// The text that the log-file suite pipes through the broker
    #[arg(long, value_name = "FILE", default_value = "/var/log/dpkg.log")]
    log_file: PathBuf,
    /// The records in franz-go's longest tests; its own default is 500000
    #[arg(long, value_name = "N", default_value_t = 50_000, value_parser = value_parser!(u32).range(1000..))]
    kgo_records: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Against {
    Millrace,
    Kafka,
}

enum Broker {
    Millrace(Millrace),
    Kafka(Kafka),
}

impl Broker {
    fn start(&self, suite: Suite) -> Result<Vec<Server>> {
        let mut options = Options::named(&format!("compat-{suite}-broker"));
        for (key, value) in suite.settings() {
            options = options.set(key, value);
        }
        match (self, suite.node_count()) {
            // Two shards on any machine, so that requests cross between them.
            (Self::Millrace(millrace), 1) => Ok(vec![millrace.start(&options, Some(2))?]),
            (Self::Kafka(kafka), 1) => Ok(vec![kafka.start(&options, LIGHT_JVM)?]),
            (Self::Millrace(millrace), count) => millrace.start_cluster(&options, count),
            (Self::Kafka(kafka), count) => kafka.start_cluster(&options, LIGHT_JVM, count),
        }
    }

    fn stop(&self, mut servers: Vec<Server>) -> Result<()> {
        servers.iter_mut().try_for_each(Server::check_running)?;
        if let Self::Millrace(_) = self {
            for server in &mut servers {
                let status = server.stop()?;
                let log = server.log().display();
                ensure!(status.success(), "SIGTERM gave {status}; see {log}");
            }
        }
        Ok(())
    }
}

/// Counts of test cases.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Tally {
    passed: usize,
    failed: usize,
}

impl Tally {
    /// Counts one check of xtask's own.
    fn check(&mut self, what: &str, result: Result<()>) {
        match result {
            Ok(()) => self.passed += 1,
            Err(error) => self.fail(what, &error),
        }
    }

    fn fail(&mut self, what: &str, error: &anyhow::Error) {
        println!("FAILED: {what}: {error:#}");
        self.failed += 1;
    }
}

pub fn run(args: Args) -> Result<()> {
    let broker = match (args.against, &args.binary) {
        (Against::Kafka, _) => Broker::Kafka(Kafka::install()?),
        (Against::Millrace, Some(binary)) => Broker::Millrace(Millrace::at(binary)?),
        (Against::Millrace, None) => Broker::Millrace(Millrace::build(false)?),
    };
    let mut suites = args.suites.clone();
    if suites.is_empty() {
        let applies =
            |suite: &&Suite| !suite.needs_millrace() || matches!(broker, Broker::Millrace(_));
        suites.extend(Suite::value_variants().iter().filter(applies));
        suites.retain(|suite| args.all || !suite.is_extra());
    }

    let mut total = Tally::default();
    for suite in suites {
        let started = Instant::now();
        let mut tally = Tally::default();
        if let Err(error) = run_suite(suite, &broker, &args, &mut tally) {
            tally.fail(&suite.to_string(), &error);
        }
        let (Tally { passed, failed }, seconds) = (tally, started.elapsed().as_secs());
        let verdict = if failed == 0 { "ok" } else { "FAILED" };
        let count = passed + failed;
        println!("{suite}: {verdict}, {passed} of {count} cases in {seconds} s");
        total.passed += passed;
        total.failed += failed;
    }
    println!("{} passed, {} failed", total.passed, total.failed);
    if total.failed > 0 {
        std::process::exit(1);
    }
    Ok(())
}

fn run_suite(suite: Suite, broker: &Broker, args: &Args, tally: &mut Tally) -> Result<()> {
    ensure!(
        !suite.needs_millrace() || matches!(broker, Broker::Millrace(_)),
        "it runs only against Millrace"
    );
    let runner = match (suite, suite.prepare(args)?, broker) {
        (_, Some(runner), Broker::Millrace(millrace))
            if suite.is_example() || matches!(suite, Suite::Cluster | Suite::Console) =>
        {
            *tally = cluster::run(&suite.to_string(), runner, millrace)?;
            return Ok(());
        }
        (Suite::Security, _, Broker::Millrace(millrace)) => {
            return broker.stop(security::run(millrace, tally)?);
        }
        (Suite::Registry, _, Broker::Millrace(millrace)) => {
            return broker.stop(registry::run(millrace, tally)?);
        }
        (_, runner, _) => runner,
    };
    let mut servers = broker.start(suite)?;
    match runner {
        Some(runner) => {
            let addresses = Vec::from_iter(servers.iter().map(|s| s.address().to_string()));
            *tally = runner.run(&suite.to_string(), &addresses.join(","))?;
        }
        None if suite == Suite::Streams => streams::run(&mut servers, tally)?,
        None => tally.check(
            "the main job",
            log_file::check(&mut servers[0], &args.log_file),
        ),
    }
    if let Some(result) = suite.check_stored(servers[0].address()) {
        tally.check("stored batches", result);
    }
    broker.stop(servers)
}
