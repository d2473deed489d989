//! Making a batch, as a producer does.

use super::header::{at, flag, seal, set};
use super::{Batch, Codec, HEADER_BYTES};
use crate::{ProducerId, Timestamp};

#[derive(Clone, Debug)]
pub struct BatchBuilder {
    codec: Codec,
    /// The header, and then the records uncompressed.
    bytes: Vec<u8>,
    count: i32,
    base_timestamp: Timestamp,
    max_timestamp: Timestamp,
}

impl BatchBuilder {
    pub fn new(codec: Codec) -> Self {
        let mut bytes = vec![0; HEADER_BYTES];
        bytes[at::LEADER_EPOCH..at::MAGIC].fill(0xff);
        bytes[at::MAGIC] = 2;
        set(&mut bytes, at::ATTRIBUTES, (codec as i16).to_be_bytes());
        bytes[at::PRODUCER_ID..at::RECORD_COUNT].fill(0xff);
        Self {
            codec,
            bytes,
            count: 0,
            base_timestamp: Timestamp::NONE,
            max_timestamp: Timestamp::NONE,
        }
    }

    /// Makes the batch idempotent.
    pub fn producer(&mut self, id: ProducerId, epoch: i16, base_sequence: i32) -> &mut Self {
        let bytes = &mut self.bytes;
        set(bytes, at::PRODUCER_ID, id.0.to_be_bytes());
        set(bytes, at::PRODUCER_EPOCH, epoch.to_be_bytes());
        set(bytes, at::BASE_SEQUENCE, base_sequence.to_be_bytes());
        self
    }

    /// Makes the batch part of its producer's transaction.
    pub fn transactional(&mut self) -> &mut Self {
        self.flag(flag::TRANSACTIONAL)
    }

    pub(super) fn flag(&mut self, flags: i16) -> &mut Self {
        let attributes = self.codec as i16 | flags;
        set(&mut self.bytes, at::ATTRIBUTES, attributes.to_be_bytes());
        self
    }

    pub fn push(
        &mut self,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&[u8], Option<&[u8]>)],
    ) -> &mut Self {
        if self.count == 0 {
            self.base_timestamp = timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        let timestamp_delta = timestamp.0.wrapping_sub(self.base_timestamp.0);
        let header_sizes = headers
            .iter()
            .map(|&(key, value)| bytes_size(Some(key)) + bytes_size(value));
        let size = 1
            + varint_size(timestamp_delta)
            + varint_size(self.count.into())
            + bytes_size(key)
            + bytes_size(value)
            + varint_size(headers.len() as i64)
            + header_sizes.sum::<usize>();

        let out = &mut self.bytes;
        out.reserve(varint_size(size as i64) + size);
        put_varint(out, size as i64);
        out.push(0);
        put_varint(out, timestamp_delta);
        put_varint(out, self.count.into());
        put_bytes(out, key);
        put_bytes(out, value);
        put_varint(out, headers.len() as i64);
        for &(key, value) in headers {
            put_bytes(out, Some(key));
            put_bytes(out, value);
        }
        self.count += 1;
        self
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The batch's length in bytes so far, before compression.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Takes the batch, which must have a record, and leaves the builder as new.
    pub fn finish(&mut self) -> Batch {
        assert!(!self.is_empty(), "a batch has at least one record");
        let Self {
            codec,
            mut bytes,
            count,
            base_timestamp,
            max_timestamp,
        } = std::mem::replace(self, Self::new(self.codec));
        set(&mut bytes, at::LAST_OFFSET_DELTA, (count - 1).to_be_bytes());
        set(
            &mut bytes,
            at::BASE_TIMESTAMP,
            base_timestamp.0.to_be_bytes(),
        );
        set(&mut bytes, at::MAX_TIMESTAMP, max_timestamp.0.to_be_bytes());
        set(&mut bytes, at::RECORD_COUNT, count.to_be_bytes());
        if codec == Codec::None {
            return seal(bytes);
        }
        let (header, records) = bytes.split_at(HEADER_BYTES);
        let mut compressed = header.to_vec();
        let written = codec.compress(records, &mut compressed);
        written.expect("compression into memory does not fail");
        seal(compressed)
    }
}

impl Batch {
    /// It takes one offset and has no record, like a batch that compaction has emptied.
    pub fn empty(time: Timestamp) -> Self {
        let mut bytes = BatchBuilder::new(Codec::None).bytes;
        set(&mut bytes, at::BASE_TIMESTAMP, time.0.to_be_bytes());
        set(&mut bytes, at::MAX_TIMESTAMP, time.0.to_be_bytes());
        seal(bytes)
    }

    /// It takes this many offsets, at least one, and has no record and no time.
    pub fn blank(offsets: i32) -> Self {
        let mut bytes = Self::empty(Timestamp::NONE).bytes().to_vec();
        set(
            &mut bytes,
            at::LAST_OFFSET_DELTA,
            (offsets - 1).to_be_bytes(),
        );
        seal(bytes)
    }
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

fn varint_size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

fn bytes_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| varint_size(bytes.len() as i64) + bytes.len())
}

fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}
