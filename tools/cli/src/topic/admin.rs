//! `topic create`, `list`, `describe`, `add-partitions` and `delete`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use millrace_client::{Edge, NewTopic, Topic};
use millrace_proto::NodeId;
use serde::Serialize;
use serde_json::json;

use super::{find, led_partitions, parse_name};
use crate::confirm::Confirm;
use crate::remote::{Remote, cell, counted, joined, note, table};
use crate::settings::{self, parse_setting};

#[derive(clap::Args)]
pub struct Create {
    #[arg(value_parser = parse_name)]
    topic: String,
    /// How many partitions [default: the broker's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// Replicas of each partition [default: the broker's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
    replicas: Option<i16>,
    /// A topic setting by Kafka's name, such as max.message.bytes=2000000
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = parse_setting)]
    settings: Vec<(String, String)>,
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("amount").required(true)))]
pub struct AddPartitions {
    #[arg(value_parser = parse_name)]
    topic: String,
    /// How many to add
    #[arg(long, short = 'n', group = "amount", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    count: Option<i32>,
    /// How many it is to have in all; unlike --count, this may be run twice
    #[arg(long, group = "amount", value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    total: Option<i32>,
}

#[derive(Serialize)]
struct Summary {
    name: String,
    id: String,
    internal: bool,
    partitions: usize,
    replicas: usize,
}

impl From<&Topic> for Summary {
    fn from(topic: &Topic) -> Self {
        Self {
            name: topic.name.clone(),
            id: topic.id.to_string(),
            internal: topic.internal,
            partitions: topic.partitions.len(),
            replicas: topic
                .partitions
                .first()
                .map_or(0, |first| first.replicas.len()),
        }
    }
}

pub fn create(remote: &Remote, args: &Create) -> Result<()> {
    let topic = remote.connect()?.create_topic(&NewTopic {
        name: args.topic.clone(),
        partitions: args.partitions,
        replicas: args.replicas,
        settings: args.settings.clone(),
    })?;
    let summary = Summary::from(&topic);
    let Summary {
        name,
        partitions,
        replicas,
        ..
    } = &summary;
    remote.print(&summary, || {
        format!("Created {name} (partitions: {partitions}, replicas: {replicas})")
    })
}

pub fn list(remote: &Remote, internal: bool) -> Result<()> {
    let topics = remote.connect()?.topics()?;
    let shown = topics.iter().filter(|topic| internal || !topic.internal);
    let summaries: Vec<_> = shown.map(Summary::from).collect();
    let rows = summaries.iter().map(|each| {
        vec![
            each.name.clone(),
            each.partitions.to_string(),
            each.replicas.to_string(),
        ]
    });
    remote.print(&summaries, || {
        table(&["NAME", "PARTITIONS", "REPLICAS"], rows)
    })
}

pub fn add_partitions(remote: &Remote, args: &AddPartitions) -> Result<()> {
    let (mut client, name) = (remote.connect()?, &args.topic);
    let old = find(&mut client, name)?.partitions.len() as i32;
    let total = args.total.or_else(|| old.checked_add(args.count?));
    let total = total.context("that is more partitions than a topic can have")?;
    ensure!(
        total >= old,
        "topic {name:?} has {old} partitions, and none can be taken away"
    );
    if total > old {
        client.grow_topic(name, total)?;
        note("Keys may now go to other partitions than their earlier records did.");
    }
    let json = json!({ "topic": name, "partitions": total, "added": total - old });
    remote.print(&json, || {
        format!(
            "Topic {name:?} has {} ({} added)",
            counted(total, "partition"),
            total - old
        )
    })
}

pub fn delete(remote: &Remote, name: &str, confirm: &Confirm) -> Result<()> {
    let mut client = remote.connect()?;
    let partitions = counted(find(&mut client, name)?.partitions.len(), "partition");
    confirm.ask(&format!(
        "delete topic {name:?}, with all the records in its {partitions}"
    ))?;
    client.delete_topic(name)?;
    remote.print(&json!({ "deleted": name }), || format!("Deleted {name}"))
}

#[derive(Serialize)]
struct Description {
    name: String,
    id: String,
    internal: bool,
    partitions: Vec<PartitionRow>,
    settings: BTreeMap<String, SettingRow>,
}

#[derive(Serialize)]
struct PartitionRow {
    partition: i32,
    leader: Option<i32>,
    replicas: Vec<i32>,
    in_sync: Vec<i32>,
    /// The offsets are unknown while it has no leader.
    start_offset: Option<i64>,
    end_offset: Option<i64>,
}

#[derive(Serialize)]
struct SettingRow {
    value: Option<String>,
    source: &'static str,
}

pub fn describe(remote: &Remote, name: &str) -> Result<()> {
    let mut client = remote.connect()?;
    let topic = find(&mut client, name)?;
    let led = led_partitions(&topic);
    let starts = client.offsets_of(name, &led, Edge::Start)?;
    let ends = client.offsets_of(name, &led, Edge::End)?;
    let numbers = |nodes: &[NodeId]| nodes.iter().map(|node| node.0).collect();
    let partitions = (0..)
        .zip(&topic.partitions)
        .map(|(partition, each)| PartitionRow {
            partition,
            leader: each.leader.map(|node| node.0),
            replicas: numbers(&each.replicas),
            in_sync: numbers(&each.in_sync),
            start_offset: starts.get(&partition).map(|offset| offset.0),
            end_offset: ends.get(&partition).map(|offset| offset.0),
        });
    let settings = client.topic_settings(name)?.into_iter().map(|setting| {
        let (source, value) = (settings::source(&setting), setting.value);
        (setting.name, SettingRow { value, source })
    });
    let description = Description {
        name: topic.name.clone(),
        id: topic.id.to_string(),
        internal: topic.internal,
        partitions: partitions.collect(),
        settings: settings.collect(),
    };
    remote.print(&description, || description.text())
}

impl Description {
    fn text(&self) -> String {
        let partitions = self.partitions.iter().map(|row| {
            vec![
                joined([row.partition]),
                joined(row.leader),
                joined(&row.replicas),
                joined(&row.in_sync),
                joined(row.start_offset),
                joined(row.end_offset),
            ]
        });
        let settings = self.settings.iter().map(|(name, row)| {
            vec![
                name.clone(),
                joined(row.value.as_deref().map(cell)),
                row.source.into(),
            ]
        });
        let header = ["PARTITION", "LEADER", "REPLICAS", "IN-SYNC", "START", "END"];
        format!(
            "Topic {}, id {}\n\n{}\n\n{}",
            self.name,
            self.id,
            table(&header, partitions),
            table(&["SETTING", "VALUE", "SOURCE"], settings)
        )
    }
}
