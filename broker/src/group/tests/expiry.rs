use super::*;

/// The longest that an expired offset may stay.
const SLACK_S: u64 = CHECK_S + 1;

#[test]
fn a_standalone_consumers_offsets_expire_one_by_one_and_then_its_group_goes() {
    let mut w = World::new();
    w.simple_commit(vec![at("t", 0, 1), at("t", 1, 1)]);
    w.wait_s(RETENTION_S - 1);
    assert_eq!(w.offset("t", 0), Some(1));
    w.simple_commit(vec![at("t", 1, 2)]);
    w.wait_s(SLACK_S);
    assert_eq!((w.offset("t", 0), w.offset("t", 1)), (None, Some(2)));
    w.wait_s(RETENTION_S);
    assert_eq!(w.state(), "Dead");
    assert_eq!(w.coordinator.stored, Stored::default());
}

#[test]
fn a_groups_offsets_count_from_when_it_emptied_whoever_coordinates_it() {
    for restarts in [false, true] {
        let (mut w, [a]) = World::stable([reading(&["t"])]);
        w.commit(&a, 1, vec![at("t", 0, 1)]);
        w.idle_s(2 * RETENTION_S, &a, 1);
        w.leave(&[a]);
        w.wait_s(RETENTION_S / 2);
        // As in Kafka, a commit from outside does not put that off.
        w.simple_commit(vec![at("t", 1, 1)]);
        if restarts {
            w.restart();
        }
        w.wait_s(RETENTION_S / 2 - 1);
        assert_eq!(w.offset("t", 0), Some(1));
        w.wait_s(SLACK_S);
        assert_eq!(w.state(), "Dead");
        assert_eq!(w.coordinator.stored, Stored::default());
    }
}

#[test]
fn a_stable_group_loses_only_offsets_of_topics_that_it_is_known_not_to_read() {
    let protocol_type = "connect".into();
    let other = Join {
        protocol_type,
        ..reading(&["t"])
    };
    for (join, is_kept) in [(reading(&["t"]), false), (dynamic(), true), (other, true)] {
        let (mut w, [a]) = World::stable([join]);
        w.create_topic("old");
        w.commit(&a, 1, vec![at("t", 0, 1), at("old", 0, 1)]);
        w.idle_s(RETENTION_S - 1, &a, 1);
        assert_eq!(w.offset("old", 0), Some(1));
        w.idle_s(SLACK_S, &a, 1);
        assert_eq!(
            (w.offset("t", 0), w.offset("old", 0).is_some()),
            (Some(1), is_kept)
        );
    }
}

#[test]
fn nothing_expires_during_a_rebalance() {
    let rebalance_timeout = Duration::from_secs(2 * RETENTION_S);
    let slow = Join {
        rebalance_timeout,
        ..reading(&[])
    };
    let (mut w, [a]) = World::stable([slow]);
    w.commit(&a, 1, vec![at("t", 0, 1)]);
    w.join(reading(&[]));
    w.idle_s(RETENTION_S + SLACK_S, &a, 1);
    assert_eq!(
        (w.state(), w.offset("t", 0)),
        ("PreparingRebalance", Some(1))
    );
}

#[test]
fn a_commits_own_retention_time_replaces_the_brokers_and_survives_a_restart() {
    let mut w = World::new();
    for (partition, retention_ms) in (0..).zip([i64::MIN, 1000, 1500 * CHECK_S as i64, i64::MAX]) {
        w.commit_for(at("t", partition, 1), retention_ms);
    }
    w.restart();
    let kept = |w: &World| [0, 1, 2, 3].map(|index| w.offset("t", index).is_some());
    w.wait_s(SLACK_S);
    assert_eq!(kept(&w), [false, false, true, true]);
    w.wait_s(2 * RETENTION_S);
    assert_eq!(kept(&w), [false, false, false, true]);
}

#[test]
fn an_expired_offsets_tombstone_never_lands_on_a_newer_commit() {
    let mut w = World::new();
    w.commit_for(at("t", 0, 1), 0);
    w.wait_s(CHECK_S);
    w.slow_log = true;
    w.simple_commit(vec![at("t", 0, 2)]);
    w.wait_s(1);
    w.commit_writes();
    assert_eq!((w.offset("t", 0), w.state()), (Some(2), "Empty"));
}

#[test]
fn a_group_that_somebody_is_about_to_join_stays() {
    let mut w = World::new();
    w.wait_s(CHECK_S - 1);
    w.ask_for_id();
    w.wait_s(2);
    assert_eq!(w.state(), "Empty");
    w.wait_s(CHECK_S);
    assert_eq!(w.state(), "Dead");
}

#[test]
fn a_sweep_writes_little_at_a_time_and_waits_for_the_log() {
    let mut w = World::new();
    let topics = Vec::from_iter((0..SWEEP_STEP).map(|n| n.to_string()));
    for topic in &topics {
        w.create_topic(topic);
        // Each is in a group of its own, and in one that takes many steps.
        for group in [topic, "large"] {
            w.group = group.into();
            w.simple_commit((0..3).map(|index| at(topic, index, 1)).collect());
        }
    }
    w.wait_s(RETENTION_S - 1);
    w.slow_log = true;
    let mut steps = 0;
    while w.coordinator.list().next().is_some() {
        w.wait_s(1);
        w.wait(10 * SWEEP_PAUSE);
        let [write] = &w.proposed[..] else {
            panic!("{} writes are in flight", w.proposed.len());
        };
        assert!(write.records().len() <= SWEEP_STEP);
        w.commit_writes();
        assert!(w.proposed.is_empty());
        steps += 1;
    }
    assert_eq!(steps, 7);
    assert_eq!(w.coordinator.stored, Stored::default());
}

#[test]
fn a_topic_that_goes_behind_a_sweep_gets_another() {
    let mut w = World::new();
    for topic in (0..SWEEP_STEP).map(|n| n.to_string()) {
        w.create_topic(&topic);
        w.simple_commit(vec![at(&topic, 0, 1), at(&topic, 1, 1)]);
    }
    w.delete_topic("t");
    w.wait(SWEEP_PAUSE);
    w.delete_topic("0");
    w.wait_s(1);
    assert_eq!(w.coordinator.stored.offsets()["g"].len(), SWEEP_STEP - 1);
}
