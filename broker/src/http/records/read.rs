//! Reads a page of records, or waits for one.
//!
//! Leaders are asked one after another, and one batch is unpacked at a time. A read that waits
//! holds no memory: it asks again a few times a second.

use std::time::Duration;

use hyper::StatusCode;
use kafka_protocol::ResponseError::OffsetOutOfRange;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use millrace_proto::batch::{AbortFilter, BatchError, split};
use millrace_proto::{NodeId, Offset, PartitionId, ProducerId};
use millrace_shard::env::Env;
use serde_json::json;

use super::decode::Undecoded;
use super::show::{MAX_HEADERS, show};
use super::start::{self, Position, Positions};
use crate::http::call::{Call, DEFAULT_PAGE, MAX_PAGE};
use crate::http::kafka::{START, check, leaderless, only, throttled};
use crate::http::reply::{Answer, Failure};
use crate::http::sheet::{List, sheet};
use crate::metadata::{Image, Topic};
use crate::security::acl::Operation::Read;

/// A page ends with the record that takes its JSON past this. A fetch asks for as much.
const PAGE_BYTES: usize = 1 << 20;
/// The least that a fetch asks of each partition.
const PARTITION_BYTES: usize = 64 << 10;
const DEFAULT_FIELD_BYTES: usize = 64 << 10;
const MAX_FIELD_BYTES: usize = 1 << 20;
const MAX_WAIT_MS: u64 = 10_000;
/// Fetches from each leader for one page. Aborted records may fill a fetch and give nothing.
const MAX_ROUNDS: usize = 4;
const PAUSE: Duration = Duration::from_millis(200);

struct Reader<'a, E: Env> {
    call: &'a Call<E>,
    image: &'a Image,
    topic: &'a Topic,
    read_committed: bool,
    field_bytes: usize,
    limit: usize,
    count: usize,
    records: List,
    /// With `decode`, records wait here instead.
    undecoded: Option<Undecoded>,
}

pub(in crate::http) async fn read<E: Env>(call: &Call<E>) -> Answer {
    let (env, image) = (&call.broker.env, call.broker.image());
    let topic = call.topic::<FetchRequest>(&image, Read)?;
    let wait = Duration::from_millis(call.query_in("wait_ms", 0..=MAX_WAIT_MS)?.unwrap_or(0));
    let field_bytes = call.query_in("max_bytes", 0..=MAX_FIELD_BYTES)?;
    let mut reader = Reader {
        call,
        image: &image,
        topic,
        read_committed: call.query("read_committed")?.unwrap_or(false),
        field_bytes: field_bytes.unwrap_or(DEFAULT_FIELD_BYTES),
        limit: (call.query_in("limit", 1..=MAX_PAGE)?).unwrap_or(DEFAULT_PAGE),
        count: 0,
        records: List::default(),
        undecoded: (call.query::<bool>("decode")?.unwrap_or(false)).then(Undecoded::default),
    };
    let _place = (!wait.is_zero()).then(|| call.wait_place()).transpose()?;
    let deadline = env.now() + wait;
    let (start, mut positions) = start::find(call, topic).await?;
    let mut rounds = 0;
    loop {
        // After each pause too, as a partition may have got a leader.
        if rounds == 0 {
            let how = (reader.image, reader.read_committed);
            start.look_up(call, how, &mut positions).await;
        }
        call.reserve().await;
        reader.round(&mut positions).await;
        rounds += 1;
        let failures = Vec::from_iter(positions.values().filter_map(|at| at.failure.as_ref()));
        // A read that may wait sits out an election.
        let is_fatal = |failure: &&&Failure| {
            reader.count == 0
                && ((failures.len() == positions.len() && env.now() >= deadline)
                    || failure.status != StatusCode::SERVICE_UNAVAILABLE)
        };
        if let Some(&failure) = failures.iter().find(is_fatal) {
            return Err(failure.clone());
        }
        if positions.values().any(has_more) {
            match reader.is_full() || rounds >= MAX_ROUNDS {
                true => break,
                false => continue,
            }
        }
        if reader.count > 0 || env.now() >= deadline {
            break;
        }
        rounds = 0;
        call.release();
        env.sleep_until(deadline.min(env.now() + PAUSE)).await;
    }
    let partitions = positions.iter().map(|(id, at)| {
        json!({
            "partition": id.index,
            "next_offset": at.next.map(|offset| offset.0),
            "end_offset": at.end.map(|offset| offset.0),
            "error": at.failure.as_ref().map(|failure| &failure.message),
        })
    });
    let head = json!({
        "cursor": start::cursor(&positions),
        "more": positions.values().any(has_more),
    });
    let partitions = List::of(env, partitions).await;
    let records = match reader.undecoded {
        Some(undecoded) => undecoded.decode(call, reader.field_bytes).await,
        None => reader.records,
    };
    Ok(sheet(
        &head,
        [("partitions", partitions), ("records", records)],
    ))
}

/// A partition that a full page left unasked may have more too.
fn has_more(at: &Position) -> bool {
    at.failure.is_none() && at.end.is_none_or(|end| at.next < Some(end))
}

