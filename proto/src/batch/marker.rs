//! The control batch that ends a transaction in a partition.

use super::header::{at, flag, seal, set};
use super::{Batch, BatchBuilder, Codec};
use crate::{Offset, ProducerId, Timestamp};

/// The sequence of a batch that the broker writes in a producer's name.
pub const NO_SEQUENCE: i32 = -1;

const ABORT: u8 = 0;
const COMMIT: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer: ProducerId,
    pub epoch: i16,
    pub commits: bool,
    pub coordinator_epoch: i32,
}

/// A transaction that was aborted, in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Aborted {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
}

impl Batch {
    /// A copy that is part of no transaction, and so needs no marker.
    pub fn settled(&self) -> Self {
        let mut bytes = self.bytes().to_vec();
        let attributes = self.attributes() & !flag::TRANSACTIONAL;
        set(&mut bytes, at::ATTRIBUTES, attributes.to_be_bytes());
        seal(bytes)
    }
}

impl Marker {
    /// `None` for any other batch.
    pub fn of(batch: &Batch) -> Option<Self> {
        if !batch.is_control() {
            return None;
        }
        let record = batch.records().ok()?.next()?.ok()?;
        // The key and the value each start with a version.
        let commits = match record.key?.get(2..4)? {
            [0, ABORT] => false,
            [0, COMMIT] => true,
            _ => return None,
        };
        Some(Self {
            producer: batch.producer_id()?,
            epoch: batch.producer_epoch(),
            commits,
            coordinator_epoch: i32::from_be_bytes(*record.value?.get(2..)?.first_chunk()?),
        })
    }

    pub fn batch(self, time: Timestamp) -> Batch {
        let key = [0, 0, 0, if self.commits { COMMIT } else { ABORT }];
        let mut value = [0; 6];
        value[2..].copy_from_slice(&self.coordinator_epoch.to_be_bytes());
        BatchBuilder::new(Codec::None)
            .producer(self.producer, self.epoch, NO_SEQUENCE)
            .flag(flag::TRANSACTIONAL | flag::CONTROL)
            .push(time, Some(&key), Some(&value), &[])
            .finish()
    }
}
