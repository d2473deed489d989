//! A changed setting acts at once on every shard, and again after a restart.

use kafka_protocol::ResponseError::MessageTooLarge;
use millrace_client::Connection;
use millrace_proto::Timestamp;
use millrace_proto::batch::{BatchBuilder, Codec};

use crate::harness::records::*;
use crate::harness::settings::*;
use crate::harness::{Broker, PATIENCE, eventually};

const A: Resource = (TOPIC, "a");
const NODE: Resource = (BROKER, "1");

/// Each connection lands on any shard.
#[track_caller]
fn assert_limit(broker: &Broker, topic: &Topic, limit: usize) {
    let overhead = batch([0; 500]).size() - 500;
    let (fits, too_large) = (vec![0; limit - overhead], vec![0; limit - overhead + 1]);
    for index in [0, 1, 0, 1, 0, 1] {
        let connection = &mut broker.connect();
        assert!(topic.append(connection, index, &batch(&fits)).is_ok());
        let refused = topic.append(connection, index, &batch(&too_large));
        assert_eq!(refused, Err(MessageTooLarge));
    }
}

#[test]
fn a_topic_follows_its_own_value_then_the_nodes_the_clusters_and_the_flag() {
    for snapshot_bytes in ["1", "1000000"] {
        let mut broker = Broker::with(&[
            ("message.max.bytes", "400"),
            (
                "metadata.log.max.record.bytes.between.snapshots",
                snapshot_bytes,
            ),
        ]);
        let topic = broker.topic("a", 2, &[]);
        let levels = [
            (CLUSTER, "message.max.bytes", 500),
            (NODE, "message.max.bytes", 600),
            (A, "max.message.bytes", 700),
        ];
        for (resource, name, limit) in levels {
            broker.set(resource, name, &limit.to_string());
            assert_limit(&broker, &topic, limit);
        }
        assert_limit(&broker, &broker.topic("later", 2, &[]), 600);
        for (resource, name, limit) in levels.into_iter().rev() {
            broker.kill();
            broker.restart();
            assert_limit(&broker, &topic, limit);
            broker.unset(resource, name);
            assert_limit(&broker, &topic, limit - 100);
        }
    }
}

#[test]
fn a_topic_that_is_made_again_has_none_of_the_old_ones_settings() {
    let broker = Broker::start();
    broker.create_topic("a", 1, &[]);
    broker.set(A, "segment.ms", "5");
    broker.client().delete_topic("a").unwrap();
    broker.create_topic("a", 1, &[]);
    assert_eq!(broker.setting(A, "segment.ms"), "604800000@5");
}

#[test]
fn a_running_replica_takes_a_new_segment_size_from_its_topic_or_its_broker() {
    for (resource, name) in [(A, "segment.bytes"), (CLUSTER, "log.segment.bytes")] {
        let broker = Broker::start();
        let topic = broker.topic("a", 1, &[]);
        let (connection, large) = (&mut broker.connect(), batch(vec![7; 900_000]));
        topic.append(connection, 0, &large).unwrap();
        broker.set(resource, name, "1048576");
        for _ in 0..8 {
            topic.append(connection, 0, &large).unwrap();
        }
        let dir = (broker.data_dir()).join(format!("partitions/{}-0", topic.id.0.simple()));
        eventually("several segments", || {
            (dir.read_dir().ok()?.count() >= 4).then_some(())
        });
    }
}

#[test]
fn max_connections_changes_for_new_connections() {
    let broker = Broker::start();
    let mut first = broker.connect();
    let mut limit = |operation, value| {
        let request = incremental(&[(NODE, &[("max.connections", operation, value)])]);
        assert_eq!(first.call(&request).unwrap().responses[0].error_code, 0);
    };
    let is_open = || Connection::open(&broker.address, PATIENCE).is_ok();
    let _others = [(); 3].map(|()| broker.connect());
    limit(SET, Some("4"));
    assert!((0..8).all(|_| !is_open()));
    limit(DELETE, None);
    assert!((0..8).all(|_| is_open()));
}

#[test]
fn a_shorter_back_off_wakes_the_cleaner() {
    let broker = Broker::with(&[("log.cleaner.backoff.ms", "3600000")]);
    let topic = broker.topic(
        "a",
        1,
        &[("cleanup.policy", "compact"), ("segment.bytes", "1048576")],
    );
    let (connection, value) = (&mut broker.connect(), vec![7; 900_000]);
    let large = BatchBuilder::new(Codec::None)
        .push(Timestamp(1), Some(b"key"), Some(&value), &[])
        .finish();
    for _ in 0..8 {
        topic.append(connection, 0, &large).unwrap();
    }
    broker.set(CLUSTER, "log.cleaner.backoff.ms", "10");
    eventually("the first record to be compacted away", || {
        let reply = connection.call(&topic.fetch(&[(0, 0)])).unwrap();
        let first = batches(&reply.responses[0].partitions[0]).remove(0);
        (first.base_offset().0 > 0 || first.record_count() == 0).then_some(())
    });
}
