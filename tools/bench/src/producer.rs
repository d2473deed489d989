//! One idempotent producer's connection to one leader.
//!
//! A record waits in its partition's queue as no more than its due time, and gets its bytes and its
//! sequence when a request has room for it. As in the Java client, a request takes one batch from
//! each partition that has records, and nothing lingers. Nothing is retried: a refusal ends the run.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Buf, BufMut};
use kafka_protocol::messages::ProduceRequest;
use millrace_client::Producer as Identity;

use crate::clock::{now_ns, wall_ms};
use crate::link::{Link, Outbox, put_string, skip_string, take};
use crate::payload::{Stamp, key};
use crate::session::Shared;
use crate::{Error, Result, Spread};

/// The newest version without per-record errors. Kafka has had it since 2.1.
const PRODUCE_VERSION: i16 = 7;
/// Bytes of values in a request, unless one batch is larger: the Java client's `max.request.size`.
const REQUEST_BYTES: usize = 1 << 20;
/// How long the broker may wait for its replicas: the Java client's `request.timeout.ms`.
const BROKER_TIMEOUT_MS: i32 = 30_000;

/// Records that came due together. A run fits one batch.
#[derive(Clone, Copy)]
pub struct Run {
    pub due_ns: u64,
    pub count: usize,
}

struct Queue {
    partition: u32,
    next_sequence: u32,
    runs: VecDeque<Run>,
}

/// A request in flight.
#[derive(Default)]
struct Flight {
    /// Each batch's partition and record count, sorted.
    batches: Vec<(u32, usize)>,
    runs: Vec<Run>,
}

pub struct Producer {
    pub link: Link,
    number: u16,
    identity: Identity,
    queues: Vec<Queue>,
    /// The queues that hold records, each once.
    waiting: VecDeque<usize>,
    flights: VecDeque<Flight>,
    /// The queue that gets the next batch at full speed.
    next_queue: usize,
}

impl Producer {
    /// `partitions` are those that `address` leads. Their places in it are their queues' numbers.
    pub fn open(
        address: &str,
        timeout: Duration,
        number: u16,
        identity: Identity,
        partitions: &[u32],
    ) -> Result<Self> {
        let queues = partitions.iter().map(|&partition| Queue {
            partition,
            next_sequence: 0,
            runs: VecDeque::new(),
        });
        Ok(Self {
            link: Link::open::<ProduceRequest>(address, PRODUCE_VERSION, timeout)?,
            number,
            identity,
            queues: queues.collect(),
            waiting: VecDeque::new(),
            flights: VecDeque::new(),
            next_queue: 2 * usize::from(number) % partitions.len(),
        })
    }

    pub fn enqueue(&mut self, queue: usize, run: Run) {
        let runs = &mut self.queues[queue].runs;
        if runs.is_empty() {
            self.waiting.push_back(queue);
        }
        runs.push_back(run);
    }

    /// Queues one request's worth of full batches, `most` records at most, and returns the count.
    pub fn fill(&mut self, shared: &Shared, due_ns: u64, most: u64) -> u64 {
        let batch_records = shared.workload.batch_records();
        let batch_count = REQUEST_BYTES / (batch_records * shared.workload.record_bytes);
        let mut left = most;
        for _ in 0..batch_count.clamp(1, self.queues.len()) {
            let count = left.min(batch_records as u64) as usize;
            if count > 0 {
                self.enqueue(self.next_queue, Run { due_ns, count });
                self.next_queue = (self.next_queue + 1) % self.queues.len();
                left -= count as u64;
            }
        }
        most - left
    }

    /// Takes out every record that has not been sent.
    pub fn abandon(&mut self) -> impl Iterator<Item = Run> {
        let waiting = self.waiting.drain(..);
        waiting.flat_map(|queue| std::mem::take(&mut self.queues[queue].runs))
    }

    pub fn has_room(&self, shared: &Shared) -> bool {
        self.flights.len() < shared.workload.in_flight && self.link.outbox.is_empty()
    }

