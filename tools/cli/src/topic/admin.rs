//! `topic create`, `list`, `describe` and `delete`.

use std::collections::BTreeMap;

use anyhow::Result;
use millrace_client::{Edge, NewTopic, Topic};
use millrace_proto::NodeId;
use serde::Serialize;
use serde_json::json;

use super::{parse_name, parse_pair};
use crate::remote::{Remote, table};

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
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = parse_pair)]
    settings: Vec<(String, String)>,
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

pub fn delete(remote: &Remote, name: &str) -> Result<()> {
    remote.connect()?.delete_topic(name)?;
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
    /// The offsets are unknown while any partition has no leader.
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
    let topic = client.topic(name)?;
    let (mut starts, mut ends) = (BTreeMap::new(), BTreeMap::new());
    if topic.partitions.iter().all(|each| each.leader.is_some()) {
        starts = client.offsets(name, Edge::Start)?;
        ends = client.offsets(name, Edge::End)?;
    }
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
        let source = if setting.set_on_topic {
            "topic"
        } else {
            "broker"
        };
        let value = setting.value;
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
                cell([row.partition]),
                cell(row.leader),
                cell(&row.replicas),
                cell(&row.in_sync),
                cell(row.start_offset),
                cell(row.end_offset),
            ]
        });
        let settings = self.settings.iter().map(|(name, row)| {
            vec![
                name.clone(),
                cell(row.value.as_deref().map(str::escape_debug)),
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

/// Values with commas between them, or a dash for none.
fn cell(values: impl IntoIterator<Item = impl ToString>) -> String {
    let texts: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
    Some(texts.join(","))
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| "-".to_owned())
}
