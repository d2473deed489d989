//! What was acknowledged is there after `kill -9`, and is read back from segments.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::{fs, thread};

use millrace_client::Connection;
use millrace_proto::batch::{Batch, BatchBuilder, Codec, STAMP_BYTES};
use millrace_proto::{ProducerId, Timestamp};

use crate::harness::records::*;
use crate::harness::{Broker, Launch, eventually};

/// A producer's batch, whose time is its number. Some are large enough to skip the journal.
fn numbered(producer: i32, number: i32) -> Batch {
    let size = [10, 900, 10, 40_000, 10, 5_000, 200_000][number as usize % 7];
    BatchBuilder::new(Codec::None)
        .producer(ProducerId(producer.into()), 0, number)
        .push(
            Timestamp(number.into()),
            None,
            Some(&vec![number as u8; size]),
            &[],
        )
        .finish()
}

/// Keeps five batches in flight, from the first that was not acknowledged, until the broker goes.
fn write_on(topic: &Topic, index: i32, mut connection: Connection, acknowledged: &AtomicI32) {
    let mut in_flight = std::collections::VecDeque::new();
    for number in (acknowledged.load(Relaxed)..).take(2_000) {
        let request = topic.produce(&[(index, &numbered(index, number))]);
        let Ok(sent) = connection.send(9, &request) else {
            return;
        };
        in_flight.push_back(sent);
        if in_flight.len() == 5 {
            let Ok(reply) = connection.receive(in_flight.pop_front().unwrap()) else {
                return;
            };
            assert_eq!(
                outcomes(&reply),
                [Ok(acknowledged.fetch_add(1, Relaxed).into())]
            );
        }
    }
}

#[test]
fn producers_that_resend_after_kills_under_load_lose_and_repeat_nothing() {
    let mut broker = Launch::new().flag("memory", "192MiB").start();
    let topic = broker.topic("a", 4, &[("segment.bytes", "1048576")]);
    let counts: [AtomicI32; 4] = Default::default();
    for shards in ["2", "3", "1", "2"] {
        let targets = counts.each_ref().map(|count| count.load(Relaxed) + 80);
        thread::scope(|scope| {
            for (index, count) in (0..).zip(&counts) {
                let (topic, connection) = (&topic, broker.connect());
                scope.spawn(move || write_on(topic, index, connection, count));
            }
            eventually("acknowledgements", || {
                let mut pairs = counts.iter().zip(targets);
                pairs
                    .all(|(count, target)| count.load(Relaxed) >= target)
                    .then_some(())
            });
            broker.kill();
        });
        broker.restart_with(&["--shards", shards]);
    }
    for (index, count) in (0..).zip(&counts) {
        let stored = topic.read(&mut broker.connect(), index);
        assert!(stored.len() as i32 >= count.load(Relaxed));
        for (number, batch) in (0..).zip(stored) {
            assert!(batch.bytes()[STAMP_BYTES..] == numbered(index, number).bytes()[STAMP_BYTES..]);
        }
    }
}

#[test]
fn segments_roll_and_serve_every_offset_and_time_after_a_restart() {
    const COUNT: i32 = 140;
    let mut broker = Broker::start();
    let topic = broker.topic("a", 1, &[("segment.bytes", "1048576")]);
    let connection = &mut broker.connect();
    for number in 0..COUNT {
        topic.append(connection, 0, &numbered(0, number)).unwrap();
    }
    broker.stop();
    let directory = format!("partitions/{}-0", topic.id.0.simple());
    let files = fs::read_dir(broker.data_dir().join(directory))
        .unwrap()
        .flatten();
    let segments = files.filter(|file| file.path().extension().unwrap() == "segment");
    let sizes: Vec<_> = segments
        .map(|file| file.metadata().unwrap().len())
        .collect();
    assert!(
        sizes.len() >= 4 && sizes.iter().all(|&size| size < 3 << 19),
        "{sizes:?}"
    );

    broker.restart();
    let connection = &mut broker.connect();
    for number in (0..COUNT).rev() {
        let offset = i64::from(number);
        let reply = connection
            .call(&topic.list_offsets(&[(0, offset)]))
            .unwrap();
        assert_eq!(reply.topics[0].partitions[0].offset, offset);
        let request = topic.fetch(&[(0, offset)]).with_max_bytes(1);
        let read = eventually("a batch", || {
            batches(&connection.call(&request).unwrap().responses[0].partitions[0]).pop()
        });
        assert_eq!(read.base_offset().0, offset);
        assert!(values(&[read]) == values(&[numbered(0, number)]));
    }
}
