use millrace_consensus::{Members, Peers, Restored};
use millrace_proto::batch::{BatchBuilder, Codec};
use millrace_proto::{NodeId, ProducerId, ReplicaId, Timestamp};

use super::*;
use crate::replicas::PartitionError::{
    NotReady, OffsetOutOfRange, OutOfOrderSequence, StaleProducerEpoch, TooFewInSync,
};

/// A new replica whose disk does nothing until it is told to.
struct Rig {
    replica: Replica<&'static str>,
    answers: Answers<&'static str>,
}

impl Rig {
    fn electing() -> Self {
        Self::one_of(1, 1)
    }

    fn one_of(count: i32, node: i32) -> Self {
        let id = |node| ReplicaId::new(NodeId(node), 1);
        let members = Members::founding((1..=count).map(id).collect());
        let group = Group::new(Restored::empty(id(node), members.clone(), node as u64));
        Self {
            replica: Replica::new(group, State::new(members)),
            answers: Vec::new(),
        }
    }

    fn serving() -> Self {
        let mut rig = Self::electing();
        rig.sync();
        rig
    }

    /// Sends two records from a producer at an epoch and sequence number. A name that ends in
    /// "marked" is of a batch that follows a refusal on its connection.
    fn send(&mut self, name: &'static str, (producer, epoch, sequence): (i64, i16, i32)) {
        let mut builder = BatchBuilder::new(Codec::None);
        builder.producer(ProducerId(producer), epoch, sequence);
        builder.push(Timestamp(1), None, None, &[]);
        let append = Append {
            batch: builder.push(Timestamp(2), None, None, &[]).finish(),
            shares_buffer: true,
            follows_refusal: name.ends_with("marked"),
            terms: Terms::ACKS_ALL,
        };
        self.replica
            .handle_request(Request::Append(append), name, &mut self.answers);
    }

    fn sync(&mut self) {
        while let Some(step) = self.replica.poll_step(&mut self.answers) {
            if let Some(ticket) = step.write {
                self.replica.group.persisted(ticket);
            }
        }
    }

    #[track_caller]
    fn check(&mut self, expected: &[(&str, Result<i64, PartitionError>)]) {
        let brief = |(name, answer): (_, Result<Appended, _>)| (name, answer.map(|a| a.offset.0));
        let answers: Vec<_> = self.answers.drain(..).map(brief).collect();
        assert_eq!(answers, expected);
    }
}

/// Runs the rigs of these nodes until they are quiet. The others are cut off.
fn settle(rigs: &mut [Rig; 3], nodes: &[usize]) {
    let mut is_busy = true;
    while std::mem::take(&mut is_busy) {
        for node in nodes {
            let Rig { replica, answers } = &mut rigs[node - 1];
            let Some(step) = replica.poll_step(answers) else {
                continue;
            };
            is_busy = true;
            if let Some(ticket) = step.write {
                replica.group.persisted(ticket);
            }
            for message in step.messages {
                let to = ReplicaId(message.to).node().0 as usize;
                if nodes.contains(&to) {
                    let group = &mut rigs[to - 1].replica.group;
                    group
                        .handle_message(message, true, &Peers::default())
                        .unwrap();
                }
            }
        }
    }
}

/// Ticks these nodes until one of them serves.
fn elect(rigs: &mut [Rig; 3], nodes: &[usize]) -> usize {
    for _ in 0..1000 {
        settle(rigs, nodes);
        if let Some(&leader) = nodes
            .iter()
            .find(|&node| rigs[node - 1].replica.epoch().is_ok())
        {
            return leader;
        }
        for node in nodes {
            rigs[node - 1].replica.group.tick(&Peers::default());
        }
    }
    panic!("none of {nodes:?} was elected");
}

#[test]
fn a_deposed_leader_does_not_call_a_batch_out_of_order() {
    let (mut rigs, all) = ([1, 2, 3].map(|node| Rig::one_of(3, node)), [1, 2, 3]);
    let old = elect(&mut rigs, &all);
    rigs[old - 1].send("first", (1, 0, 0));
    rigs[old - 1].send("gap", (1, 0, 9));
    settle(&mut rigs, &all);
    rigs[old - 1].check(&[("first", Ok(0)), ("gap", Err(OutOfOrderSequence))]);

    let others = Vec::from_iter(all.into_iter().filter(|&node| node != old));
    let new = elect(&mut rigs, &others);
    rigs[new - 1].send("second", (1, 0, 2));
    settle(&mut rigs, &others);
    rigs[new - 1].check(&[("second", Ok(2))]);
    assert!(rigs[old - 1].replica.epoch().is_ok());
    rigs[old - 1].send("third", (1, 0, 4));
    settle(&mut rigs, &all);
    rigs[old - 1].check(&[("third", Err(PartitionError::NotLeader))]);
}

#[test]
fn appends_queue_in_order_until_the_term_has_a_commit() {
    let mut rig = Rig::electing();
    rig.send("a", (1, 0, 0));
    rig.send("b", (1, 0, 2));
    assert_eq!(rig.replica.epoch(), Err(NotReady));
    rig.check(&[]);
    rig.sync();
    assert_eq!(rig.replica.epoch(), Ok(LeaderEpoch(1)));
    rig.check(&[("a", Ok(0)), ("b", Ok(2))]);
}

