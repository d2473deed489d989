use super::*;

#[test]
fn an_offset_shows_only_when_it_has_committed() {
    let mut w = World::new();
    w.simple_commit(vec![at("t", 0, 1)]);
    w.slow_log = true;
    let commit = w.simple_commit(vec![at("t", 0, 2)]);
    assert!(w.is_waiting(commit));
    assert_eq!(w.offset("t", 0), Some(1));
    w.commit_writes();
    assert_eq!(w.results(commit), [Ok(())]);
    assert_eq!(w.offset("t", 0), Some(2));
}

#[test]
fn an_offset_keeps_its_epoch_and_metadata_across_a_restart() {
    let mut w = World::new();
    let mut offset = at("t", 3, 42);
    offset.position.leader_epoch = LeaderEpoch(7);
    offset.position.metadata = "é".repeat(4096).into();
    w.simple_commit(vec![offset.clone()]);
    w.restart();
    assert_eq!(w.position("t", 3), Some(offset.position));
    assert_eq!((w.offset("t", 0), w.state()), (None, "Empty"));
}

#[test]
fn each_partition_of_a_commit_has_its_own_result() {
    let mut w = World::new();
    let mut wordy = at("t", 1, 1);
    wordy.position.metadata = "x".repeat(4097).into();
    w.simple_commit(vec![wordy.clone()]);
    assert_eq!(w.state(), "Dead");
    let offsets = vec![
        at("none", 0, 1),
        at("t", 4, 1),
        at("t", -1, 1),
        wordy,
        at("t", 0, 1),
    ];
    let commit = w.simple_commit(offsets);
    let unknown = Err(UnknownTopicOrPartition);
    let expected = [
        unknown,
        unknown,
        unknown,
        Err(OffsetMetadataTooLarge),
        Ok(()),
    ];
    assert_eq!(w.results(commit), expected);
    assert_eq!(w.log.len(), 1);
}

#[test]
fn only_current_members_commit_to_a_group_that_has_members() {
    let (mut w, [a, b]) = World::stable([dynamic(), dynamic()]);
    let check = |w: &mut World, who: &Identity, generation, expected| {
        let commit = w.commit(who, generation, vec![at("t", 0, 1)]);
        assert_eq!(w.results(commit), [expected]);
    };
    check(&mut w, &a, 1, Ok(()));
    check(&mut w, &a, 0, Err(IllegalGeneration));
    check(&mut w, &a, -1, Err(IllegalGeneration));
    check(&mut w, &named("stranger"), 1, Err(UnknownMemberId));
    check(&mut w, &Identity::default(), -1, Err(UnknownMemberId));
    w.rejoin(&a);
    check(&mut w, &b, 1, Ok(()));
    w.rejoin(&b);
    check(&mut w, &b, 2, Err(RebalanceInProgress));
    w.group = "other".into();
    check(&mut w, &a, 1, Err(GroupIdNotFound));
}

#[test]
fn a_deleted_topic_takes_its_offsets_with_it() {
    let mut w = World::new();
    w.create_topic("kept");
    w.simple_commit(vec![at("t", 0, 1), at("kept", 0, 2)]);
    w.slow_log = true;
    w.simple_commit(vec![at("t", 1, 1)]);
    w.delete_topic("t");
    w.wait_s(1);
    w.slow_log = false;
    w.commit_writes();
    w.wait_s(1);
    let topics = Vec::from_iter(w.coordinator.stored.offsets()["g"].keys());
    assert_eq!(topics, [&Text::from("kept")]);
}

#[test]
fn a_crash_before_the_tombstones_does_not_give_a_new_topic_old_offsets() {
    let mut w = World::new();
    w.simple_commit(vec![at("t", 0, 1)]);
    w.slow_log = true;
    w.delete_topic("t");
    w.create_topic("t");
    w.restart();
    assert_eq!(w.offset("t", 0), None);
    assert_eq!(w.coordinator.fetch(&w.topics, "g", None), []);
    w.wait_s(1);
    w.commit_writes();
    assert_eq!(w.coordinator.stored, Stored::default());
}

#[test]
fn a_tombstone_never_lands_on_an_offset_of_the_topics_successor() {
    let mut w = World::new();
    w.create_topic("other");
    w.simple_commit(vec![at("t", 0, 1)]);
    w.slow_log = true;
    w.delete_topic("t");
    w.create_topic("t");
    w.simple_commit(vec![at("t", 0, 2)]);
    w.delete_topic("other");
    w.wait_s(1);
    w.commit_writes();
    assert_eq!(w.offset("t", 0), Some(2));
}
