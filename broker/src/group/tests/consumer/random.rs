//! Seeded clients of both protocols that come, go, dawdle and lose answers, over a log that lags
//! and a coordinator that restarts.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;

const TOPICS: [&str; 2] = ["t", "u"];

/// One process. A classic one is an eager consumer of `t`.
struct Process {
    client: Client,
    is_classic: bool,
    /// Its whole heartbeat, but for the epoch and the partitions.
    wishes: Beat,
    /// What it was last told to own. It takes partitions at once, and gives them up when it likes.
    told: Partitions,
    /// It may have missed an answer, or if it is classic, must join.
    is_unsure: bool,
    waiting: Option<Ticket>,
}

impl Process {
    fn start(w: &mut World, rng: &mut Rng, slot: usize) -> Self {
        w.serial += 1;
        let is_classic = rng.u8(..3) == 0;
        let mut client = outsider(&w.serial.to_string());
        match is_classic {
            true => client.who.member_id = "".into(),
            false => client.who.instance_id = rng.bool().then(|| slot.to_string().into()),
        }
        Self {
            client,
            is_classic,
            wishes: wishes(rng),
            told: Partitions::new(),
            is_unsure: true,
            waiting: None,
        }
    }

    fn reads(&self, topic: &str) -> bool {
        match self.is_classic {
            true => topic == "t",
            false => {
                self.wishes.pattern.as_deref() == Some(topic)
                    || self.wishes.topics.as_ref().unwrap().contains(topic)
            }
        }
    }

    fn step(&mut self, w: &mut World, loses_answer: bool) {
        let Some(ticket) = self.waiting else {
            return self.ask(w);
        };
        let Some(outcome) = w.outcomes.remove(&ticket) else {
            return;
        };
        self.waiting = None;
        match outcome {
            _ if loses_answer => self.is_unsure = true,
            Ok(Answer::Heard(heard)) => {
                (self.client.epoch, self.is_unsure) = (heard.epoch, false);
                self.take(heard.assignment.unwrap_or_else(|| self.told.clone()));
            }
            Ok(Answer::Refused(_)) => {
                (self.client.epoch, self.is_unsure) = (JOINING, true);
                (self.client.owned, self.told) = Default::default();
            }
            Ok(Answer::MemberIdRequired(id)) => self.client.who.member_id = id,
            Ok(Answer::Joined(joined)) => self.sync(w, &joined),
            Ok(Answer::Synced(synced)) => {
                self.is_unsure = false;
                self.take(w.decode(synced.assignment));
            }
            Err(UnknownMemberId) => self.client.who.member_id = "".into(),
            Err(RebalanceInProgress | IllegalGeneration) => {}
            other => panic!("no client expects {other:?}"),
        }
    }

    fn take(&mut self, assignment: Partitions) {
        self.client.owned.extend(&assignment);
        self.told = assignment;
    }

    fn ask(&mut self, w: &mut World) {
        let client = &mut self.client;
        self.waiting = match (self.is_classic, self.is_unsure) {
            (false, false) => Some(w.send(Command::Beat(client.report()))),
            (false, true) => Some(w.send(Command::Beat(Beat {
                who: client.who.clone(),
                epoch: client.epoch,
                owned: Some(client.owned.clone()),
                ..self.wishes.clone()
            }))),
            (true, false) => {
                self.is_unsure = w.heartbeat(&client.who, client.epoch).is_err();
                None
            }
            (true, true) => {
                (client.owned, self.told) = Default::default();
                Some(w.join(modern(w.keeping(&client.who, &client.owned))))
            }
        };
    }

    fn sync(&mut self, w: &mut World, joined: &Joined) {
        self.client.epoch = joined.generation;
        let shares = joined.members.iter().enumerate().map(|(place, member)| {
            let indexes = (place as i32..w.topics["t"].1 as i32).step_by(joined.members.len());
            (member.id.clone(), w.encode(&w.of_t(indexes)))
        });
        self.waiting = Some(w.send(Command::Sync(SyncGroup {
            assignments: shares.collect(),
            ..sync(&self.client.who, joined.generation)
        })));
    }

    fn leave(&self, w: &mut World, rng: &mut Rng) {
        let is_static = self.client.who.instance_id.is_some();
        let epoch = if is_static && rng.bool() {
            AWAY
        } else {
            LEAVING
        };
        match self.is_classic {
            true => w.leave(std::slice::from_ref(&self.client.who)),
            false => w.send(Command::Beat(self.client.at_epoch(epoch))),
        };
    }
}

