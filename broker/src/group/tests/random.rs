//! Seeded clients that do anything in any order.

use fastrand::Rng;

use super::*;

/// Who a client might say it is: mostly a present member, in the latest generation.
fn someone(w: &World, rng: &mut Rng) -> (Identity, i32) {
    let members = w.coordinator.describe("g").ok().map(|d| d.members);
    let mut known: Vec<_> = (members.into_iter().flatten())
        .map(|member| Identity {
            member_id: member.id,
            instance_id: member.instance_id,
        })
        .collect();
    let mut generation = 0;
    for outcome in w.outcomes.values().rev().take(20) {
        match outcome {
            Ok(Answer::MemberIdRequired(id)) => known.push(named(id)),
            Ok(Answer::Joined(joined)) => generation = joined.generation.max(generation),
            _ => {}
        }
    }
    (rng.choice(known).unwrap_or_default(), generation)
}

fn act(w: &mut World, rng: &mut Rng) -> Option<Ticket> {
    let (who, generation) = someone(w, rng);
    let protocols: [&[&str]; 4] = [&["a"], &["a", "b"], &["b", "a"], &["b"]];
    let mut join = offering(rng.choice(protocols).unwrap(), dynamic());
    join.rebalance_timeout = Duration::from_secs(rng.choice([0, 5, 20]).unwrap());
    match rng.u8(..20) {
        0 => return Some(w.join(join)),
        1 => return Some(w.join(modern(join))),
        2 => {
            join.who.instance_id = Some(rng.u8(..2).to_string().into());
            return Some(w.join(join));
        }
        3..8 => return Some(w.join(Join { who, ..join })),
        8..13 => return Some(w.sync(&who, generation, std::slice::from_ref(&who))),
        13 => return Some(w.leave(&[who])),
        14 => return Some(w.commit(&who, generation, vec![at("t", 0, 1)])),
        15 => _ = w.heartbeat(&who, generation),
        16 | 17 => w.commit_writes(),
        _ => w.wait_s(rng.u64(..8)),
    }
    None
}

/// The log must end up with exactly the offsets that were committed and not deleted since, and
/// every group with offsets must be live.
#[test]
fn deletions_and_sweeps_remove_what_they_should_however_the_log_lags() {
    for seed in 0..200 {
        let (mut w, mut rng) = (World::new(), Rng::with_seed(seed));
        w.slow_log = true;
        w.coordinator.settings.retention_check_interval = Duration::from_millis(50);
        w.restart();
        let mut expected = BTreeMap::new();
        for offset in 0..100 {
            w.group = rng.u8(..3).to_string().into();
            let partition = rng.i32(0..4);
            match rng.u8(..12) {
                0..4 => {
                    w.simple_commit(vec![at("t", partition, offset)]);
                    expected.insert((w.group.clone(), partition), offset);
                }
                4 => {
                    w.send(Command::Delete);
                    expected.retain(|(group, _), _| *group != w.group);
                }
                5 => {
                    w.delete_offsets(&[("t", partition)]);
                    expected.remove(&(w.group.clone(), partition));
                }
                6 => {
                    w.delete_topic("t");
                    w.create_topic("t");
                    expected.clear();
                }
                7 | 8 => w.commit_writes(),
                _ => w.wait(SWEEP_PAUSE * rng.u32(..4)),
            }
        }
        w.slow_log = false;
        w.commit_writes();
        w.wait_s(1);
        let stored = &w.coordinator.stored;
        let offsets = stored.offsets().keys().flat_map(|group| {
            let offsets = stored.offsets_of(group);
            offsets.map(|(_, index, value)| ((group.clone(), index), value.position.offset.0))
        });
        assert_eq!(BTreeMap::from_iter(offsets), expected, "seed {seed}");
        let live = w.coordinator.list().map(|group| group.id);
        assert!(live.eq(stored.offsets().keys().cloned()), "seed {seed}");
    }
}

#[test]
fn every_command_is_answered_and_an_abandoned_group_empties() {
    let mut assignments = 0;
    for seed in 0..300 {
        let (mut w, mut rng) = (World::new(), Rng::with_seed(seed));
        w.slow_log = true;
        w.coordinator.settings.max_members = rng.usize(1..6);
        let tickets = Vec::from_iter((0..200).filter_map(|_| act(&mut w, &mut rng)));
        w.slow_log = false;
        w.commit_writes();
        w.wait_s(200);
        assert!(!tickets.iter().any(|t| w.is_waiting(*t)), "seed {seed}");
        w.restart();
        assert_eq!(w.member_count(), 0, "seed {seed}");

        let mut protocols = BTreeMap::new();
        for answer in w.outcomes.values().flatten() {
            match answer {
                Answer::Joined(joined) => {
                    let first = protocols
                        .entry(joined.generation)
                        .or_insert(&joined.protocol);
                    assert_eq!(**first, joined.protocol, "seed {seed}");
                }
                Answer::Synced(_) => assignments += 1,
                _ => {}
            }
        }
    }
    assert!(assignments > 300, "groups became stable only rarely");
}
