//! `GET /v1/latency`: this node's produce requests, stage by stage. docs/latency.md describes it.

use std::future::ready;

use hdrhistogram::Histogram;
use millrace_shard::env::Env;
use serde_json::{Value, json};

use super::call::Call;
use super::reply::{Answer, Reply};
use crate::latency::{Figures, STAGES, Slow};
use crate::metadata::Image;

pub(super) async fn report<E: Env>(call: &Call<E>) -> Answer {
    let broker = &call.broker;
    let (mut recent, mut since_start) = (Figures::default(), Figures::default());
    for shard in broker.shards() {
        let figures = broker.mesh.call(shard, |there| {
            ready(there.clients.latencies.borrow_mut().read(there.env.now()))
        });
        let (its_recent, its_all) = figures.await;
        recent.add(&its_recent);
        since_start.add(&its_all);
    }
    let image = broker.image();
    Ok(Reply::json(&json!({
        "answered_by": broker.config.node_id.0,
        "recent": describe(&recent, &image),
        "since_start": describe(&since_start, &image),
    })))
}

fn describe(figures: &Figures, image: &Image) -> Value {
    let stage = |(name, histogram): (&str, &Histogram<u64>)| {
        json!({
            "stage": name,
            "mean_us": histogram.mean().round() as u64,
            "p50_us": histogram.value_at_quantile(0.5),
            "p90_us": histogram.value_at_quantile(0.9),
            "p99_us": histogram.value_at_quantile(0.99),
            "p999_us": histogram.value_at_quantile(0.999),
            "max_us": histogram.max(),
        })
    };
    let slow = |slow: &Slow| {
        let mut request = json!({
            "time_ms": slow.wall_clock.0,
            "topic": image.topic_by_id(slow.partition.topic).map(|topic| topic.name.as_str()),
            "partition": slow.partition.index,
        });
        for (name, us) in STAGES.into_iter().zip(slow.stages_us) {
            request[format!("{name}_us")] = us.into();
        }
        request
    };
    json!({
        "requests": figures.stages_us[0].len(),
        "stages": Value::from_iter(STAGES.into_iter().zip(&figures.stages_us).map(stage)),
        "slowest": Value::from_iter(figures.slowest.iter().map(slow)),
    })
}
