//! Readers see one log, wherever its records are.

use millrace_proto::batch::Codec;
use serde_json::Value;

use super::*;
use crate::cleanup;
use crate::cluster::requests::delete_records;
use crate::harness::records::{CODECS, batches, timed};
use crate::monitoring::page::Page;
use crate::offsets::epoch_end;
use crate::transactions::producer::{Producer, Protocol::Bumping};

#[test]
fn closed_segments_leave_the_disk_and_are_read_as_before_also_after_a_crash() {
    let (store, values) = (Store::new(), large(42));
    let mut broker = store.broker();
    let topic = broker.topic("t", 1, &BY_SIZE);
    assert_eq!(topic.mark(&broker, LAST_TIERED).0, -1);
    topic.put(&broker, &values);
    topic.until_mark(&broker, LAST_TIERED, 39);
    topic.until_mark(&broker, LOCAL_START, 36);
    eventually("the files to go", || {
        (broker.stored_bytes("partitions") < 2 << 20).then_some(())
    });
    assert_eq!(store.segments(&topic).len(), 10);
    let remote_bytes = Page::of(&broker).sum("millrace_topic_remote_bytes", &[("topic", "t")]);
    assert_eq!(remote_bytes as usize, 40 * batch(&values[0]).size());
    for _ in 0..2 {
        assert_eq!(topic.mark(&broker, START).0, 0);
        for offset in [0, 17, 35, 36] {
            topic.until_values(&broker, offset, &values[offset as usize..]);
        }
        broker.kill();
        broker.restart();
    }
    // The admin API's fetches have no wait of their own.
    let (_, page) = broker.http_call(
        "GET /v1/topics/t/records?offset=5&partition=0&limit=1&wait_ms=10000",
        "",
    );
    assert_eq!(
        serde_json::from_str::<Value>(&page).unwrap()["records"][0]["offset"],
        5
    );
}

#[test]
fn times_and_leader_epochs_are_found_across_the_boundary() {
    let store = Store::new();
    let mut broker = store.broker();
    let topic = broker.topic("t", 1, &EAGER);
    let write = |broker: &Broker, codec, times: &[i64]| {
        (topic.append(&mut broker.connect(), 0, &timed(codec, times))).unwrap()
    };
    // Epoch 1 has offsets 0 to 4, and epoch 2 has 5 and 6.
    write(&broker, CODECS[4], &[10, 90, 20]);
    write(&broker, Codec::None, &[30, 40]);
    topic.until_mark(&broker, LOCAL_START, 5);
    broker.stop();
    broker.restart();
    write(&broker, CODECS[1], &[70, 50]);
    topic.until_mark(&broker, LOCAL_START, 7);
    broker.stop();
    broker.restart();
    set(&broker, &[("local.retention.bytes", "-2")]).unwrap();
    write(&broker, Codec::None, &[60, 80]);

    let mark = |time| topic.mark(&broker, time);
    assert_eq!(
        [mark(0), mark(11), mark(91)],
        [(0, 10, 1), (1, 90, 1), (-1, -1, -1)]
    );
    assert_eq!(mark(LATEST_TIME), (1, 90, 1));
    assert_eq!([START, LOCAL_START].map(mark), [(0, -1, 1), (7, -1, 3)]);
    let ends = [1, 2].map(|epoch| epoch_end(&broker, 4, &topic, [-1, epoch]));
    assert_eq!(ends, [Ok((1, 5)), Ok((2, 7))]);

    // The start is now in the middle of a remote batch.
    assert_eq!(delete_records(&broker, 2, ("t", 0), 2), Ok(2));
    assert_eq!(
        [mark(11), mark(41), mark(71)],
        [(2, 20, 1), (5, 70, 2), (8, 80, 3)]
    );
    assert_eq!(mark(LATEST_TIME), (8, 80, 3));
}