    pub fn has_records(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn send_request(&mut self, shared: &mut Shared) -> Result<()> {
        self.link.begin::<ProduceRequest>(PRODUCE_VERSION);
        let out = &mut self.link.outbox.own;
        out.put_i16(-1); // no transaction
        out.put_i16(-1); // acks=all
        out.put_i32(BROKER_TIMEOUT_MS);
        out.put_i32(1);
        put_string(out, &shared.topic);
        let batch_count_at = out.len();
        out.put_i32(0);

        let batch_records = shared.workload.batch_records();
        let mut room = (REQUEST_BYTES / shared.workload.record_bytes).max(batch_records);
        let mut flight = Flight::default();
        for _ in 0..self.waiting.len() {
            let number = self.waiting[0];
            let queue = &mut self.queues[number];
            let first_run = flight.runs.len();
            let mut count = 0;
            let fits = |run: &Run, count| count + run.count <= batch_records.min(room);
            while let Some(run) = queue.runs.pop_front_if(|run| fits(run, count)) {
                count += run.count;
                flight.runs.push(run);
            }
            if count == 0 {
                break;
            }
            room -= count;
            flight.batches.push((queue.partition, count));
            self.waiting.pop_front();
            if !queue.runs.is_empty() {
                self.waiting.push_back(number);
            }
            self.put_batch(shared, number, &flight.runs[first_run..], count);
        }
        self.link
            .outbox
            .patch(batch_count_at, flight.batches.len() as u32);
        self.link.send(shared.pool.bytes())?;
        flight.batches.sort_unstable();
        self.flights.push_back(flight);
        shared.tally.requests += 1;
        Ok(())
    }

    /// Appends a partition's entry to the request: its index, and a v2 batch of `count` records.
    fn put_batch(&mut self, shared: &Shared, queue: usize, runs: &[Run], count: usize) {
        let (outbox, queue) = (&mut self.link.outbox, &mut self.queues[queue]);
        outbox.own.put_u32(queue.partition);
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
        outbox.own.put_i32(count as i32 - 1);
        let timestamp = wall_ms();
        outbox.own.put_i64(timestamp);
        outbox.own.put_i64(timestamp);
        outbox.own.put_i64(self.identity.id.0);
        outbox.own.put_i16(self.identity.epoch);
        outbox.own.put_i32(queue.next_sequence as i32 & i32::MAX);
        outbox.own.put_i32(count as i32);

        let dues = runs
            .iter()
            .flat_map(|run| std::iter::repeat_n(run.due_ns, run.count));
        for (offset_delta, due_ns) in dues.enumerate() {
            let stamp = Stamp {
                producer: self.number,
                sequence: queue.next_sequence,
                due_ns,
            };
            put_record(outbox, shared, queue.partition, offset_delta, stamp);
            queue.next_sequence = queue.next_sequence.wrapping_add(1);
        }

        let size = (outbox.len() - start) as u32;
        outbox.patch(size_at, size);
        outbox.patch(length_at, size - 12);
        let mut crc = 0;
        outbox.for_each_slice(checked, shared.pool.bytes(), |slice| {
            crc = crc32c::crc32c_append(crc, slice);
        });
        outbox.patch(checked.own - 4, crc);
    }

    /// Takes in the acknowledgements that have arrived.
    pub fn receive(&mut self, shared: &mut Shared) -> Result<()> {
        self.link.receive(|reply| {
            let flight = self.flights.pop_front();
            let flight = flight.expect("the link matches each reply to a request");
            let now_ns = now_ns();
            read_reply(reply, &flight, shared)?;
            for run in flight.runs {
                shared.tally.acknowledge(run, now_ns);
            }
            Ok(())
        })
    }
}

fn put_record(outbox: &mut Outbox, shared: &Shared, partition: u32, delta: usize, stamp: Stamp) {
    let key = key(partition);
    let keyed = shared.workload.spread == Spread::Keyed;
    let key_bytes = if keyed { key.len() } else { 0 };
    let value_bytes = shared.workload.record_bytes;
    // One byte each for the attributes, the time delta, the key's length and the header count.
    let size = 4 + varint_bytes(delta) + key_bytes + varint_bytes(value_bytes) + value_bytes;
    let out = &mut outbox.own;
    put_varint(out, size);
    out.extend_from_slice(&[0, 0]);
    put_varint(out, delta);
    if keyed {
        put_varint(out, key_bytes);
        out.extend_from_slice(&key);
    } else {
        out.push(1); // -1: no key
    }
    put_varint(out, value_bytes);
    out.extend_from_slice(&stamp.encode());
    outbox.put_from_pool(shared.pool.bytes(), shared.pool.filler(partition, stamp));
    outbox.own.push(0);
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

fn read_reply(mut reply: &[u8], flight: &Flight, shared: &mut Shared) -> Result<()> {
    let mismatch = || Error::Malformed("it does not list the partitions of the request");
    let mut answered = 0;
    for _ in 0..reply.try_get_i32()? {
        skip_string(&mut reply)?;
        for _ in 0..reply.try_get_i32()? {
            let partition = reply.try_get_u32()?;
            shared.check(reply.try_get_i16()?, partition)?;
            let base_offset = reply.try_get_i64()?;
            take(&mut reply, 16)?; // append time and log start
            let place = flight
                .batches
                .binary_search_by_key(&partition, |batch| batch.0);
            let (_, count) = flight.batches[place.map_err(|_| mismatch())?];
            let end_offset = base_offset.saturating_add(count as i64);
            shared.ledger.acknowledge(partition, end_offset);
            answered += 1;
        }
    }
    (answered == flight.batches.len())
        .then_some(())
        .ok_or_else(mismatch)
}
