//! The last client. It waits for every ISR to be full and every transaction to end, and then reads
//! all that is committed in every replica, and every group's offsets.

use std::time::Duration;

use kafka_protocol::ResponseError::TransactionalIdNotFound;
use kafka_protocol::messages::{DescribeTransactionsRequest, TransactionalId};
use millrace_history::{Event, FinalLog, Partition};
use millrace_proto::Instant;

use super::client::Client;
use super::coordinator::Coordinator;
use super::group::{Group, Member};
use super::reading::{Isolation, START, fetch_committed, list_offset};
use super::view::{self, Route};
use super::{admin, text};
use crate::scene::Phase;

/// After this, replicas whose ends still differ or are not stable are left for the checker to report.
const CATCH_UP_TIME: Duration = Duration::from_secs(10);
const FETCH_BYTES: i32 = 1 << 20;

pub async fn run(mut client: Client, groups: Vec<Group>, transactional_ids: &[&str]) {
    while client.scene.phase() < Phase::Audit {
        client.rest(1000).await;
    }
    wait_until_in_sync(&mut client).await;
    for id in transactional_ids {
        while has_ended(&mut client, id).await != Some(true) {
            client.rest(500).await;
        }
    }
    let (partitions, stable_by) = (client.scene.partitions(), client.now() + CATCH_UP_TIME);
    for partition in &partitions {
        audit_partition(&mut client, partition, stable_by).await;
    }
    for group in groups {
        let mut outsider = Member::new(client, group);
        let count = partitions.len();
        while (outsider.fetch_offsets(&partitions).await).is_none_or(|all| all.len() < count) {
            outsider.client.rest(200).await;
        }
        client = outsider.client;
    }
}

/// Whether the id's last transaction has, as far as its coordinator knows.
async fn has_ended(client: &mut Client, id: &str) -> Option<bool> {
    let ids = vec![TransactionalId(text(id))];
    let request = DescribeTransactionsRequest::default().with_transactional_ids(ids);
    let mut coordinator = Coordinator::of_transactions(id);
    let mut reply = coordinator.call(client, 0, request).await?;
    let found = reply.transaction_states.pop()?;
    let (state, expected) = (found.transaction_state.as_str(), [TransactionalIdNotFound]);
    tracing::debug!(
        client = client.name,
        id,
        state,
        "a transaction is described"
    );
    match client.check("DescribeTransactions", found.error_code, &expected) {
        Ok(()) => Some(["Empty", "CompleteCommit", "CompleteAbort"].contains(&state)),
        Err(error) => Some(error == TransactionalIdNotFound),
    }
}

async fn wait_until_in_sync(client: &mut Client) {
    loop {
        let from = client.any_node();
        let reply = client.metadata_from(&from).await;
        if reply.is_some_and(|reply| view::is_in_sync(&reply, admin::replica_count(client))) {
            return;
        }
        tracing::debug!(client = client.name, from.host, "not every ISR is full");
        client.rest(500).await;
    }
}

async fn audit_partition(client: &mut Client, partition: &Partition, stable_by: Instant) {
    let deadline = client.now() + CATCH_UP_TIME;
    let ends = |log: &FinalLog| (log.log_start, log.high_watermark);
    let is_stable = |log: &FinalLog| log.last_stable == Some(log.high_watermark);
    loop {
        let began = client.now();
        if let Some(logs) = read_replicas(client, partition).await
            && (logs.iter().all(|log| ends(log) == ends(&logs[0])) || began >= deadline)
            && (logs.iter().all(is_stable) || began >= stable_by)
        {
            for log in logs {
                client.record(began, Event::Final(log));
            }
            return;
        }
        client.doubt_view();
        client.rest(500).await;
    }
}

async fn read_replicas(client: &mut Client, partition: &Partition) -> Option<Vec<FinalLog>> {
    let route = client.routes().await.remove(partition)?;
    let start = list_offset(client, partition, &route, START, Isolation::Committed).await?;
    let mut logs = Vec::new();
    for &node in &route.replicas {
        let began = client.now();
        let log = read_replica(client, partition, &route, node, start).await?;
        // A slow reader may see a value and then miss its tombstone, but not twice.
        let is_slow = client.now().since(began) >= admin::SHORTEST_TOMBSTONE_LIFE;
        if is_slow && client.scene.is_compacted(partition) {
            let again = read_replica(client, partition, &route, node, start).await;
            again.filter(|again| *again == log)?;
        }
        logs.push(log);
    }
    Some(logs)
}

async fn read_replica(
    client: &mut Client,
    partition: &Partition,
    route: &Route,
    node: i32,
    mut from: i64,
) -> Option<FinalLog> {
    let mut records = Vec::new();
    loop {
        let fetched = fetch_committed(client, partition, route, node, from, FETCH_BYTES).await?;
        let fetched = fetched.ok()?;
        records.extend(fetched.records);
        if fetched.next >= fetched.last_stable {
            records.retain(|record| record.offset >= fetched.log_start);
            return Some(FinalLog {
                partition: partition.clone(),
                node,
                log_start: fetched.log_start,
                last_stable: Some(fetched.last_stable),
                high_watermark: fetched.high_watermark,
                records,
            });
        }
        if fetched.next == from {
            client.rest(20).await;
        }
        from = fetched.next;
    }
}
