//! The last client. It waits for every ISR to be full, and then reads all of every replica, and
//! every group's offsets.

use std::time::Duration;

use kafka_protocol::ResponseError::OffsetOutOfRange;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::FetchTopic;
use millrace_history::{Event, FinalLog, Partition};

use super::client::Client;
use super::fetcher::{START, cursor, list_offset};
use super::member::Member;
use super::view::{self, Route};
use super::{GROUPS, admin, records, text, topic_name};
use crate::cluster::rack;
use crate::scene::Phase;

/// After this, replicas whose ends still differ are left for the checker to report.
const CATCH_UP_TIME: Duration = Duration::from_secs(10);
const FETCH_BYTES: i32 = 1 << 20;

pub async fn run(mut client: Client) {
    while client.scene.phase() < Phase::Audit {
        client.rest(1000).await;
    }
    wait_until_in_sync(&mut client).await;
    let partitions = client.scene.partitions();
    for partition in &partitions {
        audit_partition(&mut client, partition).await;
    }
    for group in GROUPS {
        let mut outsider = Member::new(client, group);
        while outsider.fetch_offsets(&partitions, None).await.is_none() {
            outsider.client.rest(200).await;
        }
        client = outsider.client;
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

async fn audit_partition(client: &mut Client, partition: &Partition) {
    let deadline = client.now() + CATCH_UP_TIME;
    let ends = |log: &FinalLog| (log.log_start, log.high_watermark);
    loop {
        let began = client.now();
        if let Some(logs) = read_replicas(client, partition).await
            && (logs.iter().all(|log| ends(log) == ends(&logs[0])) || began >= deadline)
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
    let start = list_offset(client, partition, &route, START).await?;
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
    let to = client.view.nodes.get(&node)?.clone();
    let mut records = Vec::new();
    loop {
        let topic = FetchTopic::default()
            .with_topic(topic_name(partition))
            .with_partitions(vec![cursor(partition, from, route.epoch, FETCH_BYTES)]);
        let request = FetchRequest::default()
            .with_max_bytes(FETCH_BYTES)
            .with_session_epoch(-1)
            .with_rack_id(text(&rack(node)))
            .with_topics(vec![topic]);
        let mut reply = client.call(&to, 12, request).await?;
        let what = format!("Fetch of {partition} from {from} on node {node}");
        client.check(&what, reply.error_code, &[]).ok()?;
        let data = reply.responses.pop()?.partitions.pop()?;
        (client.check(&what, data.error_code, &[OffsetOutOfRange])).ok()?;
        match records::parse(data.records.unwrap_or_default(), from) {
            Ok((_, next)) if next == from => client.rest(20).await,
            Ok((more, next)) => {
                records.extend(more);
                from = next;
            }
            Err(flaw) => client.complain(format_args!("in the {what}, {flaw}")),
        }
        if from >= data.high_watermark {
            records.retain(|record| record.offset >= data.log_start_offset);
            return Some(FinalLog {
                partition: partition.clone(),
                node,
                log_start: data.log_start_offset,
                high_watermark: data.high_watermark,
                records,
            });
        }
    }
}
