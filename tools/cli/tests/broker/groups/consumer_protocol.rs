//! Groups with `group.protocol=consumer`: librdkafka, and raw requests at every version.

use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::*;
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::RDKafkaErrorCode;

use super::consumers::{Consumer, expect, owned, produce, revoked, subscribed, until_balanced};
use super::requests::{self, Member, error, find, id};
use super::start;
use crate::harness::settings::CLUSTER;
use crate::harness::{Broker, eventually, name, text};

const PROTOCOL: (&str, &str) = ("group.protocol", "consumer");

pub fn modern(broker: &Broker, settings: &[(&str, &str)]) -> Consumer {
    subscribed(broker, "t", &[&[PROTOCOL], settings].concat())
}

pub fn describe(broker: &Broker, version: i16, group: &str) -> DescribedGroup {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![id(group)]);
    broker.call(version, &request).groups.remove(0)
}

fn joining(group: &str, member: &str) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(id(group))
        .with_member_id(text(member))
        .with_rebalance_timeout_ms(60_000)
        .with_subscribed_topic_names(Some(vec![name("t")]))
        .with_topic_partitions(Some(Vec::new()))
}

fn until_owns(consumer: &Consumer, count: usize) {
    eventually("an assignment", || {
        consumer.poll(Duration::ZERO);
        (owned(consumer).len() == count).then_some(())
    });
}

#[test]
fn a_newcomer_takes_only_the_partitions_that_move() {
    for assignor in ["uniform", "range"] {
        let broker = start();
        let settings = [("group.remote.assignor", assignor)];
        let first = modern(&broker, &settings);
        until_balanced(&[&first]);
        let second = modern(&broker, &settings);
        until_balanced(&[&first, &second]);
        assert_eq!(*describe(&broker, 1, "g").assignor_name, *assignor);
        drop(second);
        until_balanced(&[&first]);
        assert_eq!(revoked(&first), 2);
        produce(&broker, 0..40);
        expect(&first, 0..40);
    }
}

#[test]
fn a_consumer_group_carries_on_after_a_kill_without_a_rebalance() {
    let mut broker = start();
    produce(&broker, 0..40);
    let first = modern(&broker, &[]);
    expect(&first, 0..40);
    first.commit_consumer_state(CommitMode::Sync).unwrap();
    let before = describe(&broker, 1, "g");
    broker.kill();
    broker.restart();

    produce(&broker, 40..80);
    expect(&first, 40..80);
    eventually("a commit", || {
        first.commit_consumer_state(CommitMode::Sync).ok()
    });
    assert_eq!((revoked(&first), describe(&broker, 1, "g")), (0, before));
    drop(first);
    produce(&broker, 80..120);
    expect(&modern(&broker, &[]), 80..120);
}

#[test]
fn a_static_member_gets_its_partitions_back_and_its_double_is_refused() {
    let broker = start();
    let steady = modern(&broker, &[("group.instance.id", "steady")]);
    let first = modern(&broker, &[("group.instance.id", "pod")]);
    until_balanced(&[&steady, &first]);
    let before = (revoked(&steady), owned(&first));
    drop(first);
    let second = modern(&broker, &[("group.instance.id", "pod")]);
    until_balanced(&[&steady, &second]);
    assert_eq!((revoked(&steady), owned(&second)), before);

    let third = modern(&broker, &[("group.instance.id", "pod")]);
    let (error, _) = eventually("a fatal error", || third.client().fatal_error());
    assert_eq!(error, RDKafkaErrorCode::UnreleasedInstanceId);
}

#[test]
fn a_regular_expression_follows_topics_that_come_grow_and_go() {
    let broker = start();
    broker.create_topic("log-a", 1, &[]);
    let consumer = subscribed(&broker, "^log-.*", &[PROTOCOL]);
    until_owns(&consumer, 1);
    broker.create_topic("log-b", 2, &[]);
    until_owns(&consumer, 3);
    let grown = CreatePartitionsTopic::default()
        .with_name(name("log-b"))
        .with_count(5)
        .with_assignments(None);
    let request = CreatePartitionsRequest::default().with_topics(vec![grown]);
    broker.call(3, &request.with_timeout_ms(30_000));
    until_owns(&consumer, 6);
    broker.client().delete_topic("log-a").unwrap();
    until_owns(&consumer, 5);
}

