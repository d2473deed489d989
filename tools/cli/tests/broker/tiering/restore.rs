//! `millrace topic restore`.

use serde_json::json;

use super::*;
use crate::cluster::requests::delete_records;
use crate::harness::name;
use crate::harness::{Outcome, millrace};
use crate::transactions::producer::{Producer, Protocol::Bumping};

fn restore(node: &Broker, words: &str) -> Outcome {
    Outcome::run(
        millrace(&format!("topic restore {words} --admin {}", node.http)),
        b"",
    )
}

/// A node whose topic `t` has three segments in partition 0, of four records each.
fn with_three_segments(store: &Store, partitions: i32) -> (Broker, Topic, Vec<Bytes>) {
    let (node, mut values) = (store.broker(), large(13));
    let topic = node.topic("t", partitions, &BY_SIZE);
    topic.put(&node, &values);
    topic.until_mark(&node, LAST_TIERED, 11);
    assert_eq!(delete_records(&node, 2, ("t", 0), 1), Ok(1));
    values.truncate(12);
    (node, topic, values)
}

#[track_caller]
fn until_planned(node: &Broker, words: &[&str]) {
    eventually(&format!("a plan with {words:?}"), || {
        let outcome = restore(node, "t --dry-run");
        let plan = (outcome.code == Some(0)).then(|| outcome.text())?;
        let plan = Vec::from_iter(plan.split_whitespace()).join(" ");
        (words.iter().all(|word| plan.contains(word)) && !plan.contains("warning")).then_some(())
    });
}

#[test]
fn a_new_cluster_goes_on_from_the_bucket_alone_with_higher_epochs() {
    let (store, values) = (Store::new(), large(24));
    let mut old = store.broker();
    let topic = old.topic("t", 2, &BY_SIZE);
    for part in values[..18].chunks(6) {
        topic.put(&old, part);
        old.kill();
        old.restart();
    }
    assert_eq!(delete_records(&old, 2, ("t", 0), 5), Ok(5));
    topic.until_mark(&old, LAST_TIERED, 15);
    topic.until_mark(&old, LOCAL_START, 12);
    restore(&old, "t --dry-run").assert_fails(&["already exists"]);

    let cluster = store.cluster();
    let plan = eventually("the last segment", || {
        let plan = restore(&cluster[2], "t --dry-run --format json").json();
        let offsets = ["start_offset", "end_offset"].map(|key| &plan["partitions"][0][key]);
        (offsets == [&json!(5), &json!(16)]).then_some(plan)
    });
    assert_eq!(
        plan["partitions"][1],
        json!({ "partition": 1, "start_offset": 0, "end_offset": 0, "size_bytes": 0,
            "basis": "manifest", "missing": [] })
    );
    let last_epoch = topic.mark(&old, LAST_TIERED).2;
    assert_eq!(last_epoch, 3);
    drop(old);
    restore(&cluster[2], "t").assert_fails(&["take its objects away", "--yes"]);
    let text = restore(
        &cluster[2],
        "t --yes --replicas 3 --set local.retention.bytes=0",
    )
    .text();
    assert!(
        text.contains("3 replicas, retention.ms=-1") && text.contains("Restored topic"),
        "{text}"
    );
    cluster.until_balanced("t");
    let leader = &cluster[cluster.placement("t")[0].leader];
    assert!(topic.mark(leader, -1).2 > last_epoch);
    cluster.write(&topic, 0, &values[16..]);
    topic.until_mark(leader, LOCAL_START, 24);
    assert_eq!(topic.mark(leader, START), (5, -1, 1));
    for node in cluster.running() {
        eventually("every record", || {
            (topic.values_from(node, 5).ok()? == values[5..]).then_some(())
        });
    }

    leader.run("topic delete t --yes", b"").text();
    eventually("the objects to go", || {
        store.topics().is_empty().then_some(())
    });
}

#[test]
fn the_cluster_that_had_the_topic_lets_go_of_its_objects() {
    let store = Store::new();
    let (old, mut new) = (store.broker(), store.broker());
    let topic = old.topic("t", 1, &EAGER);
    let mut producer = Producer::start(&old, "a", Bumping);
    for (value, commits) in [("aborted", false), ("committed", true)] {
        producer.write(&old, &topic, value).unwrap();
        producer.end(&old, commits).unwrap();
    }
    topic.until_mark(&old, LOCAL_START, 4);
    restore(&new, "t --yes").text();

    topic.put(&old, &large(1));
    until_problem(&old, "remote_stalled", "has restored the topic");
    assert_eq!(topic.mark(&old, LOCAL_START).0, 4);
    old.run("topic delete t --yes", b"").text();
    eventually("the old one to forget it", || {
        let found = restore(&old, "t --dry-run");
        (found.code == Some(0)).then_some(())
    });

    // Its first producer has the id of the one that aborted.
    let mut producer = Producer::start(&new, "b", Bumping);
    producer.write(&new, &topic, "new").unwrap();
    producer.end(&new, true).unwrap();
    new.kill();
    new.restart();
    topic.assert_committed(&new, 0, &["committed", "new"]);
}

