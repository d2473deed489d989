//! A producer's batches, from their making to their outcome.
//!
//! It works in rounds: it sends one leader all that it has for it, pipelined, and waits.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TransactionalId};
use millrace_history::{Event, Key, Outcome, Partition, Source, Write};
use millrace_proto::batch::Codec;
use millrace_proto::{Instant, ProducerId};
use millrace_shard::env::Env;

use super::client::{Client, REQUEST_TIMEOUT_MS};
use super::transaction::FENCED;
use super::view::{Address, Route};
use super::{by_topic, records, text, topic_name};

/// Kafka's limit for a partition, counted from the oldest batch that is not acknowledged.
const MAX_IN_FLIGHT: usize = 5;
const LARGE_BYTES: usize = 128 << 10;
/// The refusals after which a batch is certainly not stored.
const DEFINITE: [ResponseError; 4] = [
    ConcurrentTransactions,
    CorruptMessage,
    NotEnoughReplicas,
    OutOfOrderSequenceNumber,
];

pub struct Sender {
    /// The transactional id, and the transaction's number.
    pub transaction: Option<(&'static str, u64)>,
    /// An error that has ended that transaction.
    pub fenced: Option<ResponseError>,
    identity: Option<(ProducerId, i16)>,
    acks: i16,
    version: i16,
    queues: BTreeMap<Partition, Queue>,
    large_batches_left: u8,
}

/// The requests for one leader.
struct Round {
    to: Address,
    requests: Vec<ProduceRequest>,
    /// For each request, the place in its queue of each partition's batch.
    layers: Vec<Vec<(Partition, usize)>>,
}

#[derive(Default)]
struct Queue {
    batches: VecDeque<Batch>,
    next_sequence: i32,
}

struct Batch {
    values: Vec<u64>,
    keys: Vec<Key>,
    sources: Vec<Source>,
    bytes: Bytes,
    began: Instant,
    sends: u32,
    refusals: u32,
    /// It is given up after this many rounds.
    rounds_left: Option<u8>,
    is_settled: bool,
}

/// A few keys get most of the records.
fn draw_key(client: &mut Client) -> Key {
    if client.scene.bait.retires_keys {
        // A key has values for a second, and tombstones for the next.
        let (second, is_tombstone) = (client.now().0.as_secs(), client.rng.bool());
        let key = 4 * (second + u64::from(!is_tombstone)) + client.rng.u64(..4);
        return Key { key, is_tombstone };
    }
    let keys = client.draw(&[3, 12, 12, 60]);
    Key {
        key: client.rng.u64(..keys),
        is_tombstone: client.rng.u8(..4) == 0,
    }
}

impl Sender {
    pub fn new(version: i16, acks: i16, large_batches: u8) -> Self {
        Self {
            transaction: None,
            fenced: None,
            identity: None,
            acks,
            version,
            queues: BTreeMap::new(),
            large_batches_left: large_batches,
        }
    }

    pub fn identity(&self) -> Option<(ProducerId, i16)> {
        self.identity
    }

    /// Sequences start again.
    pub fn identify(&mut self, identity: Option<(ProducerId, i16)>) {
        assert!(self.is_idle(), "a batch has no outcome");
        (self.identity, self.queues) = (identity, BTreeMap::new());
    }

    pub fn is_idle(&self) -> bool {
        self.queues.values().all(|queue| queue.batches.is_empty())
    }

    pub fn pending_partitions(&self) -> Vec<Partition> {
        let pending = self.queues.iter().filter(|(_, q)| !q.batches.is_empty());
        pending.map(|(partition, _)| partition.clone()).collect()
    }

