//! Back-pressure: clients that ask for far more than `--memory`, beside one that behaves.

use std::io::Write;
use std::thread;

use millrace_client::{Connection, encode_request};

use crate::harness::records::*;
use crate::harness::{Broker, Launch, eventually};

const MIB: u64 = 1 << 20;
const MEMORY_BYTES: u64 = 128 * MIB;

fn small_broker() -> Broker {
    let launch = Launch::new().flag("memory", &MEMORY_BYTES.to_string());
    launch.start()
}

/// Writes a small and a large batch, and reads them back.
fn make_progress(topic: &Topic, connection: &mut Connection) {
    for (index, size) in [(0, 10), (1, 900_000)] {
        let written = batch(vec![3; size]);
        let offset = topic.append(connection, index, &written).unwrap();
        let request = topic.fetch(&[(index, offset)]).with_max_wait_ms(500);
        let read = eventually("the batch", || {
            batches(&connection.call(&request).unwrap().responses[0].partitions[0]).pop()
        });
        assert!(values(&[read]) == values(&[written]));
    }
}

#[track_caller]
fn assert_within_memory(broker: &Broker) {
    // The program's own pages are not part of `--memory`.
    let process = &broker.process;
    let peak_bytes = process.memory_bytes("VmHWM") - process.memory_bytes("RssFile");
    assert!(
        peak_bytes < MEMORY_BYTES * 3 / 2,
        "{} MiB",
        peak_bytes / MIB
    );
}

#[test]
fn producers_that_outrun_the_disk_are_slowed_and_lose_nothing() {
    const PRODUCERS: i32 = 24;
    const BYTES_EACH: usize = 16 << 20;
    let broker = small_broker();
    let (flooded, topic) = (
        broker.topic("flooded", PRODUCERS, &[]),
        broker.topic("a", 2, &[]),
    );
    thread::scope(|scope| {
        let flood = |index: i32| {
            // Small frames, large frames for the journal, and batches that skip it.
            let size = [30_000, 100_000, 1_000_000][index as usize % 3];
            let request = flooded.produce(&[(index, &batch(vec![1; size]))]);
            let mut connection = broker.connect();
            scope.spawn(move || {
                let send = |_| connection.send(9, &request).unwrap();
                let sent: Vec<_> = (0..BYTES_EACH / size).map(send).collect();
                for (offset, sent) in (0..).zip(sent) {
                    assert_eq!(outcomes(&connection.receive(sent).unwrap()), [Ok(offset)]);
                }
            })
        };
        let floods: Vec<_> = (0..PRODUCERS).map(flood).collect();
        let connection = &mut broker.connect();
        while !floods.iter().all(|flood| flood.is_finished()) {
            make_progress(&topic, connection);
        }
    });
    assert_within_memory(&broker);
}

#[test]
fn consumers_that_never_read_hold_up_nobody() {
    let broker = small_broker();
    let (large, topic) = (broker.topic("large", 4, &[]), broker.topic("a", 2, &[]));
    let connection = &mut broker.connect();
    // It is more than the caches hold, so each fetch reads its own copy from the disk.
    let one = batch(vec![1; 1_000_000]);
    for index in [0, 1, 2, 3].repeat(16) {
        large.append(connection, index, &one).unwrap();
    }
    let never_read = |number: i64| {
        let mut deaf = broker.connect();
        for round in 0..20 {
            let request = large.fetch(&[0, 1, 2, 3].map(|index| (index, (number + round) % 16)));
            deaf.send(12, &request.with_max_wait_ms(500)).unwrap();
        }
        deaf
    };
    let _deaf: Vec<_> = (0..48).map(never_read).collect();
    eventually("a consumer to be cut off", || {
        make_progress(&topic, connection);
        broker.process.log().contains("too slow").then_some(())
    });
    make_progress(&topic, connection);
    assert_within_memory(&broker);
}

#[test]
fn producers_that_stop_in_the_middle_of_a_request_do_not_hold_up_the_next() {
    let launch = Launch::new().flag("shards", "1").flag("memory", "64MiB");
    let broker = launch.start();
    let topic = broker.topic("a", 2, &[]);
    let mut frame = Vec::new();
    encode_request(
        &mut frame,
        1,
        9,
        &topic.produce(&[(0, &batch(vec![1; 100_000]))]),
    )
    .unwrap();
    // Together they hold more than the 6 MiB that the shard has for requests.
    let stall = |_| {
        let mut stream = broker.connect().into_stream();
        stream.write_all(&frame[..40_000]).unwrap();
        stream
    };
    let _stalled: Vec<_> = (0..220).map(stall).collect();
    make_progress(&topic, &mut broker.connect());
    assert_eq!(topic.read(&mut broker.connect(), 0).len(), 1);
}

#[test]
fn a_request_that_is_larger_than_the_budget_is_served() {
    let broker = small_broker();
    let topic = broker.topic("a", 2, &[("max.message.bytes", "30000000")]);
    let huge = batch(vec![1; 16_000_000]);
    thread::scope(|scope| {
        for index in [0, 1, 0] {
            let (topic, huge, mut connection) = (&topic, &huge, broker.connect());
            scope.spawn(move || topic.append(&mut connection, index, huge).unwrap());
        }
    });
    let (read, wanted) = (topic.read(&mut broker.connect(), 0), [huge.clone(), huge]);
    assert!(values(&read) == values(&wanted));
}
