//! Who has a record before it is acknowledged, and followers that fall behind.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{CreateTopicsRequest, DeleteRecordsRequest};
use rustix::process::Signal;

use super::Cluster;
use super::requests::*;
use crate::harness::eventually;
use crate::harness::records::{batch, outcomes};

const RESET: &str = "starting again at the leader's first entry";

#[test]
fn metadata_follows_a_node_down_and_up_and_min_insync_replicas_with_it() {
    let mut cluster = Cluster::start();
    let topic = cluster.topic_on("t", &[&[1, 2, 3]], &[("min.insync.replicas", "3")]);
    cluster.topic_on("lone", &[&[3]], &[]);
    let (values, leader) = (numbered(3, 20), &mut cluster[1].connect());
    assert_eq!(topic.append(leader, 0, &batch(&values[0])), Ok(0));
    let misdirected = topic.append(&mut cluster[2].connect(), 0, &batch("no"));
    assert_eq!(misdirected, Err(NotLeaderOrFollower));

    cluster.kill(3);
    let degraded = Placed {
        leader: 1,
        replicas: vec![1, 2, 3],
        in_sync: vec![1, 2],
        offline: vec![3],
    };
    cluster.until_each("t", "node 3 to be missed", |p| *p == degraded);
    cluster.until_each("lone", "no leader", |p| p.leader == -1 && p.offline == [3]);
    for reply in cluster.running().map(metadata) {
        assert_eq!(sorted(reply.brokers.iter().map(|b| b.node_id.0)), [1, 2]);
        assert!(cluster.is_running(reply.controller_id.0));
    }
    let refused = topic.append(leader, 0, &batch("no"));
    assert_eq!(refused, Err(NotEnoughReplicas));
    let acks_1 = topic.produce(&[(0, &batch(&values[1]))]).with_acks(1);
    assert_eq!(outcomes(&leader.call(&acks_1).unwrap()), [Ok(1)]);

    cluster.restart(&[3]);
    cluster.until_each("t", "node 3 to be in sync", |p| {
        p.in_sync == [1, 2, 3] && p.offline.is_empty()
    });
    assert_eq!(topic.append(leader, 0, &batch(&values[2])), Ok(2));
    cluster.until_held((&topic, 0), 0, &values);
}

#[test]
fn without_a_majority_nothing_is_acknowledged_or_read() {
    let mut cluster = Cluster::start();
    let topic = cluster.topic_on("t", &[&[1, 2, 3]], &[]);
    let values = numbered(1, 20);
    cluster.write(&topic, 0, &values);
    // Their connections stay open, so at first the leader suspects nothing.
    cluster.freeze(&[2, 3]);
    for acks in [1, -1] {
        let request = topic.produce(&[(0, &batch("unknown"))]).with_acks(acks);
        let outcome = outcomes(&cluster[1].call(12, &request.with_timeout_ms(200)))[0];
        assert!(outcome.unwrap_err().is_retriable(), "{outcome:?}");
    }
    let read = held(&cluster[1], (&topic, 0), 0);
    assert!(read == Ok(values.clone()) || read == Err(NotLeaderOrFollower));
    let request = CreateTopicsRequest::default().with_topics(vec![new_topic("u", 1)]);
    let reply = cluster[1].call(7, &request.with_timeout_ms(200));
    assert_eq!(reply.topics[0].error_code, RequestTimedOut.code());
    eventually("the leader to step down", || {
        (placement(&cluster[1], "t")[0].leader == -1).then_some(())
    });

    cluster[2].process.signal(Signal::CONT);
    cluster.kill(3);
    cluster.write(&topic, 0, &["last".into()]);
    let all = eventually("the last record", || {
        let all = held(&cluster[1], (&topic, 0), 0).ok();
        all.filter(|all| all.last().is_some_and(|value| value == "last"))
    });
    assert_eq!(all[0], values[0]);
    cluster.until_held((&topic, 0), 0, &all);
}

