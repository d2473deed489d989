//! What the admin APIs share: deadlines, a request's size, and duplicate entries.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId;
use millrace_proto::{Instant, NodeId, TopicId};
use millrace_shard::env::{Env, timeout};

use crate::Broker;
use crate::controller::{self, Command, Refusal};

/// For a request that gives no timeout. It is the Java client's default for a request.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// Kafka's limit. The controller decides a request without a pause, so this bounds how long.
pub(super) const MAX_PARTITIONS_PER_REQUEST: i64 = 10_000;

pub(super) fn deadline<E: Env>(broker: &Broker<E>, timeout_ms: i32) -> Instant {
    let given = u64::try_from(timeout_ms).ok().filter(|ms| *ms > 0);
    broker.env.now() + given.map_or(DEFAULT_TIMEOUT, Duration::from_millis)
}

/// Takes each topic's new partitions. A topic counts as one at least, which bounds the reply too.
pub(super) fn check_new_partitions(counts: impl Iterator<Item = i64>) -> Result<(), Refusal> {
    if counts.map(|count| count.max(1)).sum::<i64>() > MAX_PARTITIONS_PER_REQUEST {
        return Err(Refusal::new(
            ResponseError::PolicyViolation,
            format!(
                "Excessively large number of partitions per request: the limit is {MAX_PARTITIONS_PER_REQUEST}."
            ),
        ));
    }
    Ok(())
}

pub(super) fn check_acls_are_on<E: Env>(broker: &Broker<E>) -> Result<(), Refusal> {
    let message = "This node enforces no ACLs: start it with --sasl, or set authorizer.class.name.";
    match broker.config.access.is_enforced {
        true => Ok(()),
        false => Err(Refusal::new(ResponseError::SecurityDisabled, message)),
    }
}

/// For a request with `count` entries that change ACLs.
pub(super) fn check_acl_request<E: Env>(
    broker: &Broker<E>,
    count: usize,
    limit: usize,
) -> Result<(), Refusal> {
    check_acls_are_on(broker)?;
    if count > limit {
        let message = format!("A request may have at most {limit} entries.");
        return Err(Refusal::new(ResponseError::PolicyViolation, message));
    }
    Ok(())
}

/// Each command's outcome, or REQUEST_TIMED_OUT for all of them.
pub(super) async fn submit<E: Env, C: Command>(
    broker: &Broker<E>,
    commands: Vec<C>,
    deadline: Instant,
) -> Vec<Result<C::Reply, Refusal>> {
    let count = commands.len();
    if count == 0 {
        return Vec::new();
    }
    let outcomes = timeout(&broker.env, deadline, controller::submit(broker, commands)).await;
    outcomes.unwrap_or_else(|| {
        let message = "The request timed out, but may yet take effect.";
        (0..count)
            .map(|_| Err(Refusal::new(ResponseError::RequestTimedOut, message)))
            .collect()
    })
}

/// Waits for new partitions' leaders. The change has been made, so running out of time is no error.
pub(super) async fn until_serving<E: Env>(
    broker: &Broker<E>,
    topics: Vec<TopicId>,
    deadline: Instant,
) {
    if !topics.is_empty() {
        timeout(
            &broker.env,
            deadline,
            controller::until_serving(broker, topics),
        )
        .await;
    }
}

/// Splits a request's entries into those whose key comes once, in order, and the other keys.
pub(super) fn split_duplicates<T, K: Ord>(
    mut entries: Vec<T>,
    key: impl Fn(&T) -> K,
) -> (Vec<T>, Vec<K>) {
    let mut repeated = BTreeMap::new();
    for entry in &entries {
        repeated
            .entry(key(entry))
            .and_modify(|again| *again = true)
            .or_insert(false);
    }
    repeated.retain(|_, again| *again);
    entries.retain(|entry| !repeated.contains_key(&key(entry)));
    (entries, repeated.into_keys().collect())
}

pub(super) fn node_ids(brokers: &[BrokerId]) -> Vec<NodeId> {
    brokers.iter().map(|broker| NodeId(broker.0)).collect()
}

pub(super) fn broker_ids(nodes: impl IntoIterator<Item = NodeId>) -> Vec<BrokerId> {
    nodes.into_iter().map(|node| BrokerId(node.0)).collect()
}
