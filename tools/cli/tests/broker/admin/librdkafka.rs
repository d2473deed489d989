use rdkafka::admin::{
    AdminClient, AdminOptions, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::types::RDKafkaErrorCode;

use crate::harness::{Broker, PATIENCE, block_on};

#[test]
fn librdkafka_creates_grows_describes_and_deletes_a_topic() {
    let broker = Broker::start();
    let admin: AdminClient<DefaultClientContext> = broker.rdkafka(&[]);
    let options = AdminOptions::new();
    let partition_counts = || {
        let metadata = admin.inner().fetch_metadata(None, PATIENCE).unwrap();
        metadata
            .topics()
            .iter()
            .map(|topic| topic.partitions().len())
            .collect::<Vec<_>>()
    };
    let topic =
        NewTopic::new("logs", 2, TopicReplication::Fixed(1)).set("segment.bytes", "2097152");
    let create = || {
        block_on(admin.create_topics([&topic], &options))
            .unwrap()
            .remove(0)
    };
    create().unwrap();
    assert_eq!(
        create().unwrap_err().1,
        RDKafkaErrorCode::TopicAlreadyExists
    );

    block_on(admin.create_partitions([&NewPartitions::new("logs", 5)], &options))
        .unwrap()
        .remove(0)
        .unwrap();
    assert_eq!(partition_counts(), [5]);

    let resources = [
        ResourceSpecifier::Topic("logs"),
        ResourceSpecifier::Broker(1),
    ];
    let described = block_on(admin.describe_configs(&resources[..1], &options))
        .unwrap()
        .remove(0)
        .unwrap();
    assert_eq!(
        described.get("segment.bytes").unwrap().value.as_deref(),
        Some("2097152")
    );
    let described = block_on(admin.describe_configs(&resources[1..], &options))
        .unwrap()
        .remove(0)
        .unwrap();
    assert!(described.get("log.segment.bytes").unwrap().is_default);

    block_on(admin.delete_topics(&["logs"], &options))
        .unwrap()
        .remove(0)
        .unwrap();
    assert_eq!(partition_counts(), [0; 0]);
}
