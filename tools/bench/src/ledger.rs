//! Judges every record that a consumer gets. Each group has a ledger of its own.
//!
//! A record is sound if its batch's CRC, its key and its value are right, and its sequence is above
//! the last from its producer in its partition. So a record that comes twice, or after a later one,
//! is never sound, and whatever was acknowledged and did not arrive sound is lost. Markers, and the
//! transactions that the broker lists as aborted, are passed over.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use bytes::{Buf, Bytes};
use millrace_client::Aborted;
use millrace_proto::batch::{Batch, CHECKED_FROM, HEADER_BYTES};
use millrace_proto::{Offset, ProducerId};

use crate::link::take;
use crate::payload::{DOOMED, Pool};
use crate::{Error, Result, Workload};

/// The base offset and the length, which the length does not count.
const PREFIX_BYTES: usize = 12;
const CODEC_BITS: i16 = 0b111;
const TRANSACTIONAL_BIT: i16 = 1 << 4;
const CONTROL_BIT: i16 = 1 << 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    Sound { due_ns: u64 },
    Repeated,
    Corrupt,
    Aborted,
}

#[derive(Clone, Default)]
struct Progress {
    /// The offset to fetch next.
    position: i64,
    /// The offset after the last acknowledged record.
    acknowledged: i64,
}

pub struct Ledger {
    partitions: Vec<Progress>,
    /// By partition, then by producer.
    next_sequences: Vec<u32>,
    producer_count: usize,
    /// The positions, for the threads that commit them.
    published: Option<Arc<[AtomicI64]>>,
    pub batch_bytes: u64,
}

impl Ledger {
    pub fn new(workload: &Workload) -> Self {
        Self {
            partitions: vec![Progress::default(); workload.partitions],
            next_sequences: vec![0; workload.partitions * workload.producers],
            producer_count: workload.producers,
            published: None,
            batch_bytes: 0,
        }
    }

    pub fn publish(&mut self) -> Arc<[AtomicI64]> {
        let positions = self
            .partitions
            .iter()
            .map(|each| AtomicI64::new(each.position));
        Arc::clone(self.published.insert(positions.collect()))
    }

    pub fn position(&self, partition: u32) -> i64 {
        self.partitions[partition as usize].position
    }

    pub fn acknowledge(&mut self, partition: u32, end_offset: i64) {
        let progress = &mut self.partitions[partition as usize];
        progress.acknowledged = progress.acknowledged.max(end_offset);
    }

    /// For records that get no answer. The topic holds no others, so they take the next offsets.
    pub fn expect(&mut self, partition: u32, count: usize) {
        self.partitions[partition as usize].acknowledged += count as i64;
    }

    /// How many acknowledged offsets the consumers have yet to pass.
    pub fn lag(&self) -> i64 {
        let lag = |each: &Progress| each.acknowledged.saturating_sub(each.position).max(0);
        self.partitions.iter().map(lag).fold(0, i64::saturating_add)
    }

