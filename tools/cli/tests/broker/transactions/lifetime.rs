//! Open and aborted transactions through restarts, moves, failures, retention and compaction.

use kafka_protocol::ResponseError::NotCoordinator;

use super::Protocol::Bumping;
use super::producer::find;
use super::protocol::offset;
use super::{Producer, SMALL};
use crate::cleanup::{EAGER, OFTEN};
use crate::cluster::Cluster;
use crate::cluster::requests::{delete_records, reassign, reassignment};
use crate::harness::records::batches;
use crate::harness::{Broker, eventually};

#[test]
fn the_aborted_and_the_open_outlast_crashes_and_the_deletion_of_their_first_records() {
    let mut broker = Broker::with(&SMALL);
    let topic = broker.topic("t", 1, &[]);
    let [mut a, mut b] = ["a", "b"].map(|id| Producer::start(&broker, id, Bumping));
    for value in ["first", "second"] {
        a.write(&broker, &topic, value).unwrap();
        b.write(&broker, &topic, value).unwrap();
    }
    a.end(&broker, false).unwrap();
    assert_eq!(a.write(&broker, &topic, "third"), Ok(5));
    assert_eq!(delete_records(&broker, 2, ("t", 0), 2), Ok(2));
    for end in [Broker::kill, Broker::stop] {
        end(&mut broker);
        broker.restart();
        let read = eventually("the leader", || topic.committed(&broker, 2).ok());
        assert_eq!(read, (vec![], [2, 6]));
    }
    a.end(&broker, true).unwrap();
    b.end(&broker, true).unwrap();
    topic.assert_settles(&broker, 2, 8, &["second", "third"]);
}

#[test]
fn compaction_drops_the_aborted_and_spares_what_an_open_transaction_would_replace() {
    let mut broker = Broker::with(&[&SMALL[..], &OFTEN].concat());
    let topic = broker.topic("t", 1, &[EAGER[0], EAGER[1], ("delete.retention.ms", "0")]);
    let mut producer = Producer::start(&broker, "p", Bumping);
    for (value, commits) in [("k1", true), ("k2", true), ("k3", false), ("j", true)] {
        producer.write(&broker, &topic, value).unwrap();
        producer.end(&broker, commits).unwrap();
    }
    assert_eq!(producer.write(&broker, &topic, "k4"), Ok(8));
    let stored = |broker: &Broker| {
        let reply = broker.call(12, &topic.fetch(&[(0, 0)]));
        Vec::from_iter(
            batches(&reply.responses[0].partitions[0])
                .iter()
                .map(|b| b.base_offset().0),
        )
    };
    eventually("the old markers to go", || {
        (stored(&broker) == [2, 6, 7, 8]).then_some(())
    });
    broker.kill();
    broker.restart();
    producer.end(&broker, true).unwrap();
    eventually("the open record to replace the old", || {
        (topic.committed_by(&broker, 0, i32::MAX).ok()).filter(|read| read.0 == ["j", "k4"])
    });
}

#[test]
fn a_new_replica_and_a_new_coordinator_carry_on_with_a_transaction() {
    let mut cluster = Cluster::with(&SMALL[..1]);
    let coordinator = find(&cluster[1], 1, "p");
    let [first, second] = [coordinator % 3 + 1, (coordinator + 1) % 3 + 1];
    let topic = cluster.topic_on("t", &[&[first]], &[]);
    let mut producer = Producer::start(&cluster[coordinator], "p", Bumping);
    producer.send(&cluster[first], &topic, "aborted").unwrap();
    producer.end(&cluster[coordinator], false).unwrap();
    assert_eq!(producer.send(&cluster[first], &topic, "before"), Ok(2));

    let moved = reassign(&cluster[first], 0, &reassignment("t", 0, Some(&[second])));
    assert_eq!(moved, Ok(()));
    cluster.until_each("t", "the move", |placed| placed.replicas == [second]);
    cluster.kill(coordinator);
    assert_eq!(producer.send(&cluster[second], &topic, "after"), Ok(3));
    assert_eq!(topic.committed(&cluster[second], 0), Ok((vec![], [2, 4])));
    let successor = eventually("a new coordinator", || {
        Some(find(&cluster[second], 1, "p")).filter(|&node| node != coordinator)
    });
    producer.end(&cluster[successor], true).unwrap();
    topic.assert_settles(&cluster[second], 0, 5, &["before", "after"]);
}

#[test]
fn a_transaction_ends_though_one_of_its_topics_has_been_deleted() {
    let broker = Broker::with(&SMALL);
    let [gone, kept] = ["gone", "kept"].map(|name| broker.topic(name, 1, &[]));
    let mut producer = Producer::start(&broker, "p", Bumping);
    producer.clone().write(&broker, &gone, "lost").unwrap();
    broker.client().delete_topic("gone").unwrap();
    for value in ["1", "2"] {
        producer.write(&broker, &kept, value).unwrap();
        producer.end(&broker, true).unwrap();
    }
    kept.assert_settles(&broker, 0, 4, &["1", "2"]);
}

#[test]
fn a_coordinator_without_a_majority_gives_no_stable_offset() {
    let mut cluster = Cluster::start();
    let topic = cluster.topic("t", 1);
    let coordinator = eventually("the coordinator", || {
        let node = find(&cluster[1], 0, "g");
        (offset(&cluster[node], &topic, true) == Ok(-1)).then_some(node)
    });
    cluster.freeze(&[coordinator % 3 + 1, (coordinator + 1) % 3 + 1]);
    assert_eq!(
        offset(&cluster[coordinator], &topic, true),
        Err(NotCoordinator)
    );
}
