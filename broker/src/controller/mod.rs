//! Changes to the metadata log. Any node takes any command, on the shard that holds that log.
//!
//! `machine` and the files beside it decide commands, with no I/O. `proposer` gets their records
//! into the log. No answer, not even a refusal, leaves before the state that it was decided on is
//! known to have been the newest, and its records are in the image of every shard.

mod command;
mod machine;
mod maintenance;
mod moves;
mod names;
mod nodes;
mod placement;
mod producer_ids;
mod proposer;
mod rebalance;
mod settings;
#[cfg(test)]
mod tests;
mod tiering;
mod topics;

use futures::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use millrace_proto::{ShardId, TopicId};
use millrace_shard::env::Env;

pub(crate) use command::{
    Alter, Arrive, CreateTopic, CreatedTopic, Decommission, DeleteTopic, GrowTopic, Reassign,
    Rebalance, Rebuild, Refresh, Refusal, RegisterNode, Resource, SetMaintenance, TakeSnapshot,
    TopicLayout,
};
pub(crate) use machine::{Command, Decision, Machine};
pub(crate) use moves::{has_arrived, may_rebuild};
pub(crate) use names::{check_topic_name, random_id};
pub(crate) use nodes::MAX_NODES;
pub(crate) use producer_ids::{ProducerIds, new_producer_id};
pub(crate) use proposer::{Controller, append_proposal, live_nodes, propose_forever};
pub(crate) use rebalance::rebalancing;
pub(crate) use tiering::{MarkStore, Purge, RestoreTopic};

use crate::Broker;

/// Where `PartitionId::METADATA` is, whatever the shard count.
pub(crate) const HOME: ShardId = ShardId(0);

/// Runs commands in order, from any shard, and gives each one's outcome. Dropping the future does
/// not cancel them.
pub(crate) async fn submit<E: Env, C: Command>(
    broker: &Broker<E>,
    commands: Vec<C>,
) -> Vec<Result<C::Reply, Refusal>> {
    let (reply, outcomes) = broker.mesh.reply();
    broker.mesh.send(HOME, move |home| {
        home.controller.enqueue(commands, reply, home.env.now());
    });
    match outcomes.await {
        Some(outcomes) => outcomes,
        // The home shard has stopped, and this one is about to.
        None => std::future::pending().await,
    }
}

pub(crate) async fn submit_one<E: Env, C: Command>(
    broker: &Broker<E>,
    command: C,
) -> Result<C::Reply, Refusal> {
    submit(broker, vec![command])
        .await
        .pop()
        .expect("a command has an outcome")
}

/// Waits until every shard knows a leader for each partition of these topics.
pub(crate) async fn until_serving<E: Env>(broker: &Broker<E>, topics: Vec<TopicId>) {
    let calls = broker.shards().map(|shard| {
        let topics = topics.clone();
        broker.mesh.call(shard, move |broker| {
            let broker = broker.clone();
            async move {
                for topic in topics {
                    broker.metadata.all_led(topic).await;
                }
            }
        })
    });
    join_all(calls).await;
}

/// How a topic is made when nobody has asked for a particular form.
pub(crate) fn default_topic<E: Env>(broker: &Broker<E>, name: StrBytes) -> CreateTopic {
    let (mut partitions, mut replication_factor, mut configs) = (None, None, Vec::new());
    if let Some(form) = broker.config.internal_topic(&name) {
        let node_count = i16::try_from(broker.image().usable_nodes().count()).unwrap_or(i16::MAX);
        partitions = Some(form.partitions);
        replication_factor = Some(form.replication_factor.min(node_count));
        let segment_bytes = form.segment_bytes.to_string();
        let kafkas = [
            ("cleanup.policy", "compact"),
            ("compression.type", "producer"),
            ("segment.bytes", &segment_bytes),
        ];
        configs.extend(kafkas.map(|(name, value)| (name.into(), Some(value.to_owned().into()))));
    }
    CreateTopic {
        name,
        layout: TopicLayout::Counts {
            partitions,
            replication_factor,
        },
        configs,
        suggest: false,
        validate_only: false,
    }
}

/// Creates an internal topic unless it exists. After that it is in this shard's image, though its
/// partitions may not serve yet.
pub(crate) async fn ensure_internal_topic<E: Env>(
    broker: &Broker<E>,
    name: &'static str,
) -> Result<(), Refusal> {
    if broker.image().topic(name).is_some() {
        return Ok(());
    }
    match submit_one(broker, default_topic(broker, name.into())).await {
        Err(refusal) if refusal.error != ResponseError::TopicAlreadyExists => Err(refusal),
        _ => Ok(()),
    }
}