    /// Reports each record of a fetched record set, and moves the position past its whole batches.
    pub fn check(
        &mut self,
        pool: &Pool,
        partition: u32,
        mut record_set: &[u8],
        mut aborted: Aborted,
        mut report: impl FnMut(Arrival),
    ) -> Result<()> {
        while let Some(mut prefix) = record_set.get(..PREFIX_BYTES) {
            let base_offset = prefix.get_i64();
            let Some(batch) = record_set.split_off(..PREFIX_BYTES + prefix.get_u32() as usize)
            else {
                break;
            };
            if batch.len() < HEADER_BYTES {
                return Err(Error::Malformed("a batch is shorter than its header"));
            }
            self.batch_bytes += batch.len() as u64;
            let mut header = &batch[CHECKED_FROM - 4..];
            let (crc, attributes) = (header.get_u32(), header.get_i16());
            let offset_count = i64::from(header.get_i32().max(0)) + 1;
            let progress = &mut self.partitions[partition as usize];
            progress.position = progress
                .position
                .max(base_offset.saturating_add(offset_count));
            if attributes & TRANSACTIONAL_BIT != 0 {
                header.advance(16); // two timestamps
                let producer = ProducerId(header.get_i64());
                let last = Offset(base_offset.saturating_add(offset_count - 1));
                let is_marker = attributes & CONTROL_BIT != 0;
                if aborted.covers(producer, last, is_marker) || is_marker {
                    continue;
                }
            }

            let mut judge = |key: Option<&[u8]>, value: Option<&[u8]>| {
                report(self.judge(pool, partition, key, value.unwrap_or_default()));
            };
            let readable = if crc != crc32c::crc32c(&batch[CHECKED_FROM..]) {
                None
            } else if attributes & CODEC_BITS == 0 {
                visit_plain(&batch[HEADER_BYTES..], &mut judge)
            } else {
                visit_compressed(batch, &mut judge)
            };
            if readable.is_none() {
                report(Arrival::Corrupt);
            }
        }
        if let Some(published) = &self.published {
            published[partition as usize].store(self.position(partition), Ordering::Relaxed);
        }
        Ok(())
    }

    fn judge(&mut self, pool: &Pool, partition: u32, got: Option<&[u8]>, value: &[u8]) -> Arrival {
        let stamp = pool.verify(partition, value).filter(|stamp| {
            usize::from(stamp.producer & !DOOMED) < self.producer_count
                && got == pool.key(partition, *stamp).as_ref().map(|key| &key[..])
        });
        let Some(stamp) = stamp else {
            return Arrival::Corrupt;
        };
        if stamp.producer & DOOMED != 0 {
            return Arrival::Aborted;
        }
        let place = partition as usize * self.producer_count + usize::from(stamp.producer);
        let next = &mut self.next_sequences[place];
        if (stamp.sequence.wrapping_sub(*next) as i32) < 0 {
            return Arrival::Repeated;
        }
        *next = stamp.sequence.wrapping_add(1);
        let due_ns = stamp.due_ns;
        Arrival::Sound { due_ns }
    }
}

/// Visits each record's key and value in place. `None` if the bytes are not records.
fn visit_plain(
    mut rest: &[u8],
    visit: &mut impl FnMut(Option<&[u8]>, Option<&[u8]>),
) -> Option<()> {
    while !rest.is_empty() {
        let mut record = sized(&mut rest)??.get(1..)?;
        varint(&mut record)?; // time delta
        varint(&mut record)?; // offset delta
        visit(sized(&mut record)?, sized(&mut record)?);
    }
    Some(())
}

fn visit_compressed(
    batch: &[u8],
    visit: &mut impl FnMut(Option<&[u8]>, Option<&[u8]>),
) -> Option<()> {
    for record in Batch::new(Bytes::copy_from_slice(batch))?.records().ok()? {
        let record = record.ok()?;
        visit(record.key.as_deref(), record.value.as_deref());
    }
    Some(())
}

/// Bytes with their length before them, where a negative length is null.
fn sized<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(varint(rest)?) {
        Ok(length) => take(rest, length).ok().map(Some),
        Err(_) => Some(None),
    }
}

