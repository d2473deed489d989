use super::*;

#[test]
fn a_first_join_is_handed_an_id_and_the_second_leads() {
    let mut w = World::new();
    let a = w.ask_for_id();
    assert!(a.member_id.starts_with("client-"));
    assert_eq!(w.state(), "Empty");
    let join = w.rejoin(&a);
    w.wait_s(DELAY_S);
    let joined = w.joined(join);
    assert_eq!((joined.generation, &joined.leader), (1, &a.member_id));
    assert_eq!(joined.members[0].subscription, "topics");
}

#[test]
fn a_newcomer_makes_the_others_rejoin_and_only_the_leader_sees_them() {
    let (mut w, [a]) = World::stable([dynamic()]);
    let second = w.join(dynamic());
    assert!(w.is_waiting(second));
    assert_eq!(w.heartbeat(&a, 1), Err(RebalanceInProgress));
    let first = w.rejoin(&a);
    let (first, second) = (w.joined(first), w.joined(second));
    assert_eq!((first.generation, first.members.len()), (2, 2));
    assert_eq!((&second.leader, second.members.len()), (&a.member_id, 0));
    assert_eq!(w.heartbeat(&a, 1), Err(IllegalGeneration));
    assert_eq!(w.heartbeat(&a, 2), Ok(()));
}

/// A group whose two members have joined generation 2 and not synced.
fn completing() -> (World, [Identity; 2]) {
    let (mut w, members) = World::stable([dynamic(), dynamic()]);
    for member in &members {
        w.rejoin(member);
    }
    assert_eq!(w.state(), "CompletingRebalance");
    (w, members)
}

#[test]
fn nobody_learns_an_assignment_before_it_commits() {
    let (mut w, [a, b]) = completing();
    w.slow_log = true;
    let follower = w.sync(&b, 2, &[]);
    let leader = w.sync(&a, 2, std::slice::from_ref(&b));
    assert!(w.is_waiting(follower) && w.is_waiting(leader));
    w.commit_writes();
    assert_eq!(w.assignment(follower), share(&b));
    assert_eq!(w.assignment(leader), "", "the leader left itself out");
}

#[test]
fn a_repeated_sync_from_the_leader_does_not_change_the_assignment() {
    let (mut w, members) = completing();
    w.slow_log = true;
    let first = w.sync(&members[0], 2, &members);
    let second = w.sync(&members[0], 2, &[]);
    w.commit_writes();
    assert_eq!(w.error(first), RebalanceInProgress);
    assert_eq!(w.assignment(second), share(&members[0]));
}

#[test]
fn an_assignment_that_commits_after_the_group_moved_on_is_not_handed_out() {
    let (mut w, members) = completing();
    w.slow_log = true;
    let sync = w.sync(&members[0], 2, &members);
    w.leave(&members[1..]);
    assert_eq!(w.error(sync), RebalanceInProgress);
    w.rejoin(&members[0]);
    w.commit_writes();
    assert_eq!(w.state(), "CompletingRebalance");
}

#[test]
fn a_follower_that_rejoins_unchanged_causes_no_rebalance() {
    let (mut w, [_, b]) = World::stable([dynamic(), dynamic()]);
    let join = w.rejoin(&b);
    assert_eq!((w.joined(join).generation, w.state()), (1, "Stable"));
}

#[test]
fn a_follower_that_gave_up_partitions_starts_the_second_cooperative_round() {
    let (mut w, [a, b]) = World::stable([dynamic(), dynamic()]);
    w.join(Join {
        who: b,
        protocols: vec![protocol("range", "fewer owned")],
        ..dynamic()
    });
    let leader = w.rejoin(&a);
    let joined = w.joined(leader);
    assert_eq!(joined.generation, 2);
    assert_eq!(joined.members[1].subscription, "fewer owned");
}

#[test]
fn a_second_join_from_a_waiting_member_replaces_its_first() {
    let (mut w, [a, b]) = World::stable([dynamic(), dynamic()]);
    let (first, second) = (w.rejoin(&a), w.rejoin(&a));
    w.rejoin(&b);
    assert_eq!(w.error(first), RebalanceInProgress);
    assert_eq!(w.joined(second).generation, 2);
}

