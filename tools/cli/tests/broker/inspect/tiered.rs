//! Damage to what has been uploaded, and is still on the disk.

use super::*;
use crate::harness::Outcome;
use crate::tiering::{LAST_TIERED, LOCAL_START, Store};

#[test]
fn what_the_remote_store_has_is_read_from_there_and_is_not_lost() {
    let store = Store::new();
    let mut node = store.for_node(Launch::new().flag("shards", "1")).start();
    let settings = [
        ("remote.storage.enable", "true"),
        ("segment.bytes", "1048576"),
        ("retention.ms", "-1"),
    ];
    let topic = node.topic("a", 1, &settings);
    topic.fill(&node, 0..13, LARGE);
    topic.until_mark(&node, LAST_TIERED, 9);
    store.until_listed(&topic, 2);
    node.stop();
    for text in ["<0001>", "<0006>", "<0011>"] {
        flip(node.find(".segment", text));
    }
    let (_, plan) = node.inspect("salvage --dry-run");
    assert!(
        plan.contains("loses offsets 1, 6, 11\n  some of those had been uploaded"),
        "{plan}"
    );
    let salvage = || {
        let mut command = node.inspection("salvage --yes --format json");
        command.args(["--remote-store", &store.url()]);
        Outcome::run(command, b"")
    };
    // It would take this part's whole records off the disk too.
    let (part, before) = (store.segments(&topic)[0].join("000000.log"), node.files());
    flip((part.clone(), 500_000));
    salvage().assert_fails(&["cannot stand in for a-0", "fails its checksum"]);
    assert!(node.files() == before);
    flip((part, 500_000));
    let report = salvage().json();
    assert_eq!(lost(about(&report, "a")), [11]);
    assert_eq!(about(&report, "a")["new_local_start"], 7);

    node.restart();
    assert_eq!(node.offsets("a"), without(0..13, &[11]));
    topic.until_mark(&node, LOCAL_START, 7);
    topic.fill(&node, 13..14, LARGE);
    node.run("topic config set a local.retention.bytes=0", b"")
        .text();
    topic.until_mark(&node, LOCAL_START, 14);
    assert_eq!(node.offsets("a"), without(0..14, &[11]));
}
