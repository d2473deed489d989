//! Requests, responses and fetch sessions once their memory is spent.

use std::io::Write;
use std::sync::mpsc;
use std::thread;

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use millrace_client::{Connection, encode_request};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::smallest;
use crate::harness::records::*;
use crate::harness::{PATIENCE, eventually, name};

#[test]
fn a_request_may_not_exceed_a_quarter_of_the_shard_whatever_the_setting() {
    let broker = smallest(&[]);
    let mut connection = broker.connect();
    connection
        .write_bytes(&((16u32 << 20) + 1).to_be_bytes())
        .unwrap();
    assert_closed(&mut connection);
    assert!(
        broker
            .process
            .log()
            .contains("a quarter of a shard's --memory is 16777216")
    );
}

#[test]
fn memory_limits_the_connections() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )
    .unwrap();
    let broker = smallest(&[]);
    let connect = |_| {
        Connection::open(&broker.address, PATIENCE)
            .ok()
            .map(Connection::into_stream)
    };
    let open = Vec::from_iter((0..3000).map_while(connect));
    assert_eq!(open.len(), 2048);
    eventually("the reason", || {
        broker
            .process
            .log()
            .contains("raise --memory")
            .then_some(())
    });
}

#[test]
fn a_crowd_that_stops_in_small_requests_is_cut_off_once_others_need_its_memory() {
    let broker = smallest(&[]);
    let topic = broker.topic("a", 1, &[]);
    let (one, mut frame) = (batch(vec![1; 30_000]), Vec::new());
    encode_request(&mut frame, 1, 9, &topic.produce(&[(0, &one)])).unwrap();
    // Twice the budget and its reserve.
    let stall = |_| {
        let mut stream = broker.connect().into_stream();
        stream.write_all(&frame[..29_000]).unwrap();
        stream
    };
    let _stalled = Vec::from_iter((0..560).map(stall));
    assert_eq!(topic.append(&mut broker.connect(), 0, &one), Ok(0));
    eventually("the reason", || {
        broker.process.log().contains("too slow").then_some(())
    });
}

#[test]
fn clients_that_leave_responses_unread_beyond_the_reserve_are_cut_off_at_once() {
    let broker = smallest(&[("auto.create.topics.enable", "false")]);
    // The response repeats the names, so it has 6 MB, which no socket takes.
    let names = (0..200).map(|number| {
        let name = name(&format!("{number:030000}"));
        MetadataRequestTopic::default().with_name(Some(name))
    });
    let request = MetadataRequest::default().with_topics(Some(names.collect()));
    let mut deaf = Vec::new();
    while !broker.process.log().contains("not reading its response") {
        assert!(deaf.len() < 20, "none was cut off");
        deaf.push(broker.connect());
        deaf.last_mut().unwrap().send(9, &request).unwrap();
    }
    broker.topic("a", 1, &[]);
}

#[test]
fn a_session_that_does_not_fit_is_served_and_displaces_no_other() {
    let broker = smallest(&[]);
    let topic = broker.topic("a", 1, &[]);
    topic
        .append(&mut broker.connect(), 0, &batch("one"))
        .unwrap();
    let open = |count: i32| {
        let (mut connection, partitions) = (
            broker.connect(),
            Vec::from_iter((0..count).map(|index| (index, 0))),
        );
        let reply = connection
            .call(&topic.fetch(&partitions).with_session_epoch(0))
            .unwrap();
        assert_eq!(values(&batches(&reply.responses[0].partitions[0])), ["one"]);
        (connection, reply.session_id)
    };
    // Each large one takes 1.6 MB of the 4 MiB.
    let mut sessions = [4000, 4000, 4000, 1].map(open);
    assert_eq!(
        sessions.each_ref().map(|(_, id)| *id != 0),
        [true, true, false, true]
    );
    let (connection, id) = &mut sessions[0];
    let next = topic.fetch(&[]).with_session_id(*id).with_session_epoch(1);
    assert_eq!(connection.call(&next).unwrap().session_id, *id);
}

#[test]
fn a_fetch_does_not_wait_for_more_with_records_that_there_is_no_room_to_hold() {
    let broker = smallest(&[]);
    let topic = broker.topic("a", 1, &[]);
    for _ in 0..2 {
        (topic.append(&mut broker.connect(), 0, &batch(vec![1; 750_000]))).unwrap();
    }
    let request = topic
        .fetch(&[(0, 0)])
        .with_min_bytes(i32::MAX)
        .with_max_wait_ms(300_000);
    // 4 MiB holds the records of two. Those wait until the broker has gone.
    let (answered, answers) = mpsc::channel();
    for _ in 0..3 {
        let (mut connection, request, answered) =
            (broker.connect(), request.clone(), answered.clone());
        thread::spawn(move || {
            connection
                .call(&request)
                .map(|reply| answered.send(reply).is_ok())
                .is_ok()
        });
    }
    let reply = answers.recv_timeout(PATIENCE).unwrap();
    assert_eq!(batches(&reply.responses[0].partitions[0]).len(), 2);
    assert!(answers.try_recv().is_err());
}
