//! Makes a shard's replicas match the image.
//!
//! The work follows the topics that changed, and yields as it goes. A replica exists before its
//! shard's image names it, and is removed only after that image has dropped it.

use std::rc::Rc;
use std::sync::Arc;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use millrace_proto::{PartitionId, TopicId};
use millrace_shard::env::Env;
use millrace_shard::replicas::{PartitionError, ReplicaSpec};

use super::{Image, Leader, Partition, Topic};
use crate::{Broker, group};

/// Keeps one announcement's work on each shard well under a turn.
const MAX_ANNOUNCED: usize = 1024;

/// Moves the shard to an image that differs from its last in the `changed` topics, and returns the
/// replicas that are new to it.
pub(super) async fn install<E: Env>(
    broker: Rc<Broker<E>>,
    image: Arc<Image>,
    changed: Arc<[TopicId]>,
) -> Vec<PartitionId> {
    let old = broker.image();
    let mut added = Vec::new();
    for topic in changed.iter().filter_map(|id| image.topic_by_id(*id)) {
        // A topic changes only by growing.
        let old_count = old
            .topic_by_id(topic.id)
            .map_or(0, |old| old.partitions.len());
        for spec in specs(&broker, topic, old_count) {
            added.push(spec.id);
            broker.replicas.ensure(spec);
            broker.env.yield_if_needed().await;
        }
    }
    broker.metadata.install(image.clone(), &changed);
    group::image_changed(&broker, &old, &image);
    let deleted = changed
        .iter()
        .filter(|id| image.topic_by_id(**id).is_none());
    for topic in deleted.filter_map(|id| old.topic_by_id(*id)) {
        for spec in specs(&broker, topic, 0) {
            broker.replicas.remove(spec.id);
            broker.env.yield_if_needed().await;
        }
    }
    added
}

/// Removes the recovered replicas of topics whose deletion a stop interrupted. `image` must be the
/// whole metadata log.
pub(super) async fn remove_strays<E: Env>(broker: Rc<Broker<E>>, image: Arc<Image>) {
    for id in broker.replicas.ids() {
        if id != PartitionId::METADATA && image.topic_by_id(id.topic).is_none() {
            broker.replicas.remove(id);
        }
        broker.env.yield_if_needed().await;
    }
}

/// Tells every shard of each of these replicas as it starts to serve, and ends when all know.
pub(super) async fn announce<E: Env>(broker: Rc<Broker<E>>, ids: Vec<PartitionId>) {
    let (node, replicas) = (broker.config.node_id, &broker.replicas);
    let elect = |id| async move {
        match replicas.serving(id).await {
            Ok(epoch) => Some((id, Leader { node, epoch })),
            Err(PartitionError::Unknown) => None,
            Err(error) => {
                tracing::error!(partition = %id, ?error, "the partition has no leader");
                None
            }
        }
    };
    let elections: FuturesUnordered<_> = ids.into_iter().map(elect).collect();
    let mut elections = elections.ready_chunks(MAX_ANNOUNCED);
    while let Some(chunk) = elections.next().await {
        let leaders: Arc<[_]> = chunk.into_iter().flatten().collect();
        let calls = broker.shards().map(|shard| {
            let leaders = leaders.clone();
            broker.mesh.call(shard, move |broker| {
                broker.metadata.learn(&leaders);
                async {}
            })
        });
        join_all(calls).await;
        broker.env.yield_if_needed().await;
    }
}

/// The replicas that this shard holds of a topic's partitions, from `first_index` on.
fn specs<E: Env>(
    broker: &Broker<E>,
    topic: &Topic,
    first_index: usize,
) -> impl Iterator<Item = ReplicaSpec> {
    let spec = |(id, partition): (PartitionId, &Partition)| {
        let is_here = id.shard(broker.mesh.count()) == broker.mesh.id();
        let own = partition
            .replicas
            .iter()
            .find(|replica| is_here && replica.node == broker.config.node_id)?;
        Some(ReplicaSpec {
            id,
            replica: own.id,
            voters: partition
                .replicas
                .iter()
                .map(|replica| replica.id)
                .collect(),
            segment_bytes: topic.config.segment_bytes,
        })
    };
    topic.partitions_by_id().skip(first_index).filter_map(spec)
}
