//! `topic trim`: deletes the records before a position.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use kafka_protocol::ResponseError::PolicyViolation;
use millrace_client::Edge;
use serde_json::{Value, json};

use super::{Partitions, find, parse_name};
use crate::confirm::Confirm;
use crate::position::{FORMS, Position};
use crate::remote::{Remote, counted, table};

#[derive(clap::Args)]
#[command(after_help = FORMS)]
pub struct Args {
    #[arg(value_parser = parse_name)]
    topic: String,
    /// The new start of each partition; what comes before it is deleted
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true)]
    to: Position,
    #[command(flatten)]
    partitions: Partitions,
    /// Show what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirm: Confirm,
}

pub fn run(remote: &Remote, args: &Args) -> Result<()> {
    let (mut client, name) = (remote.connect()?, &args.topic);
    let topic = find(&mut client, name)?;
    ensure!(
        !topic.internal,
        "topic {name:?} is the broker's own, and cannot be trimmed"
    );
    let partitions = args.partitions.of(&topic)?;
    let (mut places, mut due) = (BTreeMap::new(), partitions.clone());
    // A log that has already gone beyond the offset needs nothing, so a script may be run again.
    if let Position::At(offset) = args.to {
        let starts = client.offsets_of(name, &partitions, Edge::Start)?;
        let (done, left): (Vec<_>, _) =
            partitions.iter().partition(|&index| starts[index] > offset);
        (places, due) = (
            Position::Start.find(&mut client, name, &done, "--to")?,
            left,
        );
    }
    places.extend(args.to.find(&mut client, name, &due, "--to")?);

    let total: i64 = places
        .values()
        .map(|place| place.at.0 - place.start.0)
        .sum();
    let rows = places.iter().map(|(&index, place)| {
        let cells = [index.into(), place.start.0, place.at.0, place.end.0];
        cells.iter().map(i64::to_string).collect()
    });
    let plan = table(&["PARTITION", "OLD-START", "NEW-START", "END"], rows);
    // Markers and compaction make offsets more than records.
    let records = format!("up to {} of topic {name:?}", counted(total, "record"));
    if total > 0 && !args.dry_run {
        let action = format!("delete {records}, from before {}", args.to);
        args.confirm.ask_showing(&plan, &action)?;
        let cuts = places.iter().filter(|(_, place)| place.at > place.start);
        match client.trim(
            name,
            &cuts.map(|(&index, place)| (index, place.at)).collect(),
        ) {
            Err(error) if error.code() == Some(PolicyViolation) => bail!(
                "topic {name:?} is only compacted, so it cannot be trimmed; allow that with \
                 `millrace topic config set {name} cleanup.policy=compact,delete`"
            ),
            outcome => outcome?,
        }
    }
    let partitions = Value::from_iter(places.iter().map(|(index, place)| {
        json!({
            "partition": index,
            "old_start_offset": place.start.0,
            "start_offset": place.at.0,
            "end_offset": place.end.0,
        })
    }));
    let json = json!({ "topic": name, "dry_run": args.dry_run, "partitions": partitions });
    remote.print(&json, || match (total, args.dry_run) {
        (0, _) => format!("Topic {name:?} has nothing before {}", args.to),
        (_, true) => format!("{plan}\n\nA dry run: this would delete {records}"),
        (_, false) => format!("{plan}\n\nDeleted {records}"),
    })
}
