//! Who may go into maintenance, and what is placed meanwhile.

use super::*;
use crate::metadata::records::snapshot;

fn live_cluster(nodes: i32) -> Cluster {
    let mut cluster = Cluster::new(0);
    (4..=nodes).for_each(|id| cluster.run(register(id)).unwrap());
    cluster.machine.live = (1..=nodes).map(NodeId).collect();
    cluster
}

fn set(node: i32, is_on: bool) -> SetMaintenance {
    let node = NodeId(node);
    SetMaintenance { node, is_on }
}

#[track_caller]
fn assert_refused<C: Command<Reply = ()>>(cluster: &mut Cluster, command: C, words: &str) {
    let message = cluster.run(command).unwrap_err().message;
    assert!(message.contains(words), "{message}");
}

#[test]
fn maintenance_outlasts_a_restart_a_wipe_and_a_snapshot() {
    let mut cluster = live_cluster(3);
    cluster.run(set(2, true)).unwrap();
    cluster.run(register(2)).unwrap();
    let mut wiped = register(2);
    (wiped.node.incarnation, wiped.replaces) = (99, Some(2));
    cluster.run(wiped).unwrap();
    cluster.log = snapshot(cluster.machine.image());
    assert!(cluster.replayed().is_in_maintenance(NodeId(2)));
    cluster.run(set(2, false)).unwrap();
    assert!(!cluster.replayed().is_in_maintenance(NodeId(2)));
}

#[test]
fn one_node_at_a_time_and_only_if_the_others_can_spare_it() {
    let mut cluster = live_cluster(3);
    assert_refused(&mut cluster, set(9, true), "there is no node 9");
    cluster.run(set(1, true)).unwrap();
    cluster.run(set(1, true)).unwrap();
    assert_refused(&mut cluster, set(2, true), "node 1 already is");
    cluster.run(set(1, false)).unwrap();

    cluster.machine.live.remove(&NodeId(3));
    assert_refused(
        &mut cluster,
        set(1, true),
        "node 3 is down, so the metadata",
    );
    cluster.run(set(3, true)).unwrap();
}

#[test]
fn a_node_that_is_down_stands_in_the_way_only_of_those_that_share_a_partition_with_it() {
    let mut cluster = live_cluster(5);
    let layout = TopicLayout::Assigned(vec![(0, [1, 2, 3].map(NodeId).into())]);
    let topic = create("t", 1, 3);
    cluster.run(CreateTopic { layout, ..topic }).unwrap();
    cluster.machine.live.remove(&NodeId(3));
    assert_refused(&mut cluster, set(1, true), "partition 0 of topic t");
    cluster.run(set(4, true)).unwrap();
}

#[test]
fn it_gets_replicas_only_where_no_other_node_can_and_is_never_preferred() {
    let mut cluster = live_cluster(3);
    cluster.run(set(2, true)).unwrap();
    cluster.run(create("two", 12, 2)).unwrap();
    assert_eq!(cluster.machine.image().load(NodeId(2)).replicas, 0);
    cluster.run(create("three", 12, 3)).unwrap();
    let load = cluster.machine.image().load(NodeId(2));
    assert_eq!((load.replicas, load.preferred), (12, 0));
}

#[test]
fn a_new_node_is_not_filled_while_in_maintenance() {
    let mut cluster = live_cluster(3);
    cluster.run(create("t", 12, 3)).unwrap();
    cluster.run(register(4)).unwrap();
    cluster.machine.live.insert(NodeId(4));
    for (is_on, replicas) in [(true, 0), (false, 9)] {
        cluster.run(set(4, is_on)).unwrap();
        cluster.run(Rebalance).unwrap();
        assert_eq!(cluster.machine.image().load(NodeId(4)).replicas, replicas);
    }
}

#[test]
fn no_move_begins_that_would_need_it_to_lead() {
    let mut cluster = with_sole_replica();
    cluster.run(set(2, true)).unwrap();
    assert_refused(&mut cluster, move_to(Some(2)), "in maintenance");
    cluster.run(Decommission(NodeId(3))).unwrap();
    assert_refused(&mut cluster, Decommission(NodeId(1)), "in maintenance");
}

/// Three nodes, of which the first has the only replica of `t`.
fn with_sole_replica() -> Cluster {
    let mut cluster = live_cluster(3);
    let layout = TopicLayout::Assigned(vec![(0, vec![NodeId(1)])]);
    let topic = create("t", 1, 1);
    cluster.run(CreateTopic { layout, ..topic }).unwrap();
    cluster
}

/// With no node, it cancels.
fn move_to(node: Option<i32>) -> Reassign {
    Reassign {
        topic: "t".into(),
        index: 0,
        nodes: node.map(|node| vec![NodeId(node)]),
        may_change_factor: true,
    }
}

#[test]
fn a_move_under_way_is_not_left_to_end_on_it_alone() {
    let mut cluster = with_sole_replica();
    cluster.run(move_to(Some(2))).unwrap();
    assert_refused(&mut cluster, set(2, true), "topic t is moving there");
    cluster.run(set(1, true)).unwrap();
    assert_refused(&mut cluster, move_to(None), "in maintenance");
    cluster.run(set(1, false)).unwrap();
    cluster.run(move_to(None)).unwrap();
}

#[test]
fn it_inherits_a_sole_replica_only_once_its_maintenance_has_ended() {
    let mut cluster = with_sole_replica();
    cluster.run(set(2, true)).unwrap();
    cluster.run(Decommission(NodeId(1))).unwrap();
    cluster.machine.live.remove(&NodeId(3));
    for (is_on, replicas) in [(true, 0), (false, 1)] {
        cluster.run(set(2, is_on)).unwrap();
        cluster.run(Rebalance).unwrap();
        assert_eq!(cluster.machine.image().load(NodeId(2)).replicas, replicas);
    }
}
