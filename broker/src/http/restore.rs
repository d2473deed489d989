//! `POST /v1/topics/{topic}/restore`: a topic from the remote store.

use std::collections::BTreeMap;
use std::time::Duration;

use hyper::StatusCode;
use kafka_protocol::ResponseError::{RequestTimedOut, TopicAlreadyExists};
use millrace_shard::env::{Env, timeout};
use millrace_shard::replicas::Basis;
use millrace_storage::remote::RemoteError;
use serde::Deserialize;
use serde_json::json;

use super::call::Call;
use super::reply::{Answer, Failure};
use super::sheet::{List, sheet};
use crate::controller::until_serving;
use crate::tiering::{self, Restore, RestoreError};

/// Within the life of an HTTP connection.
const PATIENCE: Duration = Duration::from_secs(25);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Asked {
    id: Option<String>,
    replication_factor: Option<i16>,
    #[serde(default)]
    configs: BTreeMap<String, String>,
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn restore<E: Env>(call: &Call<E>) -> Answer {
    let (asked, broker): (Asked, _) = (call.json().await?, &call.broker);
    if broker.config.remote_store.is_none() {
        let message = "this node has no remote store; start every node with --remote-store";
        return Err(Failure::new(StatusCode::CONFLICT, message));
    }
    let (name, dry_run) = (call.argument("topic"), asked.dry_run);
    let id = asked.id.map(|id| id.parse()).transpose();
    let restore = Restore {
        name: name.to_owned(),
        id: id.map_err(Failure::bad_request)?,
        replication_factor: asked.replication_factor,
        configs: asked.configs,
        dry_run,
    };
    let (env, deadline) = (&broker.env, broker.env.now() + PATIENCE);
    let restored = timeout(env, deadline, tiering::restore(broker, restore)).await;
    let restored = restored.ok_or_else(|| {
        Failure::unavailable(
            "the store or the metadata group took too long; the topic may yet be restored",
        )
    })??;
    timeout(
        env,
        deadline,
        until_serving(broker, Vec::from_iter(restored.topic.id)),
    )
    .await;
    let head = json!({
        "name": name,
        "id": restored.id.to_string(),
        "dry_run": dry_run,
        "from_cluster": restored.from_cluster.to_string(),
        "replication_factor": restored.topic.replication_factor,
        "configs": restored.topic.overrides,
    });
    let partitions = restored
        .partitions
        .iter()
        .enumerate()
        .map(|(index, found)| {
            let basis = match found.basis {
                Basis::Manifest => "manifest",
                Basis::Indexes => "indexes",
                Basis::Nothing => "nothing",
            };
            let missing = (found.missing.iter())
                .map(|gone| json!({ "start_offset": gone.start.0, "end_offset": gone.end.0 }));
            json!({
                "partition": index,
                "start_offset": found.origin.offsets.start.0,
                "end_offset": found.origin.offsets.end.0,
                "size_bytes": found.bytes,
                "basis": basis,
                "missing": Vec::from_iter(missing),
            })
        });
    Ok(sheet(
        &head,
        [("partitions", List::of(env, partitions).await)],
    ))
}

impl From<RestoreError> for Failure {
    fn from(error: RestoreError) -> Self {
        let status = match &error {
            RestoreError::NotFound(_) => StatusCode::NOT_FOUND,
            RestoreError::Store(RemoteError::Failed(_)) => StatusCode::SERVICE_UNAVAILABLE,
            RestoreError::Several(_) | RestoreError::Contested | RestoreError::Store(_) => {
                StatusCode::CONFLICT
            }
            RestoreError::Refused(refusal) => match refusal.error {
                TopicAlreadyExists => StatusCode::CONFLICT,
                RequestTimedOut => StatusCode::SERVICE_UNAVAILABLE,
                _ => StatusCode::BAD_REQUEST,
            },
        };
        Self::new(status, error.to_string())
    }
}