#[test]
fn a_restore_that_cannot_be_made_says_why_and_changes_nothing() {
    let store = Store::new();
    let [first, second, new] = [(); 3].map(|()| store.broker());
    let topics = [&first, &second].map(|broker| {
        let topic = broker.topic("t", 1, &EAGER);
        topic.put(broker, &large(1));
        topic.until_mark(broker, LOCAL_START, 1);
        topic
    });
    drop((first, second));
    let [one, two] = topics.each_ref().map(|topic| topic.id.to_string());
    restore(&Broker::start(), "t --yes").assert_fails(&["--remote-store"]);
    restore(&new, "other --yes").assert_fails(&["no tiered topic \"other\""]);
    restore(&new, "t --yes").assert_fails(&["several", &one, &two]);
    let chosen = |words: &str| restore(&new, &format!("t --yes --id {one} {words}"));
    chosen("--replicas 3").assert_fails(&["eplication factor"]);
    chosen("--set cleanup.policy=compact").assert_fails(&["compacted"]);
    chosen("--set remote.storage.enable=false").assert_fails(&["remote.storage.enable=true"]);

    let mut later = b"MILLRMAN\x02\0\0\0 and more".to_vec();
    later.extend(crc32c::crc32c(&later).to_le_bytes());
    for path in manifests(&store.partition(&topics[0])) {
        fs::write(path, &later).unwrap();
    }
    chosen("--replicas 1").assert_fails(&["manifest", "format version 2"]);
    assert!(new.client().topics().unwrap().is_empty());

    restore(&new, &format!("t --yes --id {two}")).text();
    let (name, id) = (name("t"), topics[1].id);
    Topic { name, id }.until_values(&new, 0, &large(1));
}

#[test]
fn a_restore_says_what_the_store_lacks() {
    let store = Store::new();
    let ((old, topic, values), new) = (with_three_segments(&store, 2), store.broker());
    until_planned(&new, &["SIZE 0 1 12 "]);
    drop(old);
    fs::remove_dir_all(&store.segments(&topic)[1]).unwrap();
    fs::remove_dir_all(store.partition(&topic).with_file_name("1")).unwrap();
    for stray in ["7", "+8/manifest-1-1-0000000000000000"] {
        fs::create_dir_all(store.partition(&topic).with_file_name(stray)).unwrap();
    }
    let text = restore(&new, "t --yes").text();
    assert_eq!(text.matches("warning").count(), 2, "{text}");
    assert!(text.contains("partition 0 lacks offsets 4 to 7"), "{text}");
    assert!(text.contains("partition 1 has nothing"), "{text}");
    topic.until_values(&new, 8, &values[8..]);
    assert_eq!(
        topic.values_from(&new, 4),
        Err(ResponseError::KafkaStorageError)
    );
}

#[test]
fn a_damaged_manifest_is_made_again_from_the_indexes() {
    let store = Store::new();
    let ((old, topic, values), new) = (with_three_segments(&store, 1), store.broker());
    until_planned(&new, &["SIZE 0 1 12 "]);
    drop(old);
    for path in manifests(&store.partition(&topic)) {
        fs::write(path, "spoilt").unwrap();
    }
    let (middle, away) = (
        store.segments(&topic).remove(1),
        store.0.path().join("middle"),
    );
    fs::rename(&middle, &away).unwrap();
    restore(&new, "t --yes").assert_fails(&["no segment from offset 4 to 7"]);
    fs::rename(&away, &middle).unwrap();
    let text = restore(&new, "t --yes").text();
    assert!(text.contains("partition 0 has no whole manifest"), "{text}");
    topic.until_values(&new, 0, &values);
    topic.put(&new, &large(5));
    topic.until_mark(&new, LAST_TIERED, 15);
}

#[test]
fn a_cluster_that_has_only_restored_knows_its_store() {
    let (store, other) = (Store::new(), Store::new());
    let (old, mut new) = (store.broker(), store.broker());
    let topic = old.topic("t", 1, &EAGER);
    topic.put(&old, &large(1));
    topic.until_mark(&old, LOCAL_START, 1);
    drop(old);
    restore(&new, "t --yes").text();
    new.stop();
    new.restart_with(&["--remote-store", &other.url()]);
    until_problem(
        &new,
        "remote_store",
        "is not the store that this cluster uses",
    );
    assert!(children(&other.path()).is_empty());
}

#[test]
fn a_node_that_starts_from_a_backup_leaves_the_later_settings_for_a_restore() {
    let store = Store::new();
    let (mut old, new) = (store.broker(), store.broker());
    old.topic("t", 1, &[EAGER[0], ("retention.ms", "3600000")]);
    until_planned(&new, &["retention.ms=3600000"]);
    old.stop();
    let backup = store.back_up(&old);
    old.restart();
    set(&old, &[("retention.ms", "-1")]).unwrap();
    until_planned(&new, &["retention.ms=-1"]);
    old.stop();
    start_from(&mut old, &backup);
    old.run("cluster config set log.cleaner.backoff.ms=20000", b"")
        .text();
    // Its health would have the verdict from before that change.
    old.stop();
    old.restart();
    until_problem(&old, "remote_store", "is newer than the metadata");
    until_planned(&new, &["retention.ms=-1"]);
}
