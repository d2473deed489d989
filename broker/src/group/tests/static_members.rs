use super::*;

#[test]
fn a_new_process_inherits_the_assignment_and_fences_the_old() {
    let (mut w, [a, old]) = World::stable([instance("a"), instance("b")]);
    w.slow_log = true;
    let join = w.join(modern(instance("b")));
    assert!(w.is_waiting(join));
    w.commit_writes();
    let joined = w.joined(join);
    assert!(joined.member_id.starts_with("b-") && !joined.skip_assignment);
    let new = Identity {
        member_id: joined.member_id,
        ..old.clone()
    };
    w.restart();
    let sync = w.sync(&new, 1, &[]);
    assert_eq!(w.assignment(sync), share(&old));
    assert_eq!(w.heartbeat(&a, 1), Ok(()));

    assert_eq!(w.heartbeat(&old, 1), Err(FencedInstanceId));
    for ticket in [w.rejoin(&old), w.sync(&old, 1, &[])] {
        assert_eq!(w.error(ticket), FencedInstanceId);
    }
    for ticket in [w.commit(&old, 1, vec![at("t", 0, 1)]), w.leave(&[old])] {
        assert_eq!(w.results(ticket), [Err(FencedInstanceId)]);
    }
}

#[test]
fn a_leader_that_comes_back_does_not_assign_again() {
    let (mut w, [a, _]) = World::stable([instance("a"), instance("b")]);
    let old_client = w.join(instance("a"));
    let joined = w.joined(old_client);
    assert_eq!((joined.leader, joined.members.len()), (a.member_id, 0));

    let new_client = w.join(modern(instance("a")));
    let joined = w.joined(new_client);
    assert_eq!((joined.leader, joined.members.len()), (joined.member_id, 2));
    assert!(joined.skip_assignment);
    assert_eq!(w.state(), "Stable");
}

#[test]
fn a_holder_that_waits_in_a_join_is_fenced_there() {
    let (mut w, [a, b]) = World::stable([instance("a"), instance("b")]);
    let old = w.rejoin(&a);
    let new = w.join(instance("a"));
    assert_eq!(w.error(old), FencedInstanceId);
    w.rejoin(&b);
    assert_eq!(w.joined(new).members.len(), 2);
}

#[test]
fn coming_back_while_the_leader_assigns_starts_over() {
    let (mut w, [a, b]) = World::stable([instance("a"), instance("b")]);
    w.rejoin(&a);
    w.rejoin(&b);
    let sync = w.sync(&b, 2, &[]);
    w.join(instance("b"));
    assert_eq!(w.error(sync), FencedInstanceId);
    assert_eq!(w.state(), "PreparingRebalance");
}

#[test]
fn coming_back_with_another_favourite_protocol_rebalances() {
    let (mut w, _) = World::stable([offering(&["range", "sticky"], instance("a"))]);
    let join = w.join(offering(&["sticky", "range"], instance("a")));
    let joined = w.joined(join);
    assert_eq!((joined.generation, &*joined.protocol), (2, "sticky"));
}

#[test]
fn a_static_member_that_misses_a_rebalance_keeps_its_place_but_not_the_lead() {
    let (mut w, [a]) = World::stable([instance("a")]);
    let join = w.join(dynamic());
    w.idle_s(REBALANCE_S, &a, 1);
    let joined = w.joined(join);
    assert_eq!((joined.leader, joined.members.len()), (joined.member_id, 2));
}

#[test]
fn a_rebalance_that_no_static_member_joins_waits_for_their_sessions() {
    let (mut w, [a, b]) = World::stable([instance("a"), instance("b")]);
    w.leave(&[b]);
    w.idle_s(2 * REBALANCE_S + 1, &a, 1);
    assert_eq!(w.state(), "PreparingRebalance");
    w.wait_s(SESSION_S);
    assert_eq!(w.state(), "Empty");
}

#[test]
fn an_operator_removes_a_member_by_its_instance_id() {
    let (mut w, [a, _]) = World::stable([instance("a"), instance("b")]);
    let leave = w.leave(&[instance("a").who, instance("c").who]);
    assert_eq!(w.results(leave), [Ok(()), Err(UnknownMemberId)]);
    assert_eq!(w.heartbeat(&a, 1), Err(UnknownMemberId));
    assert_eq!(w.member_count(), 1);
}
