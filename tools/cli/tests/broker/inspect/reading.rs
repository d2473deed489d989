//! What is printed of a node that is whole, and what is refused.

use super::*;
use crate::harness::Outcome;

#[test]
fn every_view_names_the_topic_and_none_changes_a_file() {
    let mut node = start();
    let topic = node.topic("orders", 1, &[]);
    topic.fill(&node, 0..2, LARGE);
    topic.fill(&node, 2..5, 10);
    for line in ["", "salvage --yes"] {
        Outcome::run(node.inspection(line), b"").assert_fails(&["running node"]);
    }
    node.kill();
    let before = node.files();
    let report = node.inspect_json("", WHOLE).remove(0);
    let orders = about(&report, "orders");
    assert_eq!([&orders["records"], &orders["end_offset"]], [5, 5]);
    assert_eq!(report["shards"][0]["stopped_cleanly"], false);

    let column = |line: &str, kind: &str, key: &str| {
        let lines = node.inspect_json(&format!("{line} --topic orders"), WHOLE);
        let lines = lines
            .into_iter()
            .filter(|line| line["type"] == kind && line["kind"] != "empty");
        Vec::from_iter(lines.map(|line| line[key].clone()))
    };
    assert_eq!(column("segments", "segment", "end_offset"), [2]);
    assert_eq!(column("journal --frames", "frame", "offset"), [2, 3, 4]);
    assert_eq!(
        column("frames --from 1", "frame", "source"),
        ["segment", "journal", "journal", "journal"]
    );
    assert!(
        node.inspect("frames")
            .1
            .contains("frame topic=orders partition=0 kind=data")
    );
    assert_eq!(
        node.inspect("salvage --yes"),
        (WHOLE, "There is nothing to salvage.\n".into())
    );
    assert!(node.files() == before);

    node.restart();
    node.stop();
    let lines = node.inspect_json("checkpoint --topic orders", WHOLE);
    assert!(lines[0]["sealed"] == true && lines[1]["topic"] == "orders");
    Outcome::run(node.inspection("--topic order"), b"").assert_fails(&["no topic"]);
    Outcome::run(node.inspection("--topic orders --partition 1"), b"")
        .assert_fails(&["only 0 to 0"]);
}

#[test]
fn a_damaged_checkpoint_or_manifest_is_named_and_not_salvaged() {
    let mut node = start();
    node.stop();
    for file in ["layout-1/shard-0/checkpoint", "manifest"] {
        flip((node.data_dir().join(file), 24));
        let before = node.files();
        assert_eq!(node.inspect_json("", DAMAGED)[0]["damage"][0]["file"], file);
        assert!(
            !node
                .inspection("salvage --yes")
                .stderr(Stdio::null())
                .status()
                .unwrap()
                .success()
        );
        assert!(node.files() == before);
    }
}
