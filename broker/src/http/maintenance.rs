//! A node's maintenance: turning it on and off, and how far the hand-over has come.

use millrace_proto::{NodeId, PartitionId};
use millrace_shard::env::Env;
use serde_json::json;

use super::admin::submit;
use super::call::Call;
use super::reply::{Answer, Failure, Reply};
use crate::Broker;
use crate::controller::SetMaintenance;

/// How many topics a reply names.
const MAX_NAMED: usize = 10;

pub(super) async fn show<E: Env>(call: &Call<E>) -> Answer {
    report(&call.broker, call.node()?).await
}

pub(super) async fn enable<E: Env>(call: &Call<E>) -> Answer {
    set(call, true).await
}

pub(super) async fn disable<E: Env>(call: &Call<E>) -> Answer {
    set(call, false).await
}

async fn set<E: Env>(call: &Call<E>, is_on: bool) -> Answer {
    let node = call.node()?;
    submit(&call.broker, SetMaintenance { node, is_on }).await?;
    show(call).await
}

async fn report<E: Env>(broker: &Broker<E>, node: NodeId) -> Answer {
    let (image, view) = (broker.image(), &broker.metadata);
    if image.node(node).is_none() {
        return Err(Failure::not_found(format!("there is no node {node}")));
    }
    // A partition is handed over once another leads it, and not when this one has stepped down.
    let is_handed_over = |id| view.leader(id).is_some_and(|leader| leader.node != node);
    let (mut to_hand_over, mut sole, mut needed, mut topics) = (0, 0, 0, Vec::new());
    let mut catching_up = 0;
    for topic in image.topics() {
        let needed_before = needed;
        for (id, partition) in topic.partitions_by_id() {
            broker.env.yield_if_needed().await;
            if partition.replica_on(node).is_none() {
                continue;
            }
            let leader = view.leader(id);
            let is_in_sync = |n: &NodeId| leader.as_ref().is_some_and(|l| l.in_sync.contains(n));
            let others = partition.nodes().filter(|&n| n != node && view.is_live(n));
            let is_majority = |count| count > partition.replicas.len() / 2;
            if !is_majority(others.clone().filter(is_in_sync).count()) {
                needed += 1;
                catching_up += usize::from(is_majority(others.count()));
            }
            match partition.nodes().eq([node]) {
                true => sole += 1,
                false => to_hand_over += usize::from(!is_handed_over(id)),
            }
        }
        if needed > needed_before && topics.len() < MAX_NAMED {
            topics.push(topic.name.as_str());
        }
    }
    Ok(Reply::json(&json!({
        "node": node.0,
        "maintenance": image.is_in_maintenance(node),
        "to_hand_over": to_hand_over,
        "metadata_handed_over": is_handed_over(PartitionId::METADATA),
        "sole_replicas": sole,
        "needed_for_majority": needed,
        "needed_by_topics": topics,
        "catching_up": catching_up,
    })))
}
