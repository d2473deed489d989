//! `topic consume`: a topic's records to standard output, with no group and no committed offsets.
//!
//! Each partition comes in order.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::resume_unwind;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use millrace_client::{Client, Fetched};
use millrace_proto::Offset;
use millrace_proto::batch::split;
use millrace_schemas::limits::STACK_BYTES;

use super::decode::Decoding;
use super::printer::{Layout, Printer};
use super::{Partitions, find, parse_name};
use crate::position::{FORMS, Position};
use crate::remote::Remote;

const POLL_WAIT: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = FORMS)]
pub struct Args {
    #[arg(value_parser = parse_name)]
    topic: String,
    /// Where to begin in each partition; `end` implies --follow
    #[arg(
        long,
        value_name = "POSITION",
        default_value = "start",
        allow_hyphen_values = true
    )]
    from: Position,
    /// Stop before this in each partition [default: the present end]
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true)]
    until: Option<Position>,
    /// Wait for new records, rather than stop at the present end
    #[arg(long, short, conflicts_with = "until")]
    follow: bool,
    /// Stop after this many records
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    partitions: Partitions,
    /// Leave out aborted records, and go no further than the first open transaction
    #[arg(long)]
    read_committed: bool,
    #[command(flatten)]
    layout: Layout,
    #[command(flatten)]
    decoding: Decoding,
}

/// It runs on a thread that has the stack which schemas need.
pub fn run(remote: &Remote, args: &Args) -> Result<()> {
    thread::scope(|scope| {
        let reader = thread::Builder::new().stack_size(STACK_BYTES);
        let reader = reader.spawn_scoped(scope, || consume(remote, args))?;
        reader.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}

fn consume(remote: &Remote, args: &Args) -> Result<()> {
    let security = remote.credentials.load()?;
    let mut client = remote.connect_with(&security)?;
    let decoder = args.decoding.decoder(remote, security)?;
    if args.read_committed {
        client.read_committed();
    }
    let mut unread = wanted(&mut client, args)?;
    let mut reader = Reader {
        printer: Printer::new(&args.layout, remote.format, decoder),
        left: args.count.unwrap_or(u64::MAX),
    };
    loop {
        unread.retain(|_, range| !range.is_empty());
        if unread.is_empty() || reader.left == 0 {
            return Ok(());
        }
        let positions = unread.iter().map(|(&index, range)| (index, range.start));
        for fetched in client.fetch(&args.topic, &positions.collect(), POLL_WAIT)? {
            if let Some(range) = unread.get_mut(&fetched.partition) {
                reader.print_set(fetched, range)?;
            }
        }
        reader.printer.flush()?;
    }
}

fn wanted(client: &mut Client, args: &Args) -> Result<BTreeMap<i32, Range<Offset>>> {
    let partitions = args.partitions.of(&find(client, &args.topic)?)?;
    let firsts = args.from.find(client, &args.topic, &partitions, "--from")?;
    let lasts = match args.until {
        // A partition that is shorter is read to its end.
        None | Some(Position::At(_)) => BTreeMap::new(),
        Some(until) => until.find(client, &args.topic, &partitions, "--until")?,
    };
    let range = |index| {
        let first = firsts[&index];
        let end = match args.until {
            Some(Position::At(offset)) => offset.min(first.end),
            Some(_) => lasts[&index].at,
            None if args.follow || args.from == Position::End => Offset(i64::MAX),
            None => first.end,
        };
        (index, first.at..end)
    };
    Ok(partitions.into_iter().map(range).collect())
}

struct Reader<'a> {
    printer: Printer<'a>,
    /// How many more records are wanted.
    left: u64,
}

impl Reader<'_> {
    /// Prints the records in `unread`, and moves its start past the whole batches.
    fn print_set(&mut self, mut fetched: Fetched, unread: &mut Range<Offset>) -> Result<()> {
        let partition = fetched.partition;
        for batch in split(fetched.record_set) {
            let first = unread.start;
            let damaged = || format!("partition {partition} cannot be read at offset {first}");
            let batch = batch.with_context(damaged)?;
            ensure!(
                batch.crc_matches(),
                "{}: the batch's CRC is wrong",
                damaged()
            );
            unread.start = first.max(batch.base_offset() + batch.offset_count());
            if fetched.aborted.hides(&batch) {
                continue;
            }
            for record in batch.records().with_context(damaged)? {
                let record = record.with_context(damaged)?;
                let offset = batch.base_offset() + i64::from(record.offset_delta);
                if self.left == 0 || offset >= unread.end {
                    return Ok(());
                }
                if offset >= first {
                    self.left -= 1;
                    self.printer.print(partition, offset, &record)?;
                }
            }
        }
        Ok(())
    }
}
