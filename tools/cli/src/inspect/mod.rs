//! `millrace inspect`: the files of a stopped node. Only `salvage` changes any.

mod disk;
mod exam;
mod list;
mod node;
mod plan;
mod rescue;
mod salvage;
mod verify;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Subcommand;
use futures::executor::block_on;
use millrace_broker::config::{Config, Given};
use millrace_broker::process;
use millrace_storage::Home;
use serde::Serialize;

use self::disk::PlainDisk;
use self::node::Node;
use crate::remote::{Format, conclude};
use crate::start;

/// The exit status when there is damage. 1 is a failure to look, and 2 a wrong argument.
const DAMAGED: i32 = 3;

#[derive(clap::Args)]
#[command(after_help = "With no command, it reads and verifies everything. \
    The exit status is 0 if all is whole, 3 if there is damage, and 1 if it could not look.")]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The node's data directory [default: that of --config, or ./millrace-data]
    #[arg(long, global = true, value_name = "DIR", env = "MILLRACE_DATA_DIR")]
    data_dir: Option<PathBuf>,
    /// The node's configuration file, for its data directory
    #[arg(long, global = true, value_name = "FILE", env = "MILLRACE_CONFIG")]
    config: Option<PathBuf>,
    /// Only this topic, by its name or its id
    #[arg(long, global = true, allow_hyphen_values = true)]
    topic: Option<String>,
    /// Only this partition of the topic
    #[arg(long, global = true, value_name = "N", requires = "topic")]
    partition: Option<i32>,
    /// How to print the result. Lists are one JSON object to a line
    #[arg(long, global = true, default_value = "text")]
    format: Format,
}

#[derive(Subcommand)]
enum Command {
    /// Print what each shard's checkpoint says of its partitions
    Checkpoint,
    /// Print the journal records that the next start would replay
    Journal {
        /// Also print the frames in them
        #[arg(long)]
        frames: bool,
    },
    /// Verify each segment, and print its offsets and size
    Segments,
    /// Print each frame with its batch, from wherever it is stored, and what is lost
    Frames {
        /// Start with the frame that has this offset
        #[arg(long, value_name = "OFFSET", default_value = "0")]
        from: u64,
    },
    /// Make damaged partitions that have no other replica whole, with every record that still is
    Salvage(salvage::Args),
}

pub fn run(args: &Args) -> Result<()> {
    let mut is_whole = true;
    conclude(block_on(look(args)).map(|outcome| is_whole = outcome))?;
    if !is_whole {
        std::process::exit(DAMAGED);
    }
    Ok(())
}

/// Returns whether all that it read is whole.
async fn look(args: &Args) -> Result<bool> {
    let writes = matches!(&args.command, Some(Command::Salvage(salvage)) if !salvage.dry_run);
    let (root, out) = (data_dir(args)?, Out(args.format));
    let mut node = match Node::open(&root, writes).await? {
        Ok(node) => node,
        Err(fault) => return verify::lost_manifest(&root, &fault, out),
    };
    node.select(args.topic.as_deref(), args.partition)?;
    match &args.command {
        None => verify::run(&node, out).await,
        Some(Command::Checkpoint) => list::checkpoints(&node, out).await,
        Some(Command::Journal { frames }) => list::journals(&node, *frames, out).await,
        Some(Command::Segments) => list::segments(&node, out).await,
        Some(Command::Frames { from }) => list::frames(&node, *from, out).await,
        Some(Command::Salvage(salvage)) => salvage::run(&node, salvage, out).await,
    }
}

fn data_dir(args: &Args) -> Result<PathBuf> {
    if let Some(dir) = &args.data_dir {
        return Ok(std::path::absolute(dir)?);
    }
    let mut given = Given::default();
    if let Some(path) = &args.config {
        let failed = || format!("cannot read the configuration file {path:?}");
        given.set_file(path, &start::read_file(path).with_context(failed)?)?;
    }
    let config = Config::new(&given, process::machine())?;
    Ok(std::path::absolute(config.data_dir)?)
}

#[derive(Clone, Copy)]
struct Out(Format);

impl Out {
    /// A whole result.
    fn document(self, document: &(impl Serialize + Display)) -> Result<()> {
        let text = match self.0 {
            Format::Text => document.to_string(),
            Format::Json => serde_json::to_string_pretty(document)?,
        };
        say(&format!("{}\n", text.trim_end()))
    }
}

/// A reader that has left changes neither what is done nor the exit status.
fn say(text: &str) -> Result<()> {
    conclude(write!(io::stdout(), "{text}").map_err(Into::into))
}

/// "1 record", "2 records".
fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Fails if the directory holds something else than a node's data.
pub async fn check_home(dir: &Path) -> Result<()> {
    Home::find(&PlainDisk { may_write: false }, dir).await?;
    Ok(())
}
