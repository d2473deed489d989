//! Asking before something is deleted.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use anyhow::{Context, Result, ensure};

use crate::terminal;

/// The longest line that a terminal gives.
const MAX_ANSWER_BYTES: u64 = 4096;

#[derive(clap::Args)]
pub struct Confirm {
    /// Do not ask; needed where there is no terminal to ask on
    #[arg(long, short)]
    yes: bool,
}

impl Confirm {
    /// `action` completes "this would".
    pub fn ask(&self, action: &str) -> Result<()> {
        self.ask_showing("", action)
    }

    /// Shows `details` before the question.
    pub fn ask_showing(&self, details: &str, action: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        ensure!(
            io::stdin().is_terminal() && io::stderr().is_terminal(),
            "this would {action}, and there is no terminal to ask on; add --yes to go ahead"
        );
        let gap = if details.is_empty() { "" } else { "\n\n" };
        let question = format!("{details}{gap}This will {action}. Go ahead? [y/N] ");
        let mut answer = Vec::new();
        let mut input = io::stdin().lock().take(MAX_ANSWER_BYTES);
        io::stderr()
            .write_all(terminal::lines(&question).as_bytes())
            .and_then(|()| input.read_until(b'\n', &mut answer))
            .context("cannot ask on the terminal; add --yes to go ahead")?;
        if !answer.ends_with(b"\n") {
            _ = writeln!(io::stderr());
        }
        let answer = answer.trim_ascii().to_ascii_lowercase();
        ensure!(
            answer == b"y" || answer == b"yes",
            "not confirmed, so nothing has changed"
        );
        Ok(())
    }
}
