//! Makes a shard's replicas and its settings match the image.
//!
//! Only an image that is known to be no older than any this node has acted on may do that. An older
//! one could bring back, empty, a replica that has voted, or delete one that has just been made.
//!
//! The work follows the topics that changed, and yields as it goes. A replica exists before its
//! shard's image names it, and is removed only after that image has dropped it.

use std::rc::Rc;
use std::sync::Arc;

use millrace_proto::{PartitionId, ReplicaId, TopicId};
use millrace_shard::env::Env;
use millrace_shard::replicas::{Cleanup, ReplicaSpec, Tiering, Wanted};
use millrace_storage::remote::TopicFolder;

use super::{Image, MAX_VOTERS, Partition, Topic};
use crate::{Broker, group, transaction};

/// A snapshot frees whole segments only.
const METADATA_SEGMENT_BYTES: u64 = 4 << 20;

/// What an image may change.
#[derive(Clone)]
pub(super) enum Scope {
    /// It may be out of date.
    NoReplicas,
    AllReplicas,
    /// The topics in which it differs from the last.
    Topics(Arc<[TopicId]>),
}

pub(super) async fn install<E: Env>(broker: Rc<Broker<E>>, image: Arc<Image>, scope: Scope) {
    let old = broker.image();
    let (topics, suspects): (Vec<_>, _) = match &scope {
        Scope::NoReplicas => (Vec::new(), Vec::new()),
        Scope::AllReplicas => (image.topics().collect(), broker.replicas.ids()),
        Scope::Topics(ids) => {
            let known = ids.iter().filter_map(|id| old.topic_by_id(*id));
            let partitions = known.flat_map(Topic::partitions_by_id).map(|(id, _)| id);
            let topics = ids.iter().filter_map(|id| image.topic_by_id(*id));
            (topics.collect(), partitions.collect())
        }
    };
    if image.altered != old.altered {
        apply_settings(&broker, &image);
    }
    for topic in topics {
        let may_skip = matches!(scope, Scope::Topics(_))
            && (old.topic_by_id(topic.id)).is_some_and(|old| {
                (old.config, old.was_tiered) == (topic.config, topic.was_tiered)
            });
        let tiering = topic.was_tiered.then(|| {
            Rc::new(Tiering {
                folder: TopicFolder::new(&topic.name, topic.id),
                cluster: image.cluster_id,
                rules: topic.config.tiering,
                as_of: image.offset,
            })
        });
        for (id, partition) in topic.partitions_by_id() {
            let is_same = may_skip && old.partition(id) == Some(partition);
            if let Some(spec) = (!is_same).then(|| spec(&broker, id, partition)).flatten() {
                broker.replicas.ensure(ReplicaSpec {
                    cleanup: cleanup(topic),
                    tiering: tiering.clone(),
                    origin: topic.origins.get(id.index as usize).cloned(),
                    // As in Kafka, it never asks for more replicas than there are.
                    min_in_sync: (topic.config.min_insync_replicas).min(partition.replicas.len()),
                    ..spec
                });
                broker.env.yield_if_needed().await;
            }
        }
    }
    let is_fresh = !matches!(scope, Scope::NoReplicas);
    if let Some(quorum) = image.quorum().filter(|_| is_fresh) {
        reconcile_quorum(&broker, quorum);
    }
    broker
        .metadata
        .install(image.clone(), is_fresh, broker.env.now());
    broker.metrics.image_changed(&image, &broker.config);
    group::image_changed(&broker, &old, &image);
    transaction::image_changed(&broker, &image);
    for id in suspects {
        let kept = (image.partition(id)).and_then(|p| p.replica_on(broker.config.node_id));
        if kept.is_none() && id != PartitionId::METADATA && broker.replicas.replica_id(id).is_some()
        {
            broker.replicas.remove(id);
            broker.env.yield_if_needed().await;
        }
    }
}

fn apply_settings<E: Env>(broker: &Broker<E>, image: &Image) {
    let live = broker.config.layers(&image.altered).live();
    broker.clients.limits.replace(live.connections);
    broker.replicas.set_upkeep(live.upkeep);
    (broker.replicas).set_catch_up_rate(live.catch_up_bytes_per_second);
}

/// Retention would lose committed offsets, and an AlterConfigs that only leaves out the policy asks for it.
fn cleanup(topic: &Topic) -> Cleanup {
    match topic.internal {
        true => Cleanup {
            retention_ms: None,
            retention_bytes: None,
            ..topic.config.cleanup
        },
        false => topic.config.cleanup,
    }
}

fn reconcile_quorum<E: Env>(broker: &Broker<E>, quorum: &Partition) {
    let id = PartitionId::METADATA;
    // A peer may already have told this node of a newer replica than the image has.
    let is_current = |spec: &ReplicaSpec| Some(spec.replica) >= broker.replicas.replica_id(id);
    if let Some(mut spec) = spec(broker, id, quorum).filter(is_current) {
        if let Some(wanted) = spec.wanted.as_mut().filter(|w| w.voters.len() > MAX_VOTERS) {
            wanted.learners = wanted.voters.split_off(MAX_VOTERS);
        }
        broker.replicas.ensure(spec);
    }
}

/// Starts this node's replica of the metadata group, unless it has this one or a newer. The image
/// cannot ask for that, as it comes from that replica.
pub(crate) fn adopt_metadata_replica<E: Env>(
    home: &Broker<E>,
    replica: ReplicaId,
    founders: Vec<ReplicaId>,
) {
    let id = PartitionId::METADATA;
    if Some(replica) > home.replicas.replica_id(id) {
        home.replicas.ensure(bare_spec(id, replica, founders));
    }
}

fn bare_spec(id: PartitionId, replica: ReplicaId, founders: Vec<ReplicaId>) -> ReplicaSpec {
    ReplicaSpec {
        id,
        replica,
        founders,
        wanted: None,
        is_moving: false,
        cleanup: Cleanup::keep_all(METADATA_SEGMENT_BYTES),
        tiering: None,
        origin: None,
        min_in_sync: 1,
    }
}

/// This shard's replica of the partition, if it should have one.
fn spec<E: Env>(broker: &Broker<E>, id: PartitionId, partition: &Partition) -> Option<ReplicaSpec> {
    let is_here = id.shard(broker.mesh.count()) == broker.mesh.id();
    let replica = (partition.replica_on(broker.config.node_id)).filter(|_| is_here)?;
    Some(ReplicaSpec {
        wanted: Some(Wanted {
            epoch: partition.epoch,
            voters: partition.replicas.to_vec(),
            learners: Vec::new(),
        }),
        is_moving: partition.moving.is_some(),
        ..bare_spec(id, replica, partition.founders.to_vec())
    })
}
