use super::*;

#[test]
fn the_initial_delay_goes_on_while_members_arrive() {
    let mut w = World::new();
    let first = w.join(dynamic());
    w.wait_s(DELAY_S - 1);
    w.join(dynamic());
    w.wait_s(DELAY_S);
    assert!(w.is_waiting(first));
    w.wait_s(1);
    assert_eq!(w.joined(first).members.len(), 2);
}

#[test]
fn the_initial_delay_ends_with_the_rebalance_timeout() {
    let mut w = World::new();
    let first = w.join(dynamic());
    for _ in 0..REBALANCE_S {
        assert!(w.is_waiting(first));
        w.join(dynamic());
        w.wait_s(1);
    }
    assert_eq!(w.joined(first).generation, 1);
}

#[test]
fn an_unused_id_holds_up_a_rebalance_until_it_expires() {
    let (mut w, [a]) = World::stable([dynamic()]);
    let unused = w.ask_for_id();
    let join = w.rejoin(&a);
    w.wait_s(SESSION_S - 1);
    assert!(w.is_waiting(join));
    w.wait_s(1);
    assert_eq!(w.joined(join).members.len(), 1);
    let late = w.rejoin(&unused);
    assert_eq!(w.error(late), UnknownMemberId);
}

#[test]
fn a_silent_member_goes_when_its_session_ends() {
    let (mut w, [a, b]) = World::stable([dynamic(), dynamic()]);
    w.idle_s(SESSION_S - 1, &a, 1);
    assert_eq!(w.state(), "Stable");
    w.wait_s(1);
    assert_eq!(w.heartbeat(&a, 1), Err(RebalanceInProgress));
    assert_eq!(w.heartbeat(&b, 1), Err(UnknownMemberId));
}

#[test]
fn a_member_that_waits_in_a_join_outlives_one_that_never_rejoins() {
    let (mut w, [a, b]) = World::stable([dynamic(), dynamic()]);
    let join = w.rejoin(&a);
    w.idle_s(REBALANCE_S - 1, &b, 1);
    assert!(w.is_waiting(join));
    w.wait_s(1);
    assert_eq!(w.joined(join).members.len(), 1);
    assert_eq!(w.heartbeat(&b, 1), Err(UnknownMemberId));
}

#[test]
fn a_member_that_waits_in_a_sync_outlives_a_leader_that_never_syncs() {
    let (mut w, [a, b]) = World::stable([dynamic(), dynamic()]);
    w.rejoin(&a);
    w.rejoin(&b);
    let sync = w.sync(&b, 2, &[]);
    w.idle_s(REBALANCE_S - 1, &a, 2);
    assert!(w.is_waiting(sync));
    w.wait_s(1);
    assert_eq!(w.error(sync), RebalanceInProgress);
    let join = w.rejoin(&b);
    assert_eq!(w.joined(join).leader, b.member_id);
}

#[test]
fn a_follower_that_never_syncs_goes_from_a_stable_group() {
    let (mut w, members) = World::stable([dynamic(), dynamic()]);
    let [a, b] = &members;
    w.rejoin(a);
    w.rejoin(b);
    w.sync(a, 2, &members);
    for _ in 0..REBALANCE_S {
        assert_eq!(w.heartbeat(a, 2), Ok(()));
        w.idle_s(1, b, 2);
    }
    assert_eq!(w.heartbeat(b, 2), Err(UnknownMemberId));
}

#[test]
fn commits_keep_a_member_alive() {
    let (mut w, [a]) = World::stable([dynamic()]);
    for _ in 0..3 {
        w.wait_s(SESSION_S - 1);
        w.commit(&a, 1, vec![at("t", 0, 1)]);
    }
    assert_eq!(w.state(), "Stable");
}

#[test]
fn an_empty_group_is_dropped_unless_it_has_offsets() {
    let lifetime_s = CHECK_S;
    let (mut w, members) = World::stable([dynamic()]);
    w.leave(&members);
    w.slow_log = true;
    w.simple_commit(vec![at("t", 0, 1)]);
    w.wait_s(lifetime_s);
    w.slow_log = false;
    w.commit_writes();
    w.wait_s(lifetime_s);
    assert_eq!(w.state(), "Empty");
    w.delete_topic("t");
    w.wait_s(lifetime_s);
    assert_eq!(w.state(), "Dead");
    w.restart();
    assert_eq!(w.coordinator.stored, Stored::default());
}
