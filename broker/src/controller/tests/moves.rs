//! Nodes coming and going, and replicas moving.

use kafka_protocol::ResponseError::{DuplicateBrokerRegistration, InvalidReplicationFactor};
use millrace_proto::{PartitionId, ReplicaId};

use super::*;
use crate::metadata::OFFSETS_TOPIC;
use crate::metadata::{NodeState, Partition};

impl Cluster {
    fn image(&self) -> &Image {
        &self.machine.image
    }

    fn join(&mut self, id: i32, rack: Option<&'static str>) {
        let mut command = register(id);
        command.node.rack = rack.map(Into::into);
        self.run(command).unwrap();
        self.machine.live = self.image().nodes().map(|node| node.id).collect();
    }

    /// Rebalances until that changes nothing, with every move arriving at once.
    fn settle(&mut self) {
        loop {
            let (image, before) = (self.image(), self.log.len());
            let quorum = image.quorum().map(|q| (PartitionId::METADATA, q));
            let arrivals = image.moving().chain(quorum).map(|(id, p)| (id, p.epoch));
            self.run(Arrive(arrivals.collect())).unwrap();
            self.run(Rebalance).unwrap();
            if self.log.len() == before {
                return assert_eq!(&self.replayed(), self.image());
            }
        }
    }

    /// Each node's replicas and preferred leaders.
    fn loads(&self) -> Vec<(usize, usize)> {
        let loads = self.image().nodes().map(|node| self.image().load(node.id));
        loads.map(|load| (load.replicas, load.preferred)).collect()
    }

    #[track_caller]
    fn assert_loads_near(&self, replicas: usize, preferred: usize) {
        let is_near =
            |&(all, led): &(_, _)| replicas.abs_diff(all).max(preferred.abs_diff(led)) <= 1;
        assert!(self.loads().iter().all(is_near), "{:?}", self.loads());
    }

    fn first(&self) -> (PartitionId, Partition) {
        let (id, partition) = self.image().partitions().next().unwrap();
        (id, partition.clone())
    }
}

fn reassign(nodes: Option<&[i32]>) -> Reassign {
    Reassign {
        topic: "t".into(),
        index: 0,
        nodes: nodes.map(|nodes| nodes.iter().copied().map(NodeId).collect()),
        may_change_factor: true,
    }
}

#[test]
fn replicas_are_spread_over_racks_and_leaders_over_nodes() {
    let mut cluster = Cluster::new(0);
    for (id, rack) in (1..).zip(["a", "a", "b", "b", "c", "c"]) {
        cluster.join(id, Some(rack));
    }
    cluster.run(create("t", 60, 3)).unwrap();
    cluster.assert_loads_near(30, 10);
    for (_, partition) in cluster.image().partitions() {
        let mut racks: Vec<_> = partition.nodes().map(|node| (node.0 - 1) / 2).collect();
        racks.sort_unstable();
        assert_eq!(racks, [0, 1, 2]);
    }
}

#[test]
fn a_silent_node_is_used_only_if_it_must_be_and_never_to_lead() {
    let mut cluster = Cluster::new(0);
    cluster.machine.live = [NodeId(1), NodeId(3)].into();
    cluster.run(create("two", 4, 2)).unwrap();
    cluster.run(create("three", 4, 3)).unwrap();
    assert_eq!(cluster.loads(), [(8, 4), (4, 0), (8, 4)]);
}

#[test]
fn a_new_node_takes_its_share_and_gives_it_back_when_it_is_decommissioned() {
    let mut cluster = Cluster::new(0);
    cluster.run(create("wide", 120, 3)).unwrap();
    cluster.run(create("narrow", 12, 1)).unwrap();
    cluster.join(4, None);
    assert_eq!(
        cluster.image().node(NodeId(4)).unwrap().state,
        NodeState::Filling
    );
    cluster.settle();
    cluster.assert_loads_near(93, 33);
    assert_eq!(
        cluster.image().node(NodeId(4)).unwrap().state,
        NodeState::Active
    );

    cluster.run(Decommission(NodeId(2))).unwrap();
    cluster.settle();
    assert!(cluster.image().node(NodeId(2)).is_none());
    assert!(
        cluster
            .image()
            .quorum()
            .unwrap()
            .nodes()
            .eq([1, 3, 4].map(NodeId))
    );
    cluster.assert_loads_near(124, 44);
    assert_eq!(
        cluster.run(register(2)).unwrap_err().error,
        DuplicateBrokerRegistration
    );

    let refusal = cluster.run(Decommission(NodeId(1))).unwrap_err();
    assert_eq!(refusal.error, InvalidReplicationFactor);
    assert!(refusal.message.contains("topic wide has 3 replicas"));
}

