use millrace_consensus::Restored;
use millrace_proto::ReplicaId;
use millrace_proto::batch::{BatchBuilder, Codec};

use super::*;
use crate::replicas::PartitionError::{NotReady, OutOfOrderSequence, StaleProducerEpoch};

/// A new replica whose disk does nothing until it is told to.
struct Rig {
    replica: Replica<&'static str>,
    answers: Answers<&'static str>,
}

impl Rig {
    fn electing() -> Self {
        let voters = vec![ReplicaId(1)];
        let group = Group::new(Restored {
            replica: voters[0],
            voters: voters.clone(),
            term: Term(0),
            vote: None,
            applied: (LogIndex(0), Term(0)),
            unapplied: Vec::new(),
        });
        Self {
            replica: Replica::new(group, State::new(voters), Offset(0)),
            answers: Vec::new(),
        }
    }

    fn serving() -> Self {
        let mut rig = Self::electing();
        rig.sync();
        rig
    }

    /// Sends two records from a producer at an epoch and sequence number.
    fn send(&mut self, name: &'static str, (producer, epoch, sequence): (i64, i16, i32)) {
        let mut builder = BatchBuilder::new(Codec::None);
        builder.producer(ProducerId(producer), epoch, sequence);
        builder.push(Timestamp(1), None, None, &[]);
        let append = Append {
            batch: builder.push(Timestamp(2), None, None, &[]).finish(),
            shares_buffer: true,
        };
        self.replica.handle_append(append, name, &mut self.answers);
    }

    fn sync(&mut self) {
        while let Some(progress) = self.replica.poll_progress(&mut self.answers) {
            if let Some(write) = progress.write {
                self.replica.handle_durable(write.token);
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