#[test]
fn a_member_joins_is_described_and_leaves_at_every_version() {
    let broker = start();
    for (version, group, member) in [(0, "g", ""), (1, "h", "chosen")] {
        find(&broker, group);
        let heard = broker.call(version, &joining(group, member));
        let member_id = heard.member_id.unwrap();
        assert!(member_id.ends_with(member) && !member_id.is_empty());
        assert_eq!((heard.member_epoch, heard.heartbeat_interval_ms), (2, 100));
        let given = &heard.assignment.unwrap().topic_partitions[0];
        assert_eq!(given.partitions, [0, 1, 2, 3]);

        let described = describe(&broker, version, group);
        let shown = &described.members[0];
        assert_eq!(
            (&*described.group_state, &shown.member_id),
            ("Stable", &member_id)
        );
        assert_eq!(shown.member_type, if version == 0 { -1 } else { 1 });
        let held = &shown.assignment.topic_partitions[0];
        assert_eq!(
            (held.topic_id, &held.topic_name),
            (given.topic_id, &name("t"))
        );

        let leave = joining(group, &member_id).with_member_epoch(-1);
        assert_eq!(broker.call(version, &leave).member_epoch, -1);
        assert_eq!(*describe(&broker, version, group).group_state, *"Empty");
    }
    let refused = broker.call(1, &joining("g", ""));
    assert_eq!(error(refused.error_code), Some(InvalidRequest));
    assert!(refused.error_message.unwrap().contains("member id"));
}

#[test]
fn the_other_group_apis_know_a_consumer_group() {
    let broker = start();
    Member::stable(&broker, "classic", None);
    let member = Member::outside(&broker, "g")
        .with_id("m")
        .with_generation(2);
    broker.call(1, &joining("g", "m"));

    let request = ListGroupsRequest::default().with_types_filter(vec![text("Consumer")]);
    let listed = broker.call(5, &request).groups;
    let rows = listed
        .iter()
        .map(|g| (g.group_id.as_str(), &*g.group_state, &*g.group_type));
    assert_eq!(Vec::from_iter(rows), [("g", "Stable", "consumer")]);
    assert_eq!(*requests::describe(&broker, "g").group_state, *"Dead");
    let other = describe(&broker, 1, "classic");
    assert_eq!(error(other.error_code), Some(GroupIdNotFound));
    assert!(
        other
            .error_message
            .unwrap()
            .contains("not a consumer group")
    );

    for (version, epoch, expected) in [
        (9, 2, None),
        (9, 3, Some(StaleMemberEpoch)),
        (8, 2, Some(UnsupportedVersion)),
    ] {
        let commit = member.with_generation(epoch).commit(&[("t", 0, 5)]);
        assert_eq!(requests::commit(&broker, version, &commit), [expected]);
    }
    for (epoch, expected) in [(2, None), (1, Some(StaleMemberEpoch))] {
        let group = OffsetFetchRequestGroup::default()
            .with_group_id(id("g"))
            .with_member_id(Some(text("m")))
            .with_member_epoch(epoch);
        let fetched = broker.call(9, &OffsetFetchRequest::default().with_groups(vec![group]));
        assert_eq!(error(fetched.groups[0].error_code), expected);
    }
    assert_eq!(requests::fetch(&broker, 9, "g", None).unwrap()[0].1, 5);
    assert_eq!(requests::delete(&broker, 2, &["g"]), [Some(NonEmptyGroup)]);
    assert_eq!(member.leave(&broker, 5), None);
    assert_eq!(requests::delete(&broker, 2, &["g"]), [None]);
}

#[test]
fn the_assignment_interval_changes_on_a_running_broker() {
    let broker = start();
    find(&broker, "g");
    let mut members = ["a", "b", "c"].into_iter();
    for (interval_ms, epoch) in [("15000", 2), ("15000", 2), ("0", 4)] {
        broker.set(
            CLUSTER,
            "group.consumer.assignment.interval.ms",
            interval_ms,
        );
        let heard = broker.call(1, &joining("g", members.next().unwrap()));
        assert_eq!(heard.member_epoch, epoch);
    }
}

#[test]
fn the_consumer_protocol_can_be_turned_off() {
    let broker = Broker::with(&[("group.coordinator.rebalance.protocols", "classic")]);
    let refused = broker.call(1, &joining("g", "m"));
    assert_eq!(error(refused.error_code), Some(UnsupportedVersion));
    assert!(
        refused
            .error_message
            .unwrap()
            .contains("rebalance.protocols")
    );
    let described = describe(&broker, 1, "g");
    assert_eq!(error(described.error_code), Some(UnsupportedVersion));
}
