//! A replica that serves: its proposals, and those who wait for them.
//!
//! It checks a request against committed state and its own uncommitted proposals.

use std::collections::{BTreeMap, VecDeque};

use millrace_consensus::Group;
use millrace_proto::stored::replica::command::Kind;
use millrace_proto::{Instant, LogIndex, Offset, Payload, ProducerId, Term, Timestamp};
use smallvec::SmallVec;

use super::admissions::Admissions;
use super::producers::{Refused, Sequence};
use super::replica::Answers;
use super::state::{State, command};
use super::{Append, Appended, PartitionError, Terms};

pub(super) struct Leader<W> {
    pub term: Term,
    /// After the last proposal.
    pub next_offset: Offset,
    pub admissions: Admissions,
    proposals: VecDeque<Proposal<W>>,
    /// The newest proposal of each producer that has one.
    newest: BTreeMap<ProducerId, Sequence>,
    /// Committed batches whose senders want more copies than they have yet.
    lingering: Vec<(LogIndex, Waiter<W>, Appended)>,
}

pub(super) struct Waiter<W> {
    pub who: W,
    /// How many replicas must have the batch, if that is more than a majority.
    pub copies: usize,
}

struct Proposal<W> {
    index: LogIndex,
    sequence: Option<Sequence>,
    offset: Offset,
    timestamp: Timestamp,
    stored_at: Option<Instant>,
    /// If it is only there to show that this replica still led when it came to this refusal.
    refusal: Option<PartitionError>,
    /// The sender, and whoever resent it meanwhile.
    waiters: SmallVec<[Waiter<W>; 1]>,
}

impl<W> Leader<W> {
    pub fn new(term: Term, state: &State) -> Self {
        Self {
            term,
            next_offset: state.high_watermark,
            admissions: Admissions::new(term),
            proposals: VecDeque::new(),
            newest: BTreeMap::new(),
            lingering: Vec::new(),
        }
    }

    pub fn has_proposal_of(&self, producer: ProducerId) -> bool {
        self.newest.contains_key(&producer)
    }

    pub fn append(
        &mut self,
        (group, state, refused): (&mut Group, &State, &Refused),
        append: Append,
        waiter: Waiter<W>,
        answers: &mut Answers<W>,
    ) {
        let mut batch = append.batch;
        let are_terms_met = match append.terms {
            Terms::Client { .. } => true,
            Terms::InEpoch(epoch) => epoch == self.term.into(),
            Terms::At(offset) => offset == self.next_offset,
        };
        if !are_terms_met {
            return answers.push((waiter.who, Err(PartitionError::NotLeader)));
        }
        let sequence = Sequence::of(&batch);
        if let Some(sequence) = sequence {
            let writer = (sequence.producer, sequence.epoch);
            if let Err(refusal) = (self.admissions).check(state, writer, batch.is_transactional()) {
                return answers.push((waiter.who, Err(refusal)));
            }
            let newest = self.newest.get(&sequence.producer).copied();
            let previous = newest.or_else(|| state.producers.last(sequence.producer));
            let may_start = self.next_offset > Offset(0)
                && !append.follows_refusal
                && !refused.is_before(sequence);
            if let Err(refusal) = sequence.check(previous, may_start) {
                let is_current = previous.is_some_and(|previous| previous.same_epoch(sequence));
                let is_original = |p: &&mut Proposal<W>| p.sequence == Some(sequence);
                if is_current && let Some(first) = self.proposals.iter_mut().find(is_original) {
                    return first.waiters.push(waiter);
                }
                return match state.producers.original(sequence).filter(|_| is_current) {
                    Some(first) => self.answer(
                        state,
                        (first.offset, first.timestamp, None),
                        (waiter, true),
                        answers,
                    ),
                    // A later leader may have taken the batches between. A client that hears this
                    // gives up its sequence, so a commit must first show that there is none.
                    None if refusal == PartitionError::OutOfOrderSequence
                        && group.members().majority() > 1 =>
                    {
                        self.propose(group, Payload::Noop, Some(refusal), waiter.who)
                    }
                    None => answers.push((waiter.who, Err(refusal))),
                };
            }
        }

        let (offset, timestamp) = (self.next_offset, batch.max_timestamp());
        self.next_offset = offset + batch.offset_count();
        if append.shares_buffer {
            batch = batch.copy_to(offset, self.term.into());
        }
        self.newest.extend(sequence.map(|s| (s.producer, s)));
        self.proposals.push_back(Proposal {
            index: group.propose(Payload::Data(batch)).expect("it leads"),
            sequence,
            offset,
            timestamp,
            stored_at: None,
            refusal: None,
            waiters: [waiter].into(),
        });
    }

