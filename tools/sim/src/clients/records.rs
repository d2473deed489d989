//! Values as records. A record's key is the value's number, and the rest is padding.

use bytes::Bytes;
use millrace_history::Record;
use millrace_proto::Timestamp;
use millrace_proto::batch::{self, BatchBuilder, Codec};

pub fn build(values: &[u64], padding_bytes: usize, time: Timestamp) -> BatchBuilder {
    let mut builder = BatchBuilder::new(Codec::None);
    for value in values {
        // Not all zeros, which a hole in a file would match.
        let padding = vec![*value as u8 | 1; padding_bytes];
        builder.push(time, Some(&value.to_be_bytes()), Some(&padding), &[]);
    }
    builder
}

/// The records of a Fetch, less those of its first batch that come before `from`.
pub fn parse(record_set: Bytes, from: i64) -> Result<Vec<Record>, String> {
    let mut records = Vec::new();
    for batch in batch::split(record_set) {
        let batch = batch.map_err(|error| error.to_string())?;
        let base = batch.base_offset().0;
        if !batch.crc_matches() {
            return Err(format!("the batch at {base} fails its CRC"));
        }
        if base + batch.offset_count() <= from {
            return Err(format!("the batch at {base} is all before {from}"));
        }
        let is_first = records.is_empty();
        for record in batch.records().map_err(|error| error.to_string())? {
            let record = record.map_err(|error| error.to_string())?;
            let key = record.key.and_then(|key| key[..].try_into().ok());
            let key = key.ok_or_else(|| format!("the batch at {base} has a strange key"))?;
            let offset = base + i64::from(record.offset_delta);
            if offset >= from || !is_first {
                records.push(Record {
                    offset,
                    value: u64::from_be_bytes(key),
                    epoch: Some(batch.leader_epoch().0),
                });
            }
        }
    }
    Ok(records)
}
