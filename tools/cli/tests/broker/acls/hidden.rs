//! A reply shows no name that its caller may not describe.

use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use millrace_client::Connection;

use super::samples::push;
use super::{add, launch, remove, start};
use crate::harness::records::checked;
use crate::harness::{Broker, eventually, name, text};

/// It waits for the coordinator too.
pub fn commit(admin: &mut Connection, group: &str, topic: &str) {
    let find = FindCoordinatorRequest::default().with_key(text(group));
    let mut request = OffsetCommitRequest::default().with_group_id(GroupId(text(group)));
    push(&mut request.topics).name = name(topic);
    push(&mut request.topics[0].partitions);
    eventually("a commit", || {
        admin.call_at(0, &find).unwrap();
        let reply = admin.call(&request).unwrap();
        checked(reply.topics[0].partitions[0].error_code, ()).ok()
    });
}

pub fn new_transactional_id(broker: &Broker, id: &str) {
    let producer = broker
        .client()
        .transactional_producer(id, Duration::from_secs(60));
    producer.unwrap();
}

#[test]
fn lists_have_only_what_the_caller_may_describe() {
    let (broker, mut admin, mut alice) = start(launch());
    for each in ["own", "secret"] {
        broker.topic(each, 1, &[]);
        commit(&mut admin, "own", each);
        commit(&mut admin, each, each);
        new_transactional_id(&broker, each);
    }
    let kinds = ["Topic", "Group", "TransactionalId"];
    add(
        &mut admin,
        &kinds.map(|kind| format!("allow alice Describe {kind} own")),
    );
    let topics = MetadataRequest::default().with_topics(None);
    let offsets = OffsetFetchRequest::default()
        .with_group_id(GroupId(text("own")))
        .with_topics(None);
    for reply in [
        format!("{:?}", alice.call(&topics)),
        format!(
            "{:?}",
            alice.call(&DescribeTopicPartitionsRequest::default().with_response_partition_limit(1))
        ),
        format!("{:?}", alice.call_at(7, &offsets)),
        format!("{:?}", alice.call(&ListGroupsRequest::default())),
        format!("{:?}", alice.call(&ListTransactionsRequest::default())),
    ] {
        let shows = ["\"own\"", "secret", "\"__"].map(|name| reply.contains(name));
        assert_eq!(shows, [true, false, false], "{reply}");
    }
}

#[test]
fn neither_an_id_nor_a_collision_gives_away_a_topics_name() {
    let (broker, mut admin, mut alice) = start(launch());
    let id = broker.create_topic("top.secret", 1, &[]).0;
    add(&mut admin, &["allow alice Create Topic top_*"]);

    let mut describe = MetadataRequest::default();
    let asked = push(describe.topics.insert(Vec::new()));
    (asked.name, asked.topic_id) = (None, id);
    let topic = alice.call(&describe).unwrap().topics.remove(0);
    assert_eq!(checked(topic.error_code, ()), Err(TopicAuthorizationFailed));
    assert_eq!((topic.name, topic.partitions.len()), (None, 0));

    let mut delete = DeleteTopicsRequest::default();
    push(&mut delete.topics).topic_id = id;
    let topic = alice.call(&delete).unwrap().responses.remove(0);
    assert_eq!(checked(topic.error_code, ()), Err(TopicAuthorizationFailed));
    assert_eq!(topic.name, None);

    let mut create = CreateTopicsRequest::default();
    let new = push(&mut create.topics);
    (new.name, new.num_partitions, new.replication_factor) = (name("top_secret"), 1, 1);
    let topic = alice.call(&create).unwrap().topics.remove(0);
    assert_eq!(checked(topic.error_code, ()), Err(InvalidTopicException));
    assert!(!topic.error_message.unwrap().contains("top.secret"));
}

#[test]
fn a_regular_expression_matches_what_its_member_may_describe_as_that_changes() {
    let (broker, mut admin, mut alice) = start(launch());
    let [a, b] = ["a", "b"].map(|topic| broker.create_topic(topic, 1, &[]).0);
    commit(&mut admin, "other", "a");
    add(
        &mut admin,
        &["allow alice Read Group g", "allow alice Read Topic a"],
    );
    let mut beat = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(GroupId(text("g")))
        .with_member_id(text("m"))
        .with_rebalance_timeout_ms(60_000)
        .with_subscribed_topic_regex(Some(text(".*")))
        .with_topic_partitions(Some(Vec::new()));
    let mut assigned = || {
        let reply = alice.call(&beat).unwrap();
        assert_eq!(reply.error_code, 0, "{reply:?}");
        beat.member_epoch = reply.member_epoch;
        let topics = reply.assignment.unwrap().topic_partitions;
        Vec::from_iter(topics.iter().map(|topic| topic.topic_id))
    };
    assert_eq!(assigned(), [a]);

    remove(&mut admin, Some("a"));
    add(&mut admin, &["allow alice Read Topic b"]);
    eventually("the other topic", || (assigned() == [b]).then_some(()));

    // Whoever may not see one of a group's topics is shown nothing of the group.
    remove(&mut admin, Some("b"));
    let describe = ConsumerGroupDescribeRequest::default().with_group_ids(vec![GroupId(text("g"))]);
    let group = alice.call(&describe).unwrap().groups.remove(0);
    assert_eq!(checked(group.error_code, ()), Err(TopicAuthorizationFailed));
    assert_eq!(group.members, []);
}
