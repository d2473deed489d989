//! Heartbeats that are refused, and groups at their limits.

use super::*;

#[test]
fn a_heartbeat_that_lacks_something_is_told_what() {
    let mut w = World::new();
    type Spoil = fn(&mut Beat);
    let cases: [(Spoil, &str); 10] = [
        (|beat| beat.who.member_id = " ".into(), "member id"),
        (|beat| beat.who.instance_id = Some("".into()), "instance id"),
        (|beat| beat.rack_id = Some("".into()), "rack"),
        (|beat| beat.rebalance_timeout = None, "rebalance timeout"),
        (|beat| beat.owned = None, "empty list"),
        (|beat| beat.topics = None, "its topics"),
        (|beat| beat.epoch = AWAY, "instance id"),
        (|beat| beat.epoch = -3, "below -2"),
        (
            |beat| beat.who.member_id = "x".repeat(40_000).into(),
            "32767 bytes",
        ),
        (
            |beat| beat.topics = Some((0..60_000).map(|n| n.to_string().into()).collect()),
            "topics take",
        ),
    ];
    for (spoil, words) in cases {
        let mut beat = joining("a", &["t"]);
        spoil(&mut beat);
        w.refuses(beat, InvalidRequest, words);
    }
    let mut hoarder = outsider("a");
    hoarder.owned = w.of_t(0..=MAX_OWNED_PARTITIONS as i32);
    w.refuses(hoarder.at_epoch(1), InvalidRequest, "owns at most");
    w.group = "".into();
    w.refuses(joining("a", &["t"]), InvalidRequest, "group id");
    assert_eq!(w.kind(), "none");
}

#[test]
fn a_full_group_takes_only_its_own_members() {
    let (mut w, [mut a, _]) = World::of_consumers(["a", "b"]);
    w.coordinator.settings.consumer.max_members = 2;
    w.refuses(joining("c", &["t"]), GroupMaxSizeReached, "2 members");
    assert_eq!(w.refusal(reading(&["t"])), GroupMaxSizeReached);
    assert_eq!(w.poll(&mut a), "t0 t1");
}

#[test]
fn the_largest_group_forms_in_two_assignments_and_expires_in_steps() {
    let mut w = World::new();
    w.coordinator.settings.assignment_interval = Duration::from_secs(1);
    w.grow_topic("t", 2 * MAX_MEMBERS);
    let ids = (0..MAX_MEMBERS).map(|n| n.to_string());
    let mut clients = Vec::from_iter(ids.map(|id| w.enter(joining(&id, &["t"]))));
    w.refuses(joining("more", &["t"]), GroupMaxSizeReached, "5000 members");
    w.wait_s(1);
    w.converge(&mut Vec::from_iter(&mut clients));
    assert!(clients.iter().all(|client| client.owned.len() == 2));
    let batches = w.batches.len();
    w.wait_s(SESSION_S);
    assert_eq!(w.consumers().state, "Empty");
    assert_eq!(w.batches.len() - batches, MAX_MEMBERS / EXPIRY_STEP);
}

#[test]
fn subscriptions_are_bounded_for_a_group_and_for_its_coordinator() {
    let mut w = World::new();
    let topics = (0..30).map(|n| format!("{n}{}", "x".repeat(30_000)).into());
    let topics = Some(topics.collect());
    let large = |id: usize| Beat {
        topics: Option::clone(&topics),
        ..joining(&id.to_string(), &[])
    };
    for group in 0..4 {
        w.group = group.to_string().into();
        (0..9).for_each(|id| _ = w.enter(large(id)));
        w.refuses(large(9), GroupMaxSizeReached, "subscriptions take at most");
    }
    w.group = "last".into();
    w.enter(large(0));
    w.refuses(large(1), GroupMaxSizeReached, "coordinator has no memory");
    w.wait_s(SESSION_S);
    w.enter(large(1));
}

#[test]
fn a_topic_that_would_take_a_group_past_its_partitions_is_left_out() {
    let mut w = World::new();
    w.create_topic("u");
    w.grow_topic("u", MAX_GROUP_PARTITIONS);
    w.create_topic("v");
    let a = w.enter(joining("a", &["t", "u", "v"]));
    assert_eq!(w.spell(&a.owned), "t0 t1 t2 t3 v0 v1 v2 v3");
}

#[test]
fn what_a_full_coordinator_leaves_out_is_assigned_once_it_has_room() {
    for restarts in [false, true] {
        let (mut w, [mut a]) = World::of_consumers(["a"]);
        let mut b = w.enter(matching("b", "u.*"));
        let own = w.group.clone();
        w.create_topic("large");
        w.grow_topic("large", MAX_GROUP_PARTITIONS);
        let mut others = Vec::new();
        for group in 0..6 {
            w.group = group.to_string().into();
            others.push(w.enter(joining("other", &["large"])));
        }
        assert!(others[5].owned.len() < MAX_GROUP_PARTITIONS / 4);

        w.group = own.clone();
        w.grow_topic("t", 6);
        w.create_topic(&"u".repeat(200));
        w.wait(RESCAN_PAUSE);
        assert_eq!((&*w.poll(&mut a), &*w.poll(&mut b)), ("t0 t1 t2 t3", ""));

        w.group = "0".into();
        w.beat(others[0].at_epoch(LEAVING)).unwrap();
        if restarts {
            w.restart();
        }
        w.group = own;
        w.wait(RESCAN_PAUSE);
        w.converge(&mut [&mut a, &mut b]);
        assert_eq!((a.owned.len(), b.owned.len()), (6, 4));
    }
}
