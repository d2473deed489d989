//! How groups and offsets end: by request, by age, and with their topic.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteTopicsRequest};
use millrace_proto::TopicId;

use super::requests::{Member, commit, delete, delete_offsets, describe, fetch, find, until_state};
use super::start;
use crate::admin::asking_for;
use crate::harness::records::Topic;
use crate::harness::{Broker, eventually, name};

fn partitions(broker: &Broker, group: &str) -> Vec<i32> {
    find(broker, group);
    let offsets = fetch(broker, 9, group, None).unwrap();
    offsets.iter().map(|offset| offset.0).collect()
}

#[test]
fn empty_groups_are_deleted_at_every_version_and_stay_deleted_after_a_crash() {
    let mut broker = start();
    assert_eq!(delete(&broker, 2, &["g"]), [Some(NotCoordinator)]);
    let busy = Member::stable(&broker, "busy", None);
    commit(&broker, 9, &busy.commit(&[("t", 0, 1)]));
    find(&broker, "none");
    for version in broker.versions::<DeleteGroupsRequest>() {
        let member = Member::stable(&broker, "g", None);
        assert_eq!(member.generation, 1);
        commit(&broker, 9, &member.commit(&[("t", 0, 1)]));
        member.leave(&broker, 5);
        commit(
            &broker,
            9,
            &Member::outside(&broker, "").commit(&[("t", 0, 1)]),
        );
        let errors = delete(&broker, version, &["g", "busy", "none", "g", ""]);
        assert_eq!(
            errors,
            [None, Some(NonEmptyGroup), None, Some(GroupIdNotFound)]
        );
    }
    broker.kill();
    broker.restart();
    assert_eq!(
        (partitions(&broker, "g"), partitions(&broker, "busy")),
        (vec![], vec![0])
    );
    assert_eq!(&describe(&broker, "g").group_state, "Dead");
}

#[test]
fn one_request_deletes_many_groups() {
    let broker = start();
    let ids = Vec::from_iter((0..300).map(|n| format!("{n:03}")));
    for id in ids.iter().step_by(7) {
        commit(
            &broker,
            9,
            &Member::outside(&broker, id).commit(&[("t", 0, 1)]),
        );
    }
    let errors = delete(&broker, 2, &Vec::from_iter(ids.iter().map(String::as_str)));
    let expected = (0..300).map(|n| (n % 7 != 0).then_some(GroupIdNotFound));
    assert_eq!(errors, Vec::from_iter(expected));
}

#[test]
fn offsets_are_deleted_one_by_one_and_stay_deleted_after_a_crash() {
    let mut broker = start();
    let member = Member::stable(&broker, "g", None);
    commit(&broker, 9, &member.commit(&[("t", 0, 1), ("t", 1, 1)]));
    for (group, error) in [
        ("g", NonEmptyGroup),
        ("none", GroupIdNotFound),
        ("", InvalidGroupId),
    ] {
        find(&broker, group);
        assert_eq!(delete_offsets(&broker, group, &[("t", 0)]), Err(error));
    }
    member.leave(&broker, 5);
    let errors = delete_offsets(&broker, "g", &[("t", 0), ("u", 0), ("t", 2), ("t", 4)]);
    let unknown = Some(UnknownTopicOrPartition);
    assert_eq!(errors, Ok(vec![None, None, unknown, unknown]));
    broker.kill();
    broker.restart();
    assert_eq!(partitions(&broker, "g"), [1]);
}

/// The keys of `__consumer_offsets` whose last record is no tombstone.
fn live_keys(broker: &Broker) -> usize {
    let topic = Topic {
        name: name("__consumer_offsets"),
        id: TopicId(broker.call(12, &asking_for(&["__consumer_offsets"])).topics[0].topic_id),
    };
    let mut keys = BTreeMap::new();
    for batch in topic.read(&mut broker.connect(), 0) {
        let records = batch.records().unwrap().map(Result::unwrap);
        keys.extend(records.map(|record| (record.key, record.value.is_some())));
    }
    keys.into_values().filter(|&is_live| is_live).count()
}

#[test]
fn expired_offsets_unused_groups_and_a_deleted_topics_offsets_get_tombstones() {
    let mut broker = Broker::with(&[
        ("group.initial.rebalance.delay.ms", "0"),
        ("offsets.topic.num.partitions", "1"),
    ]);
    broker.create_topic("t", 2, &[]);
    let member = Member::stable(&broker, "g", None);
    commit(
        &broker,
        2,
        &member.commit(&[("t", 0, 1)]).with_retention_time_ms(1),
    );
    commit(&broker, 4, &member.commit(&[("t", 1, 1)]));
    member.leave(&broker, 5);
    assert_eq!(live_keys(&broker), 3);

    broker.kill();
    broker.restart_with(&["--set", "offsets.retention.check.interval.ms=20"]);
    eventually("an expiry", || {
        (partitions(&broker, "g") == [1]).then_some(())
    });
    assert_eq!(live_keys(&broker), 2);
    broker.call(
        5,
        &DeleteTopicsRequest::default().with_topic_names(vec![name("t")]),
    );
    until_state(&broker, "g", "Dead");
    eventually("the tombstones", || (live_keys(&broker) == 0).then_some(()));
}