    /// With no `sources`, it has a few values. With no `rounds_left`, it is resent for ever.
    pub fn make_batch(
        &mut self,
        client: &mut Client,
        partition: Partition,
        sources: &[Source],
        rounds_left: Option<u8>,
    ) {
        let is_compacted = client.scene.is_compacted(&partition);
        let queue = self.queues.entry(partition).or_default();
        if queue.batches.len() == MAX_IN_FLIGHT {
            return;
        }
        let count = match sources.len() {
            0 => client.rng.usize(1..=3),
            count => count,
        };
        let values = Vec::from_iter((0..count).map(|_| client.scene.new_number()));
        let padding_bytes = match client.rng.u8(..24) {
            0 if self.large_batches_left > 0 => {
                self.large_batches_left -= 1;
                client.scene.count("large batches", 1);
                LARGE_BYTES + client.rng.usize(..LARGE_BYTES / 4)
            }
            0..3 => client.rng.usize(..12 << 10),
            3..9 => client.rng.usize(..2 << 10),
            _ => client.rng.usize(..100),
        };
        let padding_bytes = padding_bytes / values.len();
        let (mut keys, mut codec) = (Vec::new(), Codec::None);
        if is_compacted {
            keys.extend(values.iter().map(|_| draw_key(client)));
            codec = client.draw(&[
                codec,
                codec,
                codec,
                Codec::Gzip,
                Codec::Snappy,
                Codec::Lz4,
                Codec::Zstd,
            ]);
        }
        let mut builder = records::build(
            &values,
            &keys,
            padding_bytes,
            codec,
            client.env.wall_clock(),
        );
        if let Some((id, epoch)) = self.identity {
            builder.producer(id, epoch, queue.next_sequence);
            queue.next_sequence += values.len() as i32;
        }
        if self.transaction.is_some() {
            builder.transactional();
        }
        let mut bytes = Vec::from(builder.finish().into_bytes());
        if rounds_left.is_some() && client.rng.u8(..20) == 0 {
            *bytes.last_mut().expect("a batch has a header") ^= 1;
        }
        queue.batches.push_back(Batch {
            values,
            keys,
            sources: sources.to_vec(),
            bytes: bytes.into(),
            began: client.now(),
            sends: 0,
            refusals: 0,
            rounds_left,
            is_settled: false,
        });
    }

    pub async fn send_round(&mut self, client: &mut Client) -> Option<()> {
        let Round {
            to,
            requests,
            layers,
        } = self.plan(client).await?;
        let replies = client.pipeline(&to, self.version, &requests).await?;
        let is_repeated = client.perhaps_repeat(&to, self.version, &requests);
        for (number, layer) in layers.iter().enumerate() {
            for &(ref partition, place) in layer {
                self.queue(partition).batches[place].sends += 1 + u32::from(is_repeated);
                let reply = replies.get(number);
                let result = reply.and_then(|reply| self.result(client, reply, partition));
                self.conclude(client, partition, place, result);
            }
        }
        for queue in self.queues.values_mut() {
            while queue.batches.pop_front_if(|b| b.is_settled).is_some() {}
        }
        Some(())
    }

    /// Sends a round that arrives late, and whose replies are lost.
    pub async fn send_astray(&mut self, client: &mut Client) -> Option<()> {
        let round = self.plan(client).await?;
        client.scene.count("stray writes", 1);
        client.send_late(&round.to, self.version, &round.requests);
        for (partition, place) in round.layers.into_iter().flatten() {
            self.queue(&partition).batches[place].sends += 1;
        }
        Some(())
    }

    /// Sends none of its batches again.
    pub fn give_up(&mut self, client: &Client) {
        for partition in self.pending_partitions() {
            for batch in std::mem::take(&mut self.queue(&partition).batches) {
                if !batch.is_settled {
                    self.record(client, &partition, &batch, None);
                }
            }
        }
    }

    async fn plan(&self, client: &mut Client) -> Option<Round> {
        let mut routes = client.routes().await;
        let has_batches = |p: &Partition| self.queues.get(p).is_some_and(|q| !q.batches.is_empty());
        routes.retain(|partition, _| has_batches(partition));
        let chosen = client.rng.choice(routes.values()).cloned()?;
        routes.retain(|_, route| route.leader == chosen.leader);

        let mut layers = Vec::<Vec<_>>::new();
        for partition in routes.keys() {
            let batches = self.queues[partition].batches.iter().enumerate();
            for (layer, (place, _)) in batches.filter(|(_, b)| !b.is_settled).enumerate() {
                layers.resize(layers.len().max(layer + 1), Vec::new());
                layers[layer].push((partition.clone(), place));
            }
        }
        Some(Round {
            to: client.leader_of(&chosen),
            requests: layers.iter().map(|l| self.request(l, &routes)).collect(),
            layers,
        })
    }

