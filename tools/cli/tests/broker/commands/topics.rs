//! `topic config`, `add-partitions` and `trim`.

use serde_json::json;

use super::{dated, values};
use crate::harness::Broker;

#[test]
fn a_topics_settings_are_shown_set_and_unset() {
    let broker = Broker::start();
    broker.create_topic("t", 1, &[]);
    let run = |line: &str| broker.run(&format!("topic config {line}"), b"");
    run("set t max.message.bytes=100 cleanup.policy=compact,delete").text();
    let table = "SETTING            VALUE           SOURCE\n\
                 cleanup.policy     compact,delete  topic\n\
                 max.message.bytes  100             topic\n";
    assert_eq!(run("show t --changed").text(), table);
    let large = || broker.run("topic produce t --key k", &[b'x'; 200]);
    large().assert_fails(&["too large"]);

    run("set t retention.ms=5 retention.bytes=many").assert_fails(&["retention.bytes"]);
    run("set t retention.ms=5 retention.ms=6").assert_fails(&["twice"]);
    for line in [
        "set t retension.ms=5",
        "unset t retension.ms",
        "show t retension.ms",
    ] {
        run(line).assert_fails(&["retention.ms"]);
    }
    let unset = run("unset t max.message.bytes retention.ms --format json");
    assert_eq!(unset.stderr, "Not set for topic \"t\": retention.ms\n");
    assert_eq!(unset.json(), json!({ "unset": ["max.message.bytes"] }));
    let shown = run("show t retention.ms --format json").json();
    run("set t segment.ms=1d retention.bytes=1GiB").text();
    let changed = run("show t --changed").text();
    assert!(changed.contains(" 86400000 ") && changed.contains(" 1073741824 "));
    assert_eq!(
        shown,
        json!([{ "name": "retention.ms", "value": "604800000", "source": "default" }])
    );
    large().text();
}

#[test]
fn partitions_are_added_and_serve_at_once() {
    let broker = Broker::start();
    broker.create_topic("t", 1, &[]);
    let add = |flags: &str| {
        broker.run(
            &format!("topic add-partitions t {flags} --format json"),
            b"",
        )
    };
    for (flags, partitions, added) in [
        ("--count 2", 3, 2),
        ("--total 5", 5, 2),
        ("--total 5", 5, 0),
    ] {
        assert_eq!(
            add(flags).json(),
            json!({ "topic": "t", "partitions": partitions, "added": added })
        );
    }
    broker.run("topic produce t --partition 4", b"v").text();
    add("--total 4").assert_fails(&["has 5 partitions"]);
    add("--count 2147483647").assert_fails(&["more partitions"]);
    assert_eq!(add("--count 1 --total 6").code, Some(2));
}

#[test]
fn a_topic_is_trimmed_to_a_time_an_offset_and_its_end() {
    let broker = dated();
    let trim = |flags: &str| broker.run(&format!("topic trim t {flags}"), b"");
    trim("--to 2026-03-02").assert_fails(&["up to 2 records", "2026-03-02T00:00:00.000Z", "--yes"]);
    assert!(
        trim("--to end --dry-run")
            .text()
            .contains("would delete up to 5 records")
    );
    trim("--to 3 --yes").assert_fails(&["partition 1", "ends at 2", "--to"]);
    assert_eq!(values(&broker, "t"), "a b c x y");

    trim("--to 2026-03-02 --yes").text();
    assert_eq!(values(&broker, "t"), "b c y");
    let cut = json!({ "partition": 0, "old_start_offset": 1, "start_offset": 2, "end_offset": 3 });
    assert_eq!(
        trim("--to 2 --partition 0 --yes --format json").json()["partitions"],
        json!([cut])
    );
    assert!(
        trim("--to 1")
            .text()
            .contains("has nothing before offset 1")
    );
    assert_eq!(values(&broker, "t"), "c y");
    trim("--to end -y").text();
    assert_eq!(values(&broker, "t"), "");

    broker.create_topic("c", 1, &[("cleanup.policy", "compact")]);
    broker.run("topic produce c --key k", b"v").text();
    (broker.run("topic trim c --to end --yes", b""))
        .assert_fails(&["cleanup.policy=compact,delete"]);
}
