//! The examples in `tests/python/examples`: real systems on three nodes, which each example starts
//! and kills itself. They fetch their own jars and programs, into the directory that xtask uses.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use super::runner::{Marks, Runner};
use super::suites;
use crate::millrace::Millrace;
use crate::workspace::{self, INSTALL_TIMEOUT};

pub fn runner(example: &str) -> Result<Runner> {
    let module = format!("examples.{example}").replace('-', "_");
    let mut command = Command::new(suites::install_python()?.join("python"));
    command.current_dir(suites::sources("python"));
    command.args(["-m", &module]);
    command.env("INSTALL_DIR", workspace::scratch_dir("examples")?);
    // That would take the checks out.
    command.env_remove("PYTHONOPTIMIZE");
    suites::offer_kafka(&mut command)?;
    Ok(Runner {
        command,
        marks: Marks {
            passed: "ok:",
            failed: &["FAILED:"],
        },
        brokers_variable: "BROKERS",
        // Its first run includes the downloads.
        timeout: INSTALL_TIMEOUT,
        narrates: true,
    })
}

#[derive(clap::Args)]
pub struct TieringArgs {
    /// A millrace binary to measure, in place of a release build of this tree
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

/// The benchmark of tiered storage, which needs the examples' S3 server.
pub fn measure_tiering(args: &TieringArgs) -> Result<()> {
    const NAME: &str = "tiering-speed";
    let millrace = match &args.binary {
        Some(binary) => Millrace::at(binary)?,
        None => Millrace::build(true)?,
    };
    let tally = super::cluster::run(NAME, runner(NAME)?, &millrace)?;
    ensure!(tally.failed == 0, "the benchmark did not finish");
    Ok(())
}
