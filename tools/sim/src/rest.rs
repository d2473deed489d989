//! The last demand: once the clients have gone, the cluster comes to rest.
//!
//! Every move has ended, every partition is led by its preferred replica with all the others in
//! sync, each node holds just the replicas that the metadata gives it, and every group sleeps. The
//! remote store has what each partition refers to, a manifest that says so, and nothing else.
//! Of a deleted topic it has only what was written too late to be removed.

use std::collections::BTreeSet;
use std::time::Duration;

use millrace_broker::Broker;
use millrace_broker::metadata::{MAX_VOTERS, NodeState, Topic};
use millrace_proto::PartitionId;
use millrace_proto::stored::remote::Manifest;
use millrace_shard::env::Env;
use millrace_shard::env::fake::FakeEnv;
use millrace_storage::remote::{Entry, TopicFolder, open};

use crate::PROGRESS_BOUND;
use crate::cluster::{Cluster, Node, TIER_INTERVAL};
use crate::store::Store;

const STEP: Duration = Duration::from_millis(250);

pub fn wait(cluster: &mut Cluster, store: &Store) -> Result<(), String> {
    let mut waited = Duration::ZERO;
    loop {
        let starting = cluster.nodes_not_serving().pop();
        let brokers = cluster.nodes.iter().flat_map(Node::brokers);
        let unrest = brokers
            .filter_map(|b| {
                Some((
                    b.config.node_id.0,
                    unrest(&b).or_else(|| untidiness(&b, store))?,
                ))
            })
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

fn untidiness(broker: &Broker<FakeEnv>, store: &Store) -> Option<String> {
    store.settle(broker.env.now());
    let image = broker.image();
    let mut tiered = image.topics().filter(|topic| topic.was_tiered);
    if let Some(name) = image.discarded.values().next() {
        return Some(format!("the deleted topic {name} is remembered"));
    }
    let folder = |topic: &Topic| TopicFolder::new(&topic.name, topic.id).path().to_owned();
    let wanted = image.topics().map(folder).collect();
    if broker.mesh.id().0 == 0
        && let Some(name) = store.stray(&wanted, 4 * TIER_INTERVAL)
    {
        return Some(format!("the store has {name:?}, which is no topic's"));
    }
    tiered.find_map(|topic| {
        let mut ids = topic.partitions_by_id().map(|(id, _)| id);
        ids.find_map(|id| untidiness_of(broker, store, topic, id))
    })
}

/// None also where the shard does not lead the partition.
fn untidiness_of(
    broker: &Broker<FakeEnv>,
    store: &Store,
    topic: &Topic,
    id: PartitionId,
) -> Option<String> {
    let log_start = broker.replicas.position(id, None).ok()?.log_start;
    let folder = TopicFolder::new(&topic.name, topic.id).partition(id.index);
    let names = store.folders(folder.path());
    let found = names
        .iter()
        .map(|name| Entry::parse(name).expect("a leader named it"));
    let (manifests, segments): (BTreeSet<_>, _) =
        found.partition(|e| matches!(e, Entry::Manifest { .. }));
    let wanted = broker.replicas.remote_segments(id);
    let is_true = |entry: &Entry| {
        let bytes = store.object(&folder.record(*entry)).unwrap_or_default();
        open("", &bytes).is_ok_and(|manifest: Manifest| {
            let named = manifest.segments.iter().map(Entry::of);
            manifest.log_start == log_start.0 && named.eq(wanted.iter().copied())
        })
    };
    let is_tidy = segments.iter().eq(&wanted)
        && manifests.len() == usize::from(topic.config.tiering.is_some())
        && manifests.iter().all(is_true);
    (!is_tidy)
        .then(|| format!("{id} refers to {wanted:?} from {log_start}, and the store has {names:?}"))
}