#[test]
fn the_protocol_is_the_favourite_of_those_that_all_offer() {
    let (w, _) = World::stable([
        offering(&["own", "range", "sticky"], dynamic()),
        offering(&["sticky", "range"], dynamic()),
        offering(&["own", "sticky", "range"], dynamic()),
    ]);
    let description = w.coordinator.describe("g").unwrap();
    assert_eq!(&*description.protocol, "sticky");
    assert_eq!(description.members[0].subscription, "sticky");
}

#[test]
fn a_join_that_does_not_fit_is_refused_and_disturbs_nobody() {
    let (mut w, [a]) = World::stable([dynamic()]);
    let changed = |change: fn(&mut Join)| {
        let mut join = dynamic();
        change(&mut join);
        join
    };
    for (join, error) in [
        (offering(&["other"], dynamic()), InconsistentGroupProtocol),
        (offering(&[], dynamic()), InconsistentGroupProtocol),
        (
            changed(|j| j.protocol_type = "connect".into()),
            InconsistentGroupProtocol,
        ),
        (changed(|j| j.who = named("stranger")), UnknownMemberId),
        (changed(|j| j.session_timeout /= 2), InvalidSessionTimeout),
        (changed(|j| j.session_timeout *= 200), InvalidSessionTimeout),
    ] {
        assert_eq!(w.refusal(join), error);
    }
    assert_eq!(w.heartbeat(&a, 1), Ok(()));
    w.group = "".into();
    assert_eq!(w.refusal(dynamic()), InvalidGroupId);
}

#[test]
fn a_sync_must_match_the_group() {
    let (mut w, [a]) = World::stable([dynamic()]);
    let other = Some(Text::from("other"));
    for (request, error) in [
        (sync(&named("stranger"), 1), UnknownMemberId),
        (sync(&a, 2), IllegalGeneration),
        (
            SyncGroup {
                protocol: other.clone(),
                ..sync(&a, 1)
            },
            InconsistentGroupProtocol,
        ),
        (
            SyncGroup {
                protocol_type: other,
                ..sync(&a, 1)
            },
            InconsistentGroupProtocol,
        ),
    ] {
        let ticket = w.send(Command::Sync(request));
        assert_eq!(w.error(ticket), error);
    }
}

#[test]
fn a_batch_leave_answers_for_each_and_finds_a_new_leader() {
    let (mut w, [a, b, c]) = World::stable([dynamic(), dynamic(), dynamic()]);
    let leave = w.leave(&[a.clone(), named("stranger"), b, a]);
    let unknown = Err(UnknownMemberId);
    assert_eq!(w.results(leave), [Ok(()), unknown, Ok(()), unknown]);
    let join = w.rejoin(&c);
    assert_eq!(w.joined(join).leader, c.member_id);
}

#[test]
fn the_last_leave_is_answered_when_the_empty_group_has_committed() {
    let (mut w, members) = World::stable([dynamic()]);
    w.slow_log = true;
    let leave = w.leave(&members);
    assert!(w.is_waiting(leave));
    w.commit_writes();
    assert_eq!(w.results(leave), [Ok(())]);
    w.restart();
    assert_eq!(w.state(), "Empty");
    let join = w.join(dynamic());
    w.wait_s(DELAY_S);
    assert_eq!(w.joined(join).generation, 3);
}

#[test]
fn a_stable_group_survives_a_restart_without_a_rebalance() {
    let (mut w, [a, b]) = World::stable([dynamic(), instance("b")]);
    let before = w.coordinator.describe("g");
    w.wait_s(SESSION_S - 1);
    w.restart();
    w.wait_s(SESSION_S - 1);
    assert_eq!(w.coordinator.describe("g"), before);
    assert_eq!(w.heartbeat(&a, 1), Ok(()));
    let sync = w.sync(&b, 1, &[]);
    assert_eq!(w.assignment(sync), share(&b));
}
