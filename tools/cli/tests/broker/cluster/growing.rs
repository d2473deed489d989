//! Nodes join a cluster that has data.

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::json;

use super::nodes::column;
use super::requests::{numbered, reassign, reassignment};
use super::{Cluster, Load};
use crate::harness::{PATIENCE, eventually};

#[test]
fn a_single_node_grows_into_three_and_can_then_be_lost() {
    let mut cluster = Cluster::plan(&[]);
    cluster.spawn(1, cluster.lone_launch(1));
    cluster.until_ready();
    let cluster_id = cluster.status()["cluster_id"].clone();
    let (topic, values) = (cluster.topic("t", 3), numbered(5, 20_000));
    (0..3).for_each(|index| cluster.write(&topic, index, &values));
    let consumer = |cluster: &Cluster| -> BaseConsumer {
        let config = cluster.rdkafka_config(&[("group.id", "g")]);
        config.create().unwrap()
    };
    let mut offsets = TopicPartitionList::new();
    (offsets.add_partition_offset("t", 0, Offset::Offset(4))).unwrap();
    let first = consumer(&cluster);
    eventually("a commit", || first.commit(&offsets, CommitMode::Sync).ok());
    drop(first);

    cluster[1].stop();
    let (peer, seeds) = (cluster.seeds[0].clone(), cluster.seeds.join(","));
    cluster[1].respawn(&["--peer", &peer, "--seeds", &seeds]);
    (2..=3).for_each(|id| cluster.spawn(id, cluster.launch(id)));
    cluster.until_ready();
    cluster.settle();
    assert_eq!(cluster.status()["cluster_id"], cluster_id);
    for partition in cluster.placement("__consumer_offsets") {
        assert_eq!(partition.in_sync, [1, 2, 3]);
    }
    for (index, partition) in (0..).zip(cluster.placement("t")) {
        assert_eq!(partition.replicas.len(), 1);
        let widen = reassignment("t", index, Some(&[1, 2, 3]));
        assert_eq!(reassign(&cluster[3], 1, &widen), Ok(()));
    }
    cluster.until_each("t", "three replicas", |p| p.in_sync == [1, 2, 3]);
    cluster.settle();

    cluster.kill(1);
    (0..3).for_each(|index| cluster.until_held((&topic, index), 0, &values));
    let mut asked = TopicPartitionList::new();
    asked.add_partition("t", 0);
    let second = consumer(&cluster);
    let committed = eventually("the committed offset", || {
        second.committed_offsets(asked.clone(), PATIENCE).ok()
    });
    assert_eq!(committed.elements()[0].offset(), Offset::Offset(4));
    cluster.topic("new", 1);
    assert_eq!(cluster.placement("new")[0].replicas.len(), 3);
}

#[test]
fn a_fourth_node_takes_its_share_under_load() {
    let mut cluster = Cluster::start();
    let topic = cluster.topic("t", 8);
    let load = Load::start(&cluster, &topic);
    cluster.add(4);
    cluster.settle();
    cluster.until_balanced("t");
    let status = cluster.status();
    assert_eq!(column(&status, "replicas"), json!([6, 6, 6, 6]));
    assert_eq!(column(&status, "leaders"), json!([2, 2, 2, 2]));
    cluster.kill(1);
    load.finish(&cluster);
}
