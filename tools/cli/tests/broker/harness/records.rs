//! Batches, and the requests that write and read them.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    FetchRequest, ListOffsetsRequest, ProduceRequest, ProduceResponse, TopicName,
};
use millrace_client::{Connection, Error};
use millrace_proto::batch::{Batch, BatchBuilder, CHECKED_FROM, Codec, HEADER_BYTES, split};
use millrace_proto::{Timestamp, TopicId};

use super::{Broker, name};

pub const CODECS: [Codec; 5] = [
    Codec::None,
    Codec::Gzip,
    Codec::Snappy,
    Codec::Lz4,
    Codec::Zstd,
];

/// One record.
pub fn batch(value: impl AsRef<[u8]>) -> Batch {
    BatchBuilder::new(Codec::None)
        .push(Timestamp(1), None, Some(value.as_ref()), &[])
        .finish()
}

/// A record for each time.
pub fn timed(codec: Codec, times: &[i64]) -> Batch {
    let mut builder = BatchBuilder::new(codec);
    for &time in times {
        builder.push(Timestamp(time), Some(b"key"), Some(b"value"), &[]);
    }
    builder.finish()
}

/// The batch after a change to its bytes, with a length and a CRC that are right.
pub fn edited(batch: &Batch, change: impl FnOnce(&mut Vec<u8>)) -> Batch {
    let mut bytes = batch.bytes().to_vec();
    change(&mut bytes);
    let length = bytes.len() as u32 - 12;
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    let crc = crc32c::crc32c(&bytes[CHECKED_FROM..]);
    bytes[CHECKED_FROM - 4..CHECKED_FROM].copy_from_slice(&crc.to_be_bytes());
    Batch::new(bytes.into()).unwrap()
}

/// The batch with other bytes in place of its stored records.
pub fn with_body(batch: &Batch, body: impl FnOnce(&[u8]) -> Vec<u8>) -> Batch {
    edited(batch, |bytes| {
        let old = bytes.split_off(HEADER_BYTES);
        bytes.extend(body(&old));
    })
}

/// Snappy blocks, framed as Java frames them.
pub fn xerial(blocks: &[&[u8]]) -> Vec<u8> {
    let mut body = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for block in blocks {
        body.extend((block.len() as u32).to_be_bytes());
        body.extend(*block);
    }
    body
}

pub fn values(batches: &[Batch]) -> Vec<Bytes> {
    let records = batches.iter().flat_map(|batch| batch.records().unwrap());
    records.map(|one| one.unwrap().value.unwrap()).collect()
}

pub fn checked<T>(code: i16, value: T) -> Result<T, ResponseError> {
    ResponseError::try_from_code(code).map_or(Ok(value), Err)
}

/// Each partition's first offset, or its error.
pub fn outcomes(reply: &ProduceResponse) -> Vec<Result<i64, ResponseError>> {
    let partitions = reply.responses.iter().flat_map(|t| &t.partition_responses);
    partitions
        .inspect(|one| assert_eq!(one.error_code != 0, one.base_offset == -1, "{one:?}"))
        .map(|one| checked(one.error_code, one.base_offset))
        .collect()
}

pub fn batches(partition: &PartitionData) -> Vec<Batch> {
    let records = partition.records.clone().expect("records are never null");
    split(records).map(Result::unwrap).collect()
}

#[track_caller]
pub fn assert_closed(connection: &mut Connection) {
    let read = connection.read_frame();
    assert!(matches!(read, Err(Error::Disconnected { .. })), "{read:?}");
}

/// Its requests carry both the name and the id, and so suit any version.
#[derive(Clone)]
pub struct Topic {
    pub name: TopicName,
    pub id: TopicId,
}

impl Broker {
    pub fn topic(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        Topic {
            name: name(topic),
            id: self.create_topic(topic, partitions, settings),
        }
    }
}

impl Topic {
    pub fn missing() -> Self {
        Self {
            name: name("missing"),
            id: TopicId(uuid::Uuid::from_u128(77)),
        }
    }

    /// With `acks=all`.
    pub fn produce(&self, batches: &[(i32, &Batch)]) -> ProduceRequest {
        let partitions = batches.iter().map(|(index, batch)| {
            PartitionProduceData::default()
                .with_index(*index)
                .with_records(Some(batch.bytes().clone()))
        });
        let topic = TopicProduceData::default()
            .with_name(self.name.clone())
            .with_topic_id(self.id.0)
            .with_partition_data(partitions.collect());
        ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(30_000)
            .with_topic_data(vec![topic])
    }

    /// From these partitions and offsets, with no limit, wait or session.
    pub fn fetch(&self, positions: &[(i32, i64)]) -> FetchRequest {
        let partitions = positions.iter().map(|&(index, offset)| {
            FetchPartition::default()
                .with_partition(index)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(i32::MAX)
        });
        let topic = FetchTopic::default()
            .with_topic(self.name.clone())
            .with_topic_id(self.id.0)
            .with_partitions(partitions.collect());
        FetchRequest::default().with_topics(vec![topic])
    }

    pub fn list_offsets(&self, times: &[(i32, i64)]) -> ListOffsetsRequest {
        let partitions = times.iter().map(|&(index, time)| {
            ListOffsetsPartition::default()
                .with_partition_index(index)
                .with_timestamp(time)
        });
        let topic = ListOffsetsTopic::default()
            .with_name(self.name.clone())
            .with_partitions(partitions.collect());
        ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_topics(vec![topic])
    }

    pub fn append(
        &self,
        connection: &mut Connection,
        index: i32,
        batch: &Batch,
    ) -> Result<i64, ResponseError> {
        outcomes(&connection.call(&self.produce(&[(index, batch)])).unwrap())[0]
    }

    /// A whole partition, which must have no gap and no bad CRC.
    pub fn read(&self, connection: &mut Connection, index: i32) -> Vec<Batch> {
        let (mut all, mut offset) = (Vec::new(), 0);
        loop {
            let request = self.fetch(&[(index, offset)]);
            let reply = connection.call(&request.with_max_wait_ms(100)).unwrap();
            let partition = &reply.responses[0].partitions[0];
            assert_eq!(partition.error_code, 0);
            for batch in batches(partition) {
                assert!(batch.crc_matches());
                assert_eq!(batch.base_offset().0, offset);
                offset += batch.offset_count();
                all.push(batch);
            }
            if offset == partition.high_watermark {
                return all;
            }
        }
    }
}
