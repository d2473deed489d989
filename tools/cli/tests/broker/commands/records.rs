//! JSON into `topic produce`, and the positions and fields of `topic consume`.

use serde_json::json;

use super::{dated, produce, values};
use crate::harness::Broker;

#[test]
fn what_consume_prints_as_json_goes_back_in_unchanged() {
    let broker = Broker::start();
    let headers = json!([
        { "key": "h", "value": null },
        { "key": "h", "value": "" },
        { "key_base64": "/g==", "value_base64": "AP8=" },
    ]);
    let records = [
        json!({ "key": null, "value": "", "headers": [], "partition": 1, "offset": 0, "timestamp_ms": 5 }),
        json!({ "key": "", "value": null, "headers": headers, "partition": 1, "offset": 1, "timestamp_ms": 0 }),
        json!({ "key_base64": "/w==", "value": "é\n\u{9b}\"", "headers": [], "partition": 1, "offset": 2, "timestamp_ms": 9 }),
        json!({ "key": "null", "value_base64": "gAo=", "headers": [], "partition": 1, "offset": 3, "timestamp_ms": 7 }),
    ];
    let dump = |topic: &str| {
        broker
            .run(&format!("topic consume {topic} --format json"), b"")
            .text()
    };
    for topic in ["a", "b"] {
        broker.create_topic(topic, 2, &[("retention.ms", "-1")]);
    }
    produce(&broker, "a", &records);
    let read = dump("a");
    let parsed = read
        .lines()
        .map(|line| line.parse::<serde_json::Value>().unwrap());
    assert_eq!(Vec::from_iter(parsed), records);
    broker
        .run("topic produce b --input-format json", read.as_bytes())
        .text();
    assert_eq!(dump("b"), read);
    assert_eq!(
        broker.run("topic consume b --from -1", b"").bytes(),
        b"\x80\n\n"
    );

    let narrow = |flags: &str| {
        broker.run(
            &format!("topic produce narrow --input-format json{flags}"),
            read.as_bytes(),
        )
    };
    narrow("").assert_fails(&["line 1", "no partition 1", "--ignore partition"]);
    narrow(" --ignore partition,timestamp").text();
    assert_eq!(dump("narrow --from 1h").lines().count(), 4);
}

#[test]
fn a_bad_json_line_stops_producing_after_those_before_it_are_stored() {
    let broker = Broker::start();
    let input = "\u{feff}{\"value\":\"a\"}\r\n\r\n{\"value\":{\"n\": 1.50}}\r\n{\"id\":3}\r\n{\"value\":\"d\"}";
    let outcome = broker.run("topic produce t --input-format json", input.as_bytes());
    outcome.assert_fails(&["2 records stored", "line 4", "unknown field `id`"]);
    assert_eq!(values(&broker, "t"), r#"a {"n": 1.50}"#);
    (broker.run("topic produce t --input-format json --key k", b""))
        .assert_fails(&["are for text"]);
}

#[test]
fn consuming_starts_and_ends_at_offsets_and_times() {
    let broker = dated();
    for (flags, wanted) in [
        ("--from 2026-03-02T12:00:00Z", "b c y"),
        ("--from 2026-03-02T14:00:00.001+02:00", "c y"),
        ("--from @1772452800000 --until 2026-03-03", "b"),
        ("--from 10m", "y"),
        ("--from -10m", "y"),
        ("--from 9000-01-01", ""),
        ("--from -1", "c y"),
        ("--from -9 --partition 1,1", "x y"),
        ("--from 1 --until 3", "b c y"),
        ("--until 1", "a x"),
    ] {
        assert_eq!(values(&broker, &format!("t {flags}")), wanted, "{flags}");
    }
}

#[test]
fn text_shows_the_fields_that_are_asked_for() {
    let broker = Broker::start();
    let record = json!({ "key": "k", "value": "v", "timestamp_ms": 1_500, "headers": { "a": "1", "b": null } });
    broker.create_topic("t", 1, &[("retention.ms", "-1")]);
    produce(&broker, "t --header c=3", &[record]);
    assert_eq!(
        values(&broker, "t --show all"),
        "0\t0\t1970-01-01T00:00:01.500Z\ta=1,b,c=3\tk\tv"
    );
    assert_eq!(values(&broker, "t --show key,offset"), "k\t0\tv");

    broker
        .run("topic produce t --key-separator : --tombstone", b"k:\n")
        .text();
    let tombstone = broker
        .run("topic consume t --from 1 --format json", b"")
        .json();
    assert_eq!(tombstone.get("value"), Some(&json!(null)));
}
