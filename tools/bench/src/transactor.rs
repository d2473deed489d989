//! One transactional producer, with one transaction open at a time.
//!
//! A transaction goes through its steps as in the Java client: add the partitions (unless the
//! broker does that itself), send every batch, end. A step's requests go out together, and the next
//! step waits for all their replies. What is refused retriably is sent again after a backoff.

use std::collections::{BTreeMap, VecDeque};

use kafka_protocol::ResponseError::{
    ConcurrentTransactions, CoordinatorNotAvailable, NotCoordinator, OperationNotAttempted,
};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, ProduceRequest, TransactionalId,
};
use millrace_client::{
    Client, Producer as Identity, topic_name, transaction_subject, transactional_id,
};
use millrace_proto::ProducerId;
use millrace_proto::batch::Batch;
use mio::event::Event;

use crate::clock::now_ns;
use crate::encode::Draft;
use crate::link::{Link, decode};
use crate::payload::DOOMED;
use crate::producer::{BROKER_TIMEOUT_MS, Run};
use crate::session::Shared;
use crate::{Error, Result};

/// The place of the coordinator's connection. Those of the leaders follow it.
pub const COORDINATOR: usize = 0;
/// Kafka has had it since 2.0.
const ADD_VERSION: i16 = 1;
/// The Java client's `retry.backoff.ms`.
const BACKOFF_NS: u64 = 100_000_000;
/// Its wait when the last transaction is still ending as it adds the next one's partitions.
const ADD_BACKOFF_NS: u64 = 20_000_000;

#[derive(Clone, Copy)]
pub struct Protocol {
    /// Whether each transaction has its own epoch, and Produce adds its partitions.
    pub bumps: bool,
    produce: i16,
    pub end: i16,
}

impl Protocol {
    pub fn new(bumps: bool) -> Self {
        let (produce, end) = if bumps { (12, 5) } else { (7, 1) };
        Self {
            bumps,
            produce,
            end,
        }
    }

    pub fn connect(
        self,
        coordinator: &str,
        leaders: &[String],
        client: &Client,
    ) -> Result<Vec<Link>> {
        let first = Link::open::<EndTxnRequest>(coordinator, self.end, client);
        let open = |leader: &String| Link::open::<ProduceRequest>(leader, self.produce, client);
        [first]
            .into_iter()
            .chain(leaders.iter().map(open))
            .collect()
    }
}

/// A transaction that has come due.
#[derive(Clone, Copy)]
pub struct Order {
    pub run: Run,
    /// How many its producer had before it in the turn.
    pub round: usize,
    pub aborts: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Add,
    Produce,
    End,
}

struct Open {
    order: Order,
    step: Step,
    /// By partition: those that are not acknowledged, each with its leader's connection.
    batches: BTreeMap<u32, (usize, Batch)>,
    /// The partitions of the others, each with the offset after it.
    ends: Vec<(u32, i64)>,
    value_bytes: usize,
}

pub struct Transactor {
    pub id: TransactionalId,
    pub protocol: Protocol,
    pub links: Vec<Link>,
    pub orders: VecDeque<Order>,
    number: u16,
    identity: Identity,
    /// By partition: the next sequence of the epoch.
    sequences: BTreeMap<u32, i32>,
    /// By partition: that of the next stamp, which counts committed records through all epochs.
    stamps: BTreeMap<u32, u32>,
    open: Option<Open>,
    awaited_replies: usize,
    retry_ns: u64,
    lost_coordinator: bool,
    last_commit_ns: u64,
}

impl Transactor {
    pub fn new(
        number: u16,
        id: &str,
        identity: Identity,
        protocol: Protocol,
        links: Vec<Link>,
    ) -> Self {
        Self {
            id: transactional_id(id),
            protocol,
            links,
            orders: VecDeque::new(),
            number,
            identity,
            sequences: BTreeMap::new(),
            stamps: BTreeMap::new(),
            open: None,
            awaited_replies: 0,
            retry_ns: 0,
            lost_coordinator: false,
            last_commit_ns: 0,
        }
    }

    pub fn backs_off_until(&self, now_ns: u64) -> Option<u64> {
        (self.retry_ns > now_ns).then_some(self.retry_ns)
    }

    pub fn take_lost_coordinator(&mut self) -> bool {
        std::mem::take(&mut self.lost_coordinator)
    }

    /// The transaction to begin, if none is open.
    pub fn next_order(&mut self) -> Option<Order> {
        self.orders.pop_front_if(|_| self.open.is_none())
    }