fn varint(rest: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use millrace_proto::Timestamp;
    use millrace_proto::batch::{BatchBuilder, Codec};

    use super::Arrival::{Corrupt, Repeated};
    use super::*;
    use crate::Preset;
    use crate::payload::Stamp;

    const SOUND: Arrival = Arrival::Sound { due_ns: 7 };
    const RECORD_BYTES: usize = 40;

    fn pool() -> Pool {
        Pool::new(&Workload {
            record_bytes: RECORD_BYTES,
            ..Preset::Light.workload()
        })
    }

    fn value(pool: &Pool, partition: u32, sequence: u32) -> Vec<u8> {
        let stamp = Stamp {
            producer: 1,
            sequence,
            due_ns: 7,
        };
        [
            &stamp.encode(),
            &pool.bytes()[pool.filler(partition, stamp)],
        ]
        .concat()
    }

    fn batch(codec: Codec, key: Option<&[u8]>, values: &[Vec<u8>]) -> Vec<u8> {
        let mut builder = BatchBuilder::new(codec);
        for value in values {
            builder.push(Timestamp(0), key, Some(value), &[]);
        }
        builder.finish().bytes().to_vec()
    }

    /// What a new ledger makes of a record set from partition 0, and its position afterwards.
    fn check(pool: &Pool, record_set: &[u8]) -> (Vec<Arrival>, i64) {
        let mut ledger = Ledger::new(&Preset::Light.workload());
        let mut arrivals = Vec::new();
        ledger
            .check(pool, 0, record_set, Aborted::default(), |each| {
                arrivals.push(each)
            })
            .unwrap();
        (arrivals, ledger.position(0))
    }

    #[test]
    fn a_record_that_comes_twice_or_late_is_not_sound() {
        let pool = pool();
        let values = [0, 0, 2, 1, 3].map(|sequence| value(&pool, 0, sequence));
        for codec in [Codec::None, Codec::Lz4] {
            let expected = vec![SOUND, Repeated, SOUND, Repeated, SOUND];
            assert_eq!(check(&pool, &batch(codec, None, &values)), (expected, 5));
        }
    }

    #[test]
    fn any_changed_bit_of_a_value_is_found_under_a_good_crc() {
        let pool = pool();
        for bit in 0..RECORD_BYTES * 8 {
            let mut value = value(&pool, 0, 0);
            value[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(
                check(&pool, &batch(Codec::None, None, &[value])).0,
                [Corrupt],
                "{bit}"
            );
        }
    }

    #[test]
    fn a_wrong_partition_key_or_crc_is_corrupt() {
        let pool = pool();
        let mut bad_crc = batch(Codec::None, None, &[value(&pool, 0, 0)]);
        bad_crc[CHECKED_FROM - 1] ^= 1;
        let strayed = batch(Codec::None, None, &[value(&pool, 1, 0)]);
        let keyed = batch(Codec::None, Some(b"key"), &[value(&pool, 0, 0)]);
        for record_set in [bad_crc, strayed, keyed] {
            assert_eq!(check(&pool, &record_set), (vec![Corrupt], 1));
        }
    }

    #[test]
    fn a_doomed_record_is_a_fault_unless_the_broker_lists_its_transaction() {
        let (pool, producer) = (pool(), ProducerId(9));
        let stamp = Stamp {
            producer: 1 | DOOMED,
            sequence: 0,
            due_ns: 7,
        };
        let value = [&stamp.encode(), &pool.bytes()[pool.filler(0, stamp)]].concat();
        let mut builder = BatchBuilder::new(Codec::None);
        builder.producer(producer, 0, 0).transactional();
        let batch = builder.push(Timestamp(0), None, Some(&value), &[]).finish();
        assert_eq!(check(&pool, batch.bytes()), (vec![Arrival::Aborted], 1));

        let mut ledger = Ledger::new(&Preset::Light.workload());
        let listed = Aborted::from_iter([(Offset(0), producer)]);
        let outcome = ledger.check(&pool, 0, batch.bytes(), listed, |got| panic!("{got:?}"));
        assert!(outcome.is_ok() && ledger.position(0) == 1);
    }

    #[test]
    fn a_cut_off_batch_is_left_for_the_next_fetch() {
        let pool = pool();
        let whole = batch(Codec::None, None, &[value(&pool, 0, 0)]);
        for cut in 0..whole.len() {
            let record_set = [&whole, &whole[..cut]].concat();
            assert_eq!(check(&pool, &record_set), (vec![SOUND], 1));
        }
    }
}
