//! Settings that are changed through one node, and act on all.

use kafka_protocol::ResponseError::{InvalidRequest, NotEnoughReplicas};

use super::Cluster;
use super::requests::{create, new_topic, numbered, reassign, reassignment};
use crate::harness::eventually;
use crate::harness::records::batch;
use crate::harness::settings::*;
use crate::quotas;

const T: Resource = (TOPIC, "t");

#[test]
fn changes_reach_every_node_through_the_log_or_its_snapshot_and_survive_a_restart() {
    let mut cluster = Cluster::with(&[("metadata.log.max.record.bytes.between.snapshots", "1")]);
    cluster.topic("t", 1);
    cluster.stop(3);
    cluster[1].set(T, "segment.ms", "1000");
    cluster[2].set(CLUSTER, "log.retention.ms", "2000");
    cluster[2].set((BROKER, "2"), "log.retention.ms", "3000");
    quotas::set(&cluster[2], "user=a,client-id", quotas::PRODUCE, Some(7.0));
    let for_another = cluster[1].edit((BROKER, "2"), &[("log.retention.ms", DELETE, None)]);
    assert_eq!(for_another.unwrap_err().0, InvalidRequest);
    let mut client = cluster[1].client();
    for _ in 0..10 {
        create(&cluster[1], new_topic(&"x".repeat(249), 2));
        client.delete_topic(&"x".repeat(249)).unwrap();
    }
    let assert_everywhere = |cluster: &Cluster| {
        for id in 1..=4 {
            let retention = if id == 2 { "3000@2" } else { "2000@3" };
            assert_eq!(cluster[id].setting(T, "retention.ms"), retention);
            assert_eq!(cluster[id].setting(T, "segment.ms"), "1000@1");
            let quotas = quotas::describe(&cluster[id], &Default::default());
            assert_eq!(quotas.unwrap(), ["user=a,client-id p:7"]);
        }
    };
    cluster.restart(&[3]);
    cluster.add(4);
    cluster.until_logged(4, "starting again at the leader's first entry");
    assert_everywhere(&cluster);
    (1..=4).for_each(|id| cluster.kill(id));
    cluster.restart(&[1, 2, 3, 4]);
    assert_everywhere(&cluster);
}

#[test]
fn min_insync_replicas_changes_on_a_running_leader_through_another_node() {
    let mut cluster = Cluster::start();
    let topic = cluster.topic_on("t", &[&[1, 2, 3]], &[]);
    cluster.stop(3);
    cluster.until_each("t", "node 3 to drop out", |p| p.in_sync == [1, 2]);
    let until_writes = |wanted| {
        eventually("the leader to take the setting", || {
            let outcome = topic.append(&mut cluster[1].connect(), 0, &batch("a"));
            (outcome.map(drop) == wanted).then_some(())
        });
    };
    for resource in [T, CLUSTER] {
        cluster[2].set(resource, "min.insync.replicas", "3");
        until_writes(Err(NotEnoughReplicas));
        cluster[2].unset(resource, "min.insync.replicas");
        until_writes(Ok(()));
    }
}

#[test]
fn raising_the_throttle_lets_a_move_finish_that_would_take_an_hour() {
    let mut cluster = Cluster::with(&[("leader.replication.throttled.rate", "1024")]);
    let (topic, values) = (cluster.topic_on("t", &[&[1]], &[]), numbered(8, 500_000));
    cluster.write(&topic, 0, &values);
    // What is still in memory is sent at once.
    cluster.stop(1);
    cluster.restart(&[1]);
    let request = reassignment("t", 0, Some(&[1, 2]));
    assert_eq!(reassign(&cluster[1], 0, &request), Ok(()));
    cluster.until_each("t", "the new replica", |p| p.replicas == [1, 2]);
    cluster.topic("meanwhile", 1);
    assert_eq!(cluster.placement("t")[0].in_sync, [1]);
    cluster[1].set(
        (BROKER, "1"),
        "leader.replication.throttled.rate",
        "100000000",
    );
    cluster.until_held((&topic, 0), 0, &values);
}