#[test]
fn the_offsets_topic_gains_replicas_as_the_cluster_grows() {
    let mut cluster = Cluster::new(0);
    cluster.run(create(OFFSETS_TOPIC, 4, 1)).unwrap();
    cluster.join(4, None);
    cluster.settle();
    assert!(
        cluster
            .image()
            .partitions()
            .all(|(_, p)| p.replicas.len() == 3)
    );
}

#[test]
fn a_wiped_node_gets_new_replicas_and_its_old_directory_never_returns() {
    let mut cluster = Cluster::new(0);
    cluster.run(create("t", 1, 3)).unwrap();
    let old = cluster.first().1.replica_on(NodeId(2)).unwrap();
    let mut wiped = register(2);
    wiped.node.incarnation = 22;
    assert!(
        cluster.run(wiped.clone()).is_err(),
        "it must name what it replaces"
    );
    wiped.replaces = Some(2);
    cluster.run(wiped).unwrap();
    let (_, partition) = cluster.first();
    assert_eq!(
        partition.replica_on(NodeId(2)),
        Some(ReplicaId::new(NodeId(2), 2))
    );
    assert!(partition.founders.contains(&old) && partition.reassignment().is_none());

    let mut stale = register(2);
    stale.replaces = Some(22);
    assert_eq!(
        cluster.run(stale).unwrap_err().error,
        DuplicateBrokerRegistration
    );
}

#[test]
fn a_partition_rebuilds_one_nodes_replica_at_a_time() {
    let mut cluster = Cluster::new(0);
    cluster.run(create("t", 1, 3)).unwrap();
    let (id, old) = cluster.first();
    let kept =
        |cluster: &Cluster| [0, 1].map(|at| cluster.first().1.replicas[at] == old.replicas[at]);
    for at in [0, 1] {
        cluster.run(Rebuild(vec![(id, old.replicas[at])])).unwrap();
    }
    assert_eq!(kept(&cluster), [false, true]);
    cluster.settle();
    cluster.run(Rebuild(vec![(id, old.replicas[1])])).unwrap();
    assert_eq!(kept(&cluster), [false, false]);
}

#[test]
fn a_cancelled_move_keeps_the_old_replicas_and_ignores_word_of_its_arrival() {
    let mut cluster = Cluster::new(0);
    cluster.run(create("t", 1, 1)).unwrap();
    let (id, old) = cluster.first();
    let others: Vec<_> = (1..=3)
        .filter(|&n| old.replica_on(NodeId(n)).is_none())
        .collect();
    cluster.run(reassign(Some(&others))).unwrap();
    cluster.run(reassign(None)).unwrap();
    cluster.run(Arrive(vec![(id, 2)])).unwrap();
    let (_, partition) = cluster.first();
    assert_eq!(
        (&partition.replicas, partition.hosted().count()),
        (&old.replicas, 3)
    );
    cluster.settle();
    assert_eq!(cluster.first().1.hosted().count(), 1);
    assert!(cluster.run(reassign(None)).is_err());
}

#[test]
fn a_snapshot_alone_gives_the_whole_image() {
    let mut cluster = Cluster::new(0);
    cluster.run(create("t", 3, 2)).unwrap();
    cluster.run(AllocateProducerIds(NodeId(1))).unwrap();
    cluster.join(4, Some("a"));
    cluster.run(Decommission(NodeId(3))).unwrap();
    cluster.settle();
    cluster.run(reassign(Some(&[4]))).unwrap();
    let before = cluster.image().clone();
    cluster.log.clear();
    cluster.run(TakeSnapshot).unwrap();
    assert_eq!((&cluster.replayed(), cluster.image()), (&before, &before));
}

#[test]
fn moves_that_wait_for_a_dead_node_hold_up_no_others() {
    let mut cluster = Cluster::new(0);
    cluster.machine.live = [1, 2, 3].map(NodeId).into();
    cluster.run(create("t", 600, 1)).unwrap();
    cluster.settle();
    cluster.run(Decommission(NodeId(1))).unwrap();
    cluster.run(Rebalance).unwrap();
    assert_eq!(cluster.image().moving().count(), 64);

    cluster.machine.live.remove(&NodeId(1));
    cluster.run(Rebalance).unwrap();
    assert_eq!(cluster.image().moving().count(), 64);
    cluster.run(Decommission(NodeId(2))).unwrap();
    cluster.run(Rebalance).unwrap();
    assert_eq!(cluster.image().moving().count(), 128);
}
