//! The machine alone, on a cluster of three nodes.

use std::sync::Arc;

use kafka_protocol::ResponseError::{InvalidReplicaAssignment, TopicAlreadyExists};
use millrace_proto::stored::metadata::{self as stored, record::Change};
use millrace_proto::{ClusterId, NodeId};
use uuid::Uuid;

use super::command::AllocateProducerIds;
use super::machine::Machine;
use super::*;
use crate::config::Config;
use crate::metadata::Image;

mod maintenance;
mod moves;

struct Cluster {
    machine: Machine,
    log: Vec<Change>,
    rng: fastrand::Rng,
}

impl Cluster {
    fn new(seed: u64) -> Self {
        let config = Arc::new(Config::from_pairs(&[]).unwrap());
        let machine = Machine::new(config, Image::empty(ClusterId(Uuid::nil())));
        let mut cluster = Self {
            machine,
            log: Vec::new(),
            rng: fastrand::Rng::with_seed(seed),
        };
        (1..=3).for_each(|id| cluster.run(register(id)).unwrap());
        cluster
    }

    fn run<C: Command>(&mut self, command: C) -> Result<C::Reply, Refusal> {
        let (changes, reply) = self.machine.propose(command, &mut || self.rng.u64(..))?;
        self.log.extend(changes);
        Ok(reply)
    }

    /// What a node that has only read the log knows.
    fn replayed(&self) -> Image {
        let mut image = Image::empty(ClusterId(Uuid::nil()));
        for change in &self.log {
            image.replay(change, &self.machine.config);
        }
        image
    }
}

fn register(id: i32) -> RegisterNode {
    let node = stored::Node {
        id,
        host: "host".to_owned(),
        port: 9092,
        incarnation: id as u64,
        peer: format!("host-{id}:9093"),
        ..Default::default()
    };
    RegisterNode {
        node: (&node).into(),
        replaces: None,
    }
}

fn create(name: &'static str, partitions: i32, factor: i16) -> CreateTopic {
    let layout = TopicLayout::Counts {
        partitions: Some(partitions),
        replication_factor: Some(factor),
    };
    CreateTopic {
        name: name.into(),
        layout,
        configs: Vec::new(),
        suggest: false,
        validate_only: false,
    }
}

#[test]
fn a_command_sees_the_proposals_before_it() {
    let mut cluster = Cluster::new(1);
    cluster.run(create("a", 1, 1)).unwrap();
    assert_eq!(
        cluster.run(create("a", 1, 1)).unwrap_err().error,
        TopicAlreadyExists
    );
    assert_eq!(cluster.run(AllocateProducerIds(NodeId(1))), Ok(0..1000));
    assert_eq!(cluster.run(AllocateProducerIds(NodeId(2))), Ok(1000..2000));
}

#[test]
fn a_node_that_has_not_changed_writes_nothing() {
    let mut cluster = Cluster::new(1);
    cluster.log.clear();
    cluster.run(register(2)).unwrap();
    assert_eq!(cluster.log, []);
}

#[test]
fn partitions_go_round_the_nodes_across_topics() {
    let mut cluster = Cluster::new(1);
    cluster.run(create("a", 2, 2)).unwrap();
    cluster.run(create("b", 1, 3)).unwrap();
    let image = cluster.replayed();
    let partitions = image.topics().flat_map(|topic| &topic.partitions);
    let nodes: Vec<Vec<_>> = partitions
        .map(|one| one.nodes().map(|node| node.0).collect())
        .collect();
    assert_eq!(nodes, [vec![1, 2], vec![3, 1], vec![2, 3, 1]]);
}

#[test]
fn a_topics_partitions_all_have_one_replication_factor() {
    let mut cluster = Cluster::new(1);
    cluster.run(create("a", 1, 2)).unwrap();
    let grow = GrowTopic {
        name: "a".into(),
        partitions: 2,
        assignments: Some(vec![vec![NodeId(3)]]),
        validate_only: false,
    };
    assert_eq!(
        cluster.run(grow).unwrap_err().error,
        InvalidReplicaAssignment
    );
}

#[test]
fn images_share_the_topics_that_did_not_change() {
    let mut cluster = Cluster::new(1);
    cluster.run(create("a", 1, 1)).unwrap();
    let before = cluster.machine.image.clone();
    cluster.run(create("b", 1, 1)).unwrap();
    assert!(std::ptr::eq(
        before.topic("a").unwrap(),
        cluster.machine.image.topic("a").unwrap()
    ));
    assert_eq!(before.topic("b"), None);
}

#[test]
fn a_new_leader_that_replays_the_log_decides_as_the_old_one_would() {
    for seed in 0..20 {
        let (mut old, mut new) = (Cluster::new(seed), Cluster::new(seed));
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..100 {
            new.machine = Machine::new(old.machine.config.clone(), old.replayed());
            let (name, count) = (rng.choice(["a.b", "a_b", "c"]).unwrap(), rng.i32(0..6));
            let grow = GrowTopic {
                name: name.into(),
                partitions: count,
                assignments: None,
                validate_only: rng.bool(),
            };
            let delete = DeleteTopic::Named(name.into());
            match rng.u8(0..3) {
                0 => assert_eq!(
                    old.run(create(name, count, 2)),
                    new.run(create(name, count, 2))
                ),
                1 => assert_eq!(old.run(grow.clone()), new.run(grow)),
                _ => assert_eq!(old.run(delete.clone()), new.run(delete)),
            }
            assert_eq!(old.machine.image, new.machine.image, "seed {seed}");
        }
    }
}
