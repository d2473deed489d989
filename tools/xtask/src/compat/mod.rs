//! `cargo xtask compat`: real Kafka clients against a real broker process.
//!
//! Each suite gets a new, empty broker, which must outlive the suite and then stop cleanly. The
//! same suites pass on Apache Kafka, so what they expect is what Kafka does. The exception is
//! `cluster`, which starts Millrace nodes of its own.

mod cluster;
mod log_file;
mod runner;
mod stored;
pub mod suites;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;

use crate::kafka::{Kafka, LIGHT_JVM};
use crate::millrace::Millrace;
use crate::server::{Options, Server};
use suites::Suite;

#[derive(clap::Args)]
pub struct Args {
    /// The suites to run [default: all]
    suites: Vec<Suite>,
    /// The broker under test
    #[arg(long, default_value = "millrace")]
    against: Against,
    /// A millrace binary to test, in place of a debug build of this tree
    #[arg(long, value_name = "FILE", conflicts_with = "against")]
    binary: Option<PathBuf>,
    /// The text that the log-file suite pipes through the broker
    #[arg(long, value_name = "FILE", default_value = "/var/log/dpkg.log")]
    log_file: PathBuf,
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
    fn start(&self, suite: Suite) -> Result<Server> {
        // The default delay adds three seconds to each new group; the main job keeps it.
        let mut options = Options::named(&format!("compat-{suite}-broker"));
        if suite != Suite::LogFile {
            options = options.set("group.initial.rebalance.delay.ms", "0");
        }
        match self {
            // Two shards on any machine, so that requests cross between them.
            Self::Millrace(millrace) => millrace.start(&options, Some(2)),
            Self::Kafka(kafka) => kafka.start(&options, LIGHT_JVM),
        }
    }

    fn stop(&self, mut server: Server) -> Result<()> {
        server.check_running()?;
        if let Self::Millrace(_) = self {
            let status = server.stop()?;
            let log = server.log().display();
            ensure!(status.success(), "SIGTERM gave {status}; see {log}");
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
            |suite: &&_| **suite != Suite::Cluster || matches!(broker, Broker::Millrace(_));
        suites.extend(Suite::value_variants().iter().filter(applies));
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
    let runner = match (suite, suite.prepare()?) {
        (Suite::Cluster, Some(runner)) => {
            let Broker::Millrace(millrace) = broker else {
                bail!("it runs only against Millrace");
            };
            *tally = cluster::run(runner, millrace)?;
            return Ok(());
        }
        (_, runner) => runner,
    };
    let mut server = broker.start(suite)?;
    match runner {
        Some(runner) => {
            *tally = runner.run(&suite.to_string(), &server.address().to_string())?;
            tally.check("stored batches", stored::check(server.address()));
        }
        None => tally.check("the main job", log_file::check(&mut server, &args.log_file)),
    }
    broker.stop(server)
}
