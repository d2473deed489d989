//! A store that is away, or has lost or changed what it was given.

use kafka_protocol::ResponseError::KafkaStorageError;

use super::*;
use crate::cluster::requests::delete_records;
use crate::harness::records::{batches, checked};
use crate::monitoring::page::Page;

#[test]
fn without_the_store_the_live_path_goes_on_and_the_disk_keeps_everything() {
    let (store, values) = (Store::new(), large(22));
    let mut broker = store.broker();
    let topic = broker.topic("t", 1, &BY_SIZE);
    let live = broker.topic("live", 1, &[("retention.ms", "-1")]);
    topic.put(&broker, &values[..10]);
    topic.until_mark(&broker, LAST_TIERED, 7);
    topic.until_mark(&broker, LOCAL_START, 4);
    broker.stop();
    broker.restart();

    store.go_or_return();
    topic.put(&broker, &values[10..]);
    live.put(&broker, &values[..1]);
    until_problem(&broker, "remote_store", "Not a directory");
    until_problem(&broker, "remote_stalled", "t-0");
    Page::until(&broker, "the backlog", |page| {
        page.get("millrace_remote_backlog_bytes") > 3e6
            && page.get("millrace_remote_store_failing") == 1.0
            && page.get("millrace_remote_stalled_partitions") == 1.0
    });
    topic.until_values(&broker, 4, &values[4..]);
    // One fetch has an error for the one, and records for the other.
    let mut both = topic.fetch(&[(0, 0)]);
    both.topics.extend(live.fetch(&[(0, 0)]).topics);
    eventually("the error", || {
        let reply = broker.call(13, &both);
        assert_eq!(batches(&reply.responses[1].partitions[0]).len(), 1);
        (checked(reply.responses[0].partitions[0].error_code, ()) == Err(KafkaStorageError))
            .then_some(())
    });
    let by_time = broker.call(9, &topic.list_offsets(&[(0, 0)]));
    assert_eq!(
        by_time.topics[0].partitions[0].error_code,
        KafkaStorageError.code()
    );

    store.go_or_return();
    topic.until_mark(&broker, LOCAL_START, 16);
    topic.until_values(&broker, 0, &values);
    until_healthy(&broker);
}

#[test]
fn a_missing_or_damaged_object_is_an_error_for_its_range_alone() {
    let (store, values) = (Store::new(), large(34));
    let broker = store.broker();
    let topic = broker.topic("t", 1, &BY_SIZE);
    topic.put(&broker, &values);
    topic.until_mark(&broker, LOCAL_START, 28);
    let segments = store.segments(&topic);
    let [part, index] = ["000000.log", "index"].map(|name| {
        let segments = segments.clone();
        move |at: usize| segments[at].join(name)
    });
    let mut originals = Vec::new();
    let mut harm = |path: PathBuf, change: &dyn Fn(Vec<u8>) -> Option<Vec<u8>>| {
        let original = fs::read(&path).unwrap();
        match change(original.clone()) {
            Some(bytes) => fs::write(&path, bytes).unwrap(),
            None => fs::remove_file(&path).unwrap(),
        }
        originals.push((path, original));
    };
    harm(part(1), &|_| None);
    harm(part(2), &|mut bytes| {
        // No batch's own checksum covers its offset.
        bytes[7] ^= 1;
        Some(bytes)
    });
    harm(part(3), &|_| Some(Vec::new()));
    harm(index(4), &|_| None);
    harm(index(5), &|_| fs::read(index(6)).ok());

    for offset in [0, 4, 8, 12, 16, 20] {
        assert_eq!(
            topic.values_from(&broker, offset),
            Err(KafkaStorageError),
            "{offset}"
        );
    }
    let first = eventually("the first segment", || {
        let reply = broker.call(13, &topic.fetch(&[(0, 0)]));
        Some(batches(&reply.responses[0].partitions[0]).len()).filter(|&count| count > 0)
    });
    assert_eq!(first, 4);
    topic.until_values(&broker, 24, &values[24..]);
    until_problem(
        &broker,
        "remote_damaged",
        "t-0 (and 4 more): offsets 4 to 7 cannot be read",
    );
    for words in [
        "is missing",
        "fails its checksum",
        "is cut short",
        "is another segment's",
    ] {
        eventually(words, || broker.process.log().contains(words).then_some(()));
    }

    for (path, original) in originals {
        fs::write(path, original).unwrap();
    }
    topic.until_values(&broker, 0, &values);
    until_healthy(&broker);
}

#[test]
fn a_node_with_another_store_uploads_nothing_there() {
    let (store, other, values) = (Store::new(), Store::new(), large(2));
    let mut broker = store.broker();
    let topic = broker.topic("t", 1, &EAGER);
    topic.put(&broker, &values[..1]);
    topic.until_mark(&broker, LOCAL_START, 1);
    broker.stop();
    broker.restart_with(&["--remote-store", &other.url()]);
    topic.put(&broker, &values[1..]);
    until_problem(
        &broker,
        "remote_store",
        "is not the store that this cluster uses",
    );
    until_problem(&broker, "remote_stalled", "the same --remote-store");
    assert_eq!(topic.mark(&broker, LOCAL_START).0, 1);
    assert!(children(&other.path()).is_empty());

    // The first is given up, and what only it had.
    let mark = children(&store.path().join("=clusters")).remove(0);
    fs::create_dir(other.path().join("=clusters")).unwrap();
    let name = mark.strip_prefix(store.path()).unwrap();
    fs::write(other.path().join(name), "").unwrap();
    assert_eq!(delete_records(&broker, 2, ("t", 0), 1), Ok(1));
    topic.until_mark(&broker, LOCAL_START, 2);
    topic.until_values(&broker, 1, &values[1..]);
    until_healthy(&broker);
}

#[test]
fn a_segment_that_has_gone_from_the_store_is_uploaded_again_before_it_leaves_the_disk() {
    let (store, values) = (Store::new(), large(14));
    let broker = store.broker();
    let topic = broker.topic("t", 1, &BY_SIZE[..3]);
    topic.put(&broker, &values);
    topic.until_mark(&broker, LAST_TIERED, 11);
    let lost = store.segments(&topic).remove(1);
    fs::rename(lost, store.0.path().join("lost")).unwrap();
    set(&broker, &BY_SIZE[3..]).unwrap();
    topic.until_mark(&broker, LOCAL_START, 8);
    topic.until_values(&broker, 0, &values);
}

#[test]
fn a_node_that_starts_from_a_backup_deletes_nothing_that_was_uploaded_since() {
    let (store, values) = (Store::new(), large(3));
    let mut broker = store.broker();
    let topic = broker.topic("t", 1, &EAGER);
    topic.put(&broker, &values[..1]);
    topic.until_mark(&broker, LOCAL_START, 1);
    broker.stop();
    let backup = store.back_up(&broker);
    broker.restart();
    topic.put(&broker, &values[1..2]);
    topic.until_mark(&broker, LOCAL_START, 2);
    broker.stop();
    let segments = store.segments(&topic);

    start_from(&mut broker, &backup);
    // First in the term that the other had, and then in a later one.
    for _ in 0..2 {
        until_problem(&broker, "remote_stalled", "is newer than this log");
        assert_eq!(store.segments(&topic), segments);
        topic.until_values(&broker, 0, &values[..1]);
        broker.stop();
        broker.restart();
    }
}
