//! `millrace bench FILE.toml`: what a file asks for is what the broker gets.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::messages::{DescribeGroupsRequest, ListGroupsRequest, OffsetFetchRequest};
use millrace_proto::Offset;
use millrace_proto::batch::{Codec, split};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Broker, Outcome, Process, eventually, millrace};

/// Gives the file's path. It lasts as long as the directory.
fn write(text: &str) -> (TempDir, String) {
    let home = TempDir::new().unwrap();
    let path = home.path().join("mine.toml");
    std::fs::write(&path, format!("warm-up = 0\n{text}")).unwrap();
    (home, path.to_str().unwrap().to_owned())
}

/// The turn of a run that ends well.
fn turn(broker: &Broker, text: &str, flags: &str) -> Value {
    let (_home, path) = write(text);
    let mut report = broker
        .run(&format!("bench {path} {flags}--format json"), b"")
        .json();
    assert_eq!(report["workload"]["name"], "mine");
    assert_eq!(
        report["faults"],
        json!({ "lost": 0, "repeated": 0, "corrupt": 0, "aborted": 0 })
    );
    report["turns"][0].take()
}

#[test]
fn every_codec_and_level_of_acks_delivers_all_its_records() {
    let broker = Broker::start();
    let records = "partitions = 3\nproducers = 2\nrecord-size = [100, 9_900]\nbytes = 500_000";
    for choice in [
        "rate = 'max'\ncodec = 'gzip'",
        "rate = 'max'\ncodec = 'snappy'\nacks = 1",
        "rate = 2000\ncodec = 'lz4'\nidempotent = false",
        "rate = 2000\ncodec = 'zstd'\nkeys = 2",
        "rate = 2000\nacks = 0\nkeys = 1000\nkey-distribution = 'zipf'",
        "rate = 'max'\nacks = 0\nconsume = 'after'\ngroups = 2\nconsumers = 2",
    ] {
        let turn = turn(&broker, &format!("{records}\n{choice}"), "");
        let (records, bytes) = (
            turn["records"].as_u64().unwrap(),
            turn["bytes"].as_u64().unwrap(),
        );
        assert_eq!(records + turn["unsent"].as_u64().unwrap(), 100, "{choice}");
        assert!(
            (2_500..7_500).contains(&(bytes / records)),
            "{choice}: {bytes}"
        );
    }
}

#[test]
fn a_record_lingers_until_its_time_is_up_or_its_batch_is_full() {
    let broker = Broker::start();
    let file = "rate = 1000\nduration = '20ms'\nlinger = '200ms'\nrecord-size = 100";
    let waited = turn(&broker, file, "");
    assert_eq!(
        (&waited["records"], &waited["requests"]),
        (&json!(20), &json!(1))
    );
    assert!(waited["ack"]["max_us"].as_u64() >= Some(200_000));
    let filled = turn(&broker, file, "--batch-size 2000 --linger 10s ");
    assert_eq!(
        (&filled["records"], &filled["requests"]),
        (&json!(20), &json!(1))
    );
    assert!(filled["ack"]["max_us"].as_u64() < Some(9_000_000));
}

#[test]
fn a_sweep_holds_rates_to_the_files_limit() {
    let broker = Broker::start();
    let (_home, path) = write("rate = 50\nsweep = true\np99-limit = '1us'\nduration = '20ms'");
    let text = broker.run(&format!("bench {path}"), b"").text();
    assert!(text.contains("p99 ≤ 0.001 ms: 0 records/s"), "{text}");
}

#[test]
fn the_broker_sees_the_files_records_settings_and_groups() {
    let broker = Broker::start();
    let (_home, path) = write(
        "rate = 500\nduration = '1h'\npartitions = 2\ngroups = 2\nconsumers = 2\nkeys = 6\n\
         record-size = [2000, 3000]\ncodec = 'zstd'\ncompressibility = 80\nidempotent = false\n\
         [topic]\nretention.ms = 123_456_789",
    );
    let mut bench = Process::spawn(broker.tool(&format!("bench {path}")));
    let groups = eventually("two groups", || {
        let groups = broker.call(4, &ListGroupsRequest::default()).groups;
        (groups.len() == 2).then(|| Vec::from_iter(groups.into_iter().map(|each| each.group_id)))
    });
    for group in &groups {
        let request = OffsetFetchRequest::default()
            .with_group_id(group.clone())
            .with_topics(None);
        eventually("commits for both partitions", || {
            let topic = broker.call(7, &request).topics.pop()?;
            let passed = topic
                .partitions
                .iter()
                .filter(|each| each.committed_offset >= 100);
            (passed.count() == 2).then_some(())
        });
    }
    for group in broker
        .call(5, &DescribeGroupsRequest::default().with_groups(groups))
        .groups
    {
        assert_eq!(
            (group.group_state.as_str(), group.members.len()),
            ("Stable", 2)
        );
    }

    let mut client = broker.client();
    let topic = client.topics().unwrap().pop().unwrap().name;
    let settings = client.topic_settings(&topic).unwrap();
    let retention = settings.iter().find(|each| each.name == "retention.ms");
    assert_eq!(retention.unwrap().value.as_deref(), Some("123456789"));
    let fetched = client
        .fetch(&topic, &BTreeMap::from([(0, Offset(0))]), Duration::ZERO)
        .unwrap();
    let (mut keys, mut sizes) = (BTreeSet::new(), BTreeSet::new());
    for batch in split(fetched[0].record_set.clone()).map(Result::unwrap) {
        assert_eq!(
            (batch.codec(), batch.producer_id()),
            (Ok(Codec::Zstd), None)
        );
        let mut value_bytes = 0;
        for record in batch.records().unwrap().map(Result::unwrap) {
            let size = record.value.unwrap().len();
            value_bytes += size;
            sizes.insert(size);
            keys.insert(record.key.unwrap());
        }
        assert!(batch.bytes().len() < value_bytes / 2);
    }
    assert_eq!(keys.len(), 3);
    assert!(sizes.len() > 50 && sizes.iter().all(|size| (2_000..=3_000).contains(size)));
    bench.signal(Signal::INT);
    bench.wait();
}

#[test]
fn a_bad_file_or_name_is_refused_with_the_reason() {
    let broker = Broker::start();
    let (_home, path) = write("rate = 5\npartitons = 2");
    let outcome = broker.run(&format!("bench {path}"), b"");
    outcome.assert_fails(&[&format!("{path}:3: unknown key `partitons`")]);
    broker
        .run("bench none.toml", b"")
        .assert_fails(&["none.toml: cannot read it"]);
    let (_home, path) = write("rate = 5\n[topic]\nno.such = 1");
    broker
        .run(&format!("bench {path}"), b"")
        .assert_fails(&["no.such"]);
    assert!(broker.client().topics().unwrap().is_empty());
    for (name, words) in [
        ("failover", "cargo xtask compare failover"),
        ("tls", "steady with --tls"),
        ("stedy", "steady"),
    ] {
        let stderr = Outcome::run(millrace(&format!("bench {name}")), b"").stderr;
        assert!(stderr.contains(words), "{stderr}");
    }
}
