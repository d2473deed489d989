//! What is deleted leaves the store too.

use super::*;
use crate::cluster::requests::delete_records;

fn until_segments(store: &Store, topic: &Topic, count: usize) {
    eventually(&format!("{count} segments"), || {
        (store.segments(topic).len() == count).then_some(())
    });
}

#[test]
fn retention_and_delete_records_cover_the_whole_log() {
    let (store, values) = (Store::new(), large(26));
    let broker = store.broker();
    let topic = broker.topic("t", 1, &BY_SIZE);
    topic.put(&broker, &values);
    topic.until_mark(&broker, LOCAL_START, 20);
    until_segments(&store, &topic, 6);

    assert_eq!(delete_records(&broker, 2, ("t", 0), 5), Ok(5));
    until_segments(&store, &topic, 5);
    assert_eq!(
        topic.values_from(&broker, 4),
        Err(ResponseError::OffsetOutOfRange)
    );
    topic.until_values(&broker, 5, &values[5..]);

    // The segment that is in both places counts once: 14 records are the least with 3 MB.
    set(&broker, &[("retention.bytes", "3000000")]).unwrap();
    topic.until_mark(&broker, START, 12);
    until_segments(&store, &topic, 3);
    topic.until_values(&broker, 12, &values[12..]);

    set(&broker, &[("retention.ms", "1")]).unwrap();
    topic.until_mark(&broker, START, 26);
    until_segments(&store, &topic, 0);
    assert_eq!(topic.mark(&broker, LAST_TIERED).0, -1);
    until_healthy(&broker);
}

#[test]
fn a_deleted_topic_leaves_nothing_even_if_the_store_was_away_and_the_node_crashed() {
    let store = Store::new();
    let mut broker = store.broker();
    let [topic, kept] = ["t", "kept"].map(|name| broker.topic(name, 2, &EAGER));
    for topic in [&topic, &kept] {
        topic.put(&broker, &large(2));
        topic.until_mark(&broker, LOCAL_START, 2);
    }
    broker.stop();
    broker.restart();
    store.go_or_return();
    broker.run("topic delete t --yes", b"").text();
    until_problem(&broker, "remote_store", "cannot use");
    broker.kill();
    store.go_or_return();
    broker.restart();
    eventually("the objects to go", || {
        (store.topics() == ["kept"]).then_some(())
    });
    kept.until_values(&broker, 0, &large(2));
}

#[test]
fn what_an_upload_has_left_is_collected_and_nothing_else() {
    let store = Store::new();
    let mut broker = store.broker();
    let topic = broker.topic("t", 1, &EAGER);
    topic.put(&broker, &large(1));
    topic.until_mark(&broker, LOCAL_START, 1);
    broker.kill();
    let mut wanted = store.segments(&topic);
    for (name, stays) in [
        ("00000000000000000001-1-00000000000000aa", false),
        ("00000000000000000001-99-00000000000000aa", true),
        ("notes", true),
    ] {
        let folder = store.partition(&topic).join(name);
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("000000.log#1"), "half").unwrap();
        wanted.extend(stays.then_some(folder));
    }
    broker.restart();
    eventually("the litter to go", || {
        (store.segments(&topic) == wanted).then_some(())
    });
    topic.until_values(&broker, 0, &large(1));
}

#[test]
fn turning_it_off_deletes_the_remote_records_but_only_when_that_is_asked_for() {
    let (store, values) = (Store::new(), large(14));
    let broker = store.broker();
    let topic = broker.topic("t", 1, &BY_SIZE);
    topic.put(&broker, &values[..10]);
    topic.until_mark(&broker, LOCAL_START, 4);
    topic.until_mark(&broker, LAST_TIERED, 7);
    let off = ("remote.storage.enable", "false");
    assert!(
        set(&broker, &[off])
            .unwrap_err()
            .contains("without deleting")
    );

    set(&broker, &[off, ("remote.log.delete.on.disable", "true")]).unwrap();
    topic.until_mark(&broker, START, 4);
    eventually("the objects to go", || {
        children(&store.partition(&topic)).is_empty().then_some(())
    });
    topic.until_values(&broker, 4, &values[4..10]);

    set(&broker, &[BY_SIZE[0]]).unwrap();
    topic.put(&broker, &values[10..]);
    topic.until_mark(&broker, LOCAL_START, 8);
    topic.until_values(&broker, 4, &values[4..]);
}
