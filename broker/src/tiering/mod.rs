//! Whole topics in the remote store. Each partition's leader sees to its own folder.

mod keeper;
mod restore;

use std::future::ready;
use std::rc::Rc;

use futures::future::join_all;
use millrace_proto::PartitionId;
use millrace_shard::env::Env;

pub(crate) use self::keeper::{Keeper, keep};
pub use self::restore::{Restore, RestoreError, restore};
use crate::Broker;

/// What keeps the node from using the store, each with its kind in `/v1/health`.
pub(crate) async fn problems<E: Env>(home: &Broker<E>) -> Vec<(&'static str, String)> {
    let ask = |broker: &Rc<Broker<E>>| ready(broker.replicas.tier_status());
    let shards = join_all(home.shards().map(|shard| home.mesh.call(shard, ask))).await;
    let (node, image) = (home.config.node_id, home.image());
    let mut problems = Vec::new();
    let outage = shards.iter().find_map(|shard| shard.outage.clone());
    if let Some(cause) = outage.or_else(|| home.keeper.trouble()) {
        let message = format!("node {node} cannot use the remote store: {cause}");
        problems.push(("remote_store", message));
    }
    let mut add = |kind, words: &str, all: Vec<&(usize, Option<(PartitionId, String)>)>| {
        let count: usize = all.iter().map(|(count, _)| count).sum();
        if let Some((id, cause)) = all.iter().find_map(|(_, first)| first.as_ref()) {
            let topic = image.topic_by_id(id.topic).map(|topic| topic.name.as_str());
            let first = topic.map_or(id.to_string(), |name| format!("{name}-{}", id.index));
            let more = match count {
                1 => String::new(),
                _ => format!(" (and {} more)", count - 1),
            };
            problems.push((kind, format!("node {node} {words} {first}{more}: {cause}")));
        }
    };
    let stalled = shards.iter().map(|shard| &shard.stalled).collect();
    add(
        "remote_stalled",
        "keeps local records that it cannot upload for",
        stalled,
    );
    let unreadable = shards.iter().map(|shard| &shard.unreadable).collect();
    add(
        "remote_damaged",
        "has met damage in the remote store for",
        unreadable,
    );
    problems
}
