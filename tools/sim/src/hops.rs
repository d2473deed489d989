//! Counts the messages that cross between the shards of one node for each kind of request.
//!
//! Every message that a shard takes from its inbox counts, replies too. The node's own upkeep comes
//! in bursts, and each request is made just after one, so that none of it is counted.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{CreateTopicsRequest, FetchRequest, ProduceRequest, TopicName};
use kafka_protocol::protocol::Request;
use millrace_broker::Broker;
use millrace_proto::batch::{BatchBuilder, Codec};
use millrace_shard::env::Env;
use millrace_shard::env::fake::{FakeEnv, Sim};
use millrace_storage::disk::FakeDisk;

use crate::PROGRESS_BOUND;
use crate::bait::Bait;
use crate::clients::{CLIENT_HOSTS, Connection};
use crate::cluster::{Cluster, KAFKA_PORT, Node, host};
use crate::scene::Scene;

/// Enough for every shard to own some.
pub const PARTITIONS: i32 = 128;
const TOPIC: &str = "hops";
/// Longer than a burst of upkeep or a request's last message takes.
const QUIET: Duration = Duration::from_millis(40);
/// Longer than the time between bursts.
const UPKEEP_WAIT: Duration = Duration::from_secs(1);
const IDLE_SECONDS: u64 = 4;
const LONG_POLL_MS: i32 = 5_000;

/// Messages between shards, for one request on a connection to some shard.
#[derive(Clone, Copy, Debug)]
pub struct Hops {
    pub produce_to_own_shard: u64,
    pub produce_to_another_shard: u64,
    /// One request with a batch for each of [`PARTITIONS`].
    pub produce_to_all: u64,
    /// A session of one partition, on another shard.
    pub fetch_of_one: Fetches,
    pub fetch_of_all: Fetches,
    /// Fetches that list every partition each time.
    pub full_fetch_of_all: Fetches,
    pub idle_per_second: u64,
}

/// Fetches that each get one new record, from another shard.
#[derive(Clone, Copy, Debug)]
pub struct Fetches {
    /// The record is there already, and the fetch may not wait.
    pub at_once: u64,
    /// The fetch waits, and the record's commit answers it.
    pub waiting: u64,
}

/// Panics if a request fails. `shards` must be from 2 to [`PARTITIONS`].
pub fn count(shards: usize) -> Hops {
    let (sim, scene) = (Sim::new(0), Rc::new(Scene::new(1, Bait::default())));
    let mut cluster = Cluster::start(&sim, &scene, Rng::with_seed(0), Some(shards));
    let started = cluster.wait_for_each(PROGRESS_BOUND, Node::is_serving, "does not serve");
    started.expect("the node starts");
    let meter = Meter {
        env: sim.process_on(CLIENT_HOSTS[0], FakeDisk::new(0)),
        brokers: cluster.nodes[0].brokers().into(),
    };
    let (env, limit) = (meter.env.clone(), Duration::from_secs(600));
    let hops = sim.block_on(&env, limit, async move { meter.measure(shards).await });
    hops.expect("every request is answered")
}

struct Meter {
    env: FakeEnv,
    brokers: Rc<[Rc<Broker<FakeEnv>>]>,
}

impl Meter {
    async fn measure(&self, shards: usize) -> Hops {
        let mut producer = self.connect().await;
        let topic = CreatableTopic::default()
            .with_name(topic_name())
            .with_num_partitions(PARTITIONS)
            .with_replication_factor(1);
        let request = CreateTopicsRequest::default().with_timeout_ms(LONG_POLL_MS);
        let reply = call(&mut producer, 7, request.with_topics(vec![topic])).await;
        assert_eq!(reply.topics[0].error_code, 0, "the topic is not made");
        self.produce(&mut producer, 0..PARTITIONS).await;

        let (produce_to_all, costs) = (
            self.cost(self.produce(&mut producer, 0..PARTITIONS)).await,
            self.cost_of_each_shard(&mut producer, shards).await,
        );
        let mut consumer = self.connect().await;
        let from_consumer = self.cost_of_each_shard(&mut consumer, shards).await;
        let far = (0..shards).max_by_key(|&partition| from_consumer[partition]);
        let far = far.expect("there are shards");
        let mut feed = Feed {
            producer,
            consumer,
            partition: far as i32,
            produce_cost: costs[far],
        };
        let fetch_of_one = self.fetches(&mut feed, &[far as i32], false).await;
        let all = Vec::from_iter(0..PARTITIONS);
        let fetch_of_all = self.fetches(&mut feed, &all, false).await;
        let full_fetch_of_all = self.fetches(&mut feed, &all, true).await;
        let idle = self.cost(self.sleep(Duration::from_secs(IDLE_SECONDS)));
        Hops {
            produce_to_own_shard: costs.iter().copied().fold(u64::MAX, u64::min),
            produce_to_another_shard: costs.iter().copied().fold(0, u64::max),
            produce_to_all,
            fetch_of_one,
            fetch_of_all,
            full_fetch_of_all,
            idle_per_second: idle.await / IDLE_SECONDS,
        }
    }

    /// The cost of producing to each of the first partitions, which are on different shards.
    async fn cost_of_each_shard(&self, connection: &mut Connection, shards: usize) -> Vec<u64> {
        let mut costs = Vec::new();
        for partition in 0..shards as i32 {
            costs.push(self.cost(self.produce(connection, [partition])).await);
        }
        costs
    }

