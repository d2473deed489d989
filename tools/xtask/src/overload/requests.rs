//! The requests of crowds and witnesses.

use std::ops::Range;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, GroupId, OffsetCommitRequest, ProduceRequest};
use kafka_protocol::protocol::Request;
use millrace_client::{encode_request, topic_name};
use millrace_proto::batch::{Batch, BatchBuilder, Codec};
use millrace_proto::{ProducerId, Timestamp};

/// The last of Produce and of Fetch that names topics.
pub const VERSION: i16 = 12;

/// Whole frames, one after the other.
pub fn frames<R: Request>(version: i16, requests: impl IntoIterator<Item = R>) -> Result<Bytes> {
    let mut bytes = Vec::new();
    for request in requests {
        encode_request(&mut bytes, 1, version, &request)?;
    }
    Ok(bytes.into())
}

/// One record. With a producer, it is that producer's first.
pub fn batch(value: &[u8], producer: Option<ProducerId>) -> Batch {
    let now = Timestamp(UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64);
    let mut batch = BatchBuilder::new(Codec::None);
    if let Some(id) = producer {
        batch.producer(id, 0, 0);
    }
    batch.push(now, None, Some(value), &[]).finish()
}

pub fn produce(topic: &str, partitions: Range<i32>, batch: &Batch) -> ProduceRequest {
    let partitions = partitions.map(|index| {
        PartitionProduceData::default()
            .with_index(index)
            .with_records(Some(batch.bytes().clone()))
    });
    let topic = TopicProduceData::default()
        .with_name(topic_name(topic))
        .with_partition_data(partitions.collect());
    ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(30_000)
        .with_topic_data(vec![topic])
}

/// With the Java client's limits and wait.
pub fn fetch(topic: &str, partitions: Range<i32>, offset: i64) -> FetchRequest {
    let partitions = partitions.map(|index| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    });
    let topic = FetchTopic::default()
        .with_topic(topic_name(topic))
        .with_partitions(partitions.collect());
    FetchRequest::default()
        .with_min_bytes(1)
        .with_max_wait_ms(500)
        .with_max_bytes(50 << 20)
        .with_topics(vec![topic])
}

/// From outside the group, which it creates.
pub fn commit(group: String, topic: &str, partitions: Range<i32>) -> OffsetCommitRequest {
    let partitions =
        partitions.map(|index| OffsetCommitRequestPartition::default().with_partition_index(index));
    let topic = OffsetCommitRequestTopic::default()
        .with_name(topic_name(topic))
        .with_partitions(partitions.collect());
    OffsetCommitRequest::default()
        .with_group_id(GroupId(group.into()))
        .with_topics(vec![topic])
}
