//! What a data directory keeps, and gives back, over restarts.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;

use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use millrace_client::{Client, Edge};
use millrace_proto::batch::{Batch, BatchBuilder, Codec, split};
use millrace_proto::{Offset, Timestamp};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::harness::{Broker, Launch, eventually};

fn batch(value: &[u8]) -> Batch {
    BatchBuilder::new(Codec::None)
        .push(Timestamp(1), None, Some(value), &[])
        .finish()
}

fn write_to_each(client: &mut Client, topic: &str, partitions: i32, value: &[u8]) {
    let batches = (0..partitions).map(|index| (index, batch(value)));
    client.produce(topic, batches.collect()).unwrap();
}

fn read(client: &mut Client, topic: &str, partition: i32) -> Vec<Vec<u8>> {
    let end = client.offsets(topic, Edge::End).unwrap()[&partition];
    let mut values = Vec::new();
    while (values.len() as i64) < end.0 {
        let from = BTreeMap::from([(partition, Offset(values.len() as i64))]);
        let fetched = client.fetch(topic, &from, client.timeout() / 2).unwrap();
        for batch in fetched
            .into_iter()
            .flat_map(|fetched| split(fetched.record_set))
        {
            let batch = batch.unwrap();
            values.extend(
                batch
                    .records()
                    .unwrap()
                    .map(|record| record.unwrap().value.unwrap().to_vec()),
            );
        }
    }
    values
}

fn metadata(broker: &Broker) -> MetadataResponse {
    broker.call(12, &MetadataRequest::default().with_topics(None))
}

#[test]
fn topics_and_records_outlive_restarts_with_2_then_1_then_3_shards() {
    let mut broker = Broker::start();
    let id = broker.create_topic("a", 6, &[]);
    let mut written = Vec::new();
    for (shards, cleanly) in [("1", false), ("3", true), ("2", false), ("2", true)] {
        let before = metadata(&broker);
        written.push(format!("before {shards} shards").into_bytes());
        write_to_each(&mut broker.client(), "a", 6, written.last().unwrap());
        if cleanly {
            broker.stop()
        } else {
            broker.kill()
        }
        broker.restart_with(&["--shards", shards]);

        let after = metadata(&broker);
        assert_eq!(
            (after.cluster_id, after.topics[0].topic_id),
            (before.cluster_id, id.0)
        );
        for (old, new) in before.topics[0]
            .partitions
            .iter()
            .zip(&after.topics[0].partitions)
        {
            assert!(new.leader_epoch > old.leader_epoch, "{old:?} then {new:?}");
            assert_eq!(
                read(&mut broker.client(), "a", new.partition_index),
                written
            );
        }
    }
}

#[test]
fn a_restart_advertises_its_new_address() {
    let mut broker = Broker::start();
    broker.stop();
    broker.restart_with(&["--advertise", "moved.test:1234"]);
    let nodes: Vec<_> = metadata(&broker)
        .brokers
        .into_iter()
        .map(|node| (node.host.to_string(), node.port))
        .collect();
    assert_eq!(nodes, [("moved.test".to_owned(), 1234)]);
}

#[test]
fn a_topic_that_is_made_again_has_a_new_id_and_no_records() {
    let mut broker = Broker::start();
    let old = broker.create_topic("a", 2, &[]);
    write_to_each(&mut broker.client(), "a", 2, b"old");
    broker.client().delete_topic("a").unwrap();
    assert_ne!(broker.create_topic("a", 2, &[]), old);
    write_to_each(&mut broker.client(), "a", 1, b"new");
    broker.kill();
    broker.restart();
    assert_eq!(read(&mut broker.client(), "a", 0), [b"new"]);
    assert_eq!(read(&mut broker.client(), "a", 1), [b""; 0]);
}

#[test]
fn a_deleted_topic_gives_its_space_back_also_when_a_crash_follows() {
    const MIB: u64 = 1 << 20;
    let mut broker = Broker::start();
    for crash in [false, true] {
        broker.create_topic("a", 4, &[]);
        let mut client = broker.client();
        (0..4).for_each(|_| write_to_each(&mut client, "a", 4, &vec![7; 1_000_000]));
        eventually("segments", || {
            (broker.stored_bytes("partitions") > 8 * MIB).then_some(())
        });
        client.delete_topic("a").unwrap();
        if crash {
            broker.kill();
            broker.restart();
        }
        eventually("the space", || {
            (broker.stored_bytes("partitions") < MIB).then_some(())
        });
    }
}

#[test]
fn ten_thousand_partitions_serve_before_and_after_a_crash() {
    let mut broker = Broker::start();
    broker.create_topic("wide", 10_000, &[]);
    let serving = |broker: &Broker| {
        metadata(broker).topics[0]
            .partitions
            .iter()
            .filter(|one| one.error_code == 0)
            .count()
    };
    assert_eq!(serving(&broker), 10_000);
    broker.kill();
    broker.restart();
    assert_eq!(serving(&broker), 10_000);
}

#[test]
fn a_failed_write_exits_with_1_and_loses_nothing_acknowledged() {
    let ignore_signal = || {
        // SAFETY: it sets no handler. A write past the size limit then fails, as on a full disk.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
        Ok(())
    };
    let mut broker = Launch::new().start_with(|command| {
        // SAFETY: the closure makes one system call, and allocates nothing.
        unsafe { command.pre_exec(ignore_signal) };
    });
    broker.create_topic("a", 1, &[]);
    write_to_each(&mut broker.client(), "a", 1, b"kept");

    // The log is a file too, and has room below this.
    let limit = Rlimit {
        current: Some(4096),
        maximum: Some(4096),
    };
    let mut connection = broker.connect();
    prlimit(
        Pid::from_raw(broker.process.id() as i32),
        Resource::Fsize,
        limit,
    )
    .unwrap();
    connection
        .send(12, &crate::admin::asking_for(&["b"]))
        .unwrap();
    assert_eq!(broker.process.wait().code(), Some(1));
    assert!(broker.process.log().contains("error: cannot write"));
    broker.restart();
    assert_eq!(read(&mut broker.client(), "a", 0), [b"kept"]);
}
