//! `GET /v1/health`: whether anything needs an operator, as this node sees it.

use millrace_proto::{NodeId, PartitionId};
use millrace_shard::env::Env;
use millrace_shard::replicas::Standing;
use serde_json::{Value, json};

use super::call::Call;
use super::reply::{Answer, Reply};
use crate::metadata::Ailing;
use crate::{registry, tiering};

pub(super) async fn report<E: Env>(call: &Call<E>) -> Answer {
    let broker = &call.broker;
    let (image, peers) = (broker.image(), broker.metadata.peers());
    let mut problems = Vec::new();
    if broker.metadata.leader(PartitionId::METADATA).is_none() {
        let message = "the metadata group has no leader that this node can reach, so topics and settings cannot change";
        problems.push(problem("no_metadata_leader", message));
    }
    for id in image.nodes().map(|node| node.id) {
        let (kind, words) = match peers.get(&id).map(|peer| peer.standing).unwrap_or_default() {
            Standing::Silent => ("node_down", "is down, or cut off from this one"),
            Standing::Full => ("disk_full", "has a full disk, and takes no writes"),
            Standing::Unfit | Standing::Fit => continue,
        };
        problems.push(problem(kind, &format!("node {id} {words}")));
    }
    // Other nodes do not say whether it is their disk that makes them unfit.
    if broker.cluster.roster.trouble() == Some(Standing::Unfit) {
        let message = format!("node {}'s disk has stalled", broker.config.node_id);
        problems.push(problem("disk_stalled", &message));
    }
    let damaged = broker.cluster.roster.damaged_replicas.get();
    if damaged > 0 {
        let (node, plural) = (broker.config.node_id, if damaged == 1 { "" } else { "s" });
        let message = format!("node {node} has {damaged} damaged replica{plural}; see its log");
        problems.push(problem("damaged", &message));
    }
    for (kind, message) in tiering::problems(broker).await {
        problems.push(problem(kind, &message));
    }
    for message in registry::problems(broker) {
        problems.push(problem("registry", &message));
    }
    let mut ailing = Ailing::default();
    for topic in image.topics() {
        ailing.add(broker, topic).await;
    }
    for (kind, count, words) in [
        ("leaderless", ailing.leaderless, "no leader"),
        (
            "under_replicated",
            ailing.under_replicated,
            "a replica out of sync",
        ),
        (
            "under_min_isr",
            ailing.under_min_isr,
            "fewer replicas in sync than min.insync.replicas, so writes with acks=all are refused",
        ),
    ] {
        match count {
            0 => {}
            1 => problems.push(problem(kind, &format!("1 partition has {words}"))),
            _ => problems.push(problem(kind, &format!("{count} partitions have {words}"))),
        }
    }
    Ok(verdict(broker.config.node_id, &problems))
}

/// It says no more than `/ready` does, so its caller need not be known.
pub(super) fn not_ready(node: NodeId) -> Reply {
    let message = format!("node {node} is starting or stopping, or is waiting for other nodes");
    verdict(node, &[problem("not_ready", &message)])
}

fn problem(kind: &str, message: &str) -> Value {
    json!({ "kind": kind, "message": message })
}

fn verdict(node: NodeId, problems: &[Value]) -> Reply {
    Reply::json(&json!({
        "healthy": problems.is_empty(),
        "answered_by": node.0,
        "problems": problems,
    }))
}
