//! Groups that change their protocol, and classic members of a consumer group.

use super::*;

impl World {
    /// A stable classic group of one cooperative consumer, which has all of `t`.
    fn of_classic(instance: Option<&str>) -> (Self, Client) {
        let mut w = Self::new();
        let mut old = outsider("");
        old.who.instance_id = instance.map(Text::from);
        let ticket = w.join(w.keeping(&old.who, &old.owned));
        w.wait_s(DELAY_S);
        (old.who.member_id, old.epoch) = (w.joined(ticket).member_id, 1);
        old.owned = w.of_t(0..4);
        w.hand_in(&old, w.encode(&old.owned));
        (w, old)
    }

    /// The same, once a member of the consumer protocol has taken half.
    fn mixed() -> (Self, Client, Client) {
        let (mut w, mut old) = Self::of_classic(None);
        let mut new = w.enter(joining("new", &["t"]));
        w.rebalance(&mut old);
        w.rebalance(&mut old);
        assert_eq!(w.poll(&mut new), "t2 t3");
        (w, old, new)
    }

    fn hand_in(&mut self, leader: &Client, assignment: Bytes) {
        self.send(Command::Sync(SyncGroup {
            assignments: [(leader.who.member_id.clone(), assignment)].into(),
            ..sync(&leader.who, leader.epoch)
        }));
        assert_eq!(self.state(), "Stable");
    }

    /// A classic member joins and syncs. Gives what it then owns.
    #[track_caller]
    fn rebalance(&mut self, client: &mut Client) -> String {
        let ticket = self.join(self.keeping(&client.who, &client.owned));
        let joined = self.joined(ticket);
        assert_eq!((&*joined.leader, &*joined.protocol), ("", "range"));
        (client.who.member_id, client.epoch) = (joined.member_id, joined.generation);
        let ticket = self.sync(&client.who, client.epoch, &[]);
        client.owned = self.decode(self.assignment(ticket));
        self.spell(&client.owned)
    }

    fn pulse(&mut self, client: &Client) -> Result<(), ResponseError> {
        self.heartbeat(&client.who, client.epoch)
    }
}

#[test]
fn a_classic_group_is_upgraded_and_its_member_hands_over_by_rejoining() {
    let (mut w, mut old) = World::of_classic(None);
    let mut new = w.enter(joining("new", &["t"]));
    w.restart();
    assert_eq!(
        (w.kind(), w.coordinator.stored.groups().len()),
        ("consumer", 0)
    );
    assert_eq!(w.coordinator.describe("g"), Err(Absent::NotClassic));
    let commit = w.commit(&old.who, 1, vec![at("t", 3, 1)]);
    assert_eq!(w.results(commit), [Ok(())]);

    assert_eq!(w.pulse(&old), Err(RebalanceInProgress));
    assert_eq!((&*w.rebalance(&mut old), old.epoch), ("t0 t1", 1));
    assert_eq!(w.poll(&mut new), "");
    assert_eq!(w.pulse(&old), Err(RebalanceInProgress));
    assert_eq!((&*w.rebalance(&mut old), old.epoch), ("t0 t1", 2));
    assert_eq!((w.pulse(&old), &*w.poll(&mut new)), (Ok(()), "t2 t3"));
    assert_eq!(w.heartbeat(&old.who, 1), Err(IllegalGeneration));
    assert_eq!(w.pulse(&new), Err(UnknownMemberId));
}

#[test]
fn an_upgrade_during_a_rebalance_leaves_a_member_what_it_says_it_owns() {
    let (mut w, mut old) = World::of_classic(None);
    let second = w.join(reading(&["t"]));
    w.join(w.keeping(&old.who, &old.owned));
    let waiting = w.sync(&named(&w.joined(second).member_id), 2, &[]);
    let third = w.join(reading(&["t"]));
    assert_eq!(w.error(waiting), RebalanceInProgress);
    let mut new = w.enter(joining("new", &["t"]));
    assert_eq!(w.error(third), RebalanceInProgress);
    assert_eq!(w.poll(&mut new), "");
    assert_eq!(w.rebalance(&mut old), "t0");
    w.rebalance(&mut old);
    w.poll(&mut new);
    assert_eq!(new.owned.len(), 1);
}

