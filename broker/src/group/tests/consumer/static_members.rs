//! Members with an instance id.

use super::*;

fn pair() -> (World, [Client; 2]) {
    let mut w = World::new();
    let mut clients = [("i", "a"), ("j", "b")].map(|(i, id)| w.enter(joining_as(i, id)));
    w.converge(&mut clients.each_mut());
    (w, clients)
}

#[test]
fn a_static_member_comes_back_to_its_partitions_and_nobody_notices() {
    let (mut w, [a, mut b]) = pair();
    assert_eq!(w.beat(a.at_epoch(AWAY)).unwrap().epoch, AWAY);
    w.restart();
    assert_eq!(w.poll(&mut b), "t2 t3");
    w.refuses(a.report(), FencedMemberEpoch, "epoch -2");
    w.coordinator.settings.consumer.max_members = 2;
    let next = w.enter(joining_as("i", "z"));
    assert_eq!((next.epoch, &next.owned), (a.epoch, &a.owned));
    assert_eq!((w.consumers().state, &*w.consumer_ids()), ("Stable", "b z"));
    for epoch in [a.epoch, AWAY, LEAVING] {
        w.refuses(a.at_epoch(epoch), FencedInstanceId, "taken over");
    }
}

#[test]
fn an_instance_id_is_not_taken_from_a_member_that_has_not_left() {
    let (mut w, [a, _]) = pair();
    w.refuses(
        joining_as("i", "z"),
        UnreleasedInstanceId,
        "until it leaves",
    );
    assert_eq!(w.enter(joining_as("i", "a")).owned, a.owned);
    let mut stranger = a;
    stranger.who.instance_id = Some("k".into());
    w.refuses(stranger.report(), UnknownMemberId, "instance id");
}

#[test]
fn a_static_member_that_stays_away_or_leaves_for_good_loses_its_place() {
    for (epoch, seconds) in [(AWAY, SESSION_S), (LEAVING, 0)] {
        let (mut w, [a, mut b]) = pair();
        w.beat(a.at_epoch(epoch)).unwrap();
        for _ in 0..seconds {
            assert_eq!(w.poll(&mut b), "t2 t3");
            w.wait_s(1);
        }
        assert_eq!(w.poll(&mut b), "t0 t1 t2 t3");
    }
}

#[test]
fn a_static_member_that_goes_away_has_given_up_what_it_was_told_to() {
    let mut w = World::new();
    let a = w.enter(joining_as("i", "a"));
    let mut b = w.enter(joining("b", &["t"]));
    w.beat(a.report()).unwrap();
    w.beat(a.at_epoch(AWAY)).unwrap();
    assert_eq!(w.poll(&mut b), "t2 t3");
    assert_eq!(w.enter(joining_as("i", "z")).owned, w.of_t(0..2));
}

#[test]
fn an_operator_removes_a_static_member_by_its_instance_id() {
    let (mut w, [a, mut b]) = pair();
    let mut who = a.who;
    who.member_id = "".into();
    let left = w.leave(&[who, named("nobody")]);
    assert_eq!(w.results(left), [Ok(()), Err(UnknownMemberId)]);
    assert_eq!(w.poll(&mut b), "t0 t1 t2 t3");
}

#[test]
fn a_member_that_takes_another_instance_id_gives_up_its_own_place() {
    let (mut w, [a, _]) = pair();
    w.beat(a.at_epoch(AWAY)).unwrap();
    let b = w.enter(joining_as("i", "b"));
    assert_eq!((&*w.consumer_ids(), b.owned.len()), ("b", 4));
    assert_eq!(w.enter(joining_as("j", "c")).epoch, b.epoch + 1);
}