impl<E: Env> Reader<'_, E> {
    fn is_full(&self) -> bool {
        let waiting = self.undecoded.as_ref().map_or(0, Undecoded::bytes);
        self.count >= self.limit || self.records.bytes() + waiting >= PAGE_BYTES
    }

    /// Asks each leader once. Who goes first changes, so that a busy partition starves no other.
    async fn round(&mut self, positions: &mut Positions) {
        let started = positions.iter().filter(|(_, at)| at.next.is_some());
        let mut shares = Vec::from_iter(self.call.by_leader(started.map(|(id, _)| *id)));
        self.rotate(&mut shares);
        for (node, mut ids) in shares {
            if self.is_full() {
                break;
            }
            self.rotate(&mut ids);
            let fetched = self.fetch(node, &ids, positions).await;
            let has_records = |data: &&PartitionData| data.records.iter().any(|r| !r.is_empty());
            let mut sharers = fetched.iter().flatten().filter(has_records).count();
            for id in ids {
                let at = positions.get_mut(&id).expect("it was asked for");
                let data = fetched.as_ref().map_err(Failure::clone).and_then(|all| {
                    let data = all.iter().find(|data| data.partition_index == id.index);
                    data.ok_or_else(leaderless)
                });
                let share = (self.limit - self.count).div_ceil(sharers.max(1));
                sharers -= data.iter().copied().filter(has_records).count();
                at.failure = match data {
                    Ok(data) => self.take((id, at), data, share).await.err(),
                    Err(failure) => Some(failure),
                };
            }
        }
    }

    fn rotate<T>(&self, items: &mut [T]) {
        let steps = self.call.broker.env.random() as usize % items.len().max(1);
        items.rotate_left(steps);
    }

    async fn fetch(
        &self,
        node: Option<NodeId>,
        ids: &[PartitionId],
        positions: &Positions,
    ) -> Result<Vec<PartitionData>, Failure> {
        let each_bytes = (PAGE_BYTES / ids.len()).max(PARTITION_BYTES);
        let partition = |id: &PartitionId| {
            FetchPartition::default()
                .with_partition(id.index)
                .with_fetch_offset(positions[id].next.unwrap_or_default().0)
                .with_partition_max_bytes(each_bytes as i32)
        };
        // By id, so that a topic that has been made again is not taken for the old one.
        let topic = FetchTopic::default()
            .with_topic_id(self.topic.id.0)
            .with_partitions(ids.iter().map(partition).collect());
        let request = FetchRequest::default()
            .with_max_bytes(PAGE_BYTES as i32)
            .with_isolation_level(self.read_committed.into())
            .with_topics(vec![topic]);
        let response = self
            .call
            .ask(node.ok_or_else(leaderless)?, 13, &request)
            .await?;
        check(response.error_code, None)?;
        if response.responses.is_empty() && response.throttle_time_ms > 0 {
            return Err(throttled(response.throttle_time_ms));
        }
        Ok(only(response.responses)?.partitions)
    }

    /// Adds up to `share` records to the page, and moves the position past them.
    async fn take(
        &mut self,
        (id, at): (PartitionId, &mut Position),
        data: &PartitionData,
        share: usize,
    ) -> Result<(), Failure> {
        if data.error_code == OffsetOutOfRange.code() {
            return self.move_to_start(id, at).await;
        }
        check(data.error_code, None)?;
        at.end = Some(Offset(match self.read_committed {
            true => data.last_stable_offset,
            false => data.high_watermark,
        }));
        let aborted = data.aborted_transactions.iter().flatten();
        let mut aborted = AbortFilter::from_iter(
            aborted.map(|each| (Offset(each.first_offset), ProducerId(each.producer_id.0))),
        );
        let damaged =
            |cause: BatchError| Failure::unavailable(format!("cannot read a batch: {cause}"));
        let (env, last) = (&self.call.broker.env, self.count + share);
        for batch in split(data.records.clone().unwrap_or_default()) {
            let batch = batch.map_err(damaged)?;
            if self.count == last || self.is_full() {
                break;
            }
            if !aborted.hides(&batch) {
                let _turn = self.call.unpacking_turn().await;
                // One more than is shown, to tell whether there are more.
                for record in batch
                    .records_with_headers(MAX_HEADERS + 1)
                    .map_err(damaged)?
                {
                    env.yield_if_needed().await;
                    let record = record.map_err(damaged)?;
                    let offset = batch.base_offset() + i64::from(record.offset_delta);
                    if Some(offset) < at.next {
                        continue;
                    }
                    if self.count == last || self.is_full() {
                        return Ok(());
                    }
                    let shown = show((id.index, offset), &record, self.field_bytes);
                    match &mut self.undecoded {
                        Some(undecoded) => undecoded.push(&shown, &record),
                        None => self.records.push(&shown),
                    }
                    self.count += 1;
                    at.next = Some(offset + 1);
                }
            }
            at.next = at
                .next
                .max(Some(batch.base_offset() + batch.offset_count()));
            env.yield_if_needed().await;
        }
        Ok(())
    }

    /// Records that have been deleted are passed over, but an offset past the end is a mistake.
    async fn move_to_start(&self, id: PartitionId, at: &mut Position) -> Result<(), Failure> {
        let start = self.call.offsets(self.image, [id], (START, false)).await[&id].clone()?;
        if at.next >= start {
            let (offset, index) = (at.next.unwrap_or_default(), id.index);
            let message = format!("offset {offset} is past the end of partition {index}");
            return Err(Failure::bad_request(message));
        }
        (at.next, at.end) = (start, None);
        Ok(())
    }
}
