use std::thread;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::{asking_for, describe, serving};
use crate::harness::{Broker, Launch, name, text};

fn topic(topic: &str, partitions: i32, factor: i16) -> CreatableTopic {
    CreatableTopic::default()
        .with_name(name(topic))
        .with_num_partitions(partitions)
        .with_replication_factor(factor)
}

fn configured(key: &str, value: Option<&str>) -> CreatableTopic {
    let config = CreatableTopicConfig::default()
        .with_name(text(key))
        .with_value(value.map(text));
    topic("new", 1, 1).with_configs(vec![config])
}

fn assigned(partitions: &[(i32, &[i32])]) -> CreatableTopic {
    let assignments = partitions.iter().map(|(index, nodes)| {
        CreatableReplicaAssignment::default()
            .with_partition_index(*index)
            .with_broker_ids(nodes.iter().copied().map(BrokerId).collect())
    });
    topic("new", -1, -1).with_assignments(assignments.collect())
}

fn create(topics: Vec<CreatableTopic>) -> CreateTopicsRequest {
    CreateTopicsRequest::default().with_topics(topics)
}

fn growth(topic: &str, count: i32, nodes: Option<&[i32]>) -> CreatePartitionsTopic {
    let assign =
        |node: &i32| CreatePartitionsAssignment::default().with_broker_ids(vec![BrokerId(*node)]);
    CreatePartitionsTopic::default()
        .with_name(name(topic))
        .with_count(count)
        .with_assignments(nodes.map(|nodes| nodes.iter().map(assign).collect()))
}

fn grow(topics: Vec<CreatePartitionsTopic>) -> CreatePartitionsRequest {
    CreatePartitionsRequest::default()
        .with_topics(topics)
        .with_timeout_ms(60_000)
}

fn delete(topics: &[(Option<&str>, Uuid)]) -> DeleteTopicsRequest {
    let topics = topics.iter().map(|(topic, id)| {
        DeleteTopicState::default()
            .with_name(topic.map(name))
            .with_topic_id(*id)
    });
    DeleteTopicsRequest::default()
        .with_topics(topics.collect())
        .with_timeout_ms(60_000)
}