    /// `places` has each record's partition, and the number of its leader.
    pub fn begin(&mut self, order: Order, mut places: Vec<(u32, usize)>, shared: &Shared) {
        places.sort_unstable();
        let (mut batches, mut value_bytes) = (BTreeMap::new(), 0);
        for together in places.chunk_by(|a, b| a == b) {
            let ((partition, leader), count) = (together[0], together.len());
            let stamp = self.stamps.entry(partition).or_default();
            let sequence = self.sequences.entry(partition).or_default();
            let draft = Draft {
                partition,
                producer: self.number | if order.aborts { DOOMED } else { 0 },
                identity: self.identity,
                first_sequence: *stamp,
                runs: &[Run { count, ..order.run }],
                count,
            };
            let (batch, bytes) = draft.build(shared, *sequence);
            batches.insert(partition, (COORDINATOR + 1 + leader, batch));
            value_bytes += bytes;
            *sequence = sequence.wrapping_add(count as i32) & i32::MAX;
            if !order.aborts {
                *stamp = stamp.wrapping_add(count as u32);
            }
        }
        self.open = Some(Open {
            order,
            step: match self.protocol.bumps {
                true => Step::Produce,
                false => Step::Add,
            },
            batches,
            ends: Vec::new(),
            value_bytes,
        });
    }

    /// Sends the open transaction's step, unless that is out.
    pub fn send(&mut self, shared: &mut Shared) -> Result<()> {
        let Some(open) = self.open.as_ref().filter(|_| self.awaited_replies == 0) else {
            return Ok(());
        };
        let Identity { id, epoch } = self.identity;
        match open.step {
            Step::Add => {
                let topic = AddPartitionsToTxnTopic::default()
                    .with_name(topic_name(&shared.topic))
                    .with_partitions(open.batches.keys().map(|&each| each as i32).collect());
                let request = AddPartitionsToTxnRequest::default()
                    .with_v3_and_below_transactional_id(self.id.clone())
                    .with_v3_and_below_producer_id(id.0.into())
                    .with_v3_and_below_producer_epoch(epoch)
                    .with_v3_and_below_topics(vec![topic]);
                self.links[COORDINATOR].request(ADD_VERSION, &request)?;
                self.awaited_replies = 1;
            }
            Step::Produce => {
                for (place, link) in self.links.iter_mut().enumerate() {
                    if let Some(request) = open.produce_request(place, &self.id, &shared.topic) {
                        link.request(self.protocol.produce, &request)?;
                        self.awaited_replies += 1;
                    }
                }
            }
            Step::End => {
                let request = EndTxnRequest::default()
                    .with_transactional_id(self.id.clone())
                    .with_producer_id(id.0.into())
                    .with_producer_epoch(epoch)
                    .with_committed(!open.order.aborts);
                self.links[COORDINATOR].request(self.protocol.end, &request)?;
                self.awaited_replies = 1;
            }
        }
        shared.tally.requests += self.awaited_replies as u64;
        Ok(())
    }

    /// Takes in what has happened on the connection at `place`.
    pub fn attend(&mut self, place: usize, event: &Event, shared: &mut Shared) -> Result<()> {
        // The link steps aside, so that a reply can change the rest.
        let mut link = std::mem::take(&mut self.links[place]);
        if event.is_readable() {
            link.receive(|reply| self.read_reply(place, reply, shared))?;
        }
        if event.is_read_closed() {
            return Err(link.closed());
        }
        link.flush(&[])?;
        self.links[place] = link;
        Ok(())
    }

    fn read_reply(&mut self, place: usize, reply: &[u8], shared: &mut Shared) -> Result<()> {
        let mut open = self.open.take().expect("a link takes no unasked reply");
        self.awaited_replies -= 1;
        match open.step {
            Step::Add => {
                let reply = decode::<AddPartitionsToTxnRequest>(reply, ADD_VERSION)?;
                let topics = reply.results_by_topic_v3_and_below.iter();
                let results = topics.flat_map(|each| &each.results_by_partition);
                let mut codes = results.map(|each| each.partition_error_code);
                let cause = codes.find(|code| ![0, OperationNotAttempted.code()].contains(code));
                if self.accepts(open.step, cause.unwrap_or(0), shared)? {
                    open.step = Step::Produce;
                }
            }
            Step::Produce => self.read_acknowledgements(&mut open, place, reply, shared)?,
            Step::End => {
                let reply = decode::<EndTxnRequest>(reply, self.protocol.end)?;
                if self.accepts(open.step, reply.error_code, shared)? {
                    if self.protocol.bumps {
                        self.identity.id = ProducerId(reply.producer_id.0);
                        self.identity.epoch = reply.producer_epoch;
                        self.sequences.clear();
                    }
                    self.settle(&open, shared);
                    return Ok(());
                }
            }
        }
        self.open = Some(open);
        Ok(())
    }

