//! How partitions pass from member to member.

use super::*;

#[test]
fn a_newcomer_gets_only_what_has_been_given_up_and_the_rest_never_pauses() {
    let (mut w, [mut a]) = World::of_consumers(["a"]);
    assert_eq!((a.epoch, &*w.spell(&a.owned)), (2, "t0 t1 t2 t3"));
    let mut b = w.enter(joining("b", &["t"]));
    assert_eq!((b.epoch, b.owned.len()), (3, 0));
    assert_eq!(w.consumers().state, "Reconciling");

    let slow = a.clone();
    assert_eq!((&*w.poll(&mut a), a.epoch), ("t0 t1", 2));
    for beat in [slow.report(), slow.silent()] {
        assert_eq!(w.beat(beat).unwrap().epoch, 2);
        assert_eq!(w.poll(&mut b), "");
    }
    assert_eq!((&*w.poll(&mut a), a.epoch), ("t0 t1", 3));
    assert_eq!(w.poll(&mut b), "t2 t3");
    assert_eq!(w.consumers().state, "Stable");
}

#[test]
fn a_steady_heartbeat_writes_nothing_and_waits_for_no_other_group() {
    let (mut w, [a]) = World::of_consumers(["a"]);
    w.slow_log = true;
    w.group = "other".into();
    w.simple_commit(vec![at("t", 0, 1)]);
    w.group = "g".into();
    assert_eq!(w.beat(a.silent()).unwrap().assignment, None);
    let full = Beat {
        epoch: a.epoch,
        owned: Some(a.owned.clone()),
        ..joining("a", &["t"])
    };
    assert_eq!(w.beat(full).unwrap().assignment, Some(a.owned));
    assert_eq!(w.proposed.len(), 1);
}

#[test]
fn nothing_is_told_before_it_commits() {
    let (mut w, [a, b]) = World::of_consumers(["a", "b"]);
    let before = w.consumers();
    w.slow_log = true;
    let beats = [a.at_epoch(LEAVING), b.report(), b.silent(), a.report()];
    let tickets = beats.map(|beat| w.send(Command::Beat(beat)));
    assert!(tickets.iter().all(|ticket| w.is_waiting(*ticket)));
    assert_eq!(w.consumers(), before);
    w.commit_writes();
    assert_eq!(w.heard(tickets[1]).unwrap().assignment.unwrap().len(), 4);
    assert_eq!(w.heard(tickets[3]), Err(UnknownMemberId));
}

#[test]
fn a_lost_answer_is_given_again_and_any_other_epoch_is_fenced() {
    let (mut w, [a, b]) = World::of_consumers(["a", "b"]);
    w.beat(b.at_epoch(LEAVING)).unwrap();
    let lost = w.beat(a.report()).unwrap();
    assert_eq!(lost.epoch, a.epoch + 1);
    w.restart();
    let retry = Beat {
        epoch: a.epoch,
        owned: Some(a.owned.clone()),
        ..joining("a", &["t"])
    };
    assert_eq!(w.beat(retry.clone()), Ok(lost.clone()));
    let owned = Some(w.of_t([9]));
    let (older, newer) = (a.at_epoch(a.epoch - 1), a.at_epoch(a.epoch + 2));
    for beat in [Beat { owned, ..retry }, a.silent(), older, newer] {
        w.refuses(beat, FencedMemberEpoch, "is at epoch 4");
    }
    assert_eq!(w.beat(joining("a", &["t"])), Ok(lost));
}

#[test]
fn a_silent_member_loses_its_partitions_when_its_session_ends() {
    let (mut w, [mut a, b]) = World::of_consumers(["a", "b"]);
    w.wait_s(SESSION_S - 1);
    assert_eq!(w.poll(&mut a), "t0 t1");
    w.wait_s(1);
    assert_eq!(w.consumers().state, "Assigning");
    assert_eq!(w.poll(&mut a), "t0 t1 t2 t3");
    w.refuses(b.report(), UnknownMemberId, "no member");
}

#[test]
fn a_member_that_does_not_let_go_is_removed_after_its_rebalance_timeout() {
    for restarts in [false, true] {
        let (mut w, [a]) = World::of_consumers(["a"]);
        let mut b = w.enter(joining("b", &["t"]));
        w.beat(a.report()).unwrap();
        if restarts {
            w.restart();
        }
        for _ in 0..REBALANCE_S {
            w.beat(a.report()).unwrap();
            assert_eq!(w.poll(&mut b), "");
            w.wait_s(1);
        }
        assert_eq!(w.beat(a.report()), Err(UnknownMemberId));
        assert_eq!(w.poll(&mut b), "t0 t1 t2 t3");
    }
}

