//! `group seek`: commits new offsets for a group that has no members.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use millrace_client::Commits;
use serde::Serialize;
use serde_json::json;

use super::{check_idle, missing};
use crate::position::{FORMS, Position};
use crate::remote::{Remote, joined, note, parse_text, table};
use crate::topic::{self, Partitions, parse_name};

#[derive(clap::Args)]
#[command(after_help = FORMS)]
pub struct Args {
    #[arg(value_parser = parse_text)]
    group: String,
    /// Where the group is to go on from, in each partition
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true)]
    to: Position,
    /// Only in these topics [default: each that the group has offsets for]
    #[arg(long = "topic", value_name = "TOPIC,...", value_delimiter = ',', value_parser = parse_name)]
    topics: Vec<String>,
    #[command(flatten)]
    partitions: Partitions,
    /// Make the group if it does not exist, so that its first consumers start there
    #[arg(long, requires = "topics")]
    create: bool,
    /// Show the new offsets, and commit nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Row<'a> {
    topic: &'a str,
    partition: i32,
    old_offset: Option<i64>,
    offset: i64,
    lag: i64,
}

pub fn run(remote: &Remote, args: &Args) -> Result<()> {
    let (mut client, id) = (remote.connect()?, &args.group);
    match client.group(id)?.as_ref().map(check_idle) {
        None if !args.create => {
            let advice = "see `millrace group list`, or make it with --create and --topic";
            return Err(missing(&mut client, id, advice));
        }
        Some(Err(error)) if args.dry_run => note(&format!("warning: {error}")),
        Some(Err(error)) => return Err(error),
        None | Some(Ok(())) => {}
    }
    let old = client.commits(id)?;
    let topics = match args.topics.is_empty() {
        true => BTreeSet::from_iter(old.keys()),
        false => BTreeSet::from_iter(&args.topics),
    };
    ensure!(
        !topics.is_empty(),
        "group {id:?} has no committed offsets; name its topics with --topic"
    );
    let (mut new, mut rows) = (Commits::new(), Vec::new());
    for topic in topics {
        let partitions = args.partitions.of(&topic::find(&mut client, topic)?)?;
        for (partition, place) in args.to.find(&mut client, topic, &partitions, "--to")? {
            let before = old.get(topic).and_then(|offsets| offsets.get(&partition));
            new.entry(topic.clone())
                .or_default()
                .insert(partition, place.at);
            rows.push(Row {
                topic,
                partition,
                old_offset: before.map(|offset| offset.0),
                offset: place.at.0,
                lag: place.end.0 - place.at.0,
            });
        }
    }
    if !args.dry_run {
        client.commit(id, &new)?;
    }
    let row = |row: &Row<'_>| {
        vec![
            row.topic.to_owned(),
            row.partition.to_string(),
            joined(row.old_offset),
            row.offset.to_string(),
            row.lag.to_string(),
        ]
    };
    let json = json!({ "group": id, "dry_run": args.dry_run, "partitions": rows });
    remote.print(&json, || {
        let header = ["TOPIC", "PARTITION", "OLD-OFFSET", "NEW-OFFSET", "LAG"];
        let done = if args.dry_run {
            "A dry run: this would move"
        } else {
            "Moved"
        };
        format!(
            "{}\n\n{done} group {id:?} to {}",
            table(&header, rows.iter().map(row)),
            args.to
        )
    })
}
