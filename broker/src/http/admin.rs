//! The admin API, for what Kafka's protocol cannot say. docs/cluster.md describes it.

use std::collections::BTreeMap;
use std::time::Duration;

use hyper::StatusCode;
use kafka_protocol::ResponseError;
use millrace_proto::{NodeId, PartitionId};
use millrace_shard::env::{Env, timeout};
use serde_json::{Value, json};

use super::call::Call;
use super::reply::{Answer, Failure, Reply};
use crate::Broker;
use crate::controller::{Command, Decommission, submit_one};
use crate::metadata::{Ailing, Endpoint, Node, NodeState};

/// Within the life of an HTTP connection.
const PATIENCE: Duration = Duration::from_secs(4);

pub(super) async fn show<E: Env>(call: &Call<E>) -> Answer {
    Ok(Reply::json(&cluster(&call.broker).await))
}

async fn cluster<E: Env>(broker: &Broker<E>) -> Value {
    let (image, view) = (broker.image(), &broker.metadata);
    let mut leaders = BTreeMap::<NodeId, usize>::new();
    let mut ailing = Ailing::default();
    for topic in image.topics() {
        for partition in topic.partitions_by_id() {
            broker.env.yield_if_needed().await;
            if let Some(leader) = ailing.count(view, topic, partition) {
                *leaders.entry(leader).or_default() += 1;
            }
        }
    }
    let endpoint = |each: &Endpoint| json!({ "name": each.listener, "host": each.host.as_str(), "port": each.port });
    let node = |node: &Node| {
        let load = image.load(node.id);
        json!({
            "id": node.id.0,
            "host": node.endpoints[0].host.as_str(),
            "port": node.endpoints[0].port,
            "listeners": node.endpoints.iter().map(endpoint).collect::<Vec<_>>(),
            "peer": node.peer.as_ref().map(ToString::to_string),
            "rack": node.rack.as_deref(),
            "live": view.is_live(node.id),
            "state": match node.state {
                NodeState::Active => "active",
                NodeState::Filling => "filling",
                NodeState::Draining => "draining",
            },
            "maintenance": node.is_in_maintenance,
            "replicas": load.replicas + load.leaving,
            "leaders": leaders.get(&node.id).unwrap_or(&0),
        })
    };
    json!({
        "cluster_id": image.cluster_id.to_string(),
        "answered_by": broker.config.node_id.0,
        "metadata_leader": view.leader(PartitionId::METADATA).map(|leader| leader.node.0),
        "nodes": image.nodes().map(node).collect::<Vec<_>>(),
        "partitions": image.partition_count(),
        "leaderless": ailing.leaderless,
        "under_replicated": ailing.under_replicated,
        "moving": ailing.moving,
    })
}

pub(super) async fn decommission<E: Env>(call: &Call<E>) -> Answer {
    submit(&call.broker, Decommission(call.node()?)).await?;
    show(call).await
}

pub(super) async fn submit<E: Env, C: Command>(
    broker: &Broker<E>,
    command: C,
) -> Result<C::Reply, Failure> {
    let submitted = submit_one(broker, command);
    let Some(outcome) = timeout(&broker.env, broker.env.now() + PATIENCE, submitted).await else {
        let message = "the metadata group has no leader that this node can reach; the request may yet take effect";
        return Err(Failure::unavailable(message));
    };
    outcome.map_err(|refusal| {
        let status = match refusal.error {
            ResponseError::BrokerIdNotRegistered => StatusCode::NOT_FOUND,
            ResponseError::RequestTimedOut => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::CONFLICT,
        };
        Failure::new(status, refusal.message)
    })
}
