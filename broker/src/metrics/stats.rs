//! A few figures of this node, cheap enough for a plot that asks every second.

use std::rc::Rc;

use millrace_shard::env::Env;
use serde_json::{Value, json};

use super::survey::survey;
use super::traffic::Traffic;
use super::{in_turn, on_every_shard};
use crate::Broker;
use crate::latency::Lately;

/// None if the node is stopping.
pub(crate) async fn stats<E: Env>(home: &Rc<Broker<E>>) -> Option<Value> {
    in_turn(home, &home.metrics.stats_turn, gather(home.clone())).await
}

async fn gather<E: Env>(home: Rc<Broker<E>>) -> Option<Value> {
    let (image, config) = (home.image(), &home.config);
    let look = move |there: Rc<Broker<E>>| async move {
        let survey = survey(there.clone(), image).await;
        let lately = (there.clients.latencies.borrow_mut()).lately(there.env.now());
        (survey, lately)
    };
    let found = on_every_shard(&home, look).await?;
    let time_ms = home.env.wall_clock().0;
    let (mut traffic, mut latency) = (Traffic::default(), Lately::histogram());
    let (mut requests, mut shards) = (0, Vec::new());
    for (shard, (survey, lately)) in found.into_iter().enumerate() {
        traffic.add(survey.tally.traffic);
        requests += survey.tally.requests();
        latency.add(lately).expect("they have one range");
        shards.push(json!({
            "shard": shard,
            "busy_us": survey.busy.as_micros() as u64,
            "connections": survey.tally.connections(),
            "replicas": survey.replicas,
            "leaders": survey.leaders,
            "memory_bytes": survey.memory.iter().map(|(_, bytes)| bytes).sum::<usize>(),
            "memory_limit_bytes": config.memory.total_bytes / config.shards as u64,
        }));
        home.env.yield_if_needed().await;
    }
    Some(json!({
        "answered_by": config.node_id.0,
        "time_ms": time_ms,
        "produced_records": traffic.produced_records,
        "produced_bytes": traffic.produced_bytes,
        "fetched_bytes": traffic.fetched_bytes,
        "requests": requests,
        "produce_latency": {
            "requests": latency.len(),
            "p50_us": latency.value_at_quantile(0.5),
            "p99_us": latency.value_at_quantile(0.99),
            "max_us": latency.max(),
        },
        "shards": shards,
    }))
}
