//! `/metrics`, `/v1/stats` and `/v1/log-level`. docs/monitoring.md describes them.

use std::time::Duration;

use millrace_shard::env::{Env, timeout};
use serde::Deserialize;
use serde_json::json;

use super::call::Call;
use super::reply::{Answer, Failure, Reply};
use crate::{logging, metrics};

/// Prometheus gives up after 10 s.
const PATIENCE: Duration = Duration::from_secs(8);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewLevel {
    level: String,
}

pub(super) async fn metrics<E: Env>(call: &Call<E>) -> Answer {
    let scrape = async {
        call.reserve_for_scrape().await;
        metrics::scrape(&call.broker).await
    };
    let page = in_time(&call.broker.env, scrape).await?;
    Ok(Reply::new(metrics::CONTENT_TYPE, page))
}

pub(super) async fn stats<E: Env>(call: &Call<E>) -> Answer {
    let stats = in_time(&call.broker.env, metrics::stats(&call.broker)).await?;
    Ok(Reply::json(&stats))
}

async fn in_time<T>(env: &impl Env, work: impl Future<Output = Option<T>>) -> Result<T, Failure> {
    let outcome = timeout(env, env.now() + PATIENCE, work).await.flatten();
    outcome.ok_or_else(|| Failure::unavailable("the shards did not answer in time; ask again"))
}

pub(super) async fn log_level<E: Env>(call: &Call<E>) -> Answer {
    let level = logging::level(&call.broker.config);
    Ok(Reply::json(&json!({ "level": logging::name_of(level) })))
}

pub(super) async fn set_log_level<E: Env>(call: &Call<E>) -> Answer {
    let NewLevel { level } = call.json().await?;
    let refusal = |reason| Failure::bad_request(format!("the level cannot be {level:?}: {reason}"));
    logging::set_level(logging::parse_level(&level).map_err(refusal)?);
    log_level(call).await
}
