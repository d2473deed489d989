use super::*;

fn heavy() -> Join {
    let metadata = "x".repeat(MAX_MEMBER_METADATA_BYTES - "range".len());
    Join {
        protocols: vec![protocol("range", &metadata)],
        ..dynamic()
    }
}

#[test]
fn a_full_group_refuses_a_newcomer_but_not_a_static_member_that_comes_back() {
    let (mut w, _) = World::stable([dynamic(), instance("b")]);
    w.coordinator.settings.max_members = 2;
    assert_eq!(w.refusal(dynamic()), GroupMaxSizeReached);
    let join = w.join(instance("b"));
    assert_eq!(w.joined(join).generation, 1);
}

#[test]
fn a_group_shrinks_to_a_lower_limit_after_a_restart() {
    let (mut w, [a, b]) = World::stable([dynamic(), dynamic()]);
    w.coordinator.settings.max_members = 1;
    w.restart();
    let (first, second) = (w.rejoin(&b), w.rejoin(&a));
    assert_eq!(w.error(second), GroupMaxSizeReached);
    assert_eq!(w.joined(first).members.len(), 1);
}

#[test]
fn unused_ids_are_limited_until_they_expire() {
    let mut w = World::new();
    for _ in 0..MAX_PENDING_IDS {
        w.ask_for_id();
    }
    assert_eq!(w.refusal(modern(dynamic())), GroupMaxSizeReached);
    w.wait_s(SESSION_S);
    w.ask_for_id();
}

#[test]
fn a_full_coordinator_refuses_new_groups_and_serves_the_old() {
    let mut w = World::new();
    for group in 0..MAX_GROUPS {
        w.group = group.to_string().into();
        w.simple_commit(vec![at("t", 0, 1)]);
    }
    let commit = w.simple_commit(vec![at("t", 0, 2)]);
    assert_eq!(w.results(commit), [Ok(())]);
    w.group = "one more".into();
    assert_eq!(w.refusal(dynamic()), PolicyViolation);
}

#[test]
fn empty_groups_with_long_names_leave_room_for_members_and_other_groups() {
    let mut w = World::new();
    let mut admitted = 0;
    for group in 0..=MAX_MEMBERSHIP_BYTES / MAX_STRING_BYTES {
        w.group = format!("{group:0MAX_STRING_BYTES$}").into();
        let commit = w.simple_commit(vec![at("t", 0, 1)]);
        admitted += usize::from(w.results(commit) == [Ok(())]);
    }
    assert_eq!(admitted, 32);
    w.restart();
    assert_eq!(w.refusal(dynamic()), PolicyViolation);
    let long = std::mem::replace(&mut w.group, "g".repeat(MAX_SHORT_NAME_BYTES).into());
    let protocol_type = "x".repeat(MAX_SHORT_NAME_BYTES + 1).into();
    assert_eq!(
        w.refusal(Join {
            protocol_type,
            ..dynamic()
        }),
        InvalidRequest
    );
    w.join(heavy());
    assert_eq!(w.member_count(), 1);

    w.delete_topic("t");
    w.wait_s(CHECK_S + 1);
    w.group = long;
    w.ask_for_id();
}

#[test]
fn subscriptions_are_limited_for_a_member_a_group_and_a_coordinator() {
    let mut w = World::new();
    let mut too_heavy = heavy();
    too_heavy.protocols.push(protocol("x", ""));
    assert_eq!(w.refusal(too_heavy), MessageTooLarge);
    let admitted = ["a", "b", "c", "d", "e", "f"].map(|group| {
        w.group = group.into();
        for _ in 0..8 {
            w.join(heavy());
        }
        w.member_count()
    });
    assert_eq!(admitted, [7, 7, 7, 7, 3, 0]);
}

#[test]
fn an_assignment_that_is_too_large_starts_a_new_rebalance() {
    let (mut w, [a]) = World::stable([dynamic()]);
    w.rejoin(&a);
    let assignments = [(a.member_id.clone(), vec![0; MAX_WRITE_BYTES].into())].into();
    let ticket = w.send(Command::Sync(SyncGroup {
        assignments,
        ..sync(&a, 2)
    }));
    assert_eq!(w.error(ticket), UnknownServerError);
    assert_eq!(w.state(), "PreparingRebalance");
}

#[test]
fn strings_that_a_record_cannot_hold_are_refused() {
    let mut w = World::new();
    let long = "x".repeat(MAX_STRING_BYTES + 1);
    assert_eq!(w.refusal(instance(&long)), InvalidRequest);
    assert_eq!(w.refusal(offering(&[&long], dynamic())), InvalidRequest);
    let many = ["range"; MAX_PROTOCOLS + 1];
    assert_eq!(w.refusal(offering(&many, dynamic())), InvalidRequest);
    w.group = long.into();
    assert_eq!(w.refusal(dynamic()), InvalidGroupId);
    let commit = w.simple_commit(vec![at("t", 0, 1)]);
    assert_eq!(w.results(commit), [Err(InvalidGroupId)]);
}

#[test]
fn the_longest_instance_id_still_gives_a_member_id_that_can_be_stored() {
    let (mut w, [a]) = World::stable([instance(&"é".repeat(MAX_STRING_BYTES / 2))]);
    w.restart();
    assert_eq!(w.heartbeat(&a, 1), Ok(()));
}

/// A group name that makes each of its offsets count for 32 KiB.
fn with_long_name() -> World {
    let mut w = World::new();
    w.group = "g".repeat(MAX_STRING_BYTES).into();
    w
}

#[test]
fn a_commit_that_is_too_large_writes_nothing() {
    let mut w = with_long_name();
    let commit = w.simple_commit(vec![at("t", 0, 1); MAX_WRITE_BYTES / MAX_STRING_BYTES]);
    assert_eq!(w.error(commit), InvalidCommitOffsetSize);
    assert_eq!((w.log.len(), w.state()), (0, "Dead"));
}

#[test]
fn a_coordinator_full_of_offsets_takes_replacements_only() {
    let mut w = with_long_name();
    for topic in 0..MAX_OFFSETS_BYTES / MAX_STRING_BYTES {
        let topic = topic.to_string();
        w.create_topic(&topic);
        w.simple_commit(vec![at(&topic, 0, 1)]);
    }
    let commit = w.simple_commit(vec![at("0", 0, 2), at("0", 1, 2)]);
    assert_eq!(w.results(commit), [Ok(()), Err(InvalidCommitOffsetSize)]);

    w.slow_log = true;
    w.send(Command::Delete);
    assert!(w.proposed.len() > MAX_OFFSETS_BYTES / MAX_WRITE_BYTES);
    w.commit_writes();
    assert_eq!(w.coordinator.stored.offsets_bytes(), 0);
}
