//! DescribeTopicPartitions. The expected pages are Kafka's.

use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};

use crate::harness::{Broker, name};

pub fn page(
    broker: &Broker,
    topics: &[&str],
    limit: i32,
    cursor: Option<(&str, i32)>,
) -> DescribeTopicPartitionsResponse {
    let topics = topics
        .iter()
        .map(|t| TopicRequest::default().with_name(name(t)));
    let cursor = cursor.map(|(topic, index)| {
        let cursor = Cursor::default().with_topic_name(name(topic));
        cursor.with_partition_index(index)
    });
    let request = DescribeTopicPartitionsRequest::default()
        .with_topics(topics.collect())
        .with_response_partition_limit(limit);
    broker.call(0, &request.with_cursor(cursor))
}

/// Each topic with its partitions or its error code, and then the cursor.
fn outline(reply: DescribeTopicPartitionsResponse) -> String {
    let topics = reply.topics.into_iter().map(|topic| {
        let indexes = Vec::from_iter(topic.partitions.iter().map(|p| p.partition_index));
        match topic.error_code {
            0 => format!("{}{indexes:?}", topic.name.unwrap().0),
            code => format!("{}!{code}", topic.name.unwrap().0),
        }
    });
    let cursor = (reply.next_cursor).map(|c| format!("> {} {}", c.topic_name.0, c.partition_index));
    Vec::from_iter(topics.chain(cursor)).join(" ")
}

#[test]
fn a_page_starts_at_its_cursor_and_ends_at_its_limit() {
    let broker = Broker::start();
    for (topic, partitions) in [("c", 2), ("a", 2), ("b", 1)] {
        broker.create_topic(topic, partitions, &[]);
    }
    let cases: [(&[_], _, _, _); 13] = [
        (&[], 100, None, "a[0, 1] b[0] c[0, 1]"),
        (&["b d", "b", "b"], 2, None, "b[0] b d!17"),
        (&["b", "a"], 0, None, "a[0] > a 1"),
        (&["b", "a"], -1, None, "a[0] > a 1"),
        (&["b", "a"], 1, Some(("a", 2)), "a[] b[0]"),
        (&["b", "a"], 1, Some(("a", i32::MAX)), "a[] b[0]"),
        (&["b", "a"], 1, Some(("a", -1)), "b!42 a!42"),
        (&["b"], 1, Some(("a", 0)), "b!42"),
        (&[], 1, Some(("a", -1)), ""),
        (&[], 1, Some(("aa", 1)), "b[0] > c 0"),
        (&["a", "b", "zz"], 3, None, "a[0, 1] b[0] > zz 0"),
        (&["aa", "c"], 1, Some(("aa", 1)), "aa!3 c[0] > c 1"),
        (&[], 1, Some(("c", 1)), "c[1]"),
    ];
    for (topics, limit, cursor, expected) in cases {
        assert_eq!(outline(page(&broker, topics, limit, cursor)), expected);
    }
}

#[test]
fn the_broker_has_a_limit_of_its_own() {
    let broker = Broker::start();
    let id = broker.create_topic("wide", 2001, &[]);
    let first = page(&broker, &[], i32::MAX, None);
    let topic = &first.topics[0];
    assert_eq!(
        (topic.topic_id, topic.topic_authorized_operations),
        (id.0, 3576)
    );
    assert_eq!(topic.partitions.len(), 2000);
    assert_eq!(first.next_cursor.unwrap().partition_index, 2000);
    assert_eq!(
        outline(page(&broker, &[], i32::MAX, Some(("wide", 2000)))),
        "wide[2000]"
    );
}
