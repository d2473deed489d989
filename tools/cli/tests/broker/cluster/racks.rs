//! Replicas are spread over racks, and consumers read in their own.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::{ClientContext, Message, Offset, Statistics, TopicPartitionList};

use super::Cluster;
use super::requests::{create, metadata, new_topic, numbered, sorted};
use crate::harness::eventually;

fn start(racks: &[&str]) -> Cluster {
    let mut cluster = Cluster::plan(&[]);
    for (id, rack) in (1..).zip(racks) {
        cluster.spawn(id, cluster.launch(id).flag("rack", rack));
    }
    cluster.until_ready();
    cluster
}

#[test]
fn a_partition_has_a_replica_in_as_many_racks_as_it_can() {
    let racks = ["a", "a", "b", "c"];
    let cluster = start(&racks);
    let brokers = metadata(&cluster[1]).brokers;
    let told = brokers
        .iter()
        .map(|b| (b.node_id.0, b.rack.as_deref().unwrap()));
    assert_eq!(sorted(told), Vec::from_iter((1..).zip(racks)));
    for factor in [2, 3] {
        let topic = format!("t{factor}");
        let new = new_topic(&topic, 8).with_replication_factor(factor);
        create(&cluster[1], new);
        let mut used = BTreeSet::new();
        for partition in cluster.placement(&topic) {
            let racks = partition.replicas.iter().map(|&id| racks[id as usize - 1]);
            assert_eq!(BTreeSet::from_iter(racks).len(), factor as usize);
            used.extend(partition.replicas);
        }
        assert_eq!(used.len(), 4);
    }
}

/// The bytes that a consumer has had from each of nodes 1 to 3.
#[derive(Default)]
struct Received(Mutex<[u64; 3]>);

impl ClientContext for Received {
    fn stats(&self, statistics: Statistics) {
        for broker in statistics.brokers.values().filter(|b| b.nodeid > 0) {
            self.0.lock().unwrap()[broker.nodeid as usize - 1] = broker.rxbytes;
        }
    }
}

impl ConsumerContext for Received {}

#[test]
fn librdkafka_reads_from_the_follower_in_its_rack_while_that_lives() {
    const VALUE_BYTES: usize = 50_000;
    let mut cluster = start(&["a", "b", "c"]);
    let topic = cluster.topic_on("t", &[&[1, 2, 3]], &[]);
    let config = cluster.rdkafka_config(&[
        ("group.id", "g"),
        ("enable.auto.commit", "false"),
        ("client.rack", "b"),
        ("statistics.interval.ms", "50"),
        ("fetch.wait.max.ms", "50"),
        ("fetch.error.backoff.ms", "50"),
    ]);
    let consumer: BaseConsumer<_> = config.create_with_context(Received::default()).unwrap();
    let mut start = TopicPartitionList::new();
    (start.add_partition_offset("t", 0, Offset::Beginning)).unwrap();
    consumer.assign(&start).unwrap();
    let values = numbered(6, VALUE_BYTES);
    let pass = |cluster: &Cluster, values: &[_]| {
        cluster.write(&topic, 0, values);
        for value in values {
            let record = eventually("a record", || consumer.poll(Duration::ZERO)?.ok());
            assert!(record.payload() == Some(value));
        }
    };
    pass(&cluster, &values[..4]);
    let received = eventually("statistics", || {
        assert!(consumer.poll(Duration::ZERO).is_none());
        let received = *consumer.context().0.lock().unwrap();
        let values = received.map(|bytes| bytes as usize / VALUE_BYTES);
        (values.iter().sum::<usize>() >= 4).then_some(values)
    });
    assert_eq!(received, [0, 4, 0]);
    cluster.kill(2);
    pass(&cluster, &values[4..]);
}
