//! One producer's connection to one leader.
//!
//! A record waits in its partition's queue as no more than its due time, and gets its bytes and its
//! sequence when a request has room for it. As in the Java client, a request takes one batch from
//! each partition that has records.
//!
//! To be sent again, a batch is recalled with all that followed it in its partition: their records
//! go back to the queue, the sequence is wound back, and replies to them are ignored. They are then
//! cut into the same batches, which are five at most, so the broker knows those that it has stored.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use bytes::{Buf, BufMut};
use kafka_protocol::messages::ProduceRequest;
use millrace_client::{Client, Producer as Identity};

use crate::clock::now_ns;
use crate::encode::Draft;
use crate::link::{Link, put_string, skip_string, take};
use crate::session::Shared;
use crate::tally::Tally;
use crate::{Acks, Error, Result};

/// The newest version without per-record errors. Kafka has had it since 2.1.
const PRODUCE_VERSION: i16 = 7;
/// Bytes of values in a request, unless one batch is larger: the Java client's `max.request.size`.
const REQUEST_BYTES: usize = 1 << 20;
/// How long the broker may wait for its replicas: the Java client's `request.timeout.ms`.
pub const BROKER_TIMEOUT_MS: i32 = 30_000;

/// Records that came due together. A run fits one batch.
#[derive(Clone, Copy)]
pub struct Run {
    pub due_ns: u64,
    pub count: usize,
}

struct Queue {
    partition: u32,
    next_sequence: u32,
    last_ack_ns: u64,
    runs: VecDeque<Run>,
}

impl Queue {
    /// Counts one of its batches as acknowledged. `runs` are those of the batch's flight.
    fn settle(&mut self, batch: &Sent, runs: &[Run], tally: &mut Tally, now_ns: u64) {
        let runs = &runs[batch.runs.clone()];
        tally.end_pause(runs[0], self.last_ack_ns, now_ns);
        self.last_ack_ns = now_ns;
        tally.extra_bytes += batch.extra_bytes as u64;
        runs.iter().for_each(|&run| tally.acknowledge(run, now_ns));
    }
}

/// A batch in flight.
struct Sent {
    partition: u32,
    queue: usize,
    count: usize,
    /// What its values have beyond the smallest size.
    extra_bytes: usize,
    /// Its part of its flight's runs.
    runs: Range<usize>,
    recalled: bool,
}

/// A request in flight.
#[derive(Default)]
struct Flight {
    /// Sorted by partition.
    batches: Vec<Sent>,
    runs: Vec<Run>,
}

pub struct Producer {
    pub link: Link,
    /// It sends nothing before this.
    pub lingers_until_ns: u64,
    number: u16,
    identity: Identity,
    queues: Vec<Queue>,
    /// The queues that hold records, each once, but for those held back by a recall.
    waiting: VecDeque<usize>,
    /// By queue: the record counts of the recalled batches at its front.
    resends: BTreeMap<usize, VecDeque<usize>>,
    flights: VecDeque<Flight>,
    /// The queue that gets the next batch at full speed.
    next_queue: usize,
}

impl Producer {
    /// `partitions` are those that `address` may lead. Their places in it are their queues' numbers.
    pub fn open(
        address: &str,
        client: &Client,
        number: u16,
        identity: Identity,
        partitions: &[u32],
    ) -> Result<Self> {
        let link = Link::open::<ProduceRequest>(address, PRODUCE_VERSION, client)?;
        Ok(Self::new(link, number, identity, partitions))
    }

    pub fn new(link: Link, number: u16, identity: Identity, partitions: &[u32]) -> Self {
        let queues = partitions.iter().map(|&partition| Queue {
            partition,
            next_sequence: 0,
            last_ack_ns: 0,
            runs: VecDeque::new(),
        });
        Self {
            link,
            lingers_until_ns: 0,
            number,
            identity,
            queues: queues.collect(),
            waiting: VecDeque::new(),
            resends: BTreeMap::new(),
            flights: VecDeque::new(),
            next_queue: 2 * usize::from(number) % partitions.len(),
        }
    }