#[test]
fn a_resend_of_an_uncommitted_batch_waits_for_that_batch() {
    let mut rig = Rig::serving();
    rig.send("first", (1, 0, 0));
    rig.send("next", (1, 0, 2));
    rig.send("resend", (1, 0, 0));
    rig.check(&[]);
    assert_eq!(rig.replica.state.high_watermark, Offset(0));
    rig.sync();
    rig.check(&[("first", Ok(0)), ("resend", Ok(0)), ("next", Ok(2))]);
    assert_eq!(rig.replica.state.high_watermark, Offset(4));
}

#[test]
fn the_last_five_batches_are_remembered() {
    let mut rig = Rig::serving();
    (0..6).for_each(|batch| rig.send("first", (1, 0, 2 * batch)));
    rig.sync();
    rig.answers.clear();
    rig.send("fifth last", (1, 0, 2));
    rig.send("sixth last", (1, 0, 0));
    rig.send("gap", (1, 0, 13));
    rig.check(&[
        ("fifth last", Ok(2)),
        ("sixth last", Err(OutOfOrderSequence)),
        ("gap", Err(OutOfOrderSequence)),
    ]);
}

#[test]
fn an_unknown_producer_starts_anywhere_except_in_a_log_that_never_had_a_record() {
    let mut rig = Rig::serving();
    rig.send("too early", (1, 0, 4));
    rig.send("first", (1, 0, 0));
    rig.send("stranger", (2, 0, 40));
    rig.sync();
    rig.check(&[
        ("too early", Err(OutOfOrderSequence)),
        ("first", Ok(0)),
        ("stranger", Ok(2)),
    ]);
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old_before_it_commits() {
    let mut rig = Rig::serving();
    rig.send("old", (1, 0, 0));
    rig.sync();
    rig.send("not from zero", (1, 1, 2));
    rig.send("new", (1, 1, 0));
    rig.send("old again", (1, 0, 0));
    rig.sync();
    rig.check(&[
        ("old", Ok(0)),
        ("not from zero", Err(OutOfOrderSequence)),
        ("old again", Err(StaleProducerEpoch)),
        ("new", Ok(2)),
    ]);
}

#[test]
fn an_unknown_producers_later_batch_does_not_get_ahead_of_one_that_was_refused() {
    let mut rig = Rig::serving();
    rig.send("another's", (1, 0, 0));
    rig.sync();
    rig.replica.min_in_sync = 2;
    rig.send("first", (2, 0, 10));
    rig.replica.min_in_sync = 1;
    rig.send("second", (2, 0, 12));
    rig.send("first again", (2, 0, 10));
    rig.send("second again", (2, 0, 12));
    rig.sync();
    rig.check(&[
        ("another's", Ok(0)),
        ("first", Err(TooFewInSync)),
        ("second", Err(OutOfOrderSequence)),
        ("first again", Ok(2)),
        ("second again", Ok(4)),
    ]);
}

#[test]
fn a_trim_takes_effect_when_it_commits_and_leaves_a_state_that_replay_completes() {
    let mut rig = Rig::serving();
    rig.send("a", (1, 0, 0));
    rig.send("b", (1, 0, 2));
    rig.sync();
    rig.answers.clear();
    for (name, offset) in [("beyond", 5), ("inside", 3)] {
        let trim = Request::Trim(Some(Offset(offset)));
        rig.replica.handle_request(trim, name, &mut rig.answers);
    }
    assert_eq!(rig.replica.state.log_start, Offset(0));
    rig.sync();
    rig.check(&[("beyond", Err(OffsetOutOfRange)), ("inside", Ok(4))]);

    let base = State::load(&Applied {
        index: millrace_proto::LogIndex(2),
        state: rig.replica.state.before(Offset(2)),
    });
    assert_eq!(
        (base.log_start, base.high_watermark),
        (Offset(3), Offset(2))
    );
    assert_eq!(base.producers.store(Offset(4))[0].batches.len(), 1);
}

#[test]
fn a_connections_old_refusal_does_not_stop_a_producer_that_the_partition_knows() {
    let mut rig = Rig::serving();
    rig.send("by another leader", (1, 0, 0));
    rig.sync();
    rig.send("known, marked", (1, 0, 2));
    rig.send("unknown, marked", (2, 0, 2));
    rig.sync();
    rig.check(&[
        ("by another leader", Ok(0)),
        ("unknown, marked", Err(OutOfOrderSequence)),
        ("known, marked", Ok(2)),
    ]);
}

#[test]
fn an_answer_says_when_its_own_write_ended() {
    let mut rig = Rig::serving();
    let at = |seconds| millrace_proto::Instant(std::time::Duration::from_secs(seconds));
    let tickets = [("first", 0), ("second", 2)].map(|(name, sequence)| {
        rig.send(name, (1, 0, sequence));
        let step = rig.replica.poll_step(&mut rig.answers);
        step.and_then(|step| step.write).unwrap()
    });
    rig.replica.persisted(tickets[0], at(1));
    rig.replica.persisted(tickets[1], at(2));
    rig.sync();
    let times = rig.answers.iter().map(|(_, a)| a.unwrap().stored_at);
    assert_eq!(Vec::from_iter(times), [Some(at(1)), Some(at(2))]);
}
