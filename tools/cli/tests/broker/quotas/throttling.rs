//! A client over its quota. At one byte a second its debt outlasts any test.

use std::time::{Duration, Instant};

use bytes::BufMut;
use kafka_protocol::messages::{FetchResponse, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use millrace_client::Connection;

use super::*;
use crate::harness::records::{Topic, batch, batches, outcomes, values};
use crate::harness::{Launch, eventually};

const VERSION: i16 = 12;

fn send<R: Request>(connection: &mut Connection, client_id: &str, request: &R) {
    let header = (RequestHeader::default().with_client_id(Some(text(client_id))))
        .with_request_api_key(R::KEY)
        .with_request_api_version(VERSION);
    let (mut body, mut frame) = (Vec::new(), Vec::new());
    (header.encode(&mut body, R::header_version(VERSION))).unwrap();
    request.encode(&mut body, VERSION).unwrap();
    frame.put_u32(body.len() as u32);
    connection.write_bytes(&[frame, body].concat()).unwrap();
}

fn call<R: Request>(connection: &mut Connection, client_id: &str, request: &R) -> R::Response {
    send(connection, client_id, request);
    let mut frame = connection.read_frame().unwrap();
    ResponseHeader::decode(&mut frame, R::Response::header_version(VERSION)).unwrap();
    R::Response::decode(&mut frame, VERSION).unwrap()
}

/// The throttle time in seconds, for 10,000 bytes on a new connection.
fn produce(broker: &Broker, topic: &Topic, client_id: &str) -> i32 {
    let request = topic.produce(&[(0, &batch([0; 10_000]))]);
    let reply = call(&mut broker.connect(), client_id, &request);
    assert!(outcomes(&reply)[0].is_ok());
    reply.throttle_time_ms / 1000
}

#[test]
fn connections_share_a_quota_whatever_their_shards() {
    let broker = Launch::new().flag("shards", "2").start();
    let topic = broker.topic("t", 1, &[]);
    assert_eq!(produce(&broker, &topic, "a"), 0);
    set(&broker, "client-id", PRODUCE, Some(1.0));
    set(&broker, "client-id=free", PRODUCE, Some(1e9));
    for count in 1..=10 {
        assert_eq!(produce(&broker, &topic, "a") / 10_000, count);
    }
    // A default gives each its own.
    assert_eq!(produce(&broker, &topic, "b") / 10_000, 1);
    assert_eq!(produce(&broker, &topic, "free"), 0);

    set(&broker, "user=ANONYMOUS", PRODUCE, Some(1.0));
    assert_eq!(produce(&broker, &topic, "free") / 10_000, 1);
    assert_eq!(produce(&broker, &topic, "a") / 10_000, 2);
    set(&broker, "user=ANONYMOUS", PRODUCE, None);
    assert_eq!(produce(&broker, &topic, "free"), 0);
}

#[test]
fn a_client_that_ignores_its_throttle_time_is_held_to_it() {
    let broker = Broker::with(&[("quota.window.num", "2")]);
    let (topic, connection) = (broker.topic("t", 1, &[]), &mut broker.connect());
    set(&broker, "client-id=a", PRODUCE, Some(100_000.0));
    let (request, start) = (topic.produce(&[(0, &batch([0; 10_000]))]), Instant::now());
    for offset in 0..16 {
        assert_eq!(outcomes(&call(connection, "a", &request)), [Ok(offset)]);
    }
    // A second's worth is free, and the last is not waited for.
    assert!(start.elapsed() >= Duration::from_millis(500));
}

#[test]
fn what_a_muted_client_sent_before_it_left_is_stored() {
    let broker = Broker::start();
    let (topic, mut connection) = (broker.topic("t", 1, &[]), broker.connect());
    set(&broker, "client-id=a", PRODUCE, Some(1.0));
    let request = |value| topic.produce(&[(0, &batch(value))]);
    assert!(call(&mut connection, "a", &request("first")).throttle_time_ms > 60_000);
    send(&mut connection, "a", &request("second").with_acks(0));
    let stored = || values(&topic.read(&mut broker.connect(), 0));
    assert_eq!(stored(), ["first"]);
    drop(connection);
    eventually("the second", || {
        (stored() == ["first", "second"]).then_some(())
    });
}

fn count(reply: &FetchResponse) -> usize {
    let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
    partitions.flat_map(batches).count()
}

#[test]
fn a_consumer_over_its_quota_gets_no_records_and_keeps_its_session() {
    let broker = Broker::start();
    let topic = broker.topic("t", 1, &[]);
    let session = &mut broker.connect();
    let opened = call(session, "a", &topic.fetch(&[(0, 0)]).with_session_epoch(0));
    for _ in 0..3 {
        produce(&broker, &topic, "a");
    }
    set(&broker, "client-id=a", FETCH, Some(1.0));
    let fetch = || call(&mut broker.connect(), "a", &topic.fetch(&[(0, 0)]));
    let (first, second) = (fetch(), fetch());
    assert_eq!((count(&first), first.throttle_time_ms / 10_000_000), (1, 1));
    assert!(second.responses.is_empty() && second.throttle_time_ms > 9_000_000);
    assert_eq!(produce(&broker, &topic, "a"), 0);

    // At this rate, a second or two of the debt are left.
    set(&broker, "client-id=a", FETCH, Some(900.0));
    let mut incremental = |epoch, positions| {
        let request = topic.fetch(positions).with_session_id(opened.session_id);
        let reply = call(session, "a", &request.with_session_epoch(epoch));
        assert_eq!((reply.error_code, reply.session_id), (0, opened.session_id));
        reply
    };
    let mut reply = incremental(1, &[(0, 2)]);
    if reply.responses.is_empty() {
        reply = incremental(2, &[]);
    }
    assert_eq!(
        batches(&reply.responses[0].partitions[0])[0]
            .base_offset()
            .0,
        2
    );
}

#[test]
fn muted_producers_keep_no_memory_from_others() {
    let launch = Launch::new().flag("shards", "1").flag("memory", "64MiB");
    let broker = launch.start();
    let topic = broker.topic("t", 1, &[]);
    set(&broker, "client-id=a", PRODUCE, Some(1.0));
    let large = topic.produce(&[(0, &batch(vec![0; 900_000]))]);
    // Each is muted with most of its second request read, and together those pass the budget.
    let muted = [(); 24].map(|()| {
        let mut connection = broker.connect();
        send(&mut connection, "a", &large);
        send(&mut connection, "a", &large);
        connection.read_frame().unwrap();
        connection
    });
    let reply = call(&mut broker.connect(), "b", &large);
    assert!(outcomes(&reply)[0].is_ok());
    drop(muted);
}