    /// Returns how many runs the queue holds.
    pub fn enqueue(&mut self, queue: usize, run: Run) -> usize {
        let runs = &mut self.queues[queue].runs;
        if runs.is_empty() {
            self.waiting.push_back(queue);
        }
        runs.push_back(run);
        runs.len()
    }

    /// Queues one request's worth of full batches, `most` records at most, and returns the count.
    pub fn fill(&mut self, shared: &Shared, due_ns: u64, most: u64) -> u64 {
        let batch_records = shared.workload.batch_records();
        let batch_count = REQUEST_BYTES / (batch_records * shared.workload.mean_record_bytes());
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

    /// Takes out every record that has never been sent, unless it is behind one that has.
    pub fn abandon(&mut self) -> impl Iterator<Item = Run> {
        let waiting = self.waiting.iter();
        let (kept, unsent): (VecDeque<_>, _) =
            waiting.partition(|queue| self.resends.contains_key(queue));
        self.waiting = kept;
        let unsent = unsent.into_iter();
        unsent.flat_map(|queue: usize| std::mem::take(&mut self.queues[queue].runs))
    }

    /// Takes back a queue's batches in flight, and holds them until `release`.
    fn recall(&mut self, number: usize) {
        let queue = &mut self.queues[number];
        for flight in self.flights.iter_mut().rev() {
            let mut batches = flight.batches.iter_mut();
            if let Some(batch) = batches.find(|each| each.queue == number && !each.recalled) {
                batch.recalled = true;
                let runs = flight.runs[batch.runs.clone()].iter();
                runs.rev().for_each(|&run| queue.runs.push_front(run));
                queue.next_sequence = queue.next_sequence.wrapping_sub(batch.count as u32);
                self.resends
                    .entry(number)
                    .or_default()
                    .push_front(batch.count);
            }
        }
        self.waiting.retain(|&each| each != number);
    }

    /// Lets every queue that has records send.
    pub fn release(&mut self) {
        let numbers = 0..self.queues.len();
        self.waiting = numbers
            .filter(|&each| !self.queues[each].runs.is_empty())
            .collect();
    }

    pub fn disconnect(&mut self) {
        let batches = self.flights.iter().flat_map(|flight| &flight.batches);
        for queue in Vec::from_iter(batches.map(|batch| batch.queue)) {
            self.recall(queue);
        }
        self.flights.clear();
        self.link.close();
    }

    /// Moves a queue to the same producer's connection to a new leader, held until `release`.
    pub fn hand_over(&mut self, queue: usize, to: &mut Self) {
        self.recall(queue);
        std::mem::swap(&mut self.queues[queue], &mut to.queues[queue]);
        to.resends.extend(self.resends.remove_entry(&queue));
    }

    pub fn has_room(&self, shared: &Shared) -> bool {
        self.flights.len() < shared.workload.in_flight
            && self.link.outbox.is_empty()
            && self.link.is_up()
    }

    pub fn has_records(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn is_ready(&self, now_ns: u64) -> bool {
        self.has_records() && self.lingers_until_ns <= now_ns
    }

    pub fn send_request(&mut self, shared: &mut Shared) -> Result<()> {
        self.link.begin::<ProduceRequest>(PRODUCE_VERSION);
        let out = &mut self.link.outbox.own;
        out.put_i16(-1); // no transaction
        out.put_i16(shared.workload.acks as i16);
        out.put_i32(BROKER_TIMEOUT_MS);
        out.put_i32(1);
        put_string(out, &shared.topic);
        let batch_count_at = out.len();
        out.put_i32(0);

        let batch_records = shared.workload.batch_records();
        let mut room = (REQUEST_BYTES / shared.workload.mean_record_bytes()).max(batch_records);
        let mut flight = Flight::default();
        for _ in 0..self.waiting.len() {
            let number = self.waiting[0];
            let queue = &mut self.queues[number];
            let first_run = flight.runs.len();
            let mut count = 0;
            let most = match self.resends.get_mut(&number) {
                None => batch_records.min(room),
                Some(counts) => {
                    let Some(count) = counts.pop_front_if(|count| *count <= room) else {
                        break;
                    };
                    if counts.is_empty() {
                        self.resends.remove(&number);
                    }
                    shared.tally.resent += count as u64;
                    count
                }
            };
            let fits = |run: &Run, count| count + run.count <= most;
            while let Some(run) = queue.runs.pop_front_if(|run| fits(run, count)) {
                count += run.count;
                flight.runs.push(run);
            }
            if count == 0 {
                break;
            }
            room -= count;
            let draft = Draft {
                partition: queue.partition,
                producer: self.number,
                identity: self.identity,
                first_sequence: queue.next_sequence,
                runs: &flight.runs[first_run..],
                count,
            };
            let value_bytes = draft.put(&mut self.link.outbox, shared);
            queue.next_sequence = queue.next_sequence.wrapping_add(count as u32);
            flight.batches.push(Sent {
                partition: queue.partition,
                queue: number,
                count,
                extra_bytes: value_bytes - count * shared.workload.record_bytes,
                runs: first_run..flight.runs.len(),
                recalled: false,
            });
            self.waiting.pop_front();
            if !queue.runs.is_empty() {
                self.waiting.push_back(number);
            }
        }
        self.link
            .outbox
            .patch(batch_count_at, flight.batches.len() as u32);
        let outcome = self.link.send(shared.pool.bytes());
        flight.batches.sort_unstable_by_key(|batch| batch.partition);
        self.flights.push_back(flight);
        shared.tally.requests += 1;
        outcome
    }

    /// With acks=0, a request counts as acknowledged once the socket has it all. True if any did.
    pub fn settle_unanswered(&mut self, shared: &mut Shared) -> bool {
        let unwritten = usize::from(!self.link.outbox.is_empty());
        if shared.workload.acks != Acks::None || self.flights.len() <= unwritten {
            return false;
        }
        let now_ns = now_ns();
        for flight in self.flights.drain(..self.flights.len() - unwritten) {
            for batch in &flight.batches {
                let ledgers = shared.ledgers.iter_mut();
                ledgers.for_each(|ledger| ledger.expect(batch.partition, batch.count));
                self.queues[batch.queue].settle(batch, &flight.runs, &mut shared.tally, now_ns);
            }
        }
        true
    }

    /// Takes in the acknowledgements that have arrived. True if a batch was refused, and is held.
    pub fn receive(&mut self, shared: &mut Shared) -> Result<bool> {
        let mut refused = false;
        // The link steps aside, so that a reply can recall the batches behind it.
        let mut link = std::mem::take(&mut self.link);
        let outcome = link.receive(|reply| {
            refused |= self.read_reply(reply, shared)?;
            self.flights.pop_front();
            Ok(())
        });
        self.link = link;
        outcome.map(|()| refused)
    }

    /// Reads the reply to the first flight. True if it refuses a batch.
    fn read_reply(&mut self, mut reply: &[u8], shared: &mut Shared) -> Result<bool> {
        let mismatch = || Error::Malformed("it does not list the partitions of the request");
        let (now_ns, mut answered, mut refused) = (now_ns(), 0, false);
        for _ in 0..reply.try_get_i32()? {
            skip_string(&mut reply)?;
            for _ in 0..reply.try_get_i32()? {
                let partition = reply.try_get_u32()?;
                let (code, base_offset) = (reply.try_get_i16()?, reply.try_get_i64()?);
                take(&mut reply, 16)?; // append time and log start
                let Flight { batches, runs } = &self.flights[0];
                let place = batches.binary_search_by_key(&partition, |batch| batch.partition);
                let batch = &batches[place.map_err(|_| mismatch())?];
                answered += 1;
                match shared.check(code, partition) {
                    _ if batch.recalled => {}
                    Ok(()) => {
                        let end_offset = base_offset.saturating_add(batch.count as i64);
                        let ledgers = shared.ledgers.iter_mut();
                        ledgers.for_each(|ledger| ledger.acknowledge(partition, end_offset));
                        self.queues[batch.queue].settle(batch, runs, &mut shared.tally, now_ns);
                    }
                    Err(error) if shared.workload.follow && error.is_retriable() => {
                        crate::error::count(&error, &mut shared.tally.errors);
                        self.recall(batch.queue);
                        refused = true;
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        (answered == self.flights[0].batches.len())
            .then_some(refused)
            .ok_or_else(mismatch)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::ResponseError::{NotLeaderOrFollower, OutOfOrderSequenceNumber};
    use millrace_proto::ProducerId;

    use super::*;
    use crate::Preset;

    fn producer() -> Producer {
        let identity = Identity {
            id: ProducerId(1),
            epoch: 0,
        };
        Producer::new(Link::down("nowhere"), 0, identity, &[0])
    }

    /// Queues `count` records, and gives the next batch's first sequence and record count.
    fn send(producer: &mut Producer, shared: &mut Shared, count: usize) -> (u32, usize) {
        for _ in 0..count {
            let (due_ns, count) = (0, 1);
            producer.enqueue(0, Run { due_ns, count });
        }
        producer.send_request(shared).unwrap();
        let outbox = std::mem::take(&mut producer.link.outbox);
        let mut batch = &outbox.own[..];
        // The frame's header, the request's, the partition's, and the batch's up to its sequence.
        batch.advance(28 + 18 + shared.topic.len() + 8 + 53);
        (batch.get_u32(), batch.get_u32() as usize)
    }

    fn answer(producer: &mut Producer, shared: &mut Shared, code: i16) -> Result<bool> {
        let mut reply = vec![0, 0, 0, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0];
        reply.put_i16(code);
        reply.put_bytes(0, 24);
        let outcome = producer.read_reply(&reply, shared);
        producer.flights.pop_front();
        outcome
    }

    #[test]
    fn a_new_leader_gets_the_same_batches_and_each_counts_once() {
        let shared = &mut Shared::new(&Preset::Replicated.workload(), "t".into());
        let (old, new) = (&mut producer(), &mut producer());
        let sent = [1, 2, 3, 1].map(|count| send(old, shared, count));
        assert_eq!(sent, [(0, 1), (1, 2), (3, 3), (6, 1)]);
        assert!(!answer(old, shared, 0).unwrap());
        assert!(answer(old, shared, NotLeaderOrFollower.code()).unwrap());
        assert!(!answer(old, shared, OutOfOrderSequenceNumber.code()).unwrap());
        assert!(!old.has_records());

        old.hand_over(0, new);
        new.release();
        assert!(!answer(old, shared, 0).unwrap());
        assert_eq!(shared.tally.acknowledged, 1);
        let refusals = Vec::from_iter(shared.tally.errors.refusals.clone());
        assert_eq!(refusals, [("NotLeaderOrFollower".to_owned(), 1)]);
        assert_eq!(new.abandon().count(), 0);
        assert_eq!(send(new, shared, 4), (1, 2));
        new.disconnect();
        new.release();
        let sent = [0; 4].map(|count| send(new, shared, count));
        assert_eq!(sent, [(1, 2), (3, 3), (6, 1), (7, 4)]);
    }

    #[test]
    fn any_other_refusal_ends_the_run() {
        let cases = [
            (Preset::Light, NotLeaderOrFollower),
            (Preset::Replicated, OutOfOrderSequenceNumber),
        ];
        for (preset, refusal) in cases {
            let shared = &mut Shared::new(&preset.workload(), "t".into());
            let producer = &mut producer();
            send(producer, shared, 1);
            assert!(answer(producer, shared, refusal.code()).is_err());
        }
    }
}