#[track_caller]
fn assert_refused(code: i16, message: &Option<StrBytes>, error: ResponseError, words: &str) {
    let message = message.as_deref().unwrap_or_default();
    assert_eq!(ResponseError::try_from_code(code), Some(error), "{message}");
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

#[test]
fn every_version_creates_a_topic_that_serves_at_once() {
    let broker = Broker::with(&[("num.partitions", "4")]);
    assert_eq!(broker.versions::<CreateTopicsRequest>(), 2..=7);
    for version in 2..=7 {
        let new = format!("v{version}");
        let request = configured("retention.ms", Some("5"))
            .with_name(name(&new))
            .with_num_partitions(-1);
        let created = broker
            .call(version, &create(vec![request]))
            .topics
            .remove(0);
        assert_eq!((created.error_code, serving(&broker, &new)), (0, 4));
        if version >= 5 {
            assert_eq!((created.num_partitions, created.replication_factor), (4, 1));
            let configs = created.configs.unwrap();
            let find = |key| {
                configs
                    .iter()
                    .find(|one| &*one.name == key)
                    .map(|one| (one.value.as_deref().unwrap(), one.config_source))
            };
            assert_eq!(find("retention.ms"), Some(("5", 1)));
            assert_eq!(find("cleanup.policy"), Some(("delete", 5)));
        }
        assert_eq!(
            created.topic_id == describe(&broker, &new).topic_id,
            version >= 7
        );
    }
}

#[test]
fn a_bad_new_topic_is_refused_with_its_cause() {
    let broker = Broker::start();
    broker.create_topic("a.b", 1, &[]);
    let longest = "x".repeat(i16::MAX as usize);
    for (topic, error, words) in [
        (topic("a.b", 1, 1), TopicAlreadyExists, "already exists"),
        (
            topic("a_b", 1, 1),
            InvalidTopicException,
            "collides with existing topic",
        ),
        (topic("", 1, 1), InvalidTopicException, "empty string"),
        (topic("..", 1, 1), InvalidTopicException, "not allowed"),
        (topic("a/é", 1, 1), InvalidTopicException, "ASCII"),
        (topic(&longest, 1, 1), InvalidTopicException, "249"),
        (
            topic("__cluster_metadata", 1, 1),
            InvalidRequest,
            "prohibited",
        ),
        (topic("new", 0, 1), InvalidPartitions, "non-positive"),
        (
            topic("new", i32::MAX, 1),
            PolicyViolation,
            "Excessively large",
        ),
        (
            topic("new", 1, 0),
            InvalidReplicationFactor,
            "larger than 0",
        ),
        (
            topic("new", 1, 2),
            InvalidReplicationFactor,
            "only 1 broker(s)",
        ),
        (
            configured("retention.ms", None),
            InvalidConfig,
            "Null value",
        ),
        (
            configured("retention.ms", Some("soon")),
            InvalidConfig,
            "Invalid value soon",
        ),
        (
            configured("segment.bytes", Some("1000")),
            InvalidConfig,
            "1048576",
        ),
        (
            configured("cleanup.policy", Some("shred")),
            InvalidConfig,
            "compact, delete",
        ),
        (
            configured("remote.storage.enable", Some("true")),
            InvalidConfig,
            "Tiered",
        ),
        (
            configured(&longest, Some("1")),
            InvalidConfig,
            "Unknown topic config name",
        ),
        (
            configured("retention.millis", Some("1")),
            InvalidConfig,
            "nearest is retention.ms",
        ),
        (
            assigned(&[(0, &[1])]).with_num_partitions(1),
            InvalidRequest,
            "numPartitions",
        ),
        (
            assigned(&[(0, &[1])])
                .with_num_partitions(1)
                .with_name(name("a.b")),
            TopicAlreadyExists,
            "already exists",
        ),
        (
            assigned(&[(1, &[1])]),
            InvalidReplicaAssignment,
            "consecutive",
        ),
        (
            assigned(&[(0, &[])]),
            InvalidReplicaAssignment,
            "empty replica list",
        ),
        (
            assigned(&[(0, &[2])]),
            InvalidReplicaAssignment,
            "no such broker",
        ),
        (
            assigned(&[(0, &[1, 1])]),
            InvalidReplicaAssignment,
            "more than once",
        ),
    ] {
        let result = broker.call(4, &create(vec![topic])).topics.remove(0);
        assert_refused(result.error_code, &result.error_message, error, words);
    }
    assert_eq!(broker.call(0, &asking_for(&[])).topics.len(), 1);
}

#[test]
fn each_topic_of_a_request_succeeds_or_fails_alone() {
    let broker = Broker::start();
    let topics = vec![
        topic("twice", 1, 1),
        assigned(&[(1, &[1]), (0, &[1])]),
        topic("twice", 2, 1),
        topic("bad", 0, 1),
    ];
    let reply = broker.call(7, &create(topics));
    let mut errors: Vec<_> = reply
        .topics
        .iter()
        .map(|topic| (topic.name.as_str(), topic.error_code))
        .collect();
    errors.sort_unstable();
    assert_eq!(
        errors,
        [
            ("bad", InvalidPartitions.code()),
            ("new", 0),
            ("twice", InvalidRequest.code())
        ]
    );
    assert_eq!((serving(&broker, "new"), serving(&broker, "twice")), (2, 0));
}

#[test]
fn validating_changes_nothing() {
    let broker = Broker::start();
    broker.create_topic("old", 1, &[]);
    let created = broker
        .call(
            7,
            &create(vec![topic("new", 3, 1)]).with_validate_only(true),
        )
        .topics
        .remove(0);
    let grown = broker
        .call(
            3,
            &grow(vec![growth("old", 2, None)]).with_validate_only(true),
        )
        .results
        .remove(0);
    assert_eq!(
        (created.error_code, created.num_partitions, grown.error_code),
        (0, 3, 0)
    );
    assert_eq!((serving(&broker, "new"), serving(&broker, "old")), (0, 1));
}

#[test]
fn of_many_clients_that_create_one_topic_one_succeeds_and_all_then_see_it() {
    let broker = Broker::start();
    let attempt = || {
        let code = broker.call(7, &create(vec![topic("a", 8, 1)])).topics[0].error_code;
        assert_eq!(describe(&broker, "a").partitions.len(), 8);
        code
    };
    let mut codes = thread::scope(|scope| {
        [(); 8]
            .map(|()| scope.spawn(attempt))
            .map(|one| one.join().unwrap())
    });
    codes.sort_unstable();
    assert_eq!(codes[0], 0);
    assert_eq!(codes[1..], [TopicAlreadyExists.code(); 7]);
}

#[test]
fn memory_limits_the_partitions_and_deletion_makes_room() {
    let broker = Launch::new()
        .flag("shards", "1")
        .flag("memory", "64MiB")
        .start();
    let id = broker.create_topic("a", 2048, &[]).0;
    let refused = broker
        .call(7, &create(vec![topic("b", 1, 1)]))
        .topics
        .remove(0);
    assert_refused(
        refused.error_code,
        &refused.error_message,
        PolicyViolation,
        "--memory",
    );
    // The most that one request may add.
    let grown = &broker
        .call(3, &grow(vec![growth("a", 12_048, None)]))
        .results[0];
    assert_refused(
        grown.error_code,
        &grown.error_message,
        PolicyViolation,
        "--memory",
    );

    let larger = create(vec![topic("__consumer_offsets", 51, 1)]);
    assert_eq!(
        broker.call(7, &larger).topics[0].error_code,
        PolicyViolation.code()
    );
    broker.call(12, &asking_for(&["__consumer_offsets"]));
    assert_eq!(describe(&broker, "__consumer_offsets").partitions.len(), 50);

    broker.call(6, &delete(&[(None, id)]));
    broker.create_topic("b", 1, &[]);
}

#[test]
fn a_request_auto_creates_no_more_partitions_than_it_could_create() {
    // No topic can be placed, so the error tells whether the controller was asked.
    let broker = Broker::with(&[
        ("num.partitions", "5000"),
        ("default.replication.factor", "2"),
    ]);
    let reply = broker.call(12, &asking_for(&["a", "b", "c"]));
    let codes: Vec<_> = reply.topics.iter().map(|topic| topic.error_code).collect();
    let wanted = [
        InvalidReplicationFactor,
        InvalidReplicationFactor,
        UnknownTopicOrPartition,
    ];
    assert_eq!(codes, wanted.map(|error| error.code()));
}

#[test]
fn only_a_requests_first_topics_are_told_the_nearest_setting() {
    let misspelt = |n: i32| configured("retention.m", Some("1")).with_name(name(&n.to_string()));
    let reply = Broker::start().call(7, &create((0..100).map(misspelt).collect()));
    assert_eq!(reply.topics.len(), 100);
    for (at, topic) in reply.topics.iter().enumerate() {
        let message = &topic.error_message;
        assert_refused(
            topic.error_code,
            message,
            InvalidConfig,
            "name: retention.m.",
        );
        assert_eq!(message.as_ref().unwrap().contains("nearest"), at < 16);
    }
}

#[test]
fn every_version_adds_partitions_that_serve_at_once() {
    let broker = Broker::start();
    broker.create_topic("a", 1, &[]);
    assert_eq!(broker.versions::<CreatePartitionsRequest>(), 0..=3);
    for version in 0..=3 {
        let count = 3 + 2 * i32::from(version);
        let nodes = (version % 2 == 0).then_some(&[1, 1][..]);
        assert_eq!(
            broker
                .call(version, &grow(vec![growth("a", count, nodes)]))
                .results[0]
                .error_code,
            0
        );
        assert_eq!(serving(&broker, "a"), count as usize);
    }
}

#[test]
fn bad_growth_is_refused_with_its_cause() {
    let broker = Broker::start();
    broker.create_topic("a", 2, &[]);
    broker.call(12, &asking_for(&["__consumer_offsets"]));
    for (topics, error, words) in [
        (
            vec![growth("a", 2, None)],
            InvalidPartitions,
            "already has 2",
        ),
        (
            vec![growth("a", i32::MIN, None)],
            InvalidPartitions,
            "not be an increase",
        ),
        (vec![growth("b", 3, None)], UnknownTopicOrPartition, ""),
        (
            vec![growth("a", 4, Some(&[1]))],
            InvalidReplicaAssignment,
            "only 1 assignment(s)",
        ),
        (
            vec![growth("a", 3, Some(&[2]))],
            InvalidReplicaAssignment,
            "no such broker",
        ),
        (
            vec![growth("a", 3, None), growth("a", 4, None)],
            InvalidRequest,
            "Duplicate",
        ),
        (
            vec![growth("a", i32::MAX, None)],
            PolicyViolation,
            "per request",
        ),
        (
            vec![growth("a", 5002, None), growth("b", 5001, None)],
            PolicyViolation,
            "per request",
        ),
        (
            vec![growth("__consumer_offsets", 51, None)],
            InvalidTopicException,
            "each group",
        ),
    ] {
        let result = broker.call(3, &grow(topics)).results.remove(0);
        assert_refused(result.error_code, &result.error_message, error, words);
    }
    assert_eq!(serving(&broker, "a"), 2);
}

#[test]
fn every_version_deletes_a_topic_and_frees_its_name() {
    let broker = Broker::start();
    assert_eq!(broker.versions::<DeleteTopicsRequest>(), 1..=6);
    for version in 1..=6 {
        let id = broker
            .create_topic(if version % 2 == 0 { "a.b" } else { "a_b" }, 2, &[])
            .0;
        let topic = broker
            .call(0, &asking_for(&[]))
            .topics
            .remove(0)
            .name
            .unwrap();
        let request = match version {
            6 => delete(&[(None, id)]),
            _ => delete(&[]).with_topic_names(vec![topic.clone()]),
        };
        let result = broker.call(version, &request).responses.remove(0);
        assert_eq!((result.error_code, result.name), (0, Some(topic)));
        assert_eq!(broker.call(0, &asking_for(&[])).topics, []);
    }
}

#[test]
fn a_bad_deletion_is_refused_with_its_cause() {
    let broker = Broker::start();
    let (id, nil) = (broker.create_topic("a", 1, &[]).0, Uuid::nil());
    broker.call(12, &asking_for(&["__consumer_offsets"]));
    for (topics, error, words) in [
        (&[(Some("b"), nil)][..], UnknownTopicOrPartition, ""),
        (&[(None, Uuid::from_u128(77))], UnknownTopicId, ""),
        (&[(None, nil)], InvalidRequest, "Neither"),
        (&[(Some("a"), id)], InvalidRequest, "both"),
        (
            &[(Some("a"), nil), (Some("a"), nil)],
            InvalidRequest,
            "Duplicate topic name",
        ),
        (
            &[(None, id), (None, id)],
            InvalidRequest,
            "Duplicate topic id",
        ),
        (
            &[(Some("a"), nil), (None, id)],
            InvalidRequest,
            "already supplied",
        ),
        (
            &[(Some("__consumer_offsets"), nil)],
            InvalidTopicException,
            "state of groups",
        ),
    ] {
        let reply = broker.call(6, &delete(topics));
        let [result] = &reply.responses[..] else {
            panic!("{reply:?}")
        };
        assert_refused(result.error_code, &result.error_message, error, words);
    }
    assert_eq!(serving(&broker, "a"), 1);
}

#[test]
fn deletion_can_be_turned_off() {
    let broker = Broker::with(&[("delete.topic.enable", "false")]);
    broker.create_topic("a", 1, &[]);
    let error = |version| {
        broker
            .call(version, &delete(&[]).with_topic_names(vec![name("a")]))
            .responses[0]
            .error_code
    };
    assert_eq!(
        (error(2), error(3)),
        (InvalidRequest.code(), TopicDeletionDisabled.code())
    );
    assert_eq!(serving(&broker, "a"), 1);
}
