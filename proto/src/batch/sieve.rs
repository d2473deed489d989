//! Taking records out of a batch, for compaction.
//!
//! What is left keeps its offsets, its times and its place in its producer's stream: the header's
//! base offset, last offset delta, base timestamp and producer do not change.

use std::ops::Range;

use bytes::Bytes;

use super::codec::Inflater;
use super::header::{at, flag, seal, set};
use super::records::Reader;
use super::{Batch, BatchError, HEADER_BYTES};
use crate::Timestamp;

/// What compaction knows of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keyed<'a> {
    pub offset_delta: i32,
    pub key: Option<&'a [u8]>,
    pub is_tombstone: bool,
}

/// Walks one batch after another, a record at a time, so that its user may pause anywhere.
#[derive(Default)]
pub struct Sieve {
    inflater: Inflater,
    walk: Option<Walk>,
}

struct Walk {
    batch: Batch,
    plain: Bytes,
    read_bytes: usize,
    read_count: i32,
    /// Runs of `plain`.
    kept: Vec<Range<usize>>,
    kept_count: i32,
    latest: Timestamp,
}

impl Sieve {
    pub fn begin(&mut self, batch: &Batch) -> Result<(), BatchError> {
        self.walk = Some(Walk {
            plain: batch.plain(&mut self.inflater)?,
            batch: batch.clone(),
            read_bytes: 0,
            read_count: 0,
            kept: Vec::new(),
            kept_count: 0,
            latest: Timestamp::NONE,
        });
        self.inflater.shrink();
        Ok(())
    }

    /// Shows the next record to `keep`. Returns false if there is none.
    pub fn step(&mut self, keep: impl FnOnce(Keyed<'_>) -> bool) -> Result<bool, BatchError> {
        let walk = self.walk.as_mut().expect("a batch was begun");
        if walk.read_count >= walk.batch.record_count() {
            return Ok(false);
        }
        let mut reader = Reader(&walk.plain[walk.read_bytes..]);
        let record = (reader.record()).ok_or(BatchError::Malformed(walk.read_count))?;
        let (start, end) = (walk.read_bytes, walk.plain.len() - reader.0.len());
        (walk.read_bytes, walk.read_count) = (end, walk.read_count + 1);
        if keep(Keyed {
            offset_delta: record.offset_delta,
            key: record.key,
            is_tombstone: record.value.is_none(),
        }) {
            match walk.kept.last_mut() {
                Some(run) if run.end == start => run.end = end,
                _ => walk.kept.push(start..end),
            }
            walk.kept_count += 1;
            walk.latest = walk.latest.max(record.timestamp(&walk.batch));
        }
        Ok(true)
    }

    /// The records that were kept, uncompressed, or `None` if that is all of them. An emptied batch
    /// keeps its greatest timestamp, by which its producer expires.
    pub fn finish(&mut self) -> Option<Batch> {
        let walk = self.walk.take().expect("a batch was begun");
        if walk.kept_count == walk.batch.record_count() {
            return None;
        }
        let mut bytes = walk.batch.bytes()[..HEADER_BYTES].to_vec();
        for run in walk.kept {
            bytes.extend_from_slice(&walk.plain[run]);
        }
        let attributes = walk.batch.attributes() & !flag::CODEC;
        set(&mut bytes, at::ATTRIBUTES, attributes.to_be_bytes());
        set(&mut bytes, at::RECORD_COUNT, walk.kept_count.to_be_bytes());
        if walk.kept_count > 0 {
            set(&mut bytes, at::MAX_TIMESTAMP, walk.latest.0.to_be_bytes());
        }
        Some(seal(bytes))
    }
}
