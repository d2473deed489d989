//! `cargo xtask hops`: records the simulator's count of the messages between shards.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::{process, workspace};

const BUILD_TIMEOUT: Duration = Duration::from_secs(60 * 60);
const RUN_TIMEOUT: Duration = Duration::from_secs(5 * 60);

pub fn run() -> Result<()> {
    // The counts are the same in any build, so it shares the tests' dependencies.
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(workspace::root());
    cargo.args(["build", "--workspace", "--bin", "millrace-sim"]);
    process::run(&mut cargo, BUILD_TIMEOUT)?;
    let mut sim = Command::new(workspace::target_dir().join("debug/millrace-sim"));
    let table = String::from_utf8(process::output(sim.arg("--hops"), RUN_TIMEOUT)?)?;
    let page = format!(
        "# Messages between shards\n\n\
         `cargo xtask hops` counted these on one node of the production code, in the simulator. \
         Replies count as messages.\n\n{table}"
    );
    let path = workspace::root().join("benches/results/hops.md");
    fs::write(&path, &page).with_context(|| format!("cannot write {path:?}"))?;
    print!("{page}");
    Ok(())
}