#[test]
fn an_upgrade_that_is_refused_leaves_the_classic_group_as_it_was() {
    let newcomer = || joining("new", &["t"]);
    let (mut w, old) = World::of_classic(None);
    w.refuses(
        outsider("new").at_epoch(1),
        GroupIdNotFound,
        "not a consumer group",
    );
    w.refuses(matching("new", "["), InvalidRegularExpression, "unclosed");
    w.coordinator.settings.consumer.max_members = 1;
    w.refuses(newcomer(), GroupMaxSizeReached, "full");
    w.coordinator.settings.consumer.migration = Migration::Downgrade;
    w.refuses(newcomer(), GroupIdNotFound, "migration.policy");
    assert_eq!((w.state(), w.pulse(&old)), ("Stable", Ok(())));

    let (mut w, _) = World::stable([dynamic()]);
    w.refuses(newcomer(), GroupIdNotFound, "subscription cannot be read");
    let (mut w, _) = World::stable([reading(&["t"])]);
    w.refuses(newcomer(), GroupIdNotFound, "assignment cannot be read");
    let protocol_type = "connect".into();
    let (mut w, _) = World::stable([Join {
        protocol_type,
        ..dynamic()
    }]);
    w.refuses(newcomer(), GroupIdNotFound, "not consumers");
}

#[test]
fn data_in_an_assignment_stops_an_upgrade_unless_the_assignor_is_a_plain_one() {
    for (assignor, kind) in [("stream", "classic"), ("cooperative-sticky", "consumer")] {
        let mut w = World::new();
        let mut join = reading(&["t"]);
        join.protocols[0].name = assignor.into();
        let ticket = w.join(join);
        w.wait_s(DELAY_S);
        let mut old = outsider(&w.joined(ticket).member_id);
        old.epoch = 1;
        w.hand_in(&old, Bytes::from_static(b"\0\0\0\0\0\0\0\0\0\x01x"));
        _ = w.beat(joining("new", &["t"]));
        assert_eq!(w.kind(), kind);
    }
}

#[test]
fn a_classic_member_joins_a_consumer_group_and_waits_for_its_partitions() {
    let (mut w, [mut a]) = World::of_consumers(["a"]);
    assert_eq!(w.refusal(dynamic()), InconsistentGroupProtocol);
    let mut old = outsider(&w.ask_for_id().member_id);
    assert_eq!((&*w.rebalance(&mut old), w.pulse(&old)), ("", Ok(())));
    w.poll(&mut a);
    assert_eq!(w.pulse(&old), Ok(()));
    w.poll(&mut a);
    assert_eq!(w.pulse(&old), Err(RebalanceInProgress));
    assert_eq!(w.rebalance(&mut old), "t2 t3");

    let mut other = reading(&["t"]);
    other.protocols[0].name = "roundrobin".into();
    assert_eq!(w.refusal(other), InconsistentGroupProtocol);
    w.grow_topic("t", 6);
    assert_eq!(w.pulse(&old), Err(RebalanceInProgress));
    w.coordinator.settings.consumer.migration = Migration::Disabled;
    assert_eq!(w.rebalance(&mut old), "t2 t3 t5");
    assert_eq!(w.refusal(reading(&["t"])), InconsistentGroupProtocol);
}

#[test]
fn a_classic_member_that_does_not_rejoin_or_sync_in_time_is_removed() {
    for joins in [false, true] {
        let (mut w, old) = World::of_classic(None);
        let mut new = w.enter(joining("new", &["t"]));
        if joins {
            w.join(w.keeping(&old.who, &old.owned));
        }
        for _ in 0..REBALANCE_S {
            assert_eq!(
                (w.pulse(&old), &*w.poll(&mut new)),
                (Err(RebalanceInProgress), "")
            );
            w.wait_s(1);
        }
        assert_eq!(w.pulse(&old), Err(UnknownMemberId));
        assert_eq!(w.poll(&mut new), "t0 t1 t2 t3");
    }
}

#[test]
fn the_group_is_classic_again_once_the_last_new_member_has_gone() {
    for restarts in [false, true] {
        let (mut w, old, new) = World::mixed();
        w.beat(new.at_epoch(LEAVING)).unwrap();
        if restarts {
            w.restart();
        }
        assert!(w.coordinator.stored.consumer_groups().is_empty());
        assert_eq!(
            (w.kind(), w.pulse(&old)),
            ("classic", Err(RebalanceInProgress))
        );
        let ticket = w.join(w.keeping(&old.who, &old.owned));
        let joined = w.joined(ticket);
        assert_eq!((joined.generation, joined.leader), (3, old.who.member_id));
    }
}

