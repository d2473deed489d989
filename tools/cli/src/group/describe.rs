//! `group describe`: who reads what, and how far behind they are.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use kafka_protocol::ResponseError::{
    InvalidTopicException, TopicAuthorizationFailed, UnknownTopicOrPartition,
};
use millrace_client::{Client, Edge, Group, Member};
use millrace_proto::Offset;
use serde::Serialize;
use serde_json::{Value, json};

use super::{find, summary};
use crate::remote::{Remote, cell, joined, table};
use crate::topic::led_partitions;

/// A partition that the group has committed to, or that a member holds.
#[derive(Serialize)]
struct Row<'a> {
    topic: String,
    partition: i32,
    committed_offset: Option<i64>,
    /// Unknown while the partition has no leader.
    end_offset: Option<i64>,
    lag: Option<i64>,
    member: Option<&'a str>,
    client_id: Option<&'a str>,
    host: Option<&'a str>,
}

pub fn run(remote: &Remote, id: &str) -> Result<()> {
    let mut client = remote.connect()?;
    let mut group = find(&mut client, id)?;
    group.members.sort_by(|a, b| a.id.cmp(&b.id));
    group.members.iter_mut().for_each(|m| m.partitions.sort());
    let rows = rows(&mut client, &group)?;
    let lags = rows.iter().filter_map(|row| row.lag);
    let lag = lags.fold(0, i64::saturating_add);
    let mut json = summary(&group.listed);
    json["assignor"] = json!(Some(&group.assignor).filter(|name| !name.is_empty()));
    json["lag"] = lag.into();
    json["members"] = group.members.iter().map(member_summary).collect();
    json["partitions"] = json!(rows);
    remote.print(&json, || text(&group, &rows, lag))
}

fn rows<'a>(client: &mut Client, group: &'a Group) -> Result<Vec<Row<'a>>> {
    // Before the ends, so that no commit is newer than the end that it is compared with.
    let commits = client.commits(&group.listed.id)?;
    let mut owners = BTreeMap::<&str, BTreeMap<i32, Option<&Member>>>::new();
    for (topic, offsets) in &commits {
        owners.insert(topic, offsets.keys().map(|&index| (index, None)).collect());
    }
    for member in &group.members {
        for (topic, index) in &member.partitions {
            owners
                .entry(topic)
                .or_default()
                .insert(*index, Some(member));
        }
    }
    let mut rows = Vec::new();
    for (topic, partitions) in owners {
        let ends = ends(client, topic, &partitions.keys().copied().collect())?;
        rows.extend(partitions.into_iter().map(|(partition, owner)| {
            let committed = commits.get(topic).and_then(|each| each.get(&partition));
            let (committed, end) = (
                committed.map(|at| at.0),
                ends.get(&partition).map(|at| at.0),
            );
            Row {
                topic: topic.to_owned(),
                partition,
                committed_offset: committed,
                end_offset: end,
                lag: end.zip(committed).map(|(end, at)| (end - at).max(0)),
                member: owner.map(|member| member.id.as_str()),
                client_id: owner.map(|member| member.client_id.as_str()),
                host: owner.map(|member| member.host.as_str()),
            }
        }));
    }
    Ok(rows)
}

/// As far as they can be known: a group is worth seeing most when something is wrong.
fn ends(client: &mut Client, topic: &str, wanted: &BTreeSet<i32>) -> Result<BTreeMap<i32, Offset>> {
    let unknowable = [
        UnknownTopicOrPartition,
        TopicAuthorizationFailed,
        InvalidTopicException,
    ];
    let mut led = match client.topic(topic) {
        Err(error) if error.code().is_some_and(|code| unknowable.contains(&code)) => {
            return Ok(BTreeMap::new());
        }
        found => led_partitions(&found?),
    };
    led.retain(|index| wanted.contains(index));
    Ok(client.offsets_of(topic, &led, Edge::End)?)
}

fn member_summary(member: &Member) -> Value {
    let partitions = member.partitions.iter();
    let partitions = partitions.map(|(topic, index)| json!({ "topic": topic, "partition": index }));
    json!({
        "member": member.id,
        "instance_id": member.instance_id,
        "client_id": member.client_id,
        "host": member.host,
        "partitions": Value::from_iter(partitions),
    })
}

fn text(group: &Group, rows: &[Row<'_>], lag: i64) -> String {
    let listed = &group.listed;
    let assignor = Some(group.assignor.as_str()).filter(|name| !name.is_empty());
    let facts = [
        ("Group", cell(&listed.id)),
        ("State", cell(&listed.state)),
        ("Protocol", cell(&listed.protocol)),
        ("Assignor", joined(assignor.map(cell))),
        ("Coordinator", format!("node {}", listed.coordinator)),
        ("Members", group.members.len().to_string()),
        ("Lag", lag.to_string()),
    ];
    let mut parts = vec![
        facts
            .map(|(name, value)| format!("{name:13}{value}"))
            .join("\n"),
    ];
    let partition = |row: &Row<'_>| {
        vec![
            cell(&row.topic),
            row.partition.to_string(),
            joined(row.committed_offset),
            joined(row.end_offset),
            joined(row.lag),
            joined(row.member.map(cell)),
        ]
    };
    if !rows.is_empty() {
        let header = ["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER"];
        parts.push(table(&header, rows.iter().map(partition)));
    }
    let member = |member: &Member| {
        vec![
            cell(&member.id),
            joined(member.instance_id.as_deref().map(cell)),
            cell(&member.client_id),
            cell(&member.host),
            member.partitions.len().to_string(),
        ]
    };
    if !group.members.is_empty() {
        let header = ["MEMBER", "INSTANCE", "CLIENT-ID", "HOST", "PARTITIONS"];
        parts.push(table(&header, group.members.iter().map(member)));
    }
    parts.join("\n\n")
}
