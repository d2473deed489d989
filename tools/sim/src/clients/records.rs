//! Values as records. A header has the value's number, and the record's own value is padding.

use std::collections::BTreeSet;

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::AbortedTransaction;
use millrace_history::{Key, Record};
use millrace_proto::Timestamp;
use millrace_proto::batch::{self, BatchBuilder, Codec, Marker};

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
/// position after it. An `aborted` transaction hides its producer's transactional batches, from
/// its first offset to the next abort marker, as it does in Java's client.
pub fn parse(
    record_set: Bytes,
    from: i64,
    aborted: &[AbortedTransaction],
) -> Result<(Vec<Record>, i64), String> {
    if !aborted.is_sorted_by_key(|each| each.first_offset) {
        return Err("the aborted transactions are out of order".to_owned());
    }
    let (mut aborted, mut hidden) = (aborted.iter().peekable(), BTreeSet::new());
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
        while let Some(begun) = aborted.next_if(|each| each.first_offset < next) {
            hidden.insert(begun.producer_id.0);
        }
        if let Some(marker) = Marker::of(&batch).filter(|marker| !marker.commits) {
            hidden.remove(&marker.producer.0);
        }
        let is_hidden = batch.producer_id().is_some_and(|id| hidden.contains(&id.0));
        if batch.is_control() || (batch.is_transactional() && is_hidden) {
            continue;
        }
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
