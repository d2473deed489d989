use kafka_protocol::ResponseError::{
    InvalidRequest, InvalidTopicException, UnknownTopicOrPartition,
};
use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;

use crate::harness::{Broker, text};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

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
    broker.create_topic("a", 1, &[("retention.ms", " 1000")]);
    broker.kill();
    broker.restart();
    let reply = broker.call(
        4,
        &request(TOPIC, "a", &["retention.ms"]).with_include_documentation(true),
    );
    let entry = &reply.results[0].configs[0];
    assert_eq!(entry.value.as_deref(), Some("1000"));
    assert!(entry.documentation.as_ref().unwrap().contains("No effect"));
}

#[test]
fn the_broker_gives_its_settings_as_read_only() {
    let broker = Broker::with(&[("num.partitions", "4")]);
    let entries = broker
        .call(4, &request(BROKER, "1", &[]))
        .results
        .remove(0)
        .configs;
    let find = |name| {
        let entry = entries.iter().find(|entry| &*entry.name == name).unwrap();
        (
            entry.value.as_deref().unwrap(),
            entry.config_source,
            entry.read_only,
        )
    };
    assert_eq!(find("num.partitions"), ("4", 4, true));
    assert_eq!(find("delete.topic.enable"), ("true", 5, true));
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
        (99, "", InvalidRequest.code()),
    ] {
        let result = broker.call(4, &request(kind, name, &[])).results.remove(0);
        assert_eq!(result.error_code, error, "{result:?}");
        assert_eq!(result.configs, []);
    }
}
