//! Long polls, and what ends them.

use std::io::Read;
use std::net::Shutdown;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::*;
use millrace_client::Connection;

use super::{long_poll, summary};
use crate::harness::Broker;
use crate::harness::records::*;

/// Two journal writes on every shard, by when a fetch that was sent before is waiting.
pub fn let_it_park(other: &Topic, connection: &mut Connection) {
    for index in [0, 1, 0, 1] {
        other.append(connection, index, &batch("")).unwrap();
    }
}

#[test]
fn a_commit_on_any_shard_wakes_every_waiting_fetch() {
    let broker = Broker::start();
    let (topic, other) = (broker.topic("a", 2, &[]), broker.topic("b", 2, &[]));
    let producer = &mut broker.connect();
    let mut consumers: [_; 6] = std::array::from_fn(|_| broker.connect());
    let mut ends = [0, 0];
    for (index, size) in [(0, 1), (1, 1), (1, 200_000), (0, 200_000)] {
        let request = long_poll(topic.fetch(&[(0, ends[0]), (1, ends[1])]));
        let sent = consumers
            .each_mut()
            .map(|one| one.send(12, &request).unwrap());
        let_it_park(&other, producer);
        let offset = topic
            .append(producer, index as i32, &batch(vec![1; size]))
            .unwrap();
        let mut wanted = [(0, Ok(vec![])), (1, Ok(vec![]))];
        wanted[index].1 = Ok(vec![offset]);
        for (consumer, sent) in consumers.iter_mut().zip(sent) {
            assert_eq!(summary(&consumer.receive(sent).unwrap()), wanted);
        }
        ends[index] += 1;
    }
}

#[test]
fn min_bytes_is_summed_over_shards_and_the_deadline_gives_what_there_is() {
    let broker = Broker::start();
    let (topic, other) = (broker.topic("a", 2, &[]), broker.topic("b", 2, &[]));
    let (producer, consumer) = (&mut broker.connect(), &mut broker.connect());
    let one = batch([1; 100]);
    let request = long_poll(topic.fetch(&[(0, 0), (1, 0)])).with_min_bytes(5 * one.size() as i32);
    let sent = consumer.send(12, &request).unwrap();
    for index in [0, 1, 0, 0, 1] {
        let_it_park(&other, producer);
        topic.append(producer, index, &one).unwrap();
    }
    let all = [(0, Ok(vec![0, 1, 2])), (1, Ok(vec![0, 1]))];
    assert_eq!(summary(&consumer.receive(sent).unwrap()), all);

    let nothing = long_poll(topic.fetch(&[(0, 3), (1, 2)]));
    let none = [(0, Ok(vec![])), (1, Ok(vec![]))];
    assert_eq!(
        summary(&consumer.call(&nothing.clone().with_min_bytes(0)).unwrap()),
        none
    );
    for (request, wanted) in [(request.with_min_bytes(10_000), all), (nothing, none)] {
        let start = Instant::now();
        let reply = consumer.call(&request.with_max_wait_ms(100)).unwrap();
        assert!(start.elapsed() >= Duration::from_millis(100));
        assert_eq!(summary(&reply), wanted);
    }
}

#[test]
fn a_request_behind_a_waiting_fetch_waits_too() {
    let broker = Broker::start();
    let (topic, connection) = (broker.topic("a", 1, &[]), &mut broker.connect());
    let request = long_poll(topic.fetch(&[(0, 0)])).with_max_wait_ms(100);
    let fetch = connection.send(12, &request).unwrap();
    let produce = connection
        .send(9, &topic.produce(&[(0, &batch(vec![1; 50_000]))]))
        .unwrap();
    assert_eq!(
        summary(&connection.receive(fetch).unwrap()),
        [(0, Ok(vec![]))]
    );
    assert_eq!(outcomes(&connection.receive(produce).unwrap()), [Ok(0)]);
}

#[test]
fn a_wait_ends_when_its_client_its_topic_or_the_broker_goes() {
    let mut broker = Broker::start();
    let (topic, other) = (broker.topic("a", 1, &[]), broker.topic("b", 2, &[]));
    let park = |broker: &Broker, topic: &Topic| {
        let mut consumer = broker.connect();
        let sent = consumer
            .send(12, &long_poll(topic.fetch(&[(0, 0)])))
            .unwrap();
        let_it_park(&other, &mut broker.connect());
        (consumer, sent)
    };
    let mut stream = park(&broker, &topic).0.into_stream();
    stream.shutdown(Shutdown::Write).unwrap();
    stream.read_to_end(&mut Vec::new()).unwrap();

    let (mut consumer, sent) = park(&broker, &topic);
    broker.client().delete_topic("a").unwrap();
    let error = summary(&consumer.receive(sent).unwrap()).remove(0).1;
    assert!(
        matches!(error, Err(NotLeaderOrFollower | UnknownTopicOrPartition)),
        "{error:?}"
    );

    let _parked = park(&broker, &broker.topic("c", 1, &[]));
    broker.stop();
}