#[test]
fn a_restart_in_the_middle_of_a_handover_changes_nothing() {
    let (mut w, [mut a]) = World::of_consumers(["a"]);
    let mut b = w.enter(joining("b", &["t"]));
    w.poll(&mut a);
    w.poll(&mut b);
    let before = w.consumers();
    w.wait_s(SESSION_S - 1);
    w.restart();
    w.wait_s(SESSION_S - 1);
    assert_eq!((&*w.poll(&mut b), w.consumers()), ("", before));
    w.converge(&mut [&mut a, &mut b]);
    assert_eq!((a.epoch, &*w.spell(&b.owned)), (3, "t2 t3"));
}

#[test]
fn topics_that_come_grow_and_go_are_noticed() {
    let mut w = World::new();
    let mut a = w.enter(joining("a", &["u"]));
    w.create_topic("other");
    assert_eq!((&*w.poll(&mut a), a.epoch), ("", 2));
    w.create_topic("u");
    assert_eq!(w.poll(&mut a), "u0 u1 u2 u3");
    w.grow_topic("u", 5);
    w.restart();
    assert_eq!(w.poll(&mut a), "u0 u1 u2 u3 u4");
    w.delete_topic("u");
    w.create_topic("u");
    assert_eq!(w.poll(&mut a), "");
    assert_eq!(w.poll(&mut a), "u0 u1 u2 u3");
}

#[test]
fn members_that_come_together_share_one_assignment() {
    let mut w = World::new();
    w.coordinator.settings.assignment_interval = Duration::from_secs(1);
    let [mut a, mut b, mut c] = ["a", "b", "c"].map(|id| w.enter(joining(id, &["t"])));
    let group = w.consumers();
    assert_eq!((group.state, group.epoch, c.epoch), ("Assigning", 4, 2));
    w.wait_s(1);
    w.converge(&mut [&mut a, &mut b, &mut c]);
    assert_eq!(
        [a, b, c].map(|m| (m.epoch, m.owned.len())),
        [(4, 2), (4, 1), (4, 1)]
    );
}

#[test]
fn the_first_member_of_an_emptied_group_waits_for_no_interval() {
    let (mut w, [a]) = World::of_consumers(["a"]);
    w.coordinator.settings.assignment_interval = Duration::from_secs(1);
    w.beat(a.at_epoch(LEAVING)).unwrap();
    assert_eq!(
        (w.consumers().epoch, w.consumers().assignment_epoch),
        (3, 3)
    );
    assert_eq!(w.enter(joining("b", &["t"])).owned, w.of_t(0..4));
}

#[test]
fn a_topic_is_taken_away_as_soon_as_it_is_unsubscribed() {
    let subscribe = |client: &Client, topics: &[&str]| Beat {
        topics: joining("", topics).topics,
        ..client.report()
    };
    let mut w = World::new();
    w.coordinator.settings.assignment_interval = Duration::from_secs(1);
    w.create_topic("u");
    let a = w.enter(joining("a", &["t", "u"]));
    for (topics, left) in [(&["u"][..], "u0 u1 u2 u3"), (&[], "")] {
        let heard = w.beat(subscribe(&a, topics)).unwrap();
        assert_eq!(w.spell(&heard.assignment.unwrap()), left);
    }
}

#[test]
fn the_assignor_is_the_one_that_most_members_ask_for() {
    let asking = |id, name: &str| Beat {
        assignor: Some(name.into()),
        ..joining(id, &["t"])
    };
    let (mut w, [mut a]) = World::of_consumers(["a"]);
    assert_eq!(w.consumers().assignor, "uniform");
    let mut first = w.enter(asking("0", "range"));
    w.converge(&mut [&mut a, &mut first]);
    assert_eq!(
        (w.consumers().assignor, &*w.poll(&mut a)),
        ("range", "t2 t3")
    );
    let assignor = Some("uniform".into());
    w.beat(Beat {
        assignor,
        ..a.report()
    })
    .unwrap();
    assert_eq!(
        (w.consumers().assignor, w.consumers().epoch),
        ("uniform", 4)
    );
    w.refuses(asking("c", "sticky"), UnsupportedAssignor, "uniform, range");
}

#[test]
fn an_old_client_is_given_its_member_id() {
    let mut w = World::new();
    let nonce = Uuid::from_u128(7);
    let mut client = w.enter(Beat {
        nonce: Some(nonce),
        ..joining("", &["t"])
    });
    assert_eq!(*client.who.member_id, nonce.to_string());
    assert_eq!(w.poll(&mut client), "t0 t1 t2 t3");
}
