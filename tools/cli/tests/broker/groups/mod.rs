//! Consumer groups and committed offsets: raw requests at every version, and librdkafka.

mod command;
mod consumer_protocol;
mod consumers;
mod deletion;
mod inspection;
mod membership;
mod migration;
mod offsets;
pub mod requests;

use crate::harness::Broker;

/// A broker whose groups start at once and may have short sessions, with a topic `t` of four
/// partitions.
fn start() -> Broker {
    let broker = Broker::with(&[
        ("group.initial.rebalance.delay.ms", "0"),
        ("group.min.session.timeout.ms", "100"),
        ("group.consumer.heartbeat.interval.ms", "100"),
        ("group.consumer.assignment.interval.ms", "0"),
        ("offsets.topic.num.partitions", "5"),
    ]);
    broker.create_topic("t", 4, &[]);
    broker
}