#[test]
fn classic_members_carry_on_in_a_consumer_group_that_may_not_go_back() {
    let (mut w, mut old, new) = World::mixed();
    w.coordinator.settings.consumer.migration = Migration::Upgrade;
    w.beat(new.at_epoch(LEAVING)).unwrap();
    assert_eq!(
        (w.kind(), w.pulse(&old)),
        ("consumer", Err(RebalanceInProgress))
    );
    assert_eq!(w.rebalance(&mut old), "t0 t1 t2 t3");
}

#[test]
fn a_static_member_changes_its_protocol_and_keeps_its_partitions_and_leads_on_its_return() {
    let (mut w, old) = World::of_classic(Some("i"));
    let new = w.enter(joining_as("i", "new"));
    assert_eq!(
        (&new.owned, w.pulse(&old)),
        (&old.owned, Err(FencedInstanceId))
    );
    assert_eq!(new.epoch, old.epoch);
    let mut back = outsider("");
    back.who.instance_id = Some("i".into());
    let ticket = w.join(w.keeping(&back.who, &back.owned));
    let joined = w.joined(ticket);
    (back.who.member_id, back.epoch) = (joined.member_id, joined.generation);
    w.restart();
    assert_eq!(w.pulse(&back), Err(RebalanceInProgress));
    let ticket = w.join(w.keeping(&back.who, &back.owned));
    assert_eq!(w.joined(ticket).leader, back.who.member_id);
}

#[test]
fn a_classic_member_may_commit_after_the_last_two_new_ones_leave_together() {
    let (mut w, mut old, mut new) = World::mixed();
    let last = w.enter(joining("last", &["t"]));
    for _ in 0..2 {
        w.rebalance(&mut old);
        w.poll(&mut new);
    }
    for leaver in [new, last] {
        w.beat(leaver.at_epoch(LEAVING)).unwrap();
    }
    let commit = w.commit(&old.who, old.epoch, vec![at("t", 0, 1)]);
    assert_eq!((w.kind(), w.results(commit)), ("classic", vec![Ok(())]));
}

#[test]
fn an_upgrade_between_the_rounds_of_a_cooperative_rebalance_finishes_it() {
    let (mut w, mut old) = World::of_classic(None);
    let mut idle = outsider("");
    idle.who.instance_id = Some("i".into());
    w.join(w.keeping(&idle.who, &idle.owned));
    let ticket = w.join(w.keeping(&old.who, &old.owned));
    (old.epoch, old.owned) = (w.joined(ticket).generation, w.of_t(0..2));
    w.hand_in(&old, w.encode(&old.owned));
    let mut new = w.enter(joining_as("i", "new"));
    w.rebalance(&mut old);
    w.rebalance(&mut old);
    w.poll(&mut new);
    assert_eq!((old.owned.len(), new.owned.len()), (2, 2));
}

#[test]
fn an_upgrade_assigns_partitions_that_the_classic_leader_has_not_seen() {
    let (mut w, _) = World::of_classic(Some("i"));
    w.grow_topic("t", 5);
    assert_eq!(w.enter(joining_as("i", "new")).owned, w.of_t(0..5));
}

#[test]
fn an_empty_group_takes_either_protocol_whatever_the_policy_and_keeps_its_offsets() {
    let (mut w, [old]) = World::stable([dynamic()]);
    w.coordinator.settings.consumer.migration = Migration::Disabled;
    w.commit(&old, 1, vec![at("t", 0, 7)]);
    w.leave(std::slice::from_ref(&old));
    let new = w.enter(joining("new", &["t"]));
    assert_eq!((new.epoch, w.coordinator.stored.groups().len()), (2, 0));
    w.beat(new.at_epoch(LEAVING)).unwrap();
    let ticket = w.rejoin(&old);
    assert_eq!((w.error(ticket), w.kind()), (UnknownMemberId, "consumer"));
    w.ask_for_id();
    w.restart();
    assert_eq!((w.kind(), w.offset("t", 0)), ("classic", Some(7)));
}
