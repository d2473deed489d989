//! The records' values: a stamp that names the record, then filler from a pool of random bytes.
//!
//! The filler's place in the pool follows from the stamp and the partition, so a consumer can check
//! every byte with no memory of what was sent. Neighbours in a partition take neighbouring parts of
//! the pool, so nothing repeats within a batch of ordinary size. Where sizes and keys vary, they
//! follow from the stamp too.

use std::ops::Range;

use crate::keys::KeyTable;
use crate::{Spread, Workload};

pub const STAMP_BYTES: usize = 16;
/// Set in the number of a stamp's producer if its transaction is to be aborted.
pub const DOOMED: u16 = 1 << 15;
/// Eight of the largest built-in batches, and still small enough for the CPU's cache.
const POOL_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub producer: u16,
    /// Counts this producer's records in this partition, and wraps.
    pub sequence: u32,
    pub due_ns: u64,
}

impl Stamp {
    pub fn encode(self) -> [u8; STAMP_BYTES] {
        let mut bytes = [0; STAMP_BYTES];
        bytes[..8].copy_from_slice(&self.due_ns.to_le_bytes());
        bytes[8..12].copy_from_slice(&self.sequence.to_le_bytes());
        bytes[12..14].copy_from_slice(&self.producer.to_le_bytes());
        bytes[14..].copy_from_slice(&self.checksum().to_le_bytes());
        bytes
    }

    fn decode(bytes: &[u8; STAMP_BYTES]) -> Option<Self> {
        let all = u128::from_le_bytes(*bytes);
        let stamp = Self {
            due_ns: all as u64,
            sequence: (all >> 64) as u32,
            producer: (all >> 96) as u16,
        };
        (stamp.checksum() == (all >> 112) as u16).then_some(stamp)
    }

    /// Random numbers that are the same whenever the record is made or checked.
    fn chance(self, partition: u32) -> fastrand::Rng {
        let queue = u64::from(partition) << 16 | u64::from(self.producer);
        fastrand::Rng::with_seed(scramble(scramble(queue) ^ u64::from(self.sequence)))
    }

    fn checksum(self) -> u16 {
        let name = u64::from(self.producer) << 32 | u64::from(self.sequence);
        (scramble(scramble(self.due_ns) ^ name) >> 48) as u16
    }
}

/// Fibonacci hashing: the high bits of the result depend on all of the input.
fn scramble(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

pub struct Pool {
    bytes: Vec<u8>,
    /// The least, and how much more there may be.
    filler_bytes: usize,
    extra_bytes: usize,
    keyed: bool,
    pub keys: Option<KeyTable>,
}

impl Pool {
    pub fn new(workload: &Workload) -> Self {
        let filler_bytes = workload.record_bytes - STAMP_BYTES;
        let extra_bytes = workload.record_extra_bytes;
        let mut bytes = vec![0; POOL_BYTES + filler_bytes + extra_bytes];
        fastrand::Rng::new().fill(&mut bytes);
        for hundred in bytes.chunks_exact_mut(100) {
            hundred[..workload.compressibility].fill(0);
        }
        Self {
            bytes,
            filler_bytes,
            extra_bytes,
            keyed: workload.spread == Spread::Keyed,
            keys: workload
                .keys
                .map(|keys| KeyTable::new(keys, workload.partitions)),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Where in the pool a record's filler is.
    pub fn filler(&self, partition: u32, stamp: Stamp) -> Range<usize> {
        let first = scramble(u64::from(partition) << 16 | u64::from(stamp.producer)) >> 32;
        let start =
            first + u64::from(stamp.sequence) * (self.filler_bytes + self.extra_bytes) as u64;
        let start = (start % POOL_BYTES as u64) as usize;
        let extra_bytes = match self.extra_bytes {
            0 => 0,
            most => stamp.chance(partition).usize(..=most),
        };
        start..start + self.filler_bytes + extra_bytes
    }

    pub fn key(&self, partition: u32, stamp: Stamp) -> Option<[u8; 8]> {
        let number = match &self.keys {
            _ if !self.keyed => return None,
            // Forked, so that a key does not decide its records' size.
            Some(keys) => keys.key(partition, stamp.chance(partition).fork().f64())?,
            None => partition,
        };
        Some(scramble(u64::from(number) + 1).to_be_bytes())
    }

    /// The value's stamp, if the whole value is one that a producer would send to `partition`.
    pub fn verify(&self, partition: u32, value: &[u8]) -> Option<Stamp> {
        let (stamp, filler) = value.split_first_chunk()?;
        let stamp = Stamp::decode(stamp)?;
        (*filler == self.bytes[self.filler(partition, stamp)]).then_some(stamp)
    }
}
