//! A batch's fixed header.
//!
//! The base offset and the leader epoch lie outside the batch's CRC, so the broker sets them
//! without reading the records, and a large batch is never copied just to set them.

use bytes::{Bytes, BytesMut};

use crate::{LeaderEpoch, Offset, ProducerId, Timestamp};

/// Where each field starts.
pub(super) mod at {
    pub const BASE_OFFSET: usize = 0;
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CRC: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const BASE_TIMESTAMP: usize = 27;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const PRODUCER_ID: usize = 43;
    pub const PRODUCER_EPOCH: usize = 51;
    pub const BASE_SEQUENCE: usize = 53;
    pub const RECORD_COUNT: usize = 57;
}

/// The bits of the attributes.
pub(super) mod flag {
    pub const CODEC: i16 = 0b111;
    pub const LOG_APPEND_TIME: i16 = 1 << 3;
    pub const TRANSACTIONAL: i16 = 1 << 4;
    pub const CONTROL: i16 = 1 << 5;
}

pub const HEADER_BYTES: usize = 61;
/// The leading bytes that the broker sets: base offset, length and leader epoch.
pub const STAMP_BYTES: usize = at::MAGIC;
/// The batch's own CRC covers everything from here on.
pub const CHECKED_FROM: usize = at::ATTRIBUTES;

/// Exactly one v2 batch. The type vouches for its length and magic, and not for its records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch(Bytes);

impl Batch {
    /// Returns `None` unless `bytes` is one v2 batch, with nothing after it.
    pub fn new(bytes: Bytes) -> Option<Self> {
        if bytes.len() < HEADER_BYTES || bytes[at::MAGIC] != 2 {
            return None;
        }
        let batch = Self(bytes);
        let length = usize::try_from(i32::from_be_bytes(batch.field(at::LENGTH))).ok()?;
        (at::LEADER_EPOCH + length == batch.size()).then_some(batch)
    }

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.0[at..].first_chunk().expect("the header is whole")
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    pub fn into_bytes(self) -> Bytes {
        self.0
    }

    /// The length in bytes, header included.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn base_offset(&self) -> Offset {
        Offset(i64::from_be_bytes(self.field(at::BASE_OFFSET)))
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(i32::from_be_bytes(self.field(at::LEADER_EPOCH)))
    }

    pub fn crc_matches(&self) -> bool {
        crc32c::crc32c(&self.0[CHECKED_FROM..]) == u32::from_be_bytes(self.field(at::CRC))
    }

    pub fn attributes(&self) -> i16 {
        i16::from_be_bytes(self.field(at::ATTRIBUTES))
    }

    /// Whether every record's time is the batch's maximum, which the broker set.
    pub fn has_log_append_time(&self) -> bool {
        self.attributes() & flag::LOG_APPEND_TIME != 0
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes() & flag::TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes() & flag::CONTROL != 0
    }

    pub fn last_offset_delta(&self) -> i32 {
        i32::from_be_bytes(self.field(at::LAST_OFFSET_DELTA))
    }

    pub fn offset_count(&self) -> i64 {
        i64::from(self.last_offset_delta()) + 1
    }

    pub fn base_timestamp(&self) -> Timestamp {
        Timestamp(i64::from_be_bytes(self.field(at::BASE_TIMESTAMP)))
    }

    pub fn max_timestamp(&self) -> Timestamp {
        Timestamp(i64::from_be_bytes(self.field(at::MAX_TIMESTAMP)))
    }

    /// `None` unless the producer is idempotent.
    pub fn producer_id(&self) -> Option<ProducerId> {
        let id = i64::from_be_bytes(self.field(at::PRODUCER_ID));
        (id >= 0).then_some(ProducerId(id))
    }

    pub fn producer_epoch(&self) -> i16 {
        i16::from_be_bytes(self.field(at::PRODUCER_EPOCH))
    }

    pub fn base_sequence(&self) -> i32 {
        i32::from_be_bytes(self.field(at::BASE_SEQUENCE))
    }

    pub fn record_count(&self) -> i32 {
        i32::from_be_bytes(self.field(at::RECORD_COUNT))
    }

    /// The bytes that the batch must start with to stand at `offset`.
    pub fn stamp(&self, offset: Offset, epoch: LeaderEpoch) -> [u8; STAMP_BYTES] {
        let mut stamp: [u8; STAMP_BYTES] = self.field(0);
        stamp[at::BASE_OFFSET..at::LENGTH].copy_from_slice(&offset.0.to_be_bytes());
        stamp[at::LEADER_EPOCH..].copy_from_slice(&epoch.0.to_be_bytes());
        stamp
    }

    /// A copy that stands at `offset`, in an allocation of its own.
    pub fn copy_to(&self, offset: Offset, epoch: LeaderEpoch) -> Self {
        let mut copy = BytesMut::with_capacity(self.size());
        copy.extend_from_slice(&self.stamp(offset, epoch));
        copy.extend_from_slice(&self.0[STAMP_BYTES..]);
        Self(copy.freeze())
    }
}

/// Sets the length and the CRC of a batch whose other bytes are final.
pub(super) fn seal(mut bytes: Vec<u8>) -> Batch {
    let length = i32::try_from(bytes.len() - at::LEADER_EPOCH).expect("a batch is under 2 GiB");
    set(&mut bytes, at::LENGTH, length.to_be_bytes());
    let crc = crc32c::crc32c(&bytes[CHECKED_FROM..]);
    set(&mut bytes, at::CRC, crc.to_be_bytes());
    Batch(bytes.into())
}

pub(super) fn set<const N: usize>(bytes: &mut [u8], at: usize, field: [u8; N]) {
    bytes[at..at + N].copy_from_slice(&field);
}

/// A batch and its place in a partition, which its own first bytes may not say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placed {
    pub offset: Offset,
    pub epoch: LeaderEpoch,
    pub batch: Batch,
}

impl Placed {
    pub fn next_offset(&self) -> Offset {
        self.offset + self.batch.offset_count()
    }

    /// The first bytes of the batch as consumers get it. The rest is the batch's own.
    pub fn stamp(&self) -> [u8; STAMP_BYTES] {
        self.batch.stamp(self.offset, self.epoch)
    }
}
