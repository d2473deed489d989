use kafka_protocol::ResponseError::GroupIdNotFound;
use kafka_protocol::messages::*;

use super::requests::{Member, commit, describe, error, find, id};
use super::start;
use crate::harness::{Broker, text};

/// Each group's id, protocol type, state and type.
fn list(broker: &Broker, version: i16, states: &[&str], types: &[&str]) -> Vec<String> {
    let request = ListGroupsRequest::default()
        .with_states_filter(states.iter().map(|state| text(state)).collect())
        .with_types_filter(types.iter().map(|kind| text(kind)).collect());
    let reply = broker.call(version, &request);
    assert_eq!(reply.error_code, 0);
    let mut rows = Vec::from_iter(reply.groups.iter().map(|g| {
        format!(
            "{},{},{},{}",
            g.group_id.0, g.protocol_type, g.group_state, g.group_type
        )
    }));
    rows.sort();
    rows
}

#[test]
fn groups_are_listed_at_every_version_and_filtered_by_state_and_type() {
    let broker = start();
    assert!(list(&broker, 5, &[], &[]).is_empty());
    // One group for each of the five coordinators.
    for group in ["a", "b", "c", "d", "e"] {
        find(&broker, group);
    }
    Member::stable(&broker, "a", None);
    commit(
        &broker,
        9,
        &Member::outside(&broker, "b").commit(&[("t", 0, 1)]),
    );
    let both = ["a,test,Stable,classic", "b,,Empty,classic"];
    for version in broker.versions::<ListGroupsRequest>() {
        let expected = match version {
            ..4 => ["a,test,,", "b,,,"],
            4 => ["a,test,Stable,", "b,,Empty,"],
            _ => both,
        };
        assert_eq!(list(&broker, version, &[], &[]), expected);
    }
    assert_eq!(list(&broker, 5, &["sTABLE", "nonsense"], &[]), both[..1]);
    assert_eq!(list(&broker, 5, &["Empty"], &["Classic"]), both[1..]);
    assert_eq!(list(&broker, 5, &[" empty "], &[]), both[1..]);
    assert!(list(&broker, 5, &[], &["consumer", " classic"]).is_empty());
}

#[test]
fn groups_are_described_at_every_version() {
    let broker = start();
    let member = Member::stable(&broker, "g", Some("pod"));
    find(&broker, "none");
    for version in broker.versions::<DescribeGroupsRequest>() {
        let request = DescribeGroupsRequest::default()
            .with_groups(vec![id("g"), id("none")])
            .with_include_authorized_operations(version >= 3);
        let groups = broker.call(version, &request).groups;
        let named = |name| groups.iter().find(|g| g.group_id == id(name)).unwrap();
        let (group, none) = (named("g"), named("none"));
        assert_eq!((group.error_code, &*group.group_state), (0, "Stable"));
        assert_eq!(
            (&*group.protocol_type, &*group.protocol_data),
            ("test", "plain")
        );
        assert_eq!(
            group.authorized_operations,
            if version >= 3 { 3400 } else { i32::MIN }
        );
        let seen = &group.members[0];
        assert_eq!(
            (&seen.member_id, &*seen.client_host),
            (&member.id, "/127.0.0.1")
        );
        assert_eq!(seen.group_instance_id, (version >= 4).then(|| text("pod")));
        assert_eq!(seen.member_metadata, "wishes");
        assert_eq!(seen.member_assignment, "all");
        assert_eq!(
            error(none.error_code),
            (version >= 6).then_some(GroupIdNotFound)
        );
        assert_eq!(none.group_state, text("Dead"));
    }
}

#[test]
fn a_group_that_is_rebalancing_shows_its_last_assignment_and_no_protocol() {
    let broker = start();
    let member = Member::stable(&broker, "g", None);
    assert_eq!(broker.call(9, &member.join()).generation_id, 2);
    let group = describe(&broker, "g");
    assert_eq!(
        (&*group.group_state, &*group.protocol_data),
        ("CompletingRebalance", "")
    );
    assert_eq!(group.members[0].member_metadata, "");
    assert_eq!(group.members[0].member_assignment, "all");
}
