//! Lost markers.

use super::*;
use crate::harness::eventually;
use crate::transactions::producer::{Producer, Protocol};

/// Transactions of one record each, at the offsets 0, 2 and 4. The second is aborted.
fn three_transactions(node: &Broker) -> (Topic, Producer) {
    let topic = node.topic("a", 1, &[]);
    let mut producer = Producer::start(node, "t", Protocol::Explicit);
    for (offset, commits) in [(0, true), (2, false), (4, true)] {
        assert_eq!(producer.write(node, &topic, &value(offset, 0)), Ok(offset));
        producer.end(node, commits).unwrap();
    }
    eventually("the last marker", || {
        let reply = node.call(12, &topic.fetch(&[(0, 0)]));
        (reply.responses[0].partitions[0].last_stable_offset == 6).then_some(())
    });
    (topic, producer)
}

fn outcomes(report: &Value) -> Vec<Value> {
    let all = about(report, "a")["transactions"]
        .as_array()
        .unwrap()
        .iter();
    all.map(|transaction| transaction["outcome"].clone())
        .collect()
}

#[test]
fn markers_are_put_back_where_the_checkpoint_knows_the_outcomes() {
    let mut node = start();
    let (topic, mut producer) = three_transactions(&node);
    topic.fill(&node, [6], LARGE);
    node.stop();
    let frames = node.inspect_json("frames --topic a", WHOLE);
    for marker in frames
        .iter()
        .filter(|frame| !frame["marker"].is_null())
        .take(2)
    {
        let path = node.data_dir().join(marker["file"].as_str().unwrap());
        flip((path, marker["byte"].as_u64().unwrap() as usize + 100));
    }
    assert_eq!(outcomes(&node.salvage()), ["committed", "aborted"]);
    node.restart();
    assert_eq!(producer.write(&node, &topic, &value(7, 0)), Ok(7));
    producer.end(&node, true).unwrap();
    eventually("the commit", || {
        (node.offsets("a") == [0, 4, 6, 7]).then_some(())
    });
}

#[test]
fn a_transaction_whose_outcome_is_lost_is_aborted_and_never_shown() {
    let mut node = start();
    let (topic, _) = three_transactions(&node);
    topic.fill(&node, 6..8, 10);
    node.kill();
    let lines = node.inspect_json("journal --topic a", WHOLE);
    let write = lines
        .iter()
        .find(|line| line["first_offset"] == 3 && line["end_offset"] == 4)
        .unwrap();
    let path = node.data_dir().join(write["file"].as_str().unwrap());
    let start = write["byte"].as_u64().unwrap() as usize;
    edit(&path, |content| content[start..][..4096].fill(0));
    assert_eq!(outcomes(&node.salvage()), ["unknown"]);
    node.restart();
    assert_eq!(node.offsets("a"), [0, 4, 6, 7]);
}
