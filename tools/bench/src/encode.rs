//! A producer's batch, as bytes in its request.
//!
//! A plain batch is written in place, with large values left in the pool. Only one that is
//! compressed or transactional is built apart and copied.

use bytes::BufMut;
use millrace_client::Producer as Identity;
use millrace_proto::Timestamp;
use millrace_proto::batch::{self, Batch, BatchBuilder};

use crate::Codec;
use crate::clock::wall_ms;
use crate::link::Outbox;
use crate::payload::{Pool, STAMP_BYTES, Stamp};
use crate::producer::Run;
use crate::session::Shared;

pub struct Draft<'a> {
    pub partition: u32,
    pub producer: u16,
    pub identity: Identity,
    pub first_sequence: u32,
    pub runs: &'a [Run],
    /// The records of all the runs.
    pub count: usize,
}

impl Draft<'_> {
    /// Appends the partition's index and its v2 batch. Returns the bytes of the values.
    pub fn put(&self, outbox: &mut Outbox, shared: &Shared) -> usize {
        outbox.own.put_u32(self.partition);
        let base_sequence = match shared.workload.idempotent {
            true => self.first_sequence as i32 & i32::MAX,
            false => -1,
        };
        if shared.workload.codec == Codec::None {
            return self.put_plain(outbox, &shared.pool, base_sequence);
        }
        let (batch, value_bytes) = self.build(shared, base_sequence);
        outbox.own.put_u32(batch.bytes().len() as u32);
        outbox.own.extend_from_slice(batch.bytes());
        value_bytes
    }

    /// The batch, and the bytes of its values.
    pub fn build(&self, shared: &Shared, base_sequence: i32) -> (Batch, usize) {
        let codec = match shared.workload.codec {
            Codec::None => batch::Codec::None,
            Codec::Gzip => batch::Codec::Gzip,
            Codec::Snappy => batch::Codec::Snappy,
            Codec::Lz4 => batch::Codec::Lz4,
            Codec::Zstd => batch::Codec::Zstd,
        };
        let mut builder = BatchBuilder::new(codec);
        builder.producer(self.identity.id, self.identity.epoch, base_sequence);
        if shared.workload.transactions.is_some() {
            builder.transactional();
        }
        let value_bytes = self.push_records(&shared.pool, &mut builder);
        (builder.finish(), value_bytes)
    }

    fn stamps(&self) -> impl Iterator<Item = Stamp> {
        let dues = self
            .runs
            .iter()
            .flat_map(|run| std::iter::repeat_n(run.due_ns, run.count));
        dues.enumerate().map(|(place, due_ns)| Stamp {
            producer: self.producer,
            sequence: self.first_sequence.wrapping_add(place as u32),
            due_ns,
        })
    }

    fn put_plain(&self, outbox: &mut Outbox, pool: &Pool, base_sequence: i32) -> usize {
        let size_at = outbox.own.len();
        outbox.own.put_i32(0);
        let start = outbox.len();
        outbox.own.put_i64(0); // base offset
        let length_at = outbox.own.len();
        outbox.own.put_i32(0);
        outbox.own.put_i32(-1); // leader epoch
        outbox.own.put_i8(2); // magic
        outbox.own.put_u32(0); // CRC
        let checked = outbox.mark();
        outbox.own.put_i16(0); // attributes
        outbox.own.put_i32(self.count as i32 - 1);
        let timestamp = wall_ms();
        outbox.own.put_i64(timestamp);
        outbox.own.put_i64(timestamp);
        outbox.own.put_i64(self.identity.id.0);
        outbox.own.put_i16(self.identity.epoch);
        outbox.own.put_i32(base_sequence);
        outbox.own.put_i32(self.count as i32);

        let mut value_bytes = 0;
        for (offset_delta, stamp) in self.stamps().enumerate() {
            value_bytes += put_record(outbox, pool, self.partition, offset_delta, stamp);
        }

        let size = (outbox.len() - start) as u32;
        outbox.patch(size_at, size);
        outbox.patch(length_at, size - 12);
        let mut crc = 0;
        outbox.for_each_slice(checked, pool.bytes(), |slice| {
            crc = crc32c::crc32c_append(crc, slice);
        });
        outbox.patch(checked.own - 4, crc);
        value_bytes
    }

    fn push_records(&self, pool: &Pool, builder: &mut BatchBuilder) -> usize {
        let (timestamp, mut value, mut value_bytes) = (Timestamp(wall_ms()), Vec::new(), 0);
        for stamp in self.stamps() {
            value.clear();
            value.extend_from_slice(&stamp.encode());
            value.extend_from_slice(&pool.bytes()[pool.filler(self.partition, stamp)]);
            value_bytes += value.len();
            let key = pool.key(self.partition, stamp);
            builder.push(
                timestamp,
                key.as_ref().map(|key| &key[..]),
                Some(&value),
                &[],
            );
        }
        value_bytes
    }
}

/// Returns the bytes of its value.
fn put_record(
    outbox: &mut Outbox,
    pool: &Pool,
    partition: u32,
    delta: usize,
    stamp: Stamp,
) -> usize {
    let (key, filler) = (pool.key(partition, stamp), pool.filler(partition, stamp));
    let key_bytes = key.map_or(0, |key| key.len());
    let value_bytes = STAMP_BYTES + filler.len();
    // One byte each for the attributes, the time delta, the key's length and the header count.
    let size = 4 + varint_bytes(delta) + key_bytes + varint_bytes(value_bytes) + value_bytes;
    let out = &mut outbox.own;
    put_varint(out, size);
    out.extend_from_slice(&[0, 0]);
    put_varint(out, delta);
    if let Some(key) = key {
        put_varint(out, key_bytes);
        out.extend_from_slice(&key);
    } else {
        out.push(1); // -1: no key
    }
    put_varint(out, value_bytes);
    out.extend_from_slice(&stamp.encode());
    outbox.put_from_pool(pool.bytes(), filler);
    outbox.own.push(0);
    value_bytes
}

/// Kafka's zig-zag varint, for a number that is not negative.
fn put_varint(out: &mut Vec<u8>, number: usize) {
    let mut rest = number << 1;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

fn varint_bytes(number: usize) -> usize {
    (number << 1 | 1).ilog2() as usize / 7 + 1
}
