//! `cluster log-level`: how much one node logs.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::http::{Admin, Call};
use crate::remote::Remote;

const PATH: &str = "/v1/log-level";

#[derive(clap::Args)]
pub struct Args {
    /// The new level, which lasts until the node stops
    #[arg(value_parser = ["error", "warn", "info", "debug", "trace"], ignore_case = true)]
    level: Option<String>,
}

pub fn run(remote: &Remote, admin: &Admin, args: &Args) -> Result<()> {
    let answer: Value = match &args.level {
        Some(level) => {
            let body = json!({ "level": level.to_lowercase() });
            admin.ask(Call::Put(PATH, &body.to_string()))?
        }
        None => admin.ask(Call::Get(PATH))?,
    };
    let level = answer["level"].as_str().with_context(|| admin.strange())?;
    remote.print(&answer, || {
        format!("The node at {} logs at level {level}", admin.address)
    })
}
