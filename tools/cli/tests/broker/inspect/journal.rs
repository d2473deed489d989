//! Damage to the journal of a node that was killed.

use millrace_proto::Timestamp;
use millrace_proto::batch::{BatchBuilder, Codec};

use super::*;
use crate::harness::{assert_refuses, eventually};

const BLOCK: usize = 4096;

/// Two topics, with a journal write for each record. The last are those of `b`.
fn killed() -> (Broker, Topic, Topic) {
    let mut node = start();
    let (a, b) = (node.topic("a", 1, &[]), node.topic("b", 1, &[]));
    a.fill(&node, 0..6, 10);
    b.fill(&node, 0..2, 0);
    node.kill();
    (node, a, b)
}

fn zero_block((path, byte): (PathBuf, usize)) {
    edit(&path, |content| {
        content[byte / BLOCK * BLOCK..][..BLOCK].fill(0)
    });
}

#[test]
fn later_writes_are_kept_and_the_offset_of_a_damaged_last_record_is_not_used_again() {
    let (mut node, a, b) = killed();
    flip(node.find("journal", "<0002>."));
    flip(node.find("journal", "<0005>."));
    assert_refuses(node.command(), &["damaged", "`millrace inspect`"]);
    let report = node.salvage();
    assert_eq!(lost(about(&report, "a")), [2, 5]);
    assert_eq!(
        report["partitions"].as_array().unwrap().len(),
        1,
        "{report:#}"
    );
    node.restart();
    a.fill(&node, [6], 10);
    b.fill(&node, [2], 10);
    assert_eq!(
        [node.offsets("a"), node.offsets("b")],
        [vec![0, 1, 3, 4, 6], vec![0, 1, 2]]
    );
}

#[test]
fn damage_to_a_writes_header_loses_nothing() {
    let (mut node, ..) = killed();
    let (path, byte) = node.find("journal", "<0005>.");
    flip((path, byte / BLOCK * BLOCK + 13));
    assert_eq!(node.salvage()["partitions"], Value::Array(Vec::new()));
    node.restart();
    assert_eq!(node.offsets("a"), without(0..6, &[]));
}

#[test]
fn a_write_that_has_left_no_trace_makes_the_ends_of_quiet_partitions_uncertain() {
    let (mut node, a, _) = killed();
    zero_block(node.find("journal", "<0005>."));
    let report = node.salvage();
    assert!(
        about(&report, "a")["end_is_uncertain"] == true && about(&report, "a")["end_offset"] == 5
    );
    assert!(!report.to_string().contains("\"b\""), "{report:#}");
    node.restart();
    a.fill(&node, [5], 10);
    assert_eq!(node.offsets("b"), [0, 1]);
}

#[test]
fn segment_writes_are_found_without_the_records_that_referred_to_them() {
    let mut node = start();
    let topic = node.topic("a", 1, &[("segment.bytes", "1048576")]);
    topic.fill(&node, 0..12, LARGE);
    topic.fill(&node, 12..14, 10);
    node.kill();
    let lines = node.inspect_json("journal --topic a", WHOLE);
    for line in lines
        .iter()
        .filter(|line| line["type"] == "extent")
        .skip(3)
        .take(4)
    {
        let path = node.data_dir().join(line["file"].as_str().unwrap());
        zero_block((path, line["byte"].as_u64().unwrap() as usize));
    }
    node.salvage();
    node.restart();
    topic.fill(&node, [14], 10);
    assert_eq!(node.offsets("a"), without(0..15, &[]));
}

#[test]
fn a_topic_whose_metadata_is_lost_keeps_its_records_under_another_name() {
    let mut node = start();
    let (topic, other) = (node.topic("forgotten", 2, &[]), node.topic("b", 1, &[]));
    topic.fill(&node, 0..3, 10);
    node.kill();
    zero_block(node.find("journal", "forgotten"));
    let name = format!("salvaged-{}", topic.id.0.simple());
    assert_eq!(node.salvage()["renamed_topics"][0], name);
    node.restart();
    assert_eq!(node.offsets(&name), [0, 1, 2]);
    other.fill(&node, [0], 10);
    node.topic("forgotten", 1, &[]);
    node.kill();
    node.restart();
    assert_eq!(node.offsets(&name), [0, 1, 2]);
    assert_eq!(node.offsets("b"), [0]);
}

#[test]
fn a_node_comes_back_without_its_first_journal_file() {
    let mut node = start();
    let topic = node.topic("a", 1, &[]);
    topic.fill(&node, 0..11, 60_000);
    topic.fill(&node, [11], LARGE);
    node.kill();
    fs::remove_file(node.data_dir().join("layout-1/shard-0/journal-0")).unwrap();
    let name = node.salvage()["renamed_topics"][0]
        .as_str()
        .unwrap()
        .to_owned();
    node.restart();
    assert_eq!(node.offsets(&name), without(0..12, &[]));
}

#[test]
fn what_compaction_has_removed_does_not_come_back_from_the_journal() {
    let mut node = start();
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "1000"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    let (topic, other) = (node.topic("a", 1, &settings), node.topic("b", 1, &[]));
    other.fill(&node, 0..2, 0);
    // The last is so much later that it closes the others' segment.
    for (offset, time) in [(0, 1), (1, 1), (2, 1), (3, 5000)] {
        let mut batch = BatchBuilder::new(Codec::None);
        batch.push(
            Timestamp(time),
            Some(b"key"),
            Some(value(offset, 0).as_bytes()),
            &[],
        );
        assert_eq!(
            topic.append(&mut node.connect(), 0, &batch.finish()),
            Ok(offset)
        );
    }
    eventually("compaction", || (node.offsets("a")[0] > 1).then_some(()));
    other.fill(&node, 2..4, 0);
    node.kill();
    flip(node.find("journal", "<0000>"));
    assert_eq!(lost(about(&node.salvage(), "b")), [0]);
    let frames = node.inspect_json("frames --topic a", WHOLE);
    let mut kept = frames.iter().filter(|frame| frame["records"] == 1);
    assert!(
        kept.next().unwrap()["offset"].as_i64() > Some(1),
        "{frames:?}"
    );
}

#[test]
fn a_bad_last_write_is_told() {
    let mut node = start();
    node.topic("a", 1, &[]).fill(&node, 0..3, 10);
    node.kill();
    flip(node.find("journal", "<0002>."));
    let (_, output) = node.inspect("salvage --dry-run");
    // The node may have written once more, which shows that the write was damaged and not torn.
    assert!(
        output.contains("offsets will be used again") || output.contains("a-0"),
        "{output}"
    );
}
