use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::*;

use super::requests::{Committed, Member, commit, fetch, find, id};
use super::start;
use crate::harness::{Broker, eventually, name, text};

fn nothing(partition: i32) -> Committed {
    (partition, -1, -1, String::new())
}

fn noted(partition: i32, offset: i64) -> Committed {
    (partition, offset, 0, "note".into())
}

#[test]
fn an_offset_committed_at_any_version_is_fetched_at_any_version() {
    let broker = start();
    let client = Member::outside(&broker, "g");
    for written in broker.versions::<OffsetCommitRequest>() {
        let offset = i64::from(written);
        assert_eq!(
            commit(&broker, written, &client.commit(&[("t", 1, offset)])),
            [None]
        );
        for read in broker.versions::<OffsetFetchRequest>() {
            let epoch = if written >= 6 && read >= 5 { 0 } else { -1 };
            let row = (1, offset, epoch, "note".to_owned());
            let some = fetch(&broker, read, "g", Some(&[0, 1, 9]));
            assert_eq!(some.unwrap(), [nothing(0), row.clone(), nothing(9)]);
            if read >= 2 {
                assert_eq!(fetch(&broker, read, "g", None).unwrap(), [row]);
            }
        }
    }
}

#[test]
fn a_bad_commit_is_refused_at_every_version() {
    let broker = start();
    let member = Member::stable(&broker, "g", None);
    find(&broker, "none");
    for version in broker.versions::<OffsetCommitRequest>() {
        let no_group = if version < 9 {
            IllegalGeneration
        } else {
            GroupIdNotFound
        };
        for (who, expected) in [
            (member.with_group("none"), no_group),
            (member.with_id("stranger"), UnknownMemberId),
            (member.with_id("").with_generation(-1), UnknownMemberId),
            (member.with_generation(7), IllegalGeneration),
        ] {
            let errors = commit(&broker, version, &who.commit(&[("t", 0, 1), ("u", 0, 1)]));
            assert_eq!(errors, [expected, UnknownTopicOrPartition].map(Some));
        }
        let mut request = member.commit(&[("t", 0, 1), ("t", 1, 1), ("t", 4, 1)]);
        request.topics[0].partitions[0].committed_metadata = Some(text(&"x".repeat(4097)));
        request.topics[1].partitions[0].committed_metadata = None;
        let expected = [
            Some(OffsetMetadataTooLarge),
            None,
            Some(UnknownTopicOrPartition),
        ];
        assert_eq!(commit(&broker, version, &request), expected);
    }
    assert_eq!(
        fetch(&broker, 9, "g", None).unwrap(),
        [(1, 1, 0, String::new())]
    );
}

#[test]
fn one_fetch_answers_for_many_groups() {
    let broker = start();
    let groups = ["a", "b", "", "c", "d"];
    for (offset, group) in (0..).zip(groups) {
        let request = Member::outside(&broker, group).commit(&[("t", 0, offset)]);
        assert_eq!(commit(&broker, 9, &request), [None]);
    }
    let all = |group| {
        OffsetFetchRequestGroup::default()
            .with_group_id(id(group))
            .with_topics(None)
    };
    let asked = groups.into_iter().chain(["none"]).map(all).collect();
    let reply = broker.call(8, &OffsetFetchRequest::default().with_groups(asked));
    let offsets = reply.groups.iter().map(|group| {
        assert_eq!(group.error_code, 0);
        group
            .topics
            .first()
            .map(|topic| topic.partitions[0].committed_offset)
    });
    assert!(offsets.eq((0..5).map(Some).chain([None])));
}

#[test]
fn a_partition_that_is_asked_for_twice_is_answered_once() {
    let broker = start();
    find(&broker, "g");
    assert_eq!(fetch(&broker, 9, "g", Some(&[0, 0])).unwrap(), [nothing(0)]);
}

#[test]
fn the_first_commit_after_finding_the_coordinator_needs_no_retry() {
    let broker = Broker::start();
    broker.create_topic("t", 1, &[]);
    assert_eq!(fetch(&broker, 1, "g", Some(&[0])), Err(NotCoordinator));
    assert_eq!(fetch(&broker, 9, "g", None), Err(NotCoordinator));
    let request = FindCoordinatorRequest::default().with_key(text("g"));
    assert_eq!(broker.call(3, &request).error_code, 0);
    let client = Member {
        group: id("g"),
        id: text(""),
        instance: None,
        generation: -1,
    };
    assert_eq!(commit(&broker, 9, &client.commit(&[("t", 0, 1)])), [None]);
}

#[test]
fn commits_that_are_pipelined_apply_in_order() {
    let broker = start();
    let client = Member::outside(&broker, "g");
    let mut connection = broker.connect();
    let sent = Vec::from_iter((1..=50).map(|offset| {
        connection
            .send(9, &client.commit(&[("t", 0, offset)]))
            .unwrap()
    }));
    for sent in sent {
        assert_eq!(
            connection.receive(sent).unwrap().topics[0].partitions[0].error_code,
            0
        );
    }
    assert_eq!(fetch(&broker, 9, "g", None).unwrap(), [noted(0, 50)]);
}

#[test]
fn after_a_kill_a_fetch_gives_an_error_or_the_last_offset_and_never_nothing() {
    let mut broker = start();
    let client = Member::outside(&broker, "g");
    // A long log, so that the first fetches come while it loads.
    for offset in 1..=50 {
        commit(&broker, 9, &client.commit(&[("t", 0, offset); 2000]));
    }
    broker.kill();
    broker.restart();
    let mut versions = broker.versions::<OffsetFetchRequest>().cycle();
    let rows = eventually("the offsets to load", || {
        let rows = fetch(&broker, versions.next()?, "g", Some(&[0]));
        rows.map_err(|error| assert_eq!(error, CoordinatorLoadInProgress))
            .ok()
    });
    assert_eq!(rows[0].1, 50);
    assert_eq!(fetch(&broker, 9, "g", None).unwrap(), [noted(0, 50)]);
}

#[test]
fn a_topic_that_is_made_again_has_no_offsets() {
    let mut broker = start();
    let client = Member::outside(&broker, "g");
    commit(&broker, 9, &client.commit(&[("t", 0, 5), ("t", 1, 5)]));
    let delete = DeleteTopicsRequest::default().with_topic_names(vec![name("t")]);
    assert_eq!(
        broker.call(5, &delete.with_timeout_ms(60_000)).responses[0].error_code,
        0
    );
    broker.create_topic("t", 4, &[]);
    assert_eq!(fetch(&broker, 9, "g", Some(&[0])).unwrap(), [nothing(0)]);
    commit(&broker, 9, &client.commit(&[("t", 1, 2)]));
    assert_eq!(fetch(&broker, 9, "g", None).unwrap(), [noted(1, 2)]);
    broker.kill();
    broker.restart();
    find(&broker, "g");
    assert_eq!(fetch(&broker, 9, "g", None).unwrap(), [noted(1, 2)]);
}

#[test]
fn a_commit_answers_a_topic_once_and_one_with_no_partitions_not_at_all() {
    let broker = start();
    let offsets = [("t", 0, 1), ("none", 0, 1), ("t", 0, 2)];
    let mut request = Member::outside(&broker, "g").commit(&offsets);
    request.topics[1].partitions.clear();
    let topics = broker.call(9, &request).topics;
    let shape = Vec::from_iter(topics.iter().map(|t| (t.name.as_str(), t.partitions.len())));
    assert_eq!(shape, [("t", 2)]);
    assert_eq!(fetch(&broker, 9, "g", None), Ok(vec![noted(0, 2)]));
}
