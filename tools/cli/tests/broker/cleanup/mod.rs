//! Retention, compaction and the expiry of producers, on one node.

mod compaction;
mod retention;

use std::time::SystemTime;

use kafka_protocol::ResponseError;
use millrace_proto::Timestamp;
use millrace_proto::batch::{BatchBuilder, Codec};

use crate::harness::records::{Topic, batches, checked};
use crate::harness::{Broker, eventually, text};

pub const OFTEN: [(&str, &str); 3] = [
    ("log.retention.check.interval.ms", "20"),
    ("log.cleaner.backoff.ms", "20"),
    ("producer.id.expiration.check.interval.ms", "20"),
];
/// Every record is compacted as soon as it is written.
pub const EAGER: [(&str, &str); 2] = [
    ("cleanup.policy", "compact"),
    ("max.compaction.lag.ms", "1"),
];
const HOUR_MS: i64 = 3_600_000;

/// A record's offset, key and value.
pub type Row = (i64, String, Option<String>);

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

pub fn row(offset: i64, key: &str, value: Option<&str>) -> Row {
    (offset, key.to_owned(), value.map(str::to_owned))
}

pub fn keyed(codec: Codec, time: i64, records: &[(&str, Option<&str>)]) -> BatchBuilder {
    let mut builder = BatchBuilder::new(codec);
    for (key, value) in records {
        builder.push(
            Timestamp(time),
            Some(key.as_bytes()),
            value.map(str::as_bytes),
            &[],
        );
    }
    builder
}

impl Topic {
    /// All of partition 0 in this node's own replica, whose batches must reach its high watermark.
    pub fn rows(&self, node: &Broker) -> Result<Vec<Row>, ResponseError> {
        let (mut connection, mut rows, mut offset) = (node.connect(), Vec::new(), 0);
        let string = |bytes: bytes::Bytes| String::from_utf8_lossy(&bytes).into_owned();
        loop {
            let request = self.fetch(&[(0, offset)]).with_rack_id(text("nowhere"));
            let reply = connection.call(&request).unwrap();
            let partition = &reply.responses[0].partitions[0];
            checked(partition.error_code, ())?;
            for batch in batches(partition) {
                assert!(batch.crc_matches());
                offset = batch.base_offset().0 + batch.offset_count();
                rows.extend(batch.records().unwrap().map(Result::unwrap).map(|record| {
                    let offset = batch.base_offset().0 + i64::from(record.offset_delta);
                    (
                        offset,
                        record.key.map(string).unwrap_or_default(),
                        record.value.map(string),
                    )
                }));
            }
            if offset == partition.high_watermark {
                return Ok(rows);
            }
        }
    }

    #[track_caller]
    pub fn until_rows(&self, node: &Broker, rows: &[Row]) {
        let what = format!("the rows {:?}", &rows[..rows.len().min(5)]);
        eventually(&what, || self.rows(node).ok().filter(|found| found == rows));
    }

    /// The offset and timestamp that ListOffsets gives for partition 0.
    pub fn find(&self, node: &Broker, time: i64) -> (i64, i64) {
        let reply = node.call(8, &self.list_offsets(&[(0, time)]));
        let answer = &reply.topics[0].partitions[0];
        (answer.offset, answer.timestamp)
    }

    #[track_caller]
    pub fn until_start(&self, node: &Broker, start: i64) {
        eventually("the log start", || {
            (self.find(node, -2).0 == start).then_some(())
        });
    }
}
