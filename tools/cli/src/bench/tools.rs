//! The subcommands of `millrace bench`, which need no broker.

use anyhow::Result;

use super::{disk, report};
use crate::remote::conclude;

#[derive(clap::Subcommand)]
pub enum Tool {
    /// Make one self-contained HTML page from the JSON of one or more runs
    Report(report::Args),
    /// Measure the limits of a directory's disk
    Disk(disk::Args),
}

impl Tool {
    pub fn run(&self) -> Result<()> {
        conclude(match self {
            Self::Report(args) => report::run(args),
            Self::Disk(args) => disk::run(args),
        })
    }
}
