//! `millrace group`, on groups of librdkafka consumers.

use rdkafka::consumer::{CommitMode, Consumer as _};
use serde_json::{Value, json};

use super::consumer_protocol::modern;
use super::consumers::{Consumer, consumer, expect, owned, produce, until_balanced};
use super::start;
use crate::harness::{Broker, Outcome, eventually};

fn run(broker: &Broker, line: &str) -> Outcome {
    broker.run(&format!("group {line}"), b"")
}

fn describe(broker: &Broker) -> Value {
    run(broker, "describe g --format json").json()
}

fn column(rows: &Value, field: &str) -> Value {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| row[field].clone()).collect()
}

#[test]
fn a_group_of_either_protocol_is_described_moved_and_deleted() {
    type Join = fn(&Broker, &[(&str, &str)]) -> Consumer;
    for (protocol, join) in [("classic", consumer as Join), ("consumer", modern)] {
        let broker = start();
        produce(&broker, 0..40);
        let first = join(&broker, &[("client.id", "first")]);
        expect(&first, 0..40);
        assert_eq!(
            column(&describe(&broker)["partitions"], "lag"),
            json!([null, null, null, null])
        );
        first.commit_consumer_state(CommitMode::Sync).unwrap();
        let second = join(&broker, &[("client.id", "second")]);
        until_balanced(&[&first, &second]);
        produce(&broker, 40..48);

        let described = describe(&broker);
        assert_eq!(
            (&described["protocol"], &described["lag"]),
            (&json!(protocol), &json!(8))
        );
        let owner = |index| {
            if owned(&first).contains(&index) {
                "first"
            } else {
                "second"
            }
        };
        assert_eq!(
            column(&described["partitions"], "client_id"),
            json!([0, 1, 2, 3].map(owner))
        );
        assert_eq!(
            column(&described["partitions"], "committed_offset"),
            json!([10, 10, 10, 10])
        );
        let text = run(&broker, "describe g").text();
        assert!(text.contains("Members      2\nLag          8\n"), "{text}");
        let listed = run(&broker, "list --format json").json();
        assert_eq!(column(&listed, "protocol"), json!([protocol]));

        for line in ["seek g --to start", "delete g --yes"] {
            run(&broker, line).assert_fails(&["has 2 members", "stop its consumers"]);
        }
        let trial = run(&broker, "seek g --to start --dry-run --format json");
        assert!(trial.stderr.starts_with("warning:"), "{}", trial.stderr);
        assert_eq!(
            column(&trial.json()["partitions"], "lag"),
            json!([12, 12, 12, 12])
        );
        drop((first, second));
        eventually("the group to empty", || {
            (describe(&broker)["state"] == "Empty").then_some(())
        });
        assert_eq!(describe(&broker)["lag"], 8);

        run(&broker, "seek g --to 5").text();
        expect(&join(&broker, &[]), 20..48);
        eventually("the group to empty", || {
            (describe(&broker)["state"] == "Empty").then_some(())
        });
        run(&broker, "delete g").assert_fails(&["4 committed offsets", "--yes"]);
        run(&broker, "delete g --yes").text();
        run(&broker, "describe g").assert_fails(&["does not exist", "group list"]);
    }
}

#[test]
fn a_seek_takes_each_kind_of_position_and_changes_only_what_it_names() {
    let broker = start();
    produce(&broker, 0..40);
    run(&broker, "seek g --topic t --to end").assert_fails(&["does not exist", "--create"]);
    run(&broker, "seek g --topic t --to end --create --dry-run").text();
    assert_eq!(run(&broker, "list --format json").json(), json!([]));
    for (flags, offsets) in [
        ("--to end --topic t --create", [10, 10, 10, 10]),
        ("--to start --partition 1,2", [10, 0, 0, 10]),
        ("--to -3 --dry-run", [10, 0, 0, 10]),
        ("--to -3", [7, 7, 7, 7]),
        ("--to 1h", [0, 0, 0, 0]),
        ("--to 9000-01-01 -p 3", [0, 0, 0, 10]),
    ] {
        run(&broker, &format!("seek g {flags}")).text();
        let committed = column(&describe(&broker)["partitions"], "committed_offset");
        assert_eq!(committed, json!(offsets), "{flags}");
    }
    run(&broker, "seek g --to 11").assert_fails(&["ends at 10", "--to"]);
    run(&broker, "seek g --to 1 --partition 4").assert_fails(&["0 to 3"]);
}