    /// With no offset, it trims all that is committed.
    pub fn trim(
        &mut self,
        (group, state): (&mut Group, &State),
        offset: Option<Offset>,
        who: W,
        answers: &mut Answers<W>,
    ) {
        let waiter = Waiter { who, copies: 0 };
        match offset.unwrap_or(state.high_watermark) {
            offset if !(Offset(0)..=state.high_watermark).contains(&offset) => {
                answers.push((waiter.who, Err(PartitionError::OffsetOutOfRange)));
            }
            offset if offset <= state.log_start => {
                self.answer(
                    state,
                    (self.next_offset, Timestamp::NONE, None),
                    (waiter, false),
                    answers,
                );
            }
            offset => self.command(group, Kind::Trim(offset.0), waiter.who),
        }
    }

    pub fn command(&mut self, group: &mut Group, kind: Kind, who: W) {
        self.propose(group, command(kind), None, who);
    }

    /// An entry that takes no offset.
    fn propose(
        &mut self,
        group: &mut Group,
        payload: Payload,
        refusal: Option<PartitionError>,
        who: W,
    ) {
        self.proposals.push_back(Proposal {
            index: group.propose(payload).expect("it leads"),
            sequence: None,
            offset: self.next_offset,
            timestamp: Timestamp::NONE,
            stored_at: None,
            refusal,
            waiters: [Waiter { who, copies: 0 }].into(),
        });
    }

    /// Takes note of when the entries up to `index` reached this replica's disk.
    pub fn stored(&mut self, index: LogIndex, now: Instant) {
        let count = self.proposals.partition_point(|p| p.index <= index);
        let stored = self.proposals.range_mut(..count).rev();
        for proposal in stored.take_while(|p| p.stored_at.is_none()) {
            proposal.stored_at = Some(now);
        }
    }

    /// Takes note that the state's last entry, which stood at `offset`, has been applied.
    pub fn committed(&mut self, state: &State, offset: Offset, answers: &mut Answers<W>) {
        let Some(done) = self.proposals.pop_front_if(|p| p.index == state.applied) else {
            return;
        };
        assert_eq!(done.offset, offset, "a batch commits where it was proposed");
        if let Some(sequence) = done.sequence
            && self.newest.get(&sequence.producer) == Some(&sequence)
        {
            self.newest.remove(&sequence.producer);
        }
        if let Some(refusal) = done.refusal {
            let waiters = done.waiters.into_iter();
            return answers.extend(waiters.map(|waiter| (waiter.who, Err(refusal))));
        }
        for (place, waiter) in done.waiters.into_iter().enumerate() {
            self.answer(
                state,
                (done.offset, done.timestamp, done.stored_at),
                (waiter, place > 0),
                answers,
            );
        }
    }

    pub fn acknowledge_early(&mut self, state: &State, answers: &mut Answers<W>) {
        for at in 0..self.proposals.len() {
            let proposal = &mut self.proposals[at];
            let (offset, timestamp) = (proposal.offset, proposal.timestamp);
            for waiter in std::mem::take(&mut proposal.waiters) {
                self.answer(state, (offset, timestamp, None), (waiter, false), answers);
            }
        }
    }

    fn answer(
        &mut self,
        state: &State,
        (offset, timestamp, stored_at): (Offset, Timestamp, Option<Instant>),
        (waiter, is_resend): (Waiter<W>, bool),
        answers: &mut Answers<W>,
    ) {
        let appended = Appended {
            offset,
            timestamp,
            log_start: state.log_start,
            is_resend,
            stored_at,
            // Whoever delivers it has the clock.
            answered_at: Instant::default(),
        };
        match waiter.copies {
            0 => answers.push((waiter.who, Ok(appended))),
            _ => self.lingering.push((state.applied, waiter, appended)),
        }
    }

    /// Answers those who now have their copies, or can no longer get them.
    pub fn count_copies(&mut self, group: &Group, answers: &mut Answers<W>) {
        if self.lingering.is_empty() {
            return;
        }
        let in_sync = group.in_sync().map_or(0, |(_, voters)| voters.count());
        let is_met = |index, waiter: &Waiter<W>| group.copies(index) >= waiter.copies;
        let is_decided = |(index, waiter, _): &mut (_, Waiter<W>, _)| {
            is_met(*index, waiter) || in_sync < waiter.copies
        };
        for (index, waiter, appended) in self.lingering.extract_if(.., is_decided) {
            let answer = is_met(index, &waiter).then_some(appended);
            answers.push((waiter.who, answer.ok_or(PartitionError::TooFewCopies)));
        }
    }

    /// What it had proposed may yet be committed by the next leader.
    pub fn resign(self, state: &State, refused: &mut Refused, answers: &mut Answers<W>) {
        let mut waiters: Vec<_> = self.lingering.into_iter().map(|(_, w, _)| w).collect();
        for proposal in self.proposals {
            refused.note(proposal.sequence, &state.producers);
            waiters.extend(proposal.waiters);
        }
        let refusal = |waiter: Waiter<W>| (waiter.who, Err(PartitionError::NotLeader));
        answers.extend(waiters.into_iter().map(refusal));
    }
}
