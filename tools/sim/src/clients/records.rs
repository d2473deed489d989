//! Values as records. A header has the value's number, and the record's own value is padding.

use bytes::Bytes;
use millrace_history::{Key, Record};
use millrace_proto::Timestamp;
use millrace_proto::batch::{self, BatchBuilder, Codec};

/// `keys` is empty, or has one for each value.
pub fn build(
    values: &[u64],
    keys: &[Key],
    padding_bytes: usize,
    codec: Codec,
    time: Timestamp,
) -> BatchBuilder {
    let mut builder = BatchBuilder::new(codec);
    for (at, value) in values.iter().enumerate() {
        // Not all zeros, which a hole in a file would match.
        let padding = vec![*value as u8 | 1; padding_bytes];
        let key = keys.get(at).map(|key| key.key.to_be_bytes());
        let is_tombstone = keys.get(at).is_some_and(|key| key.is_tombstone);
        builder.push(
            time,
            key.as_ref().map(|key| &key[..]),
            (!is_tombstone).then_some(&padding[..]),
            &[(b"n", Some(&value.to_be_bytes()))],
        );
    }
    builder
}

/// The records of a Fetch, less those of its first batch that come before `from`, and the
/// position after it.
pub fn parse(record_set: Bytes, from: i64) -> Result<(Vec<Record>, i64), String> {
    let (mut records, mut next) = (Vec::new(), from);
    for batch in batch::split(record_set) {
        let batch = batch.map_err(|error| error.to_string())?;
        let base = batch.base_offset().0;
        if !batch.crc_matches() {
            return Err(format!("the batch at {base} fails its CRC"));
        }
        if base + batch.offset_count() <= next {
            return Err(format!("the batch at {base} is all before {next}"));
        }
        let is_first = next == from;
        next = base + batch.offset_count();
        for record in batch.records().map_err(|error| error.to_string())? {
            let mut record = record.map_err(|error| error.to_string())?;
            let number = record
                .headers
                .pop()
                .and_then(|(_, number)| number?[..].try_into().ok());
            let number =
                number.ok_or_else(|| format!("the batch at {base} has a strange header"))?;
            let offset = base + i64::from(record.offset_delta);
            if offset >= from || !is_first {
                records.push(Record {
                    offset,
                    value: u64::from_be_bytes(number),
                    epoch: Some(batch.leader_epoch().0),
                });
            }
        }
    }
    Ok((records, next))
}
