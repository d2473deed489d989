//! A producer works in rounds: it sends one leader all that it has for it, pipelined, and waits.
//!
//! An idempotent one resends until it is acknowledged. A plain one soon gives up, and now and then
//! sends a batch with a bad CRC, which must never be read.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest, ProduceResponse};
use millrace_history::{Event, Key, Outcome, Partition, Write};
use millrace_proto::batch::Codec;
use millrace_proto::{Instant, ProducerId};
use millrace_shard::env::Env;

use super::client::{Client, REQUEST_TIMEOUT_MS};
use super::view::Route;
use super::{by_topic, records, topic_name};
use crate::scene::Phase;

/// Kafka's limit for a partition, counted from the oldest batch that is not acknowledged.
const MAX_IN_FLIGHT: usize = 5;
const LARGE_BYTES: usize = 128 << 10;
/// The refusals after which a batch is certainly not stored.
const DEFINITE: [ResponseError; 3] = [CorruptMessage, NotEnoughReplicas, OutOfOrderSequenceNumber];

struct Producer {
    client: Client,
    is_idempotent: bool,
    identity: Option<(ProducerId, i16)>,
    acks: i16,
    version: i16,
    queues: BTreeMap<Partition, Queue>,
    large_batches_left: u8,
}

#[derive(Default)]
struct Queue {
    batches: VecDeque<Batch>,
    next_sequence: i32,
}

struct Batch {
    values: Vec<u64>,
    keys: Vec<Key>,
    bytes: Bytes,
    began: Instant,
    sends: u32,
    refusals: u32,
    /// It is given up after this many rounds.
    rounds_left: Option<u8>,
    is_settled: bool,
}

