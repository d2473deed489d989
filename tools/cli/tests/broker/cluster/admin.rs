//! Describing replicas, and the end of groups and offsets, on a cluster that loses nodes.

use kafka_protocol::ResponseError::{NotCoordinator, NotLeaderOrFollower};
use kafka_protocol::messages::FindCoordinatorRequest;

use super::Cluster;
use super::requests::{ids, numbered, sorted};
use crate::admin::log_dirs::sizes;
use crate::admin::pages::page;
use crate::admin::producers::producers;
use crate::groups::requests::{Member, commit, delete, delete_offsets, describe, fetch};
use crate::harness::{eventually, text};

#[test]
fn each_node_describes_its_own_replicas_and_every_partitions_place() {
    let mut cluster = Cluster::start();
    let topic = cluster.topic_on("t", &[&[1, 2], &[3, 2]], &[]);
    let values = numbered(3, 10_000);
    cluster.write(&topic, 0, &values);
    cluster.until_held((&topic, 0), 0, &values);

    let held = |node| {
        let replicas = sizes(&cluster[node], 4, None).into_iter();
        Vec::from_iter(replicas.map(|(id, bytes)| format!("{id} {}", bytes >= 30_000)))
    };
    assert_eq!(held(1), ["t-0 true"]);
    assert_eq!(held(2), ["t-0 true", "t-1 false"]);
    assert_eq!(held(3), ["t-1 false"]);
    let [leader, follower, other] =
        [1, 2, 3].map(|id| producers(&cluster[id], "t", &[0]).remove(0));
    assert!(
        matches!(leader.as_deref(), Ok([(_, 0, 2, _)])),
        "{leader:?}"
    );
    assert_eq!((follower, other), (leader, Err(NotLeaderOrFollower)));

    cluster.kill(3);
    cluster.until_each("t", "node 3 to be missed", |p| {
        p.leader == 1 || p.leader == -1 && p.offline == [3]
    });
    let partitions = page(&cluster[1], &["t"], 2, None)
        .topics
        .remove(0)
        .partitions;
    let places = partitions.iter().map(|p| {
        let lists = [&p.replica_nodes, &p.isr_nodes, &p.offline_replicas];
        (
            p.error_code,
            p.leader_id.0,
            lists.map(|list| sorted(ids(list))),
        )
    });
    let expected = [
        (0, 1, [vec![1, 2], vec![1, 2], vec![]]),
        (0, -1, [vec![2, 3], vec![], vec![3]]),
    ];
    assert_eq!(Vec::from_iter(places), expected);
}

/// The running node that serves every group.
fn coordinator(cluster: &Cluster) -> i32 {
    eventually("a coordinator", || {
        let request = FindCoordinatorRequest::default().with_key(text("any"));
        let node = cluster.any().call(3, &request).node_id.0;
        (cluster.is_running(node) && describe(&cluster[node], "any").error_code == 0)
            .then_some(node)
    })
}

#[test]
fn deletions_outlive_their_coordinator_and_the_next_one_expires_offsets() {
    let mut cluster = Cluster::with(&[
        ("offsets.topic.num.partitions", "1"),
        ("offsets.retention.check.interval.ms", "50"),
        ("auto.leader.rebalance.enable", "false"),
    ]);
    cluster.topic("t", 3);
    coordinator(&cluster);
    cluster.settle();
    let first = coordinator(&cluster);
    let (node, other) = (&cluster[first], &cluster[first % 3 + 1]);
    for group in ["gone", "thinned"] {
        let offsets = Member::outside(node, group).commit(&[("t", 0, 1), ("t", 1, 1)]);
        assert_eq!(commit(node, 9, &offsets), [None; 2]);
    }
    // Nothing of this group expires while it has a member.
    let member = Member::stable(node, "brief", None);
    let offsets = member.commit(&[("t", 0, 1)]).with_retention_time_ms(1);
    assert_eq!(commit(node, 3, &offsets), [None]);
    assert_eq!(delete(other, 2, &["gone"]), [Some(NotCoordinator)]);
    assert_eq!(
        delete_offsets(other, "thinned", &[("t", 0)]),
        Err(NotCoordinator)
    );
    assert_eq!(delete(node, 2, &["gone"]), [None]);
    assert_eq!(delete_offsets(node, "thinned", &[("t", 0)]), Ok(vec![None]));

    cluster.kill(first);
    let node = &cluster[coordinator(&cluster)];
    let count = |group| fetch(node, 9, group, None).unwrap().len();
    assert_eq!(["gone", "thinned", "brief"].map(count), [0, 1, 1]);
    assert_eq!(member.leave(node, 5), None);
    eventually("the expiry", || (count("brief") == 0).then_some(()));
    assert_eq!(count("thinned"), 1);
}
