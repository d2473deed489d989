use super::*;

#[test]
fn a_group_is_deleted_only_when_it_is_empty_and_leaves_nothing_in_the_log() {
    let (mut w, [a]) = World::stable([dynamic()]);
    w.commit(&a, 1, vec![at("t", 0, 1)]);
    let early = w.send(Command::Delete);
    assert_eq!(w.error(early), NonEmptyGroup);
    w.slow_log = true;
    w.leave(&[a]);
    w.simple_commit(vec![at("t", 1, 1)]);
    let (first, second) = (w.send(Command::Delete), w.send(Command::Delete));
    assert!(w.is_waiting(first) && w.is_waiting(second));
    w.commit_writes();
    assert_eq!(
        (w.answer(first), w.error(second)),
        (Answer::Deleted, GroupIdNotFound)
    );
    w.restart();
    assert_eq!(w.coordinator.stored, Stored::default());
}

#[test]
fn a_new_group_does_not_take_the_commit_of_a_deleted_ones_assignment_for_its_own() {
    let mut w = World::new();
    w.slow_log = true;
    let assign = |w: &mut World| {
        let join = w.join(dynamic());
        w.wait_s(DELAY_S);
        let members = [named(&w.joined(join).member_id)];
        (w.sync(&members[0], 1, &members), members)
    };
    let (_, old) = assign(&mut w);
    w.leave(&old);
    w.send(Command::Delete);
    let (sync, [new]) = assign(&mut w);
    let last = w.proposed.pop().unwrap();
    w.commit_writes();
    assert!(w.is_waiting(sync));
    w.proposed.push(last);
    w.commit_writes();
    assert_eq!(w.assignment(sync), share(&new));
}

#[test]
fn offsets_are_deleted_unless_a_member_subscribes_to_their_topic() {
    let (mut w, [a, _]) = World::stable([reading(&["t"]), reading(&["u"])]);
    w.create_topic("u");
    w.create_topic("v");
    w.commit(&a, 1, vec![at("t", 0, 1), at("v", 0, 1), at("v", 1, 1)]);
    let written = w.log.len();
    let delete = w.delete_offsets(&[("t", 0), ("u", 0), ("v", 0), ("v", 0), ("v", 2), ("v", 4)]);
    let (read, unknown) = (Err(GroupSubscribedToTopic), Err(UnknownTopicOrPartition));
    assert_eq!(
        w.results(delete),
        [read, read, Ok(()), Ok(()), Ok(()), unknown]
    );
    assert_eq!(w.log.len(), written + 1);
    let offsets = [w.offset("t", 0), w.offset("v", 0), w.offset("v", 1)];
    assert_eq!(offsets, [Some(1), None, Some(1)]);
}

#[test]
fn a_subscription_that_cannot_be_read_may_be_to_any_topic() {
    let whole = reading(&["other"]).protocols[0].metadata.clone();
    for length in 0..=whole.len() {
        let mut join = dynamic();
        join.protocols[0].metadata = whole.slice(..length);
        let (mut w, _) = World::stable([join]);
        let delete = w.delete_offsets(&[("t", 0)]);
        assert_eq!(w.results(delete)[0].is_ok(), length == whole.len());
    }
}

#[test]
fn a_group_that_is_not_of_consumers_must_be_empty_to_lose_offsets() {
    let protocol_type = "connect".into();
    let (mut w, members) = World::stable([Join {
        protocol_type,
        ..reading(&[])
    }]);
    let delete = w.delete_offsets(&[("t", 0)]);
    assert_eq!(w.error(delete), NonEmptyGroup);
    w.leave(&members);
    let delete = w.delete_offsets(&[("t", 0)]);
    assert_eq!(w.results(delete), [Ok(())]);
}
