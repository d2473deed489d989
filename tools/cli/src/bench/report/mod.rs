//! `millrace bench report`: one HTML page from runs' JSON. It needs no network and has no scripts.

mod page;
mod plots;
mod runs;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::destination::Destination;

/// Each gets a pair of colour and mark that no other has.
const MAX_RUNS: usize = 32;

#[derive(clap::Args)]
pub struct Args {
    /// Files from `millrace bench --json FILE`; up to 32
    #[arg(required = true, value_name = "RUN.json")]
    runs: Vec<PathBuf>,
    /// Where to write the page; standard output by default
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let count = args.runs.len();
    ensure!(
        count <= MAX_RUNS,
        "a report takes up to {MAX_RUNS} runs, not {count}"
    );
    let html = page::page(&runs::read_all(&args.runs)?).into_string();
    let Some(path) = &args.output else {
        ensure!(
            !io::stdout().is_terminal(),
            "the page is HTML: name a file for it, as in `-o report.html`"
        );
        return Ok(io::stdout().write_all(html.as_bytes())?);
    };
    let mut file = Destination::open(path)?;
    if let Some(run) = args.runs.iter().find(|run| file.is_at(run)) {
        bail!("the page would overwrite the run {run:?}; give -o another file");
    }
    file.write(html.as_bytes())
}