    fn read_acknowledgements(
        &mut self,
        open: &mut Open,
        place: usize,
        reply: &[u8],
        shared: &mut Shared,
    ) -> Result<()> {
        let mismatch = || Error::Malformed("it does not list the partitions of the request");
        let reply = decode::<ProduceRequest>(reply, self.protocol.produce)?;
        let topics = reply.responses.iter();
        let results = Vec::from_iter(topics.flat_map(|each| &each.partition_responses));
        if results.len() != open.batches.values().filter(|each| each.0 == place).count() {
            return Err(mismatch());
        }
        for result in results {
            let partition = result.index as u32;
            let (_, batch) = open.batches.get(&partition).ok_or_else(mismatch)?;
            let count = batch.offset_count();
            if self.goes_on(
                Step::Produce,
                shared.check(result.error_code, partition),
                shared,
            )? {
                open.batches.remove(&partition);
                (open.ends).push((partition, result.base_offset.saturating_add(count)));
            } else {
                shared.tally.resent += count as u64;
            }
        }
        if open.batches.is_empty() {
            open.step = Step::End;
        }
        Ok(())
    }

    /// Judges a coordinator's error code.
    fn accepts(&mut self, step: Step, code: i16, shared: &mut Shared) -> Result<bool> {
        self.lost_coordinator =
            [NotCoordinator.code(), CoordinatorNotAvailable.code()].contains(&code);
        let outcome = millrace_client::Error::check(code, None, || transaction_subject(&self.id));
        self.goes_on(step, outcome.map_err(Error::from), shared)
    }

    /// False if the step is to be sent again.
    fn goes_on(&mut self, step: Step, outcome: Result<()>, shared: &mut Shared) -> Result<bool> {
        let Err(error) = outcome else {
            return Ok(true);
        };
        let is_concurrent =
            matches!(&error, Error::Client(cause) if cause.code() == Some(ConcurrentTransactions));
        if !is_concurrent && !error.is_retriable() {
            return Err(error);
        }
        crate::error::count(&error, &mut shared.tally.errors);
        self.retry_ns = match (step, is_concurrent) {
            (Step::Add, true) => now_ns() + ADD_BACKOFF_NS,
            _ => now_ns() + BACKOFF_NS,
        };
        Ok(false)
    }

    /// Counts a transaction that has ended. The consumers must get past it either way.
    fn settle(&mut self, open: &Open, shared: &mut Shared) {
        for ledger in &mut shared.ledgers {
            (open.ends.iter()).for_each(|&(partition, end)| ledger.acknowledge(partition, end));
        }
        let (tally, run, now_ns) = (&mut shared.tally, open.order.run, now_ns());
        if open.order.aborts {
            tally.transacted.aborted += 1;
            tally.queued -= run.count as u64;
            return;
        }
        tally.transacted.committed += 1;
        tally.extra_bytes += (open.value_bytes - run.count * shared.workload.record_bytes) as u64;
        tally.end_pause(run, self.last_commit_ns, now_ns);
        tally.acknowledge(run, now_ns);
        self.last_commit_ns = now_ns;
    }
}

impl Open {
    /// For the connection at `place`, if it has a batch to send.
    fn produce_request(
        &self,
        place: usize,
        id: &TransactionalId,
        topic: &str,
    ) -> Option<ProduceRequest> {
        let led = self.batches.iter().filter(|(_, (link, _))| *link == place);
        let partitions = Vec::from_iter(led.map(|(&partition, (_, batch))| {
            PartitionProduceData::default()
                .with_index(partition as i32)
                .with_records(Some(batch.bytes().clone()))
        }));
        (!partitions.is_empty()).then(|| {
            let topic = TopicProduceData::default()
                .with_name(topic_name(topic))
                .with_partition_data(partitions);
            ProduceRequest::default()
                .with_transactional_id(Some(id.clone()))
                .with_acks(-1)
                .with_timeout_ms(BROKER_TIMEOUT_MS)
                .with_topic_data(vec![topic])
        })
    }
}
