//! The offsets of a consumer group, and the group's end.

use millrace_proto::ProducerId;

use super::*;

fn commit_of(who: &Identity, epoch: i32, partitions: &[i32]) -> Commit {
    Commit {
        who: who.clone(),
        generation: epoch,
        offsets: partitions.iter().map(|&p| at("t", p, 1)).collect(),
        retention_ms: None,
        unknown_group: GroupIdNotFound,
        transaction: None,
    }
}

fn staged(commit: Commit) -> Commit {
    Commit {
        transaction: Some((ProducerId(1), 0)),
        unknown_group: IllegalGeneration,
        ..commit
    }
}

impl World {
    /// The result that all its partitions have.
    fn verdict(&mut self, commit: Commit) -> Result<(), ResponseError> {
        let ticket = self.send(Command::Commit(commit));
        let results = self.results(ticket);
        assert!(results.iter().all(|result| *result == results[0]));
        results[0]
    }
}

#[test]
fn an_older_epoch_commits_only_what_the_member_has_held_since() {
    let (mut w, [mut a, b]) = World::of_consumers(["a", "b"]);
    w.beat(b.at_epoch(LEAVING)).unwrap();
    w.poll(&mut a);
    w.enter(joining("c", &["t"]));
    assert_eq!((&*w.poll(&mut a), a.epoch), ("t0 t1", 4));
    w.restart();
    for (epoch, partitions, is_taken) in [
        (4, &[0, 3][..], true),
        (3, &[0, 1], true),
        (2, &[0], true),
        (1, &[0], false),
        (3, &[0, 2], false),
        (5, &[0], false),
    ] {
        let commit = commit_of(&a.who, epoch, partitions);
        let expected = |error| is_taken.then_some(()).ok_or(error);
        assert_eq!(w.verdict(commit.clone()), expected(StaleMemberEpoch));
        assert_eq!(w.verdict(staged(commit)), expected(IllegalGeneration));
    }
}

#[test]
fn outsiders_commit_only_to_an_empty_group_or_in_a_transaction() {
    let (mut w, [a]) = World::of_consumers(["a"]);
    let anonymous = commit_of(&Identity::default(), -1, &[0]);
    assert_eq!(w.verdict(anonymous.clone()), Err(UnknownMemberId));
    assert_eq!(w.verdict(staged(anonymous.clone())), Ok(()));
    let stranger = commit_of(&named("z"), a.epoch, &[0]);
    assert_eq!(w.verdict(staged(stranger)), Err(UnknownMemberId));
    let old_version = Commit {
        unknown_group: IllegalGeneration,
        ..commit_of(&a.who, a.epoch, &[0])
    };
    assert_eq!(w.verdict(old_version), Err(UnsupportedVersion));
    w.beat(a.at_epoch(LEAVING)).unwrap();
    assert_eq!((w.verdict(anonymous), w.kind()), (Ok(()), "consumer"));
}

#[test]
fn a_member_fetches_offsets_at_its_own_epoch() {
    let (w, [a]) = World::of_consumers(["a"]);
    let fetch = |group, id: &str, epoch| w.coordinator.allow_fetch(group, Some((id.into(), epoch)));
    assert_eq!(fetch("g", "a", a.epoch), Ok(()));
    assert_eq!(fetch("g", "a", a.epoch - 1), Err(StaleMemberEpoch));
    assert_eq!(fetch("g", "z", a.epoch), Err(UnknownMemberId));
    assert_eq!(fetch("other", "z", 1), Ok(()));
    assert_eq!(w.coordinator.allow_fetch("g", None), Ok(()));
}

#[test]
fn offsets_of_subscribed_topics_are_neither_deleted_nor_expired() {
    let mut w = World::new();
    ["u", "v", "w"].into_iter().for_each(|t| w.create_topic(t));
    let mut a = w.enter(Beat {
        pattern: Some("u".into()),
        ..joining("a", &["t"])
    });
    let offsets = ["t", "u", "v", "w"].map(|topic| at(topic, 0, 1));
    w.commit(&a.who, a.epoch, offsets.to_vec());
    let deleted = w.delete_offsets(&[("t", 0), ("u", 0), ("v", 0)]);
    let refused = Err(GroupSubscribedToTopic);
    assert_eq!(w.results(deleted), [refused, refused, Ok(())]);
    assert_eq!((w.offset("v", 0), w.offset("w", 0)), (None, Some(1)));
    for _ in 0..(RETENTION_S + 2 * CHECK_S) / 5 {
        w.poll(&mut a);
        w.wait_s(5);
    }
    let kept = ["t", "u", "w"].map(|topic| w.offset(topic, 0));
    assert_eq!(kept, [Some(1), Some(1), None]);

    w.wait_s(SESSION_S + 2 * CHECK_S);
    w.restart();
    assert_eq!(
        (w.kind(), &w.coordinator.stored),
        ("none", &Stored::default())
    );
}

#[test]
fn only_an_empty_group_is_deleted_and_it_leaves_no_key() {
    let mut w = World::new();
    let a = w.enter(matching("a", "t"));
    w.commit(&a.who, a.epoch, vec![at("t", 0, 1)]);
    let ticket = w.send(Command::Delete);
    assert_eq!(w.error(ticket), NonEmptyGroup);
    w.beat(a.at_epoch(LEAVING)).unwrap();
    w.restart();
    assert_eq!((w.consumers().state, w.consumers().epoch), ("Empty", 3));
    w.send(Command::Delete);
    w.restart();
    assert_eq!(w.coordinator.stored, Stored::default());
    w.refuses(a.report(), GroupIdNotFound, "does not exist");
}
