//! Groups of librdkafka consumers.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _, ConsumerContext, Rebalance};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientContext, Message};

use super::requests::describe;
use super::start;
use crate::harness::{Broker, PATIENCE, eventually};

/// The partitions that were taken from a consumer.
#[derive(Default)]
pub struct Revoked(Mutex<Vec<i32>>);

impl ClientContext for Revoked {}

impl ConsumerContext for Revoked {
    fn pre_rebalance(&self, _: &Consumer, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(partitions) = rebalance {
            let mut revoked = self.0.lock().unwrap();
            revoked.extend(partitions.elements().iter().map(|p| p.partition()));
        }
    }
}

pub type Consumer = BaseConsumer<Revoked>;

pub fn consumer(broker: &Broker, settings: &[(&str, &str)]) -> Consumer {
    let classic = [("heartbeat.interval.ms", "100")];
    subscribed(broker, "t", &[&classic, settings].concat())
}

pub fn subscribed(broker: &Broker, topic: &str, settings: &[(&str, &str)]) -> Consumer {
    let common = [
        ("group.id", "g"),
        ("auto.offset.reset", "earliest"),
        ("enable.auto.commit", "false"),
        ("fetch.wait.max.ms", "50"),
        ("reconnect.backoff.max.ms", "200"),
    ];
    let config = broker.rdkafka_config(&[&common, settings].concat());
    let consumer: Consumer = config.create_with_context(Revoked::default()).unwrap();
    consumer.subscribe(&[topic]).unwrap();
    consumer
}

pub fn revoked(consumer: &Consumer) -> usize {
    consumer.context().0.lock().unwrap().len()
}

pub fn owned(consumer: &Consumer) -> Vec<i32> {
    let assignment = consumer.assignment().unwrap();
    assignment
        .elements()
        .iter()
        .map(|p| p.partition())
        .collect()
}

/// Polls until the consumers have equal shares of the four partitions.
pub fn until_balanced(consumers: &[&Consumer]) {
    eventually("an even assignment", || {
        for consumer in consumers {
            consumer.poll(Duration::ZERO);
        }
        let shares = Vec::from_iter(consumers.iter().map(|consumer| owned(consumer)));
        let even = shares
            .iter()
            .all(|share| share.len() == 4 / consumers.len());
        (even && BTreeSet::from_iter(shares.concat()).len() == 4).then_some(())
    });
}

pub fn produce(broker: &Broker, values: Range<i32>) {
    let producer: BaseProducer = broker.rdkafka(&[]);
    for value in values {
        let payload = value.to_string();
        let record = BaseRecord::<(), _>::to("t").partition(value % 4);
        producer.send(record.payload(&payload)).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}

/// Checks that the next records are these, in any order.
#[track_caller]
pub fn expect(consumer: &Consumer, values: Range<i32>) {
    let mut read = Vec::new();
    eventually("records", || {
        while let Some(Ok(message)) = consumer.poll(Duration::ZERO) {
            read.push(
                message
                    .payload_view::<str>()?
                    .unwrap()
                    .parse::<i32>()
                    .unwrap(),
            );
        }
        (read.len() >= values.len()).then_some(())
    });
    read.sort();
    assert_eq!(read, Vec::from_iter(values));
}

/// How many partitions the first consumer gives up when a second comes.
fn revoked_by_a_newcomer(strategy: &str) -> usize {
    let broker = start();
    let settings = [("partition.assignment.strategy", strategy)];
    let first = consumer(&broker, &settings);
    until_balanced(&[&first]);
    let second = consumer(&broker, &settings);
    until_balanced(&[&first, &second]);
    assert_eq!(*describe(&broker, "g").protocol_data, *strategy);
    let count = revoked(&first);
    drop(second);
    until_balanced(&[&first]);
    produce(&broker, 0..40);
    expect(&first, 0..40);
    count
}

#[test]
fn an_eager_rebalance_takes_every_partition_away() {
    assert_eq!(revoked_by_a_newcomer("range"), 4);
}

#[test]
fn a_cooperative_rebalance_takes_only_those_that_move() {
    assert_eq!(revoked_by_a_newcomer("cooperative-sticky"), 2);
}

#[test]
fn a_static_member_restarts_without_a_rebalance_and_its_double_is_fenced() {
    let broker = start();
    let steady = consumer(&broker, &[("group.instance.id", "steady")]);
    let first = consumer(&broker, &[("group.instance.id", "pod")]);
    until_balanced(&[&steady, &first]);
    let before = (revoked(&steady), owned(&first));
    drop(first);
    let second = consumer(&broker, &[("group.instance.id", "pod")]);
    until_balanced(&[&steady, &second]);
    assert_eq!((revoked(&steady), owned(&second)), before);

    let third = consumer(&broker, &[("group.instance.id", "pod")]);
    until_balanced(&[&steady, &third]);
    let (error, _) = eventually("a fatal error", || second.client().fatal_error());
    assert_eq!(error, RDKafkaErrorCode::FencedInstanceId);
}

#[test]
fn a_group_carries_on_from_its_committed_offsets_after_a_kill() {
    let mut broker = start();
    produce(&broker, 0..40);
    let first = consumer(&broker, &[]);
    expect(&first, 0..40);
    first.commit_consumer_state(CommitMode::Sync).unwrap();
    broker.kill();
    broker.restart();

    produce(&broker, 40..80);
    expect(&first, 40..80);
    eventually("a commit", || {
        first.commit_consumer_state(CommitMode::Sync).ok()
    });
    assert_eq!(revoked(&first), 0, "the restart caused a rebalance");
    drop(first);
    broker.kill();
    broker.restart();

    produce(&broker, 80..120);
    expect(&consumer(&broker, &[]), 80..120);
}

#[test]
fn a_group_reads_a_topic_that_was_made_again_from_its_start() {
    let broker = start();
    produce(&broker, 0..40);
    let first = consumer(&broker, &[]);
    expect(&first, 0..40);
    first.commit_consumer_state(CommitMode::Sync).unwrap();
    drop(first);
    broker.client().delete_topic("t").unwrap();
    broker.create_topic("t", 4, &[]);
    produce(&broker, 100..180);
    expect(&consumer(&broker, &[]), 100..180);
}
