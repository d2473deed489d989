//! How many connections there may be, and how long they last.

use std::time::{Duration, Instant};

use kafka_protocol::messages::ApiVersionsRequest;
use millrace_client::{Connection, Error};

use crate::harness::records::*;
use crate::harness::{Broker, PATIENCE, eventually};

#[test]
fn max_connections_counts_those_of_all_shards() {
    let broker = Broker::with(&[("max.connections", "8")]);
    let mut open: Vec<_> = (0..8).map(|_| broker.connect()).collect();
    let another = || Connection::open(&broker.address, PATIENCE);
    assert!(matches!(another(), Err(Error::Disconnected { .. })));
    open.pop();
    open.push(eventually("the free place", || another().ok()));
    for connection in &mut open {
        let reply = connection.call_at(0, &ApiVersionsRequest::default());
        assert_eq!(reply.unwrap().error_code, 0);
    }
    assert!(broker.process.log().contains("raise max.connections"));
}

#[test]
fn an_idle_or_stalled_connection_is_closed_and_one_that_waits_for_records_is_not() {
    let broker = Broker::with(&[("connections.max.idle.ms", "1500")]);
    let topic = broker.topic("a", 1, &[]);
    let mut waiting = broker.connect();
    let request = topic.fetch(&[(0, 0)]).with_min_bytes(1);
    let sent = waiting
        .send(12, &request.with_max_wait_ms(200_000))
        .unwrap();

    let start = Instant::now();
    let mut stalled = broker.connect();
    stalled.write_bytes(b"\0\0\0\x20half").unwrap();
    assert_closed(&mut broker.connect());
    assert!(start.elapsed() >= Duration::from_millis(1500));
    assert_closed(&mut stalled);

    topic
        .append(&mut broker.connect(), 0, &batch("late"))
        .unwrap();
    let reply = waiting.receive(sent).unwrap();
    assert_eq!(
        values(&batches(&reply.responses[0].partitions[0])),
        ["late"]
    );
}
