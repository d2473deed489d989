//! What all readers do with one partition: look up its ends, fetch from it, and take in a reply.

use kafka_protocol::ResponseError::OffsetOutOfRange;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest};
use millrace_history::{Event, Marks, Partition, Read, Record};
use millrace_proto::Instant;

use super::client::Client;
use super::view::Route;
use super::{records, text, topic_name};
use crate::cluster::rack;

/// The timestamps that ask ListOffsets for the ends of a log.
pub const START: i64 = -2;
pub const END: i64 = -1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted = 0,
    Committed = 1,
}

pub struct OutOfRange;

/// What a Fetch gave for one partition.
pub struct Fetched {
    isolation: Isolation,
    from: i64,
    pub records: Vec<Record>,
    pub next: i64,
    pub log_start: i64,
    pub last_stable: i64,
    pub high_watermark: i64,
}

impl Fetched {
    /// `None` for an error that may pass, and after a complaint.
    pub fn parse(
        client: &mut Client,
        partition: &Partition,
        from: i64,
        isolation: Isolation,
        data: PartitionData,
    ) -> Option<Result<Self, OutOfRange>> {
        let what = format_args!("Fetch of {partition} from {from}");
        match client.check(what, data.error_code, &[OffsetOutOfRange]) {
            Ok(()) => {}
            Err(OffsetOutOfRange) => return Some(Err(OutOfRange)),
            Err(_) => return None,
        }
        let (aborted, end) = match isolation {
            Isolation::Committed => (data.aborted_transactions, data.last_stable_offset),
            Isolation::Uncommitted => (None, data.high_watermark),
        };
        let aborted = aborted.unwrap_or_default();
        (client.scene).count("aborted transactions listed", aborted.len() as u64);
        let parsed = records::parse(data.records.unwrap_or_default(), from, &aborted);
        let parsed = parsed.and_then(|(records, next)| match next > from.max(end) {
            true => Err(format!("a Fetch goes on to {next}, and must end at {end}")),
            false => Ok((records, next)),
        });
        let complain = |flaw| client.complain(format_args!("in {partition}, {flaw}"));
        let (records, next) = parsed.map_err(complain).ok()?;
        Some(Ok(Self {
            isolation,
            from,
            records,
            next,
            log_start: data.log_start_offset,
            last_stable: data.last_stable_offset,
            high_watermark: data.high_watermark,
        }))
    }

    pub fn record(self, client: &Client, began: Instant, partition: &Partition) {
        if self.next > self.from {
            let read = Read {
                partition: partition.clone(),
                from: self.from,
                records: self.records,
                next: Some(self.next),
                committed_only: self.isolation == Isolation::Committed,
            };
            client.record(began, Event::Read(read));
        }
    }
}

pub fn cursor(partition: &Partition, offset: i64, epoch: i32, max_bytes: i32) -> FetchPartition {
    FetchPartition::default()
        .with_partition(partition.index)
        .with_fetch_offset(offset)
        .with_current_leader_epoch(epoch)
        .with_partition_max_bytes(max_bytes)
}

/// Names the node's own rack, for which it serves a fetch even as a follower.
pub async fn fetch_committed(
    client: &mut Client,
    partition: &Partition,
    route: &Route,
    node: i32,
    from: i64,
    max_bytes: i32,
) -> Option<Result<Fetched, OutOfRange>> {
    let to = client.view.nodes.get(&node)?.clone();
    let topic = FetchTopic::default()
        .with_topic(topic_name(partition))
        .with_partitions(vec![cursor(partition, from, route.epoch, max_bytes)]);
    let request = FetchRequest::default()
        .with_max_bytes(max_bytes)
        .with_isolation_level(Isolation::Committed as i8)
        .with_session_epoch(-1)
        .with_rack_id(text(&rack(node)))
        .with_topics(vec![topic]);
    let mut reply = client.call(&to, 12, request).await?;
    client.check("Fetch", reply.error_code, &[]).ok()?;
    let data = reply.responses.pop()?.partitions.pop()?;
    Fetched::parse(client, partition, from, Isolation::Committed, data)
}

pub async fn list_offset(
    client: &mut Client,
    partition: &Partition,
    route: &Route,
    edge: i64,
    isolation: Isolation,
) -> Option<i64> {
    let asked = ListOffsetsPartition::default()
        .with_partition_index(partition.index)
        .with_current_leader_epoch(route.epoch)
        .with_timestamp(edge);
    let topic = ListOffsetsTopic::default()
        .with_name(topic_name(partition))
        .with_partitions(vec![asked]);
    let request = ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_isolation_level(isolation as i8)
        .with_topics(vec![topic]);
    let (began, to) = (client.now(), client.leader_of(route));
    let reply = client.call(&to, 7, request).await?;
    let answer = &reply.topics[0].partitions[0];
    let what = format_args!("ListOffsets of {partition}");
    client.check(what, answer.error_code, &[]).ok()?;
    let end_for = |wanted| (edge == END && isolation == wanted).then_some(answer.offset);
    let marks = Marks {
        partition: partition.clone(),
        epoch: Some(route.epoch),
        log_start: (edge == START).then_some(answer.offset),
        last_stable: end_for(Isolation::Committed),
        high_watermark: end_for(Isolation::Uncommitted),
    };
    client.record(began, Event::Marks(marks));
    Some(answer.offset)
}
