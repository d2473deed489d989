//! Moves that make, change and describe topics.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Generator, ODD_NAMES, TOPICS};
use crate::conform::chores::list;

/// None of them depends on the clock, or on a cleaner's pass.
const SETTINGS: [(&str, &str); 12] = [
    ("cleanup.policy", "compact"),
    ("cleanup.policy", "compact,delete"),
    ("cleanup.policy", "nonsense"),
    ("compression.type", "uncompressed"),
    ("compression.type", "producer"),
    ("compression.type", "zstd"),
    ("max.message.bytes", "150"),
    ("max.message.bytes", "-1"),
    ("message.timestamp.after.max.ms", "1000"),
    ("retention.ms", "-1"),
    ("segment.bytes", "1048576"),
    ("no.such.setting", "1"),
];

pub fn create(g: &mut Generator) -> Result<()> {
    // Kafka misses a collision between the names of one request, so only the first may cause one.
    let choices = [&TOPICS[..], &TOPICS[..2]];
    let topics = choices[..g.rng.usize(1..=2)].iter().map(|names| {
        let (name, count) = (g.pick(names), g.rng.i32(1..=3));
        let settings = (0..g.pick(&[0, 0, 1])).map(|_| {
            let (name, value) = g.pick(&SETTINGS);
            json!({"Name": name, "Value": value})
        });
        let settings = Value::from_iter(settings);
        json!({
            "Name": g.or_odd(name, &ODD_NAMES[1..]),
            "NumPartitions": g.or_odd(count, &[-2, -1, 0]),
            "ReplicationFactor": g.or_odd(1, &[-1, 0, 2]),
            "Configs": settings,
        })
    });
    let request = json!({"Topics": Value::from_iter(topics), "ValidateOnly": g.one_in(8)});
    g.call("CreateTopics", request)?;
    refresh(g)
}

pub fn grow(g: &mut Generator) -> Result<()> {
    let given = [
        json!([]),
        json!([{"BrokerIds": [1]}]),
        json!([{"BrokerIds": [2]}]),
    ];
    let topic = json!({
        "Name": g.topic(),
        "Count": g.rng.i32(0..=5),
        "Assignments": g.or_odd(Value::Null, &given),
    });
    let request = json!({"Topics": [topic], "ValidateOnly": g.one_in(8)});
    g.call("CreatePartitions", request)?;
    refresh(g)
}

pub fn delete(g: &mut Generator) -> Result<()> {
    // Kafka's sessions go by the names that their topic ids once had.
    g.session = None;
    let name = g.topic();
    let topic = g.pick(&[
        json!({"Name": name}),
        json!({"TopicId": format!("@id:{name}")}),
    ]);
    g.call(
        "DeleteTopics",
        json!({"TopicNames": [name], "Topics": [topic]}),
    )?;
    refresh(g)
}

fn refresh(g: &mut Generator) -> Result<()> {
    let version = g.version("Metadata", 1);
    let reply = g.call_at("Metadata", version, json!({"Topics": null}))?;
    let mut before = std::mem::take(&mut g.topics);
    for topic in list(&reply["Topics"]) {
        if let Some(name) = topic["Name"]
            .as_str()
            .filter(|_| topic["IsInternal"] == false)
        {
            let mut logs = before.remove(name).unwrap_or_default();
            logs.resize_with(list(&topic["Partitions"]).len(), Default::default);
            g.topics.insert(name.to_owned(), logs);
        }
    }
    Ok(())
}

pub fn describe(g: &mut Generator) -> Result<()> {
    let names = [g.topic(), g.topic()].map(|name| json!({"Name": name}));
    let request = json!({
        "Topics": names,
        "AllowAutoTopicCreation": false,
        "IncludeTopicAuthorizedOperations": g.rng.bool(),
    });
    let version = g.version("Metadata", 4);
    g.call_at("Metadata", version, request).map(drop)
}

pub fn configure(g: &mut Generator) -> Result<()> {
    let (name, value) = g.pick(&SETTINGS);
    let mut setting = json!({"Name": name, "Value": value});
    let api = g.pick(&["AlterConfigs", "IncrementalAlterConfigs"]);
    if api == "IncrementalAlterConfigs" {
        setting["ConfigOperation"] = g.pick(&[0, 0, 1, 2, 3]).into();
    }
    let mut resource = json!({"ResourceType": 2, "ResourceName": g.topic()});
    let question = json!({"Resources": [resource], "IncludeSynonyms": g.rng.bool()});
    resource["Configs"] = json!([setting]);
    let request = json!({"Resources": [resource], "ValidateOnly": g.one_in(8)});
    g.call(api, request)?;
    g.call("DescribeConfigs", question).map(drop)
}

pub fn lead(g: &mut Generator) -> Result<()> {
    let (api, at) = match g.rng.bool() {
        true => ("ElectLeaders", g.at(3, |_, _, _| vec![])),
        false => {
            let replicas = [
                json!([1]),
                json!([2]),
                json!([1, 1]),
                json!([]),
                Value::Null,
            ];
            let at = g.at(3, |g, _, _| vec![g.pick(&replicas)]);
            ("AlterPartitionReassignments", at)
        }
    };
    g.call(api, json!({"At": at})).map(drop)
}

pub fn page(g: &mut Generator) -> Result<()> {
    let names = (0..g.rng.usize(..4))
        .map(|_| g.topic())
        .filter(|name| !name.is_empty());
    let names = Value::from_iter(names.map(|name| json!({"Name": name})));
    let cursor = json!({"TopicName": g.pick(&TOPICS), "PartitionIndex": g.rng.i32(-1..4)});
    let request = json!({
        "Topics": names,
        "ResponsePartitionLimit": g.rng.i32(0..8),
        "Cursor": g.pick(&[cursor, Value::Null]),
    });
    g.call("DescribeTopicPartitions", request).map(drop)
}
