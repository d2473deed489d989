//! The examples in `tests/python/examples`: real systems on three nodes, which each example starts
//! and kills itself. They fetch their own jars and programs, into the directory that xtask uses.

use std::process::Command;

use anyhow::Result;

use super::runner::{Marks, Runner};
use super::suites::{self, Suite};
use crate::workspace::{self, INSTALL_TIMEOUT};

pub fn runner(example: Suite) -> Result<Runner> {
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