#[test]
fn aborted_records_stay_hidden_and_an_open_transaction_stays_on_the_disk() {
    let store = Store::new();
    let mut broker = store.broker_with_one_shard();
    let topic = broker.topic("t", 1, &EAGER);
    let [mut a, mut b] = ["a", "b"].map(|id| Producer::start(&broker, id, Bumping));
    a.write(&broker, &topic, "aborted").unwrap();
    b.write(&broker, &topic, "first").unwrap();
    a.write(&broker, &topic, "aborted").unwrap();
    a.end(&broker, false).unwrap();
    b.end(&broker, true).unwrap();
    topic.until_mark(&broker, LOCAL_START, 5);
    assert_eq!(a.write(&broker, &topic, "second"), Ok(5));
    assert_eq!(b.write(&broker, &topic, "aborted"), Ok(6));
    b.end(&broker, false).unwrap();

    let other = broker.topic("other", 2, &EAGER);
    other.put(&broker, &large(1));
    other.until_mark(&broker, LOCAL_START, 1);
    assert_eq!(topic.mark(&broker, LAST_TIERED).0, 4);
    a.end(&broker, true).unwrap();
    topic.until_mark(&broker, LOCAL_START, 9);
    for _ in 0..2 {
        topic.assert_committed(&broker, 0, &["first", "second"]);
        topic.assert_committed(&broker, 2, &["second"]);
        broker.kill();
        broker.restart();
    }
}

#[test]
fn a_reader_of_more_partitions_than_the_cache_holds_gets_them_all() {
    const PARTITIONS: i32 = 24;
    let (store, value) = (Store::new(), &numbered(1, 900_000)[0]);
    let small = Launch::new().flag("shards", "1").flag("memory", "64MiB");
    let broker = store.for_node(small).start();
    let topic = broker.topic("t", PARTITIONS, &EAGER);
    let connection = &mut broker.connect();
    for index in 0..PARTITIONS {
        topic.append(connection, index, &batch(value)).unwrap();
    }
    let marks = Vec::from_iter((0..PARTITIONS).map(|index| (index, LOCAL_START)));
    eventually("the uploads", || {
        let reply = broker.call(9, &topic.list_offsets(&marks));
        (reply.topics[0].partitions.iter().all(|one| one.offset == 1)).then_some(())
    });
    let mut unread = Vec::from_iter((0..PARTITIONS).map(|index| (index, 0)));
    eventually("every partition", || {
        let request = topic
            .fetch(&unread)
            .with_max_wait_ms(5000)
            .with_min_bytes(1);
        for partition in &connection.call(&request).unwrap().responses[0].partitions {
            assert_eq!(partition.error_code, 0);
            if !batches(partition).is_empty() {
                unread.retain(|(index, _)| *index != partition.partition_index);
            }
        }
        let used = Page::of(&broker).sum("millrace_shard_memory_bytes", &[("use", "remote")]);
        assert!(used < f64::from(9 << 20), "{used}");
        unread.is_empty().then_some(())
    });
}

#[test]
fn a_topic_that_was_compacted_is_tiered_with_its_gaps() {
    let store = Store::new();
    let launch = Launch::new().set_all(&cleanup::OFTEN);
    let broker = store.for_node(launch).start();
    let topic = broker.topic("t", 1, &cleanup::EAGER);
    for key in ["a", "b", "a", "a", "c", "a"] {
        let batch = cleanup::keyed(Codec::None, cleanup::now_ms(), &[(key, Some("v"))]).finish();
        topic.append(&mut broker.connect(), 0, &batch).unwrap();
    }
    let rows = [(1, "b"), (4, "c"), (5, "a")].map(|(at, key)| cleanup::row(at, key, Some("v")));
    topic.until_rows(&broker, &rows);
    set(
        &broker,
        &[&[("cleanup.policy", "delete")], &EAGER[..]].concat(),
    )
    .unwrap();
    topic.until_mark(&broker, LOCAL_START, 6);
    topic.until_rows(&broker, &rows);
}
