//! Reading offsets and record sets, with no fetch session and no group.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest};
use millrace_proto::{Offset, ProducerId, Timestamp};

use crate::metadata::{partition_subject, topic_subject};
use crate::{Aborted, Client, Error, Result, topic_name};

/// The last version of Fetch that takes a topic's name.
const FETCH_BY_NAME_VERSION: i16 = 12;
/// The most that one reply holds, unless its first batch is larger.
const REPLY_BYTES: i32 = 16 << 20;
const PARTITION_BYTES: i32 = 1 << 20;

/// An end of a log. The numbers are the timestamps that ask for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    Start = -2,
    /// The offset that the next record will get.
    End = -1,
}

#[derive(Clone, Debug)]
pub struct Fetched {
    pub partition: i32,
    /// Never empty. The first batch may start before the offset asked for, and the last be cut off.
    pub record_set: Bytes,
    /// Empty unless the client reads committed.
    pub aborted: Aborted,
}

impl Client {
    /// From now on, a log ends where its first open transaction starts, and fetches say which
    /// records are aborted.
    pub fn read_committed(&mut self) {
        self.reads_committed = true;
    }

    /// One end of each of a topic's partitions, by index.
    pub fn offsets(&mut self, topic: &str, edge: Edge) -> Result<BTreeMap<i32, Offset>> {
        self.retry(|client| {
            let count = client.refresh(topic, false)?.partitions.len();
            client.list_offsets(topic, &Vec::from_iter((0..).take(count)), edge as i64)
        })
    }

    /// As [`Self::offsets`], but only these partitions need a leader.
    pub fn offsets_of(
        &mut self,
        topic: &str,
        partitions: &[i32],
        edge: Edge,
    ) -> Result<BTreeMap<i32, Offset>> {
        self.retry(|client| client.list_offsets(topic, partitions, edge as i64))
    }

    /// Each partition's first record that is no older than `time`. One with none is left out.
    pub fn offsets_at(
        &mut self,
        topic: &str,
        partitions: &[i32],
        time: Timestamp,
    ) -> Result<BTreeMap<i32, Offset>> {
        let mut offsets = self.retry(|c| c.list_offsets(topic, partitions, time.0.max(0)))?;
        offsets.retain(|_, offset| *offset >= Offset(0));
        Ok(offsets)
    }

    fn list_offsets(
        &mut self,
        topic: &str,
        partitions: &[i32],
        timestamp: i64,
    ) -> Result<BTreeMap<i32, Offset>> {
        let mut offsets = BTreeMap::new();
        for (address, led) in self.route(topic, partitions.iter().map(|&index| (index, ())))? {
            let led = Vec::from_iter(led.into_iter().map(|(index, ())| index));
            let request = offsets_request(topic, &led, timestamp)
                .with_isolation_level(self.reads_committed.into());
            let reply = self.call(&address, i16::MAX, &request)?;
            for result in reply.topics.iter().flat_map(|each| &each.partitions) {
                let index = result.partition_index;
                Error::check(result.error_code, None, || partition_subject(topic, index))?;
                offsets.insert(index, Offset(result.offset));
            }
            if let Some(&index) = led.iter().find(|index| !offsets.contains_key(index)) {
                return Err(Error::Unanswered(partition_subject(topic, index)));
            }
        }
        Ok(offsets)
    }

    /// Reads from each partition's position. The leaders are asked in turn, and share `wait`.
    pub fn fetch(
        &mut self,
        topic: &str,
        positions: &BTreeMap<i32, Offset>,
        wait: Duration,
    ) -> Result<Vec<Fetched>> {
        let wait_ms = wait.min(self.timeout() / 2).as_millis() as usize;
        self.retry(|client| {
            let routed = client.route(topic, positions.clone())?;
            let share_ms = i32::try_from(wait_ms / routed.len().max(1)).unwrap_or(i32::MAX);
            let mut fetched = Vec::new();
            for (address, mut led) in routed {
                // A full reply leaves out the last partitions, so no partition may always be last.
                fastrand::shuffle(&mut led);
                let wait_ms = if fetched.is_empty() { share_ms } else { 0 };
                let request = fetch_request(topic, &led)
                    .with_max_wait_ms(wait_ms)
                    .with_isolation_level(client.reads_committed.into());
                let reply = client.call(&address, FETCH_BY_NAME_VERSION, &request)?;
                Error::check(reply.error_code, None, || topic_subject(topic))?;
                for data in reply.responses.into_iter().flat_map(|each| each.partitions) {
                    let partition = data.partition_index;
                    Error::check(data.error_code, None, || {
                        partition_subject(topic, partition)
                    })?;
                    let records = data.records.filter(|records| !records.is_empty());
                    let aborted = data.aborted_transactions.iter().flatten();
                    let aborted = aborted
                        .map(|each| (Offset(each.first_offset), ProducerId(each.producer_id.0)));
                    fetched.extend(records.map(|record_set| Fetched {
                        partition,
                        record_set,
                        aborted: aborted.collect(),
                    }));
                }
            }
            Ok(fetched)
        })
    }
}

fn offsets_request(topic: &str, partitions: &[i32], timestamp: i64) -> ListOffsetsRequest {
    let partitions = partitions.iter().map(|&index| {
        ListOffsetsPartition::default()
            .with_partition_index(index)
            .with_timestamp(timestamp)
    });
    let topic = ListOffsetsTopic::default()
        .with_name(topic_name(topic))
        .with_partitions(partitions.collect());
    ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_topics(vec![topic])
}

fn fetch_request(topic: &str, positions: &[(i32, Offset)]) -> FetchRequest {
    let partitions = positions.iter().map(|&(index, offset)| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset.0)
            .with_partition_max_bytes(PARTITION_BYTES)
    });
    let topic = FetchTopic::default()
        .with_topic(topic_name(topic))
        .with_partitions(partitions.collect());
    FetchRequest::default()
        .with_min_bytes(1)
        .with_max_bytes(REPLY_BYTES)
        .with_topics(vec![topic])
}
