//! `txn list` and `describe`. Producers choose their ids, so text output escapes them.

use anyhow::Result;
use serde_json::{Value, json};

use super::parse_id;
use crate::position::date;
use crate::remote::{Remote, table};
use crate::topic::{find, parse_name};

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Describe {
    /// A transactional id
    #[arg(value_parser = parse_id)]
    id: Option<String>,
    /// Show the transactions that hold back this topic's read_committed consumers
    #[arg(long, value_parser = parse_name)]
    topic: Option<String>,
}

pub fn list(remote: &Remote, only_open: bool) -> Result<()> {
    let mut listed = remote.connect()?.transactions()?;
    listed
        .retain(|each| !only_open || each.state == "Ongoing" || each.state.starts_with("Prepare"));
    let json = listed.iter().map(|each| {
        json!({
            "id": each.id,
            "state": each.state,
            "producer_id": each.producer.0,
            "coordinator": each.coordinator.0,
        })
    });
    let rows = listed.iter().map(|each| {
        vec![
            each.id.escape_debug().to_string(),
            each.state.escape_debug().to_string(),
            each.producer.to_string(),
            each.coordinator.to_string(),
        ]
    });
    remote.print(&Value::from_iter(json), || {
        table(&["ID", "STATE", "PRODUCER", "COORDINATOR"], rows)
    })
}

pub fn describe(remote: &Remote, args: &Describe) -> Result<()> {
    match (&args.id, &args.topic) {
        (Some(id), _) => describe_id(remote, id),
        (None, topic) => describe_topic(remote, topic.as_ref().expect("clap requires one")),
    }
}

fn describe_id(remote: &Remote, id: &str) -> Result<()> {
    let found = remote.connect()?.transaction(id)?;
    let (producer, start_ms) = (found.producer, found.start.map(|start| start.0));
    let partitions = found.partitions.iter();
    let json = json!({
        "id": id,
        "state": found.state,
        "producer_id": producer.id.0,
        "producer_epoch": producer.epoch,
        "coordinator": found.coordinator.0,
        "timeout_ms": found.timeout.as_millis(),
        "start_time_ms": start_ms,
        "partitions": Value::from_iter(
            (partitions.clone()).map(|(topic, index)| json!({"topic": topic, "partition": index}))
        ),
    });
    let names = partitions.map(|(topic, index)| format!("{}-{index}", topic.escape_debug()));
    let names = Vec::from_iter(names).join(", ");
    let lines = [
        ("Id", id.escape_debug().to_string()),
        ("State", found.state.escape_debug().to_string()),
        (
            "Producer",
            format!("{}, epoch {}", producer.id, producer.epoch),
        ),
        ("Coordinator", format!("node {}", found.coordinator)),
        (
            "Timeout",
            humantime::format_duration(found.timeout).to_string(),
        ),
        ("Started", start_ms.map_or("-".to_owned(), date)),
        (
            "Partitions",
            if names.is_empty() { "-".into() } else { names },
        ),
    ];
    let lines = lines.map(|(name, value)| format!("{name:13}{value}"));
    remote.print(&json, || lines.join("\n"))
}

fn describe_topic(remote: &Remote, topic: &str) -> Result<()> {
    let mut client = remote.connect()?;
    let partitions = Vec::from_iter((0..).take(find(&mut client, topic)?.partitions.len()));
    let open = client.open_transactions(topic, &partitions)?;
    let listed = client.transactions()?;
    let id_of = |producer| {
        let found = listed.iter().find(|each| each.producer == producer);
        found.map(|each| &each.id)
    };
    let json = open.iter().map(|each| {
        json!({
            "partition": each.partition,
            "start_offset": each.start.0,
            "producer_id": each.producer.id.0,
            "producer_epoch": each.producer.epoch,
            "id": id_of(each.producer.id),
        })
    });
    let rows = open.iter().map(|each| {
        vec![
            each.partition.to_string(),
            each.start.to_string(),
            each.producer.id.to_string(),
            each.producer.epoch.to_string(),
            id_of(each.producer.id).map_or("-".to_owned(), |id| id.escape_debug().to_string()),
        ]
    });
    remote.print(&Value::from_iter(json), || {
        table(
            &["PARTITION", "START-OFFSET", "PRODUCER", "EPOCH", "ID"],
            rows,
        )
    })
}
