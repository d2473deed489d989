//! `millrace bench disk`: what a directory's disk allows any broker that flushes.

use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use millrace_bench::limits::{self, Bandwidth, Disk, Writes};
use serde::Serialize;

use super::text::ms;
use crate::remote::{Format, table};

const TIMES: RangeInclusive<Duration> = Duration::from_millis(10)..=Duration::from_secs(600);
const SIZES: RangeInclusive<u64> = 8 << 20..=1 << 40;
/// That of the light workload, at which the disk rests between writes.
const PACED_RATE: u32 = 500;

#[derive(clap::Args)]
pub struct Args {
    /// A directory on the disk, such as a broker's data directory; what it holds is not touched
    dir: PathBuf,
    /// The longest that each of the six measurements takes; 10ms to 10m
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = parse_time)]
    duration: Duration,
    /// The most to write and read back for the bandwidth; 8MiB to 1TiB
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = parse_bytes)]
    bytes: u64,
    /// How to print the result
    #[arg(long, default_value = "text")]
    format: Format,
}

fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(text).ok();
    (time.filter(|time| TIMES.contains(time))).ok_or("give a time from 10ms to 10m")
}

fn parse_bytes(text: &str) -> Result<u64, &'static str> {
    let bytes = parse_size::parse_size(text).ok();
    (bytes.filter(|bytes| SIZES.contains(bytes))).ok_or("give a size from 8MiB to 1TiB")
}

#[derive(Serialize)]
struct Limits {
    dir: String,
    overwrite: Writes,
    paced_overwrite: Writes,
    crowded_overwrite: Writes,
    extend: Writes,
    sequential: Bandwidth,
}

pub fn run(args: &Args) -> Result<()> {
    let limits = measure(args).map_err(|error| match error {
        limits::Error::Full { .. } => anyhow::anyhow!("{error}; free some space, or lower --bytes"),
        error => error.into(),
    })?;
    let output = match args.format {
        Format::Text => text(&limits),
        Format::Json => serde_json::to_string_pretty(&limits)?,
    };
    Ok(writeln!(io::stdout(), "{output}")?)
}

fn measure(args: &Args) -> limits::Result<Limits> {
    let disk = Disk::open(&args.dir)?;
    disk.check_room(args.bytes)?;
    // The large writes come last, as a disk can be slow for a while after them.
    Ok(Limits {
        dir: args.dir.to_string_lossy().into(),
        overwrite: disk.overwrites(args.duration, None)?,
        paced_overwrite: disk.overwrites(args.duration, Some(PACED_RATE))?,
        crowded_overwrite: disk.crowded_overwrites(args.duration)?,
        extend: disk.extensions(args.duration)?,
        sequential: disk.bandwidth(args.bytes, args.duration)?,
    })
}

fn text(limits: &Limits) -> String {
    let rows = [
        ("overwrite, back to back", limits.overwrite),
        ("overwrite, paced", limits.paced_overwrite),
        ("overwrite, all cores busy", limits.crowded_overwrite),
        ("extend the file", limits.extend),
    ];
    let rows = rows.map(|(name, writes)| {
        let latency = writes.latency;
        let times = [
            latency.p50_us,
            latency.p99_us,
            latency.p999_us,
            latency.max_us,
        ];
        let counts = [
            format!("{:.0}", writes.per_second),
            writes.count.to_string(),
        ];
        [&[name.into()][..], &times.map(ms), &counts].concat()
    });
    let header = [
        "ms for a durable 4 KiB write",
        "p50",
        "p99",
        "p99.9",
        "max",
        "writes/s",
        "writes",
    ];
    let sequential = limits.sequential;
    format!(
        "The disk of {:?}, with O_DIRECT\n\n{}\n\n\
         Sequential write  {:.0} MiB/s, durable, over {} MiB\n\
         Sequential read   {:.0} MiB/s over {} MiB",
        limits.dir,
        table(&header, rows),
        sequential.write_mib_per_second,
        sequential.written_bytes >> 20,
        sequential.read_mib_per_second,
        sequential.read_bytes >> 20
    )
}