    async fn fetches(&self, feed: &mut Feed, partitions: &[i32], is_full: bool) -> Fetches {
        let mut session = Session::open(&mut feed.consumer, partitions, is_full).await;
        // A fetch may leave messages for the next to cause, so the last of several is counted.
        let mut costs = [0; 2];
        for (cost, max_wait_ms) in costs.iter_mut().zip([0, LONG_POLL_MS]) {
            for _ in 0..3 {
                let both = self.follow(feed, &mut session, max_wait_ms);
                *cost = self.cost(both).await - feed.produce_cost;
            }
        }
        let [at_once, waiting] = costs;
        Fetches { at_once, waiting }
    }

    /// Produces a record and fetches it. A fetch that may wait goes first.
    async fn follow(&self, feed: &mut Feed, session: &mut Session, max_wait_ms: i32) {
        let produce = self.produce(&mut feed.producer, [feed.partition]);
        let fetch = session.fetch(&mut feed.consumer, max_wait_ms);
        let news = if max_wait_ms == 0 {
            produce.await;
            fetch.await
        } else {
            let later = async {
                self.sleep(QUIET).await;
                produce.await;
            };
            futures::future::join(fetch, later).await.0
        };
        assert_eq!(news, [feed.partition], "the fetch has other records");
    }

    async fn cost(&self, work: impl Future<Output = ()>) -> u64 {
        let (before, end) = (self.messages(), self.env.now() + UPKEEP_WAIT);
        while self.messages() == before && self.env.now() < end {
            self.sleep(QUIET).await;
        }
        self.sleep(QUIET).await;
        let before = self.messages();
        work.await;
        self.sleep(QUIET).await;
        self.messages() - before
    }

    fn messages(&self) -> u64 {
        let shards = self.brokers.iter();
        shards.map(|shard| shard.mesh.messages_received()).sum()
    }

    async fn sleep(&self, time: Duration) {
        self.env.sleep_until(self.env.now() + time).await;
    }

    async fn connect(&self) -> Connection {
        let stream = self.env.connect(&host(1).to_string(), KAFKA_PORT).await;
        Connection::new(stream.expect("the node listens"))
    }

    async fn produce(&self, to: &mut Connection, partitions: impl IntoIterator<Item = i32>) {
        let mut builder = BatchBuilder::new(Codec::None);
        builder.push(self.env.wall_clock(), None, Some(b"value"), &[]);
        let records = builder.finish().into_bytes();
        let data = partitions.into_iter().map(|index| {
            let data = PartitionProduceData::default().with_index(index);
            data.with_records(Some(records.clone()))
        });
        let topic = TopicProduceData::default().with_name(topic_name());
        let request = ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(LONG_POLL_MS)
            .with_topic_data(vec![topic.with_partition_data(data.collect())]);
        for partition in &call(to, 9, request).await.responses[0].partition_responses {
            assert_eq!(partition.error_code, 0, "a batch is refused");
        }
    }
}

/// Two connections, and the partition whose records go from one to the other.
struct Feed {
    producer: Connection,
    consumer: Connection,
    partition: i32,
    produce_cost: u64,
}

#[derive(Default)]
struct Session {
    id: i32,
    epoch: i32,
    /// The partitions whose offsets the broker has yet to be told.
    moved: BTreeMap<i32, i64>,
    is_full: bool,
}

impl Session {
    /// Reads the partitions to their ends.
    async fn open(connection: &mut Connection, partitions: &[i32], is_full: bool) -> Self {
        let mut session = Self {
            moved: partitions.iter().map(|&index| (index, 0)).collect(),
            is_full,
            ..Self::default()
        };
        while !session.fetch(connection, 0).await.is_empty() {}
        session
    }

    /// Gives the partitions that had records.
    async fn fetch(&mut self, connection: &mut Connection, max_wait_ms: i32) -> Vec<i32> {
        let cursors = self.moved.iter().map(|(&index, &offset)| {
            FetchPartition::default()
                .with_partition(index)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(1 << 20)
        });
        let topic = FetchTopic::default().with_topic(topic_name());
        let request = FetchRequest::default()
            .with_max_wait_ms(max_wait_ms)
            .with_min_bytes(1)
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
            .with_topics(vec![topic.with_partitions(cursors.collect())]);
        let reply = call(connection, 12, request).await;
        assert_eq!(reply.error_code, 0, "the fetch is refused");
        assert_ne!(reply.session_id, 0, "the fetch has no session");
        self.id = reply.session_id;
        if !self.is_full {
            self.epoch += 1;
            self.moved.clear();
        }
        let mut news = Vec::new();
        for data in reply.responses.iter().flat_map(|topic| &topic.partitions) {
            assert_eq!(data.error_code, 0, "a partition cannot be read");
            if data.records.as_ref().is_some_and(|bytes| !bytes.is_empty()) {
                self.moved.insert(data.partition_index, data.high_watermark);
                news.push(data.partition_index);
            }
        }
        news
    }
}

fn topic_name() -> TopicName {
    TopicName(TOPIC.into())
}

async fn call<R: Request>(connection: &mut Connection, version: i16, request: R) -> R::Response {
    let mut replies = Vec::new();
    let outcome = connection.exchange(version, &[request], &mut replies).await;
    outcome.expect("the connection is sound");
    replies.remove(0)
}
