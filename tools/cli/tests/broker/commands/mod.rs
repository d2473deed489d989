//! The commands on one node: looking after topics, records in and out, and what all of them share.

mod manners;
mod records;
mod topics;

use serde_json::Value;

use crate::harness::Broker;

/// Sends JSON records to a topic.
fn produce(broker: &Broker, line: &str, records: &[Value]) {
    let input = String::from_iter(records.iter().map(|record| format!("{record}\n")));
    let line = format!("topic produce {line} --input-format json");
    broker.run(&line, input.as_bytes()).text();
}

/// The values that `topic consume` prints, sorted and with a space between them.
fn values(broker: &Broker, line: &str) -> String {
    let text = broker.run(&format!("topic consume {line}"), b"").text();
    let mut values = Vec::from_iter(text.lines());
    values.sort();
    values.join(" ")
}

/// A topic `t`. Partition 0 has a, b and c from the first three days of March 2026, at noon, and
/// partition 1 has x from the first of them and y from now.
fn dated() -> Broker {
    const NOON: i64 = 1_772_366_400_000;
    let broker = Broker::start();
    broker.create_topic("t", 2, &[("retention.ms", "-1")]);
    let record = |value: &str, partition: i32, day: Option<i64>| {
        let time = day.map(|day| NOON + day * 86_400_000);
        serde_json::json!({ "value": value, "partition": partition, "timestamp_ms": time })
    };
    let records = [
        record("a", 0, Some(0)),
        record("b", 0, Some(1)),
        record("c", 0, Some(2)),
        record("x", 1, Some(0)),
        record("y", 1, None),
    ];
    produce(&broker, "t", &records);
    broker
}
