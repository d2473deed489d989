//! What DescribeConfigs and ListConfigResources report.

use kafka_protocol::ResponseError::{
    InvalidRequest, InvalidTopicException, UnknownTopicOrPartition,
};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{DescribeConfigsRequest, ListConfigResourcesRequest};

use crate::harness::settings::*;
use crate::harness::{Broker, text};

fn request(kind: i8, name: &str, keys: &[&str]) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(Some(keys.iter().map(|key| text(key)).collect()));
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

#[test]
fn every_version_gives_a_topics_value_over_the_brokers_over_the_default() {
    let broker = Broker::with(&[("message.max.bytes", "2000")]);
    broker.create_topic("a", 1, &[("max.message.bytes", "1000")]);
    assert_eq!(broker.versions::<DescribeConfigsRequest>(), 1..=4);
    for version in 1..=4 {
        let request =
            request(TOPIC, "a", &["max.message.bytes", "no.such.key"]).with_include_synonyms(true);
        let reply = broker.call(version, &request);
        let [entry] = &reply.results[0].configs[..] else {
            panic!("{reply:?}")
        };
        assert_eq!(
            (entry.value.as_deref(), entry.config_source),
            (Some("1000"), 1)
        );
        assert_eq!(entry.config_type, if version >= 3 { 3 } else { 0 });
        let synonyms: Vec<_> = entry
            .synonyms
            .iter()
            .map(|one| (&*one.name, one.value.as_deref().unwrap(), one.source))
            .collect();
        assert_eq!(
            synonyms,
            [
                ("max.message.bytes", "1000", 1),
                ("message.max.bytes", "2000", 4),
                ("message.max.bytes", "1048588", 5)
            ]
        );
    }
}

#[test]
fn a_setting_with_no_effect_is_kept_and_says_so() {
    let mut broker = Broker::start();
    broker.create_topic("a", 1, &[("flush.ms", " 1000")]);
    broker.kill();
    broker.restart();
    let reply = broker.call(
        4,
        &request(TOPIC, "a", &["flush.ms"]).with_include_documentation(true),
    );
    let entry = &reply.results[0].configs[0];
    assert_eq!(entry.value.as_deref(), Some("1000"));
    assert!(entry.documentation.as_ref().unwrap().contains("No effect"));
}

#[test]
fn a_broker_gives_its_flags_and_says_which_settings_can_change() {
    let broker = Broker::with(&[("num.partitions", "4")]);
    let entries = broker.settings((BROKER, "1"));
    let find = |name| {
        let entry = entries.iter().find(|entry| &*entry.name == name).unwrap();
        (entry.value.as_deref(), entry.config_source, entry.read_only)
    };
    let listener = format!("PLAINTEXT://{}", broker.address);
    assert_eq!(find("num.partitions"), (Some("4"), 4, true));
    assert_eq!(find("delete.topic.enable"), (Some("true"), 5, true));
    assert_eq!(find("log.cleaner.backoff.ms"), (Some("15000"), 5, false));
    assert_eq!(find("log.retention.ms"), (None, 5, false));
    assert_eq!(find("node.id"), (Some("1"), 4, true));
    assert_eq!(find("listeners"), (Some(&*listener), 4, true));
    let factor = entries
        .iter()
        .find(|entry| &*entry.name == "default.replication.factor");
    assert_eq!(factor.unwrap().config_type, 3);
    assert_eq!(broker.setting((8, "1"), "root"), "INFO@6");
}

#[test]
fn synonyms_run_through_every_level_and_then_the_coarser_units() {
    let broker = Broker::with(&[("log.retention.hours", "100")]);
    broker.create_topic("a", 1, &[]);
    let synonyms = |resource, name| {
        let entries = broker.settings(resource);
        let entry = entries.iter().find(|entry| &*entry.name == name).unwrap();
        let synonyms = entry.synonyms.iter();
        Vec::from_iter(
            synonyms.map(|s| format!("{}={}@{}", s.name, s.value.as_ref().unwrap(), s.source)),
        )
    };
    assert_eq!(broker.setting((TOPIC, "a"), "retention.ms"), "360000000@5");
    assert!(synonyms((TOPIC, "a"), "retention.ms").is_empty());
    assert_eq!(broker.settings(CLUSTER), []);

    broker.set(CLUSTER, "log.retention.ms", "3");
    broker.set((BROKER, "1"), "log.retention.ms", "2");
    broker.set((TOPIC, "a"), "retention.ms", "1");
    let all = [
        "retention.ms=1@1",
        "log.retention.ms=2@2",
        "log.retention.ms=3@3",
        "log.retention.hours=100@4",
        "log.retention.hours=168@5",
    ];
    assert_eq!(synonyms((TOPIC, "a"), "retention.ms"), all);
    assert_eq!(synonyms((BROKER, "1"), "log.retention.ms"), all[1..]);
    assert_eq!(synonyms(CLUSTER, "log.retention.ms"), all[2..3]);
    assert_eq!(broker.settings(CLUSTER).len(), 1);
}

#[test]
fn a_resource_is_answered_each_time_that_it_is_named_up_to_a_limit() {
    let broker = Broker::start();
    let one = |zeros| request(BROKER, &format!("{}1", "0".repeat(zeros)), &["node.id"]).resources;
    let request =
        DescribeConfigsRequest::default().with_resources((0..102).flat_map(one).collect());
    let results = broker.call(4, &request).results;
    assert!(results[..101].iter().all(|one| one.configs.len() == 1));
    assert_eq!(results[101].error_code, InvalidRequest.code());
}

#[test]
fn the_resources_of_the_kinds_that_are_asked_for_are_listed() {
    let broker = Broker::start();
    broker.create_topic("a", 1, &[]);
    assert_eq!(broker.versions::<ListConfigResourcesRequest>(), 0..=1);
    let list = |version, kinds: &[i8]| {
        let request = ListConfigResourcesRequest::default().with_resource_types(kinds.to_vec());
        let reply = broker.call(version, &request);
        let listed = reply.config_resources.iter();
        let listed = listed.map(|one| format!("{}:{}", one.resource_type, one.resource_name));
        (reply.error_code, Vec::from_iter(listed).join(" "))
    };
    assert_eq!(list(0, &[]), (0, String::new()));
    assert_eq!(list(1, &[]), (0, "8:1 4:1 2:a".to_owned()));
    assert_eq!(list(1, &[TOPIC, 32, TOPIC]), (0, "2:a".to_owned()));
    assert_eq!(list(1, &[TOPIC, 99]), (35, String::new()));
}

#[test]
fn a_resource_that_is_not_there_is_refused() {
    let broker = Broker::start();
    for (kind, name, error) in [
        (TOPIC, "missing", UnknownTopicOrPartition.code()),
        (TOPIC, "a b", InvalidTopicException.code()),
        (BROKER, "2", InvalidRequest.code()),
        (BROKER, "one", InvalidRequest.code()),
        (BROKER, "", 0),
        (8, "2", InvalidRequest.code()),
        (32, "group", 0),
        (32, "", InvalidRequest.code()),
        (99, "", InvalidRequest.code()),
    ] {
        let result = broker.call(4, &request(kind, name, &[])).results.remove(0);
        assert_eq!(result.error_code, error, "{result:?}");
        assert_eq!(result.configs, []);
    }
}
