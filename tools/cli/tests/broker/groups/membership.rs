use std::thread;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;

use super::requests::{Member, commit, describe, error, find, until_state};
use super::start;
use crate::harness::{Broker, text};

#[test]
fn the_group_apis_have_the_versions_of_kafka_4_1() {
    let broker = start();
    assert_eq!(broker.versions::<FindCoordinatorRequest>(), 0..=6);
    assert_eq!(broker.versions::<JoinGroupRequest>(), 0..=9);
    assert_eq!(broker.versions::<SyncGroupRequest>(), 0..=5);
    assert_eq!(broker.versions::<HeartbeatRequest>(), 0..=4);
    assert_eq!(broker.versions::<LeaveGroupRequest>(), 0..=5);
    assert_eq!(broker.versions::<OffsetCommitRequest>(), 2..=9);
    assert_eq!(broker.versions::<OffsetFetchRequest>(), 1..=9);
    assert_eq!(broker.versions::<ListGroupsRequest>(), 0..=5);
    assert_eq!(broker.versions::<DescribeGroupsRequest>(), 0..=6);
}

#[test]
fn the_coordinator_is_found_at_every_version() {
    let broker = start();
    find(&broker, "g");
    for version in broker.versions::<FindCoordinatorRequest>() {
        let request = FindCoordinatorRequest::default();
        if version < 4 {
            let found = broker.call(version, &request.with_key(text("g")));
            assert_eq!(format!("{}:{}", found.host, found.port), broker.address);
            continue;
        }
        let keys = ["a", "b", ""].map(text);
        let found = broker.call(version, &request.with_coordinator_keys(keys.to_vec()));
        assert_eq!(found.coordinators.len(), keys.len());
        for (found, key) in found.coordinators.into_iter().zip(keys) {
            assert_eq!(format!("{}:{}", found.host, found.port), broker.address);
            assert_eq!((found.key, found.error_code), (key, 0));
        }
    }
}

#[test]
fn a_search_for_a_share_coordinator_is_told_that_there_is_none() {
    let request = FindCoordinatorRequest::default().with_key_type(2);
    let found = start().call(3, &request.with_key(text("id")));
    assert_eq!(error(found.error_code), Some(InvalidRequest));
    assert!(found.error_message.unwrap().contains("transactions"));
}

#[test]
fn a_member_joins_syncs_and_leaves_at_every_version() {
    let broker = start();
    for version in broker.versions::<JoinGroupRequest>() {
        let group = format!("g{version}");
        let mut member = Member::outside(&broker, &group);
        let mut joined = broker.call(version, &member.join());
        if version >= 4 {
            assert_eq!(error(joined.error_code), Some(MemberIdRequired));
            assert_eq!(joined.generation_id, -1);
            member.id = joined.member_id;
            joined = broker.call(version, &member.join());
        }
        member.accept(&joined);
        assert_eq!((joined.generation_id, &joined.leader), (1, &member.id));
        assert_eq!(joined.protocol_name, Some(text("plain")));
        assert_eq!(joined.protocol_type, (version >= 7).then(|| text("test")));
        assert_eq!(joined.members[0].metadata, "wishes");

        let synced = broker.call(version.min(5), &member.sync(&[(&member, "all")]));
        assert_eq!((synced.error_code, synced.assignment), (0, "all".into()));
        assert_eq!(synced.protocol_name, (version >= 5).then(|| text("plain")));
        assert_eq!(member.heartbeat(&broker, version.min(4)), None);
        assert_eq!(member.leave(&broker, version.min(5)), None);
        assert_eq!(describe(&broker, &group).group_state, text("Empty"));
    }
}

#[test]
fn a_bad_join_is_refused_at_every_version() {
    let broker = start();
    let member = Member::stable(&broker, "g", None);
    find(&broker, "none");
    let new = member.with_id("");
    for version in broker.versions::<JoinGroupRequest>() {
        for (request, expected) in [
            (new.with_group("").join(), InvalidGroupId),
            (
                new.with_group("").join().with_session_timeout_ms(-1),
                InvalidGroupId,
            ),
            (
                new.join().with_session_timeout_ms(-1),
                InvalidSessionTimeout,
            ),
            (
                new.join().with_session_timeout_ms(i32::MAX),
                InvalidSessionTimeout,
            ),
            (
                new.join().with_protocol_type(text("other")),
                InconsistentGroupProtocol,
            ),
            (
                new.join().with_protocols(Vec::new()),
                InconsistentGroupProtocol,
            ),
            (member.with_id("stranger").join(), UnknownMemberId),
            (member.with_group("none").join(), UnknownMemberId),
        ] {
            let joined = broker.call(version, &request);
            assert_eq!(error(joined.error_code), Some(expected));
            assert_eq!(
                (joined.generation_id, joined.member_id),
                (-1, request.member_id)
            );
        }
    }
    assert_eq!(member.heartbeat(&broker, 4), None);
}

