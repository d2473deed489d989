//! A workload as a TOML file: what each key means, and its default.

#[cfg(test)]
mod tests;
mod values;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use self::values::{Mistake, Values};
use crate::clock::as_us;
use crate::validate::{NOT_IN_TRANSACTIONS, invalid, require};
use crate::{
    Acks, Codec, Consume, Error, Keys, Length, Pace, Result, Side, Spread, Sweep, Transactions,
    Workload,
};

const MAX_FILE_BYTES: u64 = 64 << 10;
const KEYS: &[&str] = &[
    "name",
    "partitions",
    "replicas",
    "topic",
    "producers",
    "groups",
    "consumers",
    "consume",
    "record-size",
    "compressibility",
    "spread",
    "keys",
    "key-distribution",
    "zipf-exponent",
    "batch-size",
    "linger",
    "in-flight",
    "codec",
    "acks",
    "idempotent",
    "follow",
    "transaction-records",
    "abort-every",
    "rate",
    "sweep",
    "p99-limit",
    "duration",
    "bytes",
    "warm-up",
    "beside",
    "trickle-partitions",
    "backlog-size",
];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Distribution {
    Uniform,
    Zipf,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum SideName {
    Ageing,
    Trickle,
    Backlog,
}

pub fn read(path: &Path) -> Result<Workload> {
    let failure = |Mistake { line, problem }| {
        let mut place = path
            .display()
            .to_string()
            .replace(char::is_control, "\u{fffd}");
        place.extend(line.map(|line| format!(":{line}")));
        Error::File { place, problem }
    };
    let whole = |problem| {
        failure(Mistake {
            line: None,
            problem,
        })
    };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| whole(format!("cannot read it: {cause}")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(whole("a workload's file is 64 KiB at most".to_owned()));
    }
    let text = millrace_proto::text::decode(&bytes).map_err(whole)?;
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let name = stem.replace(char::is_control, " ");
    parse(&text, &String::from_iter(name.chars().take(64))).map_err(failure)
}

/// `name` is for a file that gives none.
pub fn parse(text: &str, name: &str) -> std::result::Result<Workload, Mistake> {
    let values = Values::parse(text)?;
    workload(&values, name).map_err(|error| values.locate(&error))
}

fn workload(file: &Values, name: &str) -> Result<Workload> {
    let (record_bytes, largest) = file.sizes("record-size")?.unwrap_or((1 << 10, 1 << 10));
    require(
        record_bytes <= largest,
        "record-size",
        "must list the smaller size first",
    )?;
    let replicas = file.count("replicas")?.map(|count| {
        let count = i16::try_from(count).ok().filter(|&count| count > 0);
        count.ok_or_else(|| invalid("replicas", "must be from 1 to 32767"))
    });
    let (acks, keys) = (file.choice("acks")?.unwrap_or(Acks::All), keys(file)?);
    let spread = keys.map_or(Spread::RoundRobin, |_| Spread::Keyed);
    let workload = Workload {
        name: file.text("name")?.unwrap_or(name).to_owned(),
        partitions: file.count("partitions")?.unwrap_or(1),
        replicas: replicas.transpose()?,
        topic_settings: file.topic_settings.clone(),
        producers: file.count("producers")?.unwrap_or(1),
        groups: file.count("groups")?.unwrap_or(0),
        consumers: file.count("consumers")?.unwrap_or(1),
        record_bytes,
        record_extra_bytes: largest - record_bytes,
        compressibility: file.count("compressibility")?.unwrap_or(0),
        batch_bytes: file.size("batch-size")?.unwrap_or(16 << 10),
        linger_us: file.time("linger")?.map_or(0, as_us),
        in_flight: file.count("in-flight")?.unwrap_or(5),
        codec: file.choice("codec")?.unwrap_or(Codec::None),
        acks,
        idempotent: file.switch("idempotent")?.unwrap_or(acks == Acks::All),
        transactions: transactions(file)?,
        spread: file.choice("spread")?.unwrap_or(spread),
        keys,
        consume: file.choice("consume")?.unwrap_or(Consume::Live),
        follow: file.switch("follow")?.unwrap_or(false),
        sweep: file.switch("sweep")?.unwrap_or(false),
        p99_limit_us: file.time("p99-limit")?.map_or(Sweep::P99_LIMIT_US, as_us),
        length: length(file)?,
        warm_up: file.time("warm-up")?.unwrap_or(Duration::from_secs(1)),
        beside: side(file)?,
        pace: file
            .pace("rate")?
            .ok_or_else(|| invalid("rate", "is missing: give records a second, or \"max\""))?,
    };
    file.only_if(workload.sweep, "p99-limit", "needs sweep = true")?;
    file.only_if(
        acks != Acks::None,
        "in-flight",
        "does nothing with acks = 0, which awaits no reply",
    )?;
    file.only_if(
        (workload.pace, workload.spread) != (Pace::FullSpeed, Spread::Sticky),
        "spread",
        "cannot be \"sticky\" at full speed, where whole batches go round the partitions",
    )?;
    workload.validate()?;
    Ok(workload)
}

fn keys(file: &Values) -> Result<Option<Keys>> {
    let count = file.count("keys")?;
    let is_zipf = file.choice("key-distribution")? == Some(Distribution::Zipf);
    file.only_if(
        count.is_some(),
        "key-distribution",
        "needs a number of keys",
    )?;
    file.only_if(
        is_zipf,
        "zipf-exponent",
        "needs key-distribution = \"zipf\"",
    )?;
    let zipf_exponent = file.number("zipf-exponent")?.unwrap_or(f64::from(is_zipf));
    Ok(count.map(|count| Keys {
        count,
        zipf_exponent,
    }))
}

fn transactions(file: &Values) -> Result<Option<Transactions>> {
    let records = file.count("transaction-records")?;
    file.only_if(
        records.is_some(),
        "abort-every",
        "needs transaction-records",
    )?;
    for key in ["batch-size", "in-flight"] {
        file.only_if(records.is_none(), key, NOT_IN_TRANSACTIONS)?;
    }
    let abort_every = file.count("abort-every")?;
    Ok(records.map(|records| Transactions {
        records,
        abort_every,
    }))
}

fn length(file: &Values) -> Result<Length> {
    let duration = file.time("duration")?;
    file.only_if(duration.is_none(), "bytes", "cannot be used with duration")?;
    Ok(match file.size("bytes")? {
        Some(bytes) => Length::Bytes(bytes as u64),
        None => Length::Time(duration.unwrap_or(Duration::from_secs(10))),
    })
}

fn side(file: &Values) -> Result<Option<Side>> {
    let name = file.choice("beside")?;
    file.only_if(
        name == Some(SideName::Trickle),
        "trickle-partitions",
        "needs beside = \"trickle\"",
    )?;
    file.only_if(
        name == Some(SideName::Backlog),
        "backlog-size",
        "needs beside = \"backlog\"",
    )?;
    let partitions = file.count("trickle-partitions")?.unwrap_or(10_000);
    let bytes = file.size("backlog-size")?.unwrap_or(4 << 30) as u64;
    Ok(name.map(|name| match name {
        SideName::Ageing => Side::Ageing,
        SideName::Trickle => Side::Trickle { partitions },
        SideName::Backlog => Side::Backlog { bytes },
    }))
}
