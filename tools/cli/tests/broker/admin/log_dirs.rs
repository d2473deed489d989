//! DescribeLogDirs.

use kafka_protocol::messages::DescribeLogDirsRequest;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;

use crate::harness::records::batch;
use crate::harness::{Broker, name};

/// Each replica as `topic-index`, with its size.
pub fn sizes(
    broker: &Broker,
    version: i16,
    asked: Option<&[(&str, &[i32])]>,
) -> Vec<(String, i64)> {
    let topic = |&(topic, indexes): &(&str, &[i32])| {
        let topic = DescribableLogDirTopic::default().with_topic(name(topic));
        topic.with_partitions(indexes.to_vec())
    };
    let topics = asked.map(|asked| asked.iter().map(topic).collect());
    let reply = broker.call(
        version,
        &DescribeLogDirsRequest::default().with_topics(topics),
    );
    let [dir] = &reply.results[..] else {
        panic!("a node has one directory: {reply:?}");
    };
    assert_eq!((reply.error_code, dir.error_code), (0, 0));
    assert_eq!(*dir.log_dir, *broker.data_dir().to_string_lossy());
    let volume = rustix::fs::statvfs(broker.data_dir()).unwrap();
    match version {
        ..4 => assert_eq!((dir.total_bytes, dir.usable_bytes), (-1, -1)),
        _ => {
            assert_eq!(dir.total_bytes as u64, volume.f_blocks * volume.f_frsize);
            assert!((1..dir.total_bytes).contains(&dir.usable_bytes));
        }
    }
    let replicas = dir.topics.iter().flat_map(|topic| {
        assert!(!topic.partitions.is_empty());
        topic.partitions.iter().map(|p| {
            assert_eq!((p.offset_lag, p.is_future_key), (0, false));
            (
                format!("{}-{}", topic.name.0, p.partition_index),
                p.partition_size,
            )
        })
    });
    replicas.collect()
}

#[test]
fn replicas_have_their_sizes_at_every_version_and_after_a_restart() {
    let mut broker = Broker::start();
    let topic = broker.topic("a", 2, &[]);
    broker.create_topic("b", 1, &[]);
    (topic.append(&mut broker.connect(), 1, &batch([7; 100_000]))).unwrap();
    let check = |broker: &Broker| {
        for version in broker.versions::<DescribeLogDirsRequest>() {
            let all = sizes(broker, version, None).into_iter();
            let rounded = Vec::from_iter(all.map(|(id, bytes)| format!("{id} {}", bytes / 20_000)));
            assert_eq!(rounded, ["a-0 0", "a-1 5", "b-0 0"]);
        }
    };
    check(&broker);
    broker.stop();
    broker.restart();
    check(&broker);
}

#[test]
fn only_replicas_that_exist_are_described_and_each_once() {
    let broker = Broker::start();
    broker.create_topic("a", 3, &[]);
    broker.create_topic("b", 1, &[]);
    let asked: [(_, &[_]); 4] = [("a", &[1, 1, 3, -1]), ("c", &[0]), ("b", &[]), ("a", &[0])];
    let found = sizes(&broker, 4, Some(&asked)).into_iter();
    assert_eq!(Vec::from_iter(found.map(|(id, _)| id)), ["a-0", "a-1"]);
    assert_eq!(sizes(&broker, 4, Some(&[])), []);
}