#[test]
fn a_sync_heartbeat_or_leave_from_the_wrong_member_is_refused_at_every_version() {
    let broker = start();
    let member = Member::stable(&broker, "g", None);
    find(&broker, "none");
    for version in broker.versions::<SyncGroupRequest>() {
        for (who, expected) in [
            (member.with_group(""), InvalidGroupId),
            (member.with_group("none"), UnknownMemberId),
            (member.with_id("stranger"), UnknownMemberId),
            (member.with_generation(7), IllegalGeneration),
        ] {
            let synced = broker.call(version, &who.sync(&[]));
            assert_eq!(error(synced.error_code), Some(expected));
            assert_eq!(who.heartbeat(&broker, version.min(4)), Some(expected));
            if expected == UnknownMemberId {
                assert_eq!(who.leave(&broker, version), Some(expected));
            }
        }
    }
    for request in [
        member.sync(&[]).with_protocol_name(Some(text("other"))),
        member.sync(&[]).with_protocol_name(None),
        member.with_group("").sync(&[]).with_protocol_type(None),
    ] {
        let synced = broker.call(5, &request);
        assert_eq!(error(synced.error_code), Some(InconsistentGroupProtocol));
    }
}

#[test]
fn a_second_member_waits_for_the_first_and_then_for_its_share() {
    let broker = start();
    let mut first = Member::stable(&broker, "g", None);
    let mut second = first.with_id("");
    let joined = thread::scope(|scope| {
        let joining = scope.spawn(|| broker.call(3, &second.join()));
        until_state(&broker, "g", "PreparingRebalance");
        assert_eq!(first.heartbeat(&broker, 4), Some(RebalanceInProgress));
        let joined = broker.call(9, &first.join());
        assert_eq!(joined.members.len(), 2);
        first.accept(&joined);
        joining.join().unwrap()
    });
    second.accept(&joined);
    let committed = commit(&broker, 9, &first.commit(&[("t", 0, 1)]));
    assert_eq!(committed, [Some(RebalanceInProgress)]);
    thread::scope(|scope| {
        let syncing = scope.spawn(|| broker.call(5, &second.sync(&[])));
        let synced = broker.call(5, &first.sync(&[(&second, "all")]));
        assert_eq!((synced.error_code, synced.assignment), (0, "".into()));
        assert_eq!(syncing.join().unwrap().assignment, "all");
    });
}

#[test]
fn a_static_member_that_comes_back_fences_the_earlier_holder() {
    let broker = start();
    for version in 5..=9 {
        let old = Member::stable(&broker, &format!("g{version}"), Some("pod"));
        let mut new = old.with_id("");
        let joined = broker.call(version, &new.join());
        new.accept(&joined);
        let leader = if version == 9 { &new.id } else { &old.id };
        assert_eq!(
            (&joined.leader, joined.skip_assignment),
            (leader, version == 9)
        );
        assert_eq!(new.generation, old.generation);
        assert_eq!(broker.call(5, &new.sync(&[])).assignment, "all");

        assert_eq!(old.heartbeat(&broker, 3), Some(FencedInstanceId));
        assert_eq!(old.leave(&broker, 3), Some(FencedInstanceId));
        let rejoined = broker.call(version, &old.join());
        assert_eq!(error(rejoined.error_code), Some(FencedInstanceId));
        assert_eq!(new.with_id("").leave(&broker, 5), None);
        assert_eq!(new.heartbeat(&broker, 4), Some(UnknownMemberId));
    }
}

#[test]
fn a_silent_member_and_an_unused_id_expire() {
    let broker = start();
    let new = Member::outside(&broker, "g");
    let brief = new.join().with_session_timeout_ms(200);
    let unused = new.with_id(&broker.call(9, &brief).member_id);
    assert_eq!(broker.call(3, &brief).error_code, 0);
    until_state(&broker, "g", "Empty");
    assert_eq!(
        error(broker.call(9, &unused.join()).error_code),
        Some(UnknownMemberId)
    );
}

#[test]
fn a_full_group_refuses_a_newcomer() {
    let broker = Broker::with(&[
        ("group.max.size", "1"),
        ("group.initial.rebalance.delay.ms", "0"),
    ]);
    let member = Member::stable(&broker, "g", None);
    let joined = broker.call(9, &member.with_id("").join());
    assert_eq!(error(joined.error_code), Some(GroupMaxSizeReached));
}

#[test]
fn a_stable_group_outlives_a_kill_and_a_new_shard_count() {
    let mut broker = start();
    let members = ["a", "b", "c"].map(|group| Member::stable(&broker, group, Some("pod")));
    broker.kill();
    broker.restart_with(&["--shards", "1"]);
    for member in members {
        find(&broker, &member.group);
        assert_eq!(member.heartbeat(&broker, 4), None);
        assert_eq!(broker.call(5, &member.sync(&[])).assignment, "all");
    }
}
