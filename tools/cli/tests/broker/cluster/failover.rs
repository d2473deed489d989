//! Clients ride through the loss of a node.

use std::time::Duration;

use kafka_protocol::ResponseError::OutOfOrderSequenceNumber;
use kafka_protocol::messages::FindCoordinatorRequest;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Message, Offset};

use super::requests::{idempotent, numbered};
use super::{Cluster, Load};
use crate::harness::{PATIENCE, eventually, text};

/// Two members of a group, which between them must read each of a load's records once, in order.
struct Readers {
    members: [BaseConsumer; 2],
    /// For each partition.
    read: [usize; 4],
}

impl Readers {
    fn join(cluster: &Cluster) -> Self {
        let config = cluster.rdkafka_config(&[
            ("group.id", "g"),
            ("auto.offset.reset", "earliest"),
            ("enable.auto.commit", "false"),
            ("heartbeat.interval.ms", "100"),
            ("fetch.wait.max.ms", "50"),
            ("fetch.error.backoff.ms", "50"),
        ]);
        let members = [(); 2].map(|()| config.create::<BaseConsumer>().unwrap());
        members.iter().for_each(|m| m.subscribe(&["t"]).unwrap());
        let mut readers = Self {
            members,
            read: [0; 4],
        };
        readers.until("an even assignment", |readers| {
            (readers.members.iter()).all(|member| member.assignment().unwrap().count() == 2)
        });
        readers
    }

    fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        eventually(what, || {
            for member in &self.members {
                // An error here reports a lost connection.
                while let Some(Ok(record)) = member.poll(Duration::ZERO) {
                    let read = &mut self.read[record.partition() as usize];
                    assert_eq!(record.payload(), Some(read.to_string().as_bytes()));
                    *read += 1;
                }
            }
            holds(self).then_some(())
        });
    }

    fn advance_and_commit(&mut self) {
        let before = self.read;
        self.until("more records", |readers| {
            readers.read.iter().zip(before).all(|(now, was)| *now > was)
        });
        self.commit();
    }

    fn commit(&self) {
        for member in &self.members {
            eventually("a commit", || {
                member.commit_consumer_state(CommitMode::Sync).ok()
            });
        }
    }

    fn assert_all_is_committed(&self) {
        for member in &self.members {
            let committed = eventually("the offsets", || member.committed(PATIENCE).ok());
            assert_eq!(committed.count(), 2);
            for partition in committed.elements() {
                let read = self.read[partition.partition() as usize];
                assert_eq!(partition.offset(), Offset::Offset(read as i64));
            }
        }
    }
}

fn coordinator(cluster: &Cluster) -> i32 {
    eventually("a coordinator", || {
        let request = FindCoordinatorRequest::default().with_key(text("g"));
        let reply = cluster.any().call(3, &request);
        (reply.error_code == 0).then_some(reply.node_id.0)
    })
}

#[test]
fn librdkafka_loses_and_repeats_nothing_when_a_coordinator_and_then_a_leader_is_killed() {
    let mut cluster = Cluster::start();
    let topic = cluster.topic("t", 4);
    let mut readers = Readers::join(&cluster);
    let load = Load::start(&cluster, &topic);
    readers.advance_and_commit();

    cluster.settle();
    let first = coordinator(&cluster);
    cluster.kill(first);
    readers.assert_all_is_committed();
    load.advance();
    readers.advance_and_commit();
    cluster.restart(&[first]);
    cluster.settle();
    cluster.until_balanced("t");

    // Every node leads a partition.
    cluster.kill(first % 3 + 1);
    let count = load.finish(&cluster).len();
    readers.until("the last records", |readers| readers.read == [count; 4]);
    readers.commit();
    readers.assert_all_is_committed();
}

#[test]
fn a_new_leader_knows_the_batches_that_the_old_one_took() {
    let mut cluster = Cluster::start();
    let topic = cluster.topic_on("t", &[&[1, 2, 3]], &[]);
    let (producer, values) = (cluster[1].client().new_producer().unwrap(), numbered(6, 20));
    let append = |cluster: &Cluster, sequence: i32| {
        let batch = idempotent(producer, sequence, &values[sequence as usize % 6]);
        let sent = cluster.any().client().produce("t", [(0, batch)].into());
        sent.map(|offsets| offsets[&0].0).map_err(|e| e.code())
    };
    let append_five = |cluster: &Cluster| {
        (0..5).for_each(|sequence| assert_eq!(append(cluster, sequence), Ok(sequence.into())));
    };
    append_five(&cluster);
    cluster.kill(1);
    append_five(&cluster);
    assert_eq!(append(&cluster, 6), Err(Some(OutOfOrderSequenceNumber)));
    assert_eq!(append(&cluster, 5), Ok(5));
    cluster.until_held((&topic, 0), 0, &values);
}

#[test]
fn a_rolling_restart_hands_leaders_over_and_they_come_back() {
    let mut cluster = Cluster::start();
    let topic = cluster.topic("t", 6);
    let load = Load::start(&cluster, &topic);
    for id in 1..=3 {
        cluster.until_balanced("t");
        cluster.stop(id);
        // There is no wait: the others led before it left.
        for partition in cluster.placement("t") {
            assert!(cluster.is_running(partition.leader), "{partition:?}");
        }
        assert!(!cluster[id].process.log().contains("not be handed over"));
        load.advance();
        cluster.restart(&[id]);
    }
    cluster.until_balanced("t");
    load.finish(&cluster);
    for id in 1..=3 {
        cluster.stop(id);
        assert!(!cluster[id].process.log().contains("not be handed over"));
    }
}