    fn queue(&mut self, partition: &Partition) -> &mut Queue {
        self.queues.get_mut(partition).expect("it has a batch")
    }

    fn request(
        &self,
        layer: &[(Partition, usize)],
        routes: &BTreeMap<Partition, Route>,
    ) -> ProduceRequest {
        let partitions = layer.iter().map(|&(ref partition, place)| {
            let bytes = self.queues[partition].batches[place].bytes.clone();
            let data = PartitionProduceData::default().with_index(partition.index);
            (partition, data.with_records(Some(bytes)))
        });
        let topics = by_topic(partitions).into_iter().map(|(first, partitions)| {
            TopicProduceData::default()
                .with_name(topic_name(first))
                .with_topic_id(routes[first].topic_id)
                .with_partition_data(partitions)
        });
        ProduceRequest::default()
            .with_transactional_id(self.transaction.map(|(id, _)| TransactionalId(text(id))))
            .with_acks(self.acks)
            .with_timeout_ms(REQUEST_TIMEOUT_MS)
            .with_topic_data(topics.collect())
    }

    fn result(
        &mut self,
        client: &mut Client,
        reply: &ProduceResponse,
        partition: &Partition,
    ) -> Option<Result<i64, ResponseError>> {
        let id = client.view.routes[partition].topic_id;
        let topics = reply.responses.iter();
        let mut results = topics
            .filter(|topic| topic.name.as_str() == partition.topic || topic.topic_id == id)
            .flat_map(|topic| &topic.partition_responses);
        let Some(result) = results.find(|result| result.index == partition.index) else {
            client.complain(format_args!("a Produce reply leaves out {partition}"));
            return None;
        };
        let mut expected = vec![OutOfOrderSequenceNumber];
        if self.transaction.is_some() {
            expected.extend(FENCED.into_iter().chain([ConcurrentTransactions]));
        }
        let what = format_args!("Produce to {partition}");
        let outcome = client.check(what, result.error_code, &expected);
        self.fenced = (self.fenced).or(outcome.err().filter(|error| FENCED.contains(error)));
        Some(outcome.map(|()| result.base_offset))
    }

    /// Takes in one batch's result, if it got one. Those before it in its queue have had theirs.
    fn conclude(
        &mut self,
        client: &Client,
        partition: &Partition,
        place: usize,
        result: Option<Result<i64, ResponseError>>,
    ) {
        let batches = &mut self.queue(partition).batches;
        let is_next = batches.iter().take(place).all(|batch| batch.is_settled);
        let batch = &mut batches[place];
        let (offset, error) = (result.and_then(Result::ok), result.and_then(Result::err));
        if is_next && error == Some(OutOfOrderSequenceNumber) {
            client.complain(format_args!(
                "{partition} calls values {:?} out of order, with all before them acknowledged",
                batch.values
            ));
        }
        let is_definite = |error| DEFINITE.contains(&error) || FENCED.contains(&error);
        batch.refusals += u32::from(error.is_some_and(is_definite));
        batch.rounds_left = batch.rounds_left.map(|rounds| rounds - 1);
        if offset.is_some() || batch.rounds_left == Some(0) {
            batch.is_settled = true;
            let batch = &self.queues[partition].batches[place];
            self.record(client, partition, batch, offset);
        }
    }

    fn record(&self, client: &Client, partition: &Partition, batch: &Batch, offset: Option<i64>) {
        let write = Write {
            partition: partition.clone(),
            values: batch.values.clone(),
            idempotent: self.identity.is_some(),
            sends: Some(batch.sends),
            outcome: match offset {
                Some(_) => Outcome::Done,
                None if batch.refusals == batch.sends => Outcome::Failed,
                None => Outcome::Unknown,
            },
            offset,
            keys: batch.keys.clone(),
            transaction: self.transaction.map(|(_, number)| number),
            sources: batch.sources.clone(),
        };
        client.record(batch.began, Event::Write(write));
    }
}