fn wishes(rng: &mut Rng) -> Beat {
    let topics = Vec::from_iter(TOPICS.into_iter().filter(|_| rng.u8(..4) > 0));
    Beat {
        pattern: rng.choice(["", "", "u"]).map(Text::from),
        assignor: rng.choice([None, None, Some("range".into())]).flatten(),
        ..joining("", &topics)
    }
}

/// What the processes own, of those that the log has as members. No two may have one partition.
#[track_caller]
fn owned(w: &World, processes: &[Process], seed: u64) -> Partitions {
    let classic = w.coordinator.stored.groups().get("g");
    let consumers = w.coordinator.describe_consumers("g").ok();
    assert!(classic.is_none() || consumers.is_none(), "seed {seed}");
    let mut ids = BTreeSet::from_iter(classic.iter().flat_map(|g| &g.members).map(|m| &m.id));
    ids.extend(consumers.iter().flat_map(|g| &g.members).map(|m| &m.id));
    let mut all = Partitions::new();
    for Process { client, .. } in processes {
        if ids.contains(&client.who.member_id) {
            assert!(client.owned.iter().all(|p| all.insert(*p)), "seed {seed}");
        }
    }
    all
}

/// Any record that a later one replaces may be gone, and a last tombstone with all before it.
fn compacted(log: &[Record], rng: &mut Rng) -> Stored {
    let (mut is_dropped, mut kept) = (BTreeMap::<_, bool>::new(), Vec::new());
    for record in log.iter().rev() {
        let keeps = match is_dropped.get(&record.key()) {
            Some(&is_dropped) => !is_dropped && rng.bool(),
            None => {
                let drops = record.value().is_none() && rng.bool();
                is_dropped.insert(record.key(), drops);
                !drops
            }
        };
        kept.extend(keeps.then(|| record.clone()));
    }
    kept.reverse();
    let mut stored = Stored::default();
    stored.apply(Entry::Records(kept));
    stored
}

fn restart(w: &mut World, processes: &mut [Process]) {
    w.restart();
    for process in processes {
        process.is_unsure |= process.waiting.take().is_some();
    }
}

#[test]
fn no_partition_ever_has_two_owners_and_in_the_end_each_has_one() {
    let mut changes_of_kind = 0;
    for seed in 0..200 {
        let (mut w, mut rng) = (World::new(), Rng::with_seed(seed));
        w.create_topic("u");
        w.slow_log = true;
        let interval = Duration::from_secs(rng.u64(..2));
        w.coordinator.settings.assignment_interval = interval;
        let slots = 0..rng.usize(2..6);
        let mut all = Vec::from_iter(slots.clone().map(|n| Process::start(&mut w, &mut rng, n)));
        for _ in 0..600 {
            let (slot, kind) = (rng.usize(slots.clone()), w.kind());
            let process = &mut all[slot];
            match rng.u8(..100) {
                0..56 => process.step(&mut w, rng.u8(..12) == 0),
                56..66 => process.client.owned = process.told.clone(),
                66..84 => w.commit_writes(),
                84..91 => w.wait(Duration::from_millis(rng.u64(..2500))),
                91..96 => {
                    if rng.u8(..4) > 0 {
                        process.leave(&mut w, &mut rng);
                    }
                    *process = Process::start(&mut w, &mut rng, slot);
                }
                96 | 97 if process.waiting.is_none() => {
                    (process.wishes, process.is_unsure) = (wishes(&mut rng), true);
                }
                98 => w.grow_topic("u", w.topics["u"].1 + 1),
                _ => restart(&mut w, &mut all),
            }
            changes_of_kind += usize::from(kind != w.kind() && kind != "none");
            owned(&w, &all, seed);
        }
        w.slow_log = false;
        w.commit_writes();
        for _ in 0..REBALANCE_S + 3 * SESSION_S {
            for process in &mut all {
                process.client.owned = process.told.clone();
                process.step(&mut w, false);
            }
            w.wait_s(1);
            owned(&w, &all, seed);
        }
        let read = TOPICS
            .into_iter()
            .filter(|t| all.iter().any(|p| p.reads(t)));
        let count: usize = read.map(|topic| w.topics[topic].1).sum();
        assert_eq!(owned(&w, &all, seed).len(), count, "seed {seed}");
        assert_eq!(
            compacted(&w.log, &mut rng),
            w.coordinator.stored,
            "seed {seed}"
        );
        w.wait_s(2 * CHECK_S);
        assert_eq!(w.coordinator.stored, Stored::default(), "seed {seed}");
    }
    assert!(
        changes_of_kind > 200,
        "groups changed their protocol only rarely"
    );
}