pub async fn run(mut client: Client, is_idempotent: bool) {
    client.wait_for_a_topic().await;
    let mut producer = Producer {
        is_idempotent,
        identity: None,
        acks: if is_idempotent {
            -1
        } else {
            client.draw(&[1, -1])
        },
        version: client.draw(&[7, 9, 13]),
        queues: BTreeMap::new(),
        large_batches_left: client.draw(&[0, 0, 1]),
        client,
    };
    let longest_rest_ms = producer.client.draw(&[150, 600, 1500, 1500]);
    while producer.client.scene.phase() < Phase::LastWrites {
        if producer.is_idle() && producer.client.rng.u8(..12) == 0 {
            (producer.identity, producer.queues) = (None, BTreeMap::new());
        }
        if producer.identify().await {
            producer.make_some_batches();
            producer.send_round().await;
        }
        let rest_ms = producer.client.draw(&[2, longest_rest_ms, longest_rest_ms]);
        producer.client.rest(rest_ms).await;
    }
    producer.drain().await;
    for partition in producer.client.scene.partitions() {
        producer.make_batch(partition, None);
    }
    producer.drain().await;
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

impl Producer {
    fn is_idle(&self) -> bool {
        self.queues.values().all(|queue| queue.batches.is_empty())
    }

    async fn drain(&mut self) {
        while !(self.identify().await && self.is_idle()) {
            self.send_round().await;
            self.client.rest(100).await;
        }
    }

    /// False if it needs a producer id and could not get one.
    async fn identify(&mut self) -> bool {
        if !self.is_idempotent || self.identity.is_some() {
            return true;
        }
        let client = &mut self.client;
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let to = client.any_node();
        if let Some(reply) = client.call(&to, 4, request).await
            && client
                .check("InitProducerId", reply.error_code, &[])
                .is_ok()
        {
            let id = reply.producer_id.0;
            if !client.scene.producer_ids.borrow_mut().insert(id) {
                client.complain(format_args!("producer id {id} was given out twice"));
            }
            self.identity = Some((ProducerId(id), reply.producer_epoch));
        }
        self.identity.is_some()
    }

    fn make_some_batches(&mut self) {
        let partitions = self.client.scene.partitions();
        for _ in 0..self.client.rng.u8(1..=4) {
            let partition = partitions[self.client.rng.usize(..partitions.len())].clone();
            let rounds = (!self.is_idempotent).then(|| self.client.rng.u8(1..=3));
            self.make_batch(partition, rounds);
        }
    }

    fn make_batch(&mut self, partition: Partition, rounds_left: Option<u8>) {
        let is_compacted = self.client.scene.is_compacted(&partition);
        let (client, queue) = (&mut self.client, self.queues.entry(partition).or_default());
        if queue.batches.len() == MAX_IN_FLIGHT {
            return;
        }
        let values = Vec::from_iter((0..client.rng.u8(1..=3)).map(|_| client.scene.new_number()));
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
        let mut bytes = Vec::from(builder.finish().into_bytes());
        if rounds_left.is_some() && client.rng.u8(..20) == 0 {
            *bytes.last_mut().expect("a batch has a header") ^= 1;
        }
        queue.batches.push_back(Batch {
            values,
            keys,
            bytes: bytes.into(),
            began: client.now(),
            sends: 0,
            refusals: 0,
            rounds_left,
            is_settled: false,
        });
    }

    async fn send_round(&mut self) {
        let mut routes = self.client.routes().await;
        let has_batches = |p: &Partition| self.queues.get(p).is_some_and(|q| !q.batches.is_empty());
        routes.retain(|partition, _| has_batches(partition));
        let Some(chosen) = self.client.rng.choice(routes.values()).cloned() else {
            return;
        };
        routes.retain(|_, route| route.leader == chosen.leader);

        // For each request, the place in its queue of each partition's batch.
        let mut layers = Vec::<Vec<(&Partition, usize)>>::new();
        for partition in routes.keys() {
            let batches = self.queues[partition].batches.iter().enumerate();
            for (layer, (place, _)) in batches.filter(|(_, b)| !b.is_settled).enumerate() {
                layers.resize(layers.len().max(layer + 1), Vec::new());
                layers[layer].push((partition, place));
            }
        }
        let requests = Vec::from_iter(layers.iter().map(|layer| self.request(layer, &routes)));
        let to = self.client.leader_of(&chosen);
        let Some(replies) = self.client.pipeline(&to, self.version, &requests).await else {
            return;
        };
        let is_repeated = self.client.perhaps_repeat(&to, self.version, &requests);
        for (number, layer) in layers.iter().enumerate() {
            for &(partition, place) in layer {
                let batch = &mut self.queue(partition).batches[place];
                batch.sends += 1 + u32::from(is_repeated);
                let result = replies.get(number).and_then(|r| self.result(r, partition));
                self.conclude(partition, place, result);
            }
        }
        for queue in self.queues.values_mut() {
            while queue.batches.pop_front_if(|b| b.is_settled).is_some() {}
        }
    }

    fn queue(&mut self, partition: &Partition) -> &mut Queue {
        self.queues.get_mut(partition).expect("it has a batch")
    }

    fn request(
        &self,
        layer: &[(&Partition, usize)],
        routes: &BTreeMap<Partition, Route>,
    ) -> ProduceRequest {
        let partitions = layer.iter().map(|&(partition, place)| {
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
            .with_acks(self.acks)
            .with_timeout_ms(REQUEST_TIMEOUT_MS)
            .with_topic_data(topics.collect())
    }

    fn result(
        &mut self,
        reply: &ProduceResponse,
        partition: &Partition,
    ) -> Option<Result<i64, ResponseError>> {
        let client = &mut self.client;
        let id = client.view.routes[partition].topic_id;
        let topics = reply.responses.iter();
        let mut results = topics
            .filter(|topic| topic.name.as_str() == partition.topic || topic.topic_id == id)
            .flat_map(|topic| &topic.partition_responses);
        let Some(result) = results.find(|result| result.index == partition.index) else {
            client.complain(format_args!("a Produce reply leaves out {partition}"));
            return None;
        };
        let what = format_args!("Produce to {partition}");
        let outcome = client.check(what, result.error_code, &[OutOfOrderSequenceNumber]);
        Some(outcome.map(|()| result.base_offset))
    }

    /// Takes in one batch's result, if it got one. Those before it in its queue have had theirs.
    fn conclude(
        &mut self,
        partition: &Partition,
        place: usize,
        result: Option<Result<i64, ResponseError>>,
    ) {
        let batches = &mut self
            .queues
            .get_mut(partition)
            .expect("it has a batch")
            .batches;
        let is_next = batches.iter().take(place).all(|batch| batch.is_settled);
        let batch = &mut batches[place];
        let (offset, error) = (result.and_then(Result::ok), result.and_then(Result::err));
        if is_next && error == Some(OutOfOrderSequenceNumber) {
            self.client.complain(format_args!(
                "{partition} calls values {:?} out of order, with all before them acknowledged",
                batch.values
            ));
        }
        batch.refusals += u32::from(error.is_some_and(|error| DEFINITE.contains(&error)));
        batch.rounds_left = batch.rounds_left.map(|rounds| rounds - 1);
        let outcome = match (offset, batch.rounds_left) {
            (Some(_), _) => Outcome::Done,
            (None, Some(0)) if batch.refusals == batch.sends => Outcome::Failed,
            (None, Some(0)) => Outcome::Unknown,
            (None, _) => return,
        };
        batch.is_settled = true;
        let write = Write {
            partition: partition.clone(),
            values: batch.values.clone(),
            idempotent: self.is_idempotent,
            sends: Some(batch.sends),
            outcome,
            offset,
            keys: batch.keys.clone(),
        };
        self.client.record(batch.began, Event::Write(write));
    }
}
