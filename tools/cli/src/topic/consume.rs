//! `topic consume`: a topic's records to standard output, with no group and no committed offsets.
//!
//! Each partition comes in order. Text output is the records' bytes as they are.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use millrace_client::{Client, Edge, Fetched};
use millrace_proto::Offset;
use millrace_proto::batch::{Record, split};
use serde_json::{Map, Value};

use super::{Separator, check_partition, parse_name};
use crate::remote::{Format, Remote};

const POLL_WAIT: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = parse_name)]
    topic: String,
    /// Where to begin in each partition: start, end (which implies --follow) or an offset
    #[arg(long, default_value = "start", value_parser = parse_from)]
    from: Begin,
    /// Wait for new records, rather than stop at the present end
    #[arg(long)]
    follow: bool,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Read only this partition
    #[arg(long, value_name = "N")]
    partition: Option<i32>,
    /// Leave out aborted records, and go no further than the first open transaction
    #[arg(long)]
    read_committed: bool,
    /// In text, what follows each record; it takes the escapes \n, \r, \t, \0 and \\
    #[arg(long, value_name = "TEXT", default_value = r"\n")]
    delimiter: Separator,
    /// In text, put nothing after each record
    #[arg(long, conflicts_with = "delimiter")]
    no_delimiter: bool,
    /// In text, print each record's key and TEXT before its value
    #[arg(long, value_name = "TEXT")]
    key_separator: Option<Separator>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Begin {
    Start,
    End,
    At(Offset),
}

fn parse_from(text: &str) -> Result<Begin, &'static str> {
    match (text, text.parse()) {
        ("start", _) => Ok(Begin::Start),
        ("end", _) => Ok(Begin::End),
        (_, Ok(offset @ 0..)) => Ok(Begin::At(Offset(offset))),
        _ => Err("give start, end or an offset"),
    }
}

pub fn run(remote: &Remote, args: &Args) -> Result<()> {
    let mut client = remote.connect()?;
    if args.read_committed {
        client.read_committed();
    }
    check_partition(&client.topic(&args.topic)?, args.partition)?;
    let mut ends = client.offsets(&args.topic, Edge::End)?;
    let mut positions = first_positions(&mut client, args, &ends)?;
    if args.follow || args.from == Begin::End {
        ends.values_mut().for_each(|end| *end = Offset(i64::MAX));
    }
    let mut printer = Printer {
        out: BufWriter::with_capacity(1 << 16, io::stdout().lock()),
        args,
        format: remote.format,
        left: args.count.unwrap_or(u64::MAX),
    };
    loop {
        positions.retain(|partition, position| *position < ends[partition]);
        if positions.is_empty() || printer.left == 0 {
            return Ok(());
        }
        for fetched in client.fetch(&args.topic, &positions, POLL_WAIT)? {
            let partition = fetched.partition;
            if let Some(position) = positions.get_mut(&partition) {
                printer.print_set(fetched, position, ends[&partition])?;
            }
        }
        printer.out.flush()?;
    }
}

fn first_positions(
    client: &mut Client,
    args: &Args,
    ends: &BTreeMap<i32, Offset>,
) -> Result<BTreeMap<i32, Offset>> {
    let mut positions = client.offsets(&args.topic, Edge::Start)?;
    positions.retain(|index, _| {
        ends.contains_key(index) && args.partition.is_none_or(|wanted| wanted == *index)
    });
    for (partition, position) in &mut positions {
        let (start, end) = (*position, ends[partition]);
        match args.from {
            Begin::Start => {}
            Begin::End => *position = end,
            Begin::At(offset) => {
                ensure!(
                    (start..=end).contains(&offset),
                    "partition {partition} starts at {start} and ends at {end}, so it has no \
                     offset {offset}; change --from, or choose another with --partition"
                );
                *position = offset;
            }
        }
    }
    Ok(positions)
}

struct Printer<'a> {
    out: BufWriter<StdoutLock<'static>>,
    args: &'a Args,
    format: Format,
    /// How many more records are wanted.
    left: u64,
}

impl Printer<'_> {
    /// Prints the records from `position` to `end`, and moves `position` past the whole batches.
    fn print_set(
        &mut self,
        mut fetched: Fetched,
        position: &mut Offset,
        end: Offset,
    ) -> Result<()> {
        let partition = fetched.partition;
        for batch in split(fetched.record_set) {
            let first = *position;
            let damaged = || format!("partition {partition} cannot be read at offset {first}");
            let batch = batch.with_context(damaged)?;
            ensure!(
                batch.crc_matches(),
                "{}: the batch's CRC is wrong",
                damaged()
            );
            *position = first.max(batch.base_offset() + batch.offset_count());
            if fetched.aborted.hides(&batch) {
                continue;
            }
            for record in batch.records().with_context(damaged)? {
                let record = record.with_context(damaged)?;
                let offset = batch.base_offset() + i64::from(record.offset_delta);
                if self.left == 0 || offset >= end {
                    return Ok(());
                }
                if offset >= first {
                    self.left -= 1;
                    match self.format {
                        Format::Text => self.print_text(&record)?,
                        Format::Json => writeln!(self.out, "{}", json(partition, offset, &record))?,
                    }
                }
            }
        }
        Ok(())
    }

    fn print_text(&mut self, record: &Record) -> io::Result<()> {
        if let Some(Separator(separator)) = &self.args.key_separator {
            self.out
                .write_all(record.key.as_deref().unwrap_or_default())?;
            self.out.write_all(separator)?;
        }
        self.out
            .write_all(record.value.as_deref().unwrap_or_default())?;
        if !self.args.no_delimiter {
            self.out.write_all(&self.args.delimiter.0)?;
        }
        Ok(())
    }
}

fn json(partition: i32, offset: Offset, record: &Record) -> Value {
    let headers = record
        .headers
        .iter()
        .map(|(key, value)| pair(Some(key), value.as_ref()));
    let mut object = pair(record.key.as_ref(), record.value.as_ref());
    object.insert("partition".to_owned(), partition.into());
    object.insert("offset".to_owned(), offset.0.into());
    object.insert("timestamp_ms".to_owned(), record.timestamp.0.into());
    object.insert("headers".to_owned(), headers.collect());
    object.into()
}

/// Bytes that are not UTF-8 go under another name, so that no reader takes base64 for the text.
fn pair(key: Option<&Bytes>, value: Option<&Bytes>) -> Map<String, Value> {
    let field = |(name, bytes): (&str, Option<&Bytes>)| match bytes {
        None => (name.to_owned(), Value::Null),
        Some(bytes) => match str::from_utf8(bytes) {
            Ok(text) => (name.to_owned(), text.into()),
            Err(_) => (
                format!("{name}_base64"),
                BASE64_STANDARD.encode(bytes).into(),
            ),
        },
    };
    [("key", key), ("value", value)]
        .into_iter()
        .map(field)
        .collect()
}
