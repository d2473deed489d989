//! What the two APIs that change settings accept, refuse and keep.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{AlterConfigsRequest, IncrementalAlterConfigsRequest};
use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;

use crate::harness::settings::*;
use crate::harness::{Broker, block_on, text};

const A: Resource = (TOPIC, "a");
const NODE: Resource = (BROKER, "1");

fn replacing((kind, name): Resource, values: &[(&str, &str)]) -> AlterConfigsRequest {
    let configs = values.iter().map(|(name, value)| {
        AlterableConfig::default()
            .with_name(text(name))
            .with_value(Some(text(value)))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(configs.collect());
    AlterConfigsRequest::default().with_resources(vec![resource])
}

#[test]
fn every_incremental_version_changes_only_what_it_names_unless_it_only_validates() {
    let broker = Broker::start();
    broker.create_topic("a", 1, &[("segment.ms", "5")]);
    assert_eq!(broker.versions::<IncrementalAlterConfigsRequest>(), 0..=1);
    for version in 0..=1 {
        let request = incremental(&[(A, &[("retention.ms", SET, Some(" 0700"))])]);
        for (validate_only, after) in [(true, "604800000@5"), (false, "700@1")] {
            let reply = broker.call(version, &request.clone().with_validate_only(validate_only));
            assert_eq!(reply.responses[0].error_code, 0);
            assert_eq!(broker.setting(A, "retention.ms"), after);
        }
        broker.unset(A, "retention.ms");
        assert_eq!(broker.setting(A, "segment.ms"), "5@1");
    }
}

#[test]
fn every_version_of_alter_configs_deletes_what_it_leaves_out() {
    let broker = Broker::start();
    broker.create_topic("a", 1, &[]);
    assert_eq!(broker.versions::<AlterConfigsRequest>(), 0..=2);
    for version in 0..=2 {
        for (resource, old, new, source) in [
            (A, "delete.retention.ms", "segment.ms", 1),
            (NODE, "log.cleaner.backoff.ms", "max.connections", 2),
        ] {
            broker.set(resource, old, "7");
            let request = replacing(resource, &[(new, "90")]);
            broker.call(version, &request.clone().with_validate_only(true));
            assert_eq!(broker.setting(resource, old), format!("7@{source}"));
            assert_eq!(broker.call(version, &request).responses[0].error_code, 0);
            assert!(broker.setting(resource, old).ends_with("@5"));
            assert_eq!(broker.setting(resource, new), format!("90@{source}"));
        }
    }
}

#[test]
fn a_list_is_appended_to_and_subtracted_from_starting_with_the_one_in_force() {
    let broker = Broker::with(&[("log.cleanup.policy", "compact")]);
    broker.create_topic("a", 1, &[]);
    for (operation, items, after) in [
        (APPEND, "delete", "compact,delete@1"),
        (APPEND, "delete, compact", "compact,delete@1"),
        (SUBTRACT, "compact,other", "delete@1"),
        (SUBTRACT, "delete", "@1"),
        (SET, "delete,delete", "delete@1"),
        (DELETE, "ignored", "compact@4"),
    ] {
        let edit = ("cleanup.policy", operation, Some(items));
        assert_eq!(broker.edit(A, &[edit]), Ok(()));
        assert_eq!(broker.setting(A, "cleanup.policy"), after);
    }
}

#[test]
fn a_bad_change_is_refused_with_its_cause_and_changes_nothing() {
    let broker = Broker::start();
    broker.create_topic("a", 1, &[("max.compaction.lag.ms", "5")]);
    let all = || [A, NODE, CLUSTER].map(|resource| broker.settings(resource));
    let before = all();
    let set = |name, value| (name, SET, Some(value));
    let long = "0:1,".repeat(1025);
    #[rustfmt::skip]
    let cases = [
        (A, set("retention.ms", "-2"), InvalidConfig, "retention.ms: it must be a 64-bit whole number from -1"),
        (A, set("log.roll.ms", "1"), InvalidConfig, "The nearest is segment.ms."),
        (A, set("min.compaction.lag.ms", "6"), InvalidConfig, "(6) > max.compaction.lag.ms (5)"),
        (A, set("leader.replication.throttled.replicas", &long), InvalidConfig, "4096 bytes"),
        (A, ("cleanup.policy", APPEND, Some("x")), InvalidConfig, "a list of compact, delete"),
        (A, ("retention.ms", APPEND, Some("1")), InvalidConfig, "its type is not LIST"),
        (A, ("retention.ms", SET, None), InvalidRequest, "Null value"),
        (A, ("retention.ms", 4, Some("1")), InvalidRequest, "Unknown operation 4"),
        (A, set("compression.type", "lz4"), InvalidRequest, "duplicate config keys"),
        ((TOPIC, "b"), set("retention.ms", "1"), UnknownTopicOrPartition, "'b' does not exist"),
        ((TOPIC, "a b"), set("retention.ms", "1"), InvalidTopicException, "a b"),
        ((TOPIC, ""), set("retention.ms", "1"), InvalidRequest, "Default topic"),
        (NODE, set("num.partitions", "2"), InvalidRequest, "dynamically: [num.partitions]"),
        (NODE, set("retention.ms", "2"), InvalidRequest, "the nearest is log.retention.ms"),
        (NODE, set("min.insync.replicas", "2"), InvalidConfig, "for the whole cluster"),
        (CLUSTER, set("log.retention.hours", "2"), InvalidRequest, "[log.retention.hours]"),
        (CLUSTER, set("log.retention.ms", "0"), InvalidRequest, "-1 for no limit"),
        (CLUSTER, set("max.connections", "-1"), InvalidRequest, "from 0 to 2147483647"),
        (CLUSTER, set("max.connections", "3"), InvalidRequest, "no tool could connect"),
        ((BROKER, "2"), set("max.connections", "1"), InvalidRequest, "expected 1, but received 2"),
        ((BROKER, "x"), set("max.connections", "1"), InvalidRequest, "must be an integer"),
        ((8, "1"), set("root", "DEBUG"), InvalidConfig, "--log-level"),
        ((16, "c"), set("interval.ms", "1"), InvalidRequest, "not built"),
        ((32, "g"), set("consumer.session.timeout.ms", "1"), InvalidConfig, "no settings"),
        ((99, "a"), set("retention.ms", "1"), InvalidRequest, "Unknown resource type 99"),
    ];
    for (resource, edit, error, words) in cases {
        let good = set("compression.type", "gzip");
        let refusal = broker.edit(resource, &[edit, good]).unwrap_err();
        assert!(
            refusal.0 == error && refusal.1.contains(words),
            "{refusal:?}"
        );
    }
    assert_eq!(all(), before);
}

#[test]
fn each_resource_of_a_request_fares_alone_and_none_may_come_twice() {
    let broker = Broker::start();
    for topic in ["a", "b"] {
        broker.create_topic(topic, 1, &[]);
    }
    let edits: &[Edit] = &[("segment.ms", SET, Some("9"))];
    let resources = ["a", "missing", "b", "a"].map(|name| ((TOPIC, name), edits));
    let reply = broker.call(1, &incremental(&resources)).responses;
    let codes = Vec::from_iter(reply.iter().map(|r| (&*r.resource_name, r.error_code)));
    assert_eq!(codes, [("a", 42), ("missing", 3), ("b", 0), ("a", 42)]);
    assert_eq!(broker.setting(A, "segment.ms"), "604800000@5");
    assert_eq!(broker.setting((TOPIC, "b"), "segment.ms"), "9@1");

    let reply = broker.call(1, &incremental(&vec![(A, edits); 10_001]));
    assert_eq!(reply.responses[0].error_code, PolicyViolation.code());
}

#[test]
fn the_throttles_of_a_large_reassignment_are_set_and_cleared() {
    let broker = Broker::start();
    broker.create_topic("a", 300, &[]);
    let replicas = (0..300).flat_map(|index| (1..=3).map(move |node| format!("{index}:{node}")));
    let replicas = Vec::from_iter(replicas).join(",");
    for (resource, name, value) in [
        (A, "leader.replication.throttled.replicas", &*replicas),
        (A, "follower.replication.throttled.replicas", ""),
        (NODE, "leader.replication.throttled.rate", "0"),
        (NODE, "follower.replication.throttled.rate", "500"),
        (NODE, "replica.alter.log.dirs.io.max.bytes.per.second", "5"),
    ] {
        broker.set(resource, name, value);
        assert!(
            broker
                .setting(resource, name)
                .starts_with(&format!("{value}@"))
        );
        broker.unset(resource, name);
        assert!(broker.setting(resource, name).ends_with("@5"));
    }
}

#[test]
fn librdkafka_alters_a_topic_and_a_broker() {
    let broker = Broker::start();
    broker.create_topic("a", 1, &[]);
    let admin: AdminClient<DefaultClientContext> = broker.rdkafka(&[]);
    for change in [
        AlterConfig::new(ResourceSpecifier::Topic("a")).set("segment.ms", "11"),
        AlterConfig::new(ResourceSpecifier::Broker(1)).set("log.retention.ms", "12"),
    ] {
        let results = block_on(admin.alter_configs([&change], &AdminOptions::new())).unwrap();
        assert!(results[0].is_ok(), "{results:?}");
    }
    assert_eq!(broker.setting(A, "segment.ms"), "11@1");
    assert_eq!(broker.setting(A, "retention.ms"), "12@2");
}