#[test]
fn records_are_deleted_at_every_version_and_stay_deleted_under_a_new_leader() {
    let mut cluster = Cluster::start();
    let topic = cluster.topic_on("t", &[&[1, 2, 3]], &[]);
    cluster.topic_on("compact", &[&[1]], &[("cleanup.policy", "compact")]);
    let values = numbered(10, 20);
    cluster.write(&topic, 0, &values);
    let mut start = 0;
    for version in cluster[1].versions::<DeleteRecordsRequest>() {
        start += 2;
        for (node, partition, offset, wanted) in [
            (1, ("t", 0), start, Ok(start)),
            (1, ("t", 0), 1, Ok(start)),
            (1, ("t", 0), 11, Err(OffsetOutOfRange)),
            (1, ("t", 0), -2, Err(OffsetOutOfRange)),
            (2, ("t", 0), 9, Err(NotLeaderOrFollower)),
            (1, ("t", 1), 0, Err(UnknownTopicOrPartition)),
            (1, ("missing", 0), 0, Err(UnknownTopicOrPartition)),
            (1, ("compact", 0), 0, Err(PolicyViolation)),
        ] {
            let outcome = delete_records(&cluster[node], version, partition, offset);
            assert_eq!(outcome, wanted, "v{version} {partition:?} {offset}");
        }
    }
    cluster.kill(1);
    cluster.until_each("t", "a new leader", |p| p.leader > 1);
    cluster.until_held((&topic, 0), start, &values[start as usize..]);
    let leader = &cluster[cluster.placement("t")[0].leader];
    assert_eq!(held(leader, (&topic, 0), start - 1), Err(OffsetOutOfRange));
    assert_eq!(delete_records(leader, 2, ("t", 0), -1), Ok(10));
}

#[test]
fn a_follower_behind_the_leaders_first_entry_starts_again_there() {
    let mut cluster = Cluster::start();
    let topic = cluster.topic_on("t", &[&[1, 2, 3]], &[("segment.bytes", "1048576")]);
    let values = numbered(24, 200_000);
    cluster.write(&topic, 0, &values[..2]);
    cluster.stop(2);
    cluster.write(&topic, 0, &values[2..]);
    assert_eq!(delete_records(&cluster[1], 2, ("t", 0), 20), Ok(20));
    eventually("segments to be deleted", || {
        (cluster[1].stored_bytes("partitions") < 3 << 20).then_some(())
    });

    cluster.restart(&[2]);
    cluster.until_logged(2, RESET);
    cluster.until_held((&topic, 0), 20, &values[20..]);
    cluster.kill(2);
    cluster.restart(&[2]);
    let to_follower = reassignment("t", 0, Some(&[2]));
    assert_eq!(reassign(&cluster[1], 0, &to_follower), Ok(()));
    cluster.until_each("t", "it to lead alone", |p| {
        p.leader == 2 && p.replicas == [2]
    });
    cluster.until_held((&topic, 0), 20, &values[20..]);
    assert_eq!(held(&cluster[2], (&topic, 0), 19), Err(OffsetOutOfRange));
}

#[test]
fn metadata_snapshots_bring_an_absent_node_and_a_new_one_up_to_date() {
    let mut cluster = Cluster::with(&[("metadata.log.max.record.bytes.between.snapshots", "1")]);
    let (kept, values) = (cluster.topic("kept", 1), numbered(3, 20));
    cluster.topic("dropped", 1);
    cluster.write(&kept, 0, &values);
    cluster.stop(3);
    cluster[1].client().delete_topic("dropped").unwrap();
    let mut client = cluster[1].client();
    for _ in 0..10 {
        create(&cluster[1], new_topic(&"x".repeat(249), 2));
        client.delete_topic(&"x".repeat(249)).unwrap();
    }
    cluster.topic("late", 1);
    let assert_up_to_date = |cluster: &Cluster| {
        for reply in cluster.running().map(metadata) {
            let names = reply.topics.iter().flat_map(|topic| &topic.name);
            assert_eq!(sorted(names.map(|name| name.as_str())), ["kept", "late"]);
        }
        cluster.settle();
        cluster.until_held((&kept, 0), 0, &values);
    };
    cluster.restart(&[3]);
    cluster.add(4);
    cluster.until_logged(4, RESET);
    assert_up_to_date(&cluster);
    (1..=4).for_each(|id| cluster.kill(id));
    cluster.restart(&[1, 2, 3, 4]);
    assert_up_to_date(&cluster);
}
