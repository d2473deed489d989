//! The last demand: once the clients have gone, the cluster comes to rest.
//!
//! Every move has ended, every partition is led by its preferred replica with all the others in
//! sync, each node holds just the replicas that the metadata gives it, and every group sleeps.

use std::time::Duration;

use millrace_broker::Broker;
use millrace_broker::metadata::{MAX_VOTERS, NodeState};
use millrace_proto::PartitionId;
use millrace_shard::env::fake::FakeEnv;

use crate::PROGRESS_BOUND;
use crate::cluster::{Cluster, Node};

const STEP: Duration = Duration::from_millis(250);

pub fn wait(cluster: &mut Cluster) -> Result<(), String> {
    let mut waited = Duration::ZERO;
    loop {
        let starting = cluster.nodes_not_serving().pop();
        let brokers = cluster.nodes.iter().flat_map(Node::brokers);
        let unrest = brokers
            .filter_map(|b| Some((b.config.node_id.0, unrest(&b)?)))
            .next();
        let Some((node, what)) = starting
            .map(|node| (node, "it does not serve".into()))
            .or(unrest)
        else {
            return Ok(());
        };
        if waited >= PROGRESS_BOUND {
            return Err(format!(
                "no rest in {PROGRESS_BOUND:?}: on node {node}, {what}"
            ));
        }
        cluster.run_until(STEP, || false)?;
        waited += STEP;
    }
}

fn unrest(broker: &Broker<FakeEnv>) -> Option<String> {
    let (image, own) = (broker.image(), broker.config.node_id);
    if let Some(node) = image.nodes().find(|node| node.state != NodeState::Active) {
        return Some(format!("node {} is {:?}", node.id, node.state));
    }
    let mut held = Vec::new();
    let quorum = image.quorum().map(|quorum| (PartitionId::METADATA, quorum));
    for (id, partition) in image.partitions().chain(quorum) {
        let leader = broker.metadata.leader(id);
        let voters = partition.replicas.len().min(MAX_VOTERS);
        let is_led_well = (leader.as_ref())
            .is_some_and(|l| l.node == partition.replicas[0].node() && l.in_sync.len() == voters);
        if partition.moving.is_some() || !is_led_well {
            return Some(format!("{id} is {partition:?}, led by {leader:?}"));
        }
        let is_here = id.shard(broker.mesh.count()) == broker.mesh.id();
        held.extend(
            partition
                .replica_on(own)
                .filter(|_| is_here)
                .map(|r| (id, Some(r))),
        );
    }
    held.sort_unstable();
    let ids = broker.replicas.ids().into_iter();
    let found = Vec::from_iter(ids.map(|id| (id, broker.replicas.replica_id(id))));
    if found != held {
        return Some(format!("a shard has {found:?}, and should have {held:?}"));
    }
    let awake = broker.replicas.awake_count();
    (awake > 0).then(|| format!("{awake} groups are awake"))
}
