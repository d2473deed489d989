//! One shard's figures, for which it walks over its share of the partitions.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use millrace_proto::Timings;
use millrace_shard::env::Env;
use millrace_shard::replicas::{ShardStatus, TierStatus};
use millrace_storage::Stats;

use super::Steps;
use super::tally::Tally;
use super::traffic::Traffic;
use crate::Broker;
use crate::latency::STAGES;
use crate::metadata::{Ailing, Image};

pub(super) struct Survey {
    pub tally: Tally,
    pub stages: [Timings; STAGES.len()],
    /// For the topics that have series of their own, in order.
    pub topics: Vec<TopicFigures>,
    pub troubles: Ailing,
    pub replicas: usize,
    pub leaders: usize,
    pub status: ShardStatus,
    pub storage: Stats,
    pub tier: TierStatus,
    pub busy: Duration,
    pub refusals: u64,
    pub waiting_requests: usize,
    /// Bytes, by what they are used for.
    pub memory: [(&'static str, usize); 9],
}

#[derive(Clone, Copy, Default)]
pub(super) struct TopicFigures {
    pub traffic: Traffic,
    pub size_bytes: u64,
    /// Of the partitions that lead here.
    pub remote_bytes: u64,
}

/// Every shard is given the same image, so that each partition is counted once.
pub(super) async fn survey<E: Env>(broker: Rc<Broker<E>>, image: Arc<Image>) -> Survey {
    let (mut steps, shard) = (Steps::new(&broker.env), broker.mesh.id());
    let (mut topics, mut troubles) = (Vec::new(), Ailing::default());
    let (mut replicas, mut leaders, mut unflushed_bytes) = (0, 0, 0);
    for topic in image.topics() {
        let (mut size_bytes, mut remote_bytes) = (0, 0);
        for (id, partition) in topic.partitions_by_id() {
            steps.take().await;
            if id.shard(broker.mesh.count()) != shard {
                continue;
            }
            troubles.count(&broker.metadata, topic, (id, partition));
            if let Some(replica) = broker.replicas.status_of(id) {
                replicas += 1;
                leaders += usize::from(replica.leads);
                size_bytes += replica.size_bytes;
                remote_bytes += replica.remote_bytes * u64::from(replica.leads);
                unflushed_bytes += replica.unflushed_bytes;
            }
        }
        if topics.len() < broker.config.metrics_topics {
            topics.push(TopicFigures {
                traffic: broker.metrics.topics.borrow().of(topic.id),
                size_bytes,
                remote_bytes,
            });
        }
    }
    let (clients, status) = (&broker.clients, broker.replicas.status());
    let tier = broker.replicas.tier_status();
    Survey {
        tally: broker.metrics.tally.borrow().clone(),
        stages: clients.latencies.borrow().stages,
        topics,
        troubles,
        replicas,
        leaders,
        status,
        storage: broker.replicas.storage_stats(),
        busy: broker.env.busy_time(),
        refusals: broker.refusal_log.count(),
        waiting_requests: clients.memory.waiting_requests(),
        memory: [
            ("requests", clients.memory.request_bytes()),
            ("replies", clients.memory.reply_bytes()),
            ("groups", clients.group_room.used_bytes()),
            ("transactions", clients.transaction_room.used_bytes()),
            ("schemas", broker.registry.held_bytes()),
            ("unflushed", unflushed_bytes),
            ("tail_cache", status.storage.tail_cache.bytes),
            ("read_cache", status.storage.read_cache.bytes),
            ("remote", tier.memory_bytes),
        ],
        tier,
    }
}
