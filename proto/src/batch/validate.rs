//! What a produced record set must satisfy before it is stored.
//!
//! The checks run in Kafka's order, so a batch with two faults gets the same error. The records
//! are read once, with no allocation. A batch is copied only if its header has to change.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::codec::Inflater;
use super::header::{at, flag, seal, set};
use super::records::Reader;
use super::{Batch, BatchError, Codec, MAX_INFLATED_BATCH_BYTES, split};
use crate::Timestamp;

/// A request is validated without a pause, so this bounds how long it holds the shard.
pub const MAX_INFLATED_REQUEST_BYTES: usize = 4 * MAX_INFLATED_BATCH_BYTES;
/// Starting a decompressor costs about as much as this much output.
const MIN_INFLATE_COST_BYTES: usize = 4096;

/// What the topic and the request's version allow.
#[derive(Clone, Debug)]
pub struct Rules {
    pub max_batch_bytes: usize,
    pub zstd_allowed: bool,
    pub keys_required: bool,
    /// The time to give the batch, if the topic uses `LogAppendTime`.
    pub append_time: Option<Timestamp>,
    /// The times that records may carry otherwise. They may always carry none.
    pub create_times: RangeInclusive<Timestamp>,
}

/// Validates the record sets of one request after another, reusing its memory.
#[derive(Default)]
pub struct Validator {
    inflater: Inflater,
    inflated_bytes: usize,
}

impl Validator {
    /// The batch to store for one partition of the current request.
    pub fn validate(&mut self, record_set: Bytes, rules: &Rules) -> Result<Batch, BatchError> {
        let mut batches = split(record_set);
        let batch = batches.next().ok_or(BatchError::NotOneBatch)??;
        if batch.codec() == Ok(Codec::Zstd) && !rules.zstd_allowed {
            return Err(BatchError::ZstdTooEarly);
        }
        if batches.next().transpose()?.is_some() {
            return Err(BatchError::NotOneBatch);
        }
        check_header(&batch, rules)?;
        let latest = check_records(&batch, self.inflate(&batch)?, rules)?;
        Ok(match rules.append_time {
            Some(now) => retime(&batch, now, flag::LOG_APPEND_TIME),
            None if batch.max_timestamp() != latest => retime(&batch, latest, 0),
            None => batch,
        })
    }

    /// Renews the allowance for decompression.
    pub fn end_request(&mut self) {
        self.inflated_bytes = 0;
        self.inflater.shrink();
    }

    fn inflate<'a>(&'a mut self, batch: &'a Batch) -> Result<&'a [u8], BatchError> {
        let codec = batch.codec()?;
        if codec == Codec::None {
            return Ok(batch.body());
        }
        if self.inflated_bytes >= MAX_INFLATED_REQUEST_BYTES {
            return Err(BatchError::InflatedRequest);
        }
        let length = self.inflater.inflate(codec, batch.body());
        let written = length.unwrap_or(self.inflater.buffer_bytes());
        let cost = written.max(self.inflater.block_cost_bytes());
        self.inflated_bytes += cost.max(MIN_INFLATE_COST_BYTES);
        Ok(self.inflater.output(length?))
    }
}

fn check_header(batch: &Batch, rules: &Rules) -> Result<(), BatchError> {
    let (size, limit) = (batch.size(), rules.max_batch_bytes);
    let idempotent = batch.producer_id().is_some();
    Err(if batch.base_offset().0 != 0 {
        BatchError::BaseOffset
    } else if size > limit {
        BatchError::TooLarge { size, limit }
    } else if !batch.crc_matches() {
        BatchError::Crc
    } else if batch.record_count() <= 0 || batch.offset_count() != i64::from(batch.record_count()) {
        BatchError::Count
    } else if batch.is_control() {
        BatchError::Control
    } else if idempotent && (batch.base_sequence() < 0 || batch.producer_epoch() < 0) {
        BatchError::Producer
    } else if batch.is_transactional() && !idempotent {
        BatchError::NoProducer
    } else if batch.has_log_append_time() {
        BatchError::TimestampType
    } else {
        return Ok(());
    })
}

/// Returns the latest of the records' times.
fn check_records(batch: &Batch, plain: &[u8], rules: &Rules) -> Result<Timestamp, BatchError> {
    let base = batch.base_timestamp().0;
    let mut latest = Timestamp::NONE;
    let mut reader = Reader(plain);
    for index in 0..batch.record_count() {
        let record = reader.record().ok_or(BatchError::Malformed(index))?;
        if record.offset_delta != index {
            return Err(BatchError::OffsetDelta(index));
        }
        if rules.keys_required && record.key.is_none() {
            return Err(BatchError::NoKey(index));
        }
        let time = Timestamp(base.wrapping_add(record.timestamp_delta));
        let in_range = rules.create_times.contains(&time);
        if !in_range && time != Timestamp::NONE && rules.append_time.is_none() {
            return Err(BatchError::TimestampRange(index, time));
        }
        latest = latest.max(time);
    }
    if !reader.0.is_empty() {
        return Err(BatchError::TrailingBytes);
    }
    Ok(latest)
}

fn retime(batch: &Batch, max_timestamp: Timestamp, flags: i16) -> Batch {
    let mut bytes = batch.bytes().to_vec();
    let attributes = batch.attributes() | flags;
    set(&mut bytes, at::ATTRIBUTES, attributes.to_be_bytes());
    set(&mut bytes, at::MAX_TIMESTAMP, max_timestamp.0.to_be_bytes());
    seal(bytes)
}
