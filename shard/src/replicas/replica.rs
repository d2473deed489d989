//! One partition replica, as a state machine with no I/O. `W` stands for whoever awaits an append.
//!
//! A leader checks an append against committed state and its own uncommitted proposals. It knows
//! both only once it has committed in its own term, so until then appends queue, in order.

use std::collections::{BTreeMap, VecDeque};

use millrace_consensus::{Group, Ticket};
use millrace_proto::{Entry, LeaderEpoch, LogIndex, Offset, ProducerId, Term, Timestamp};
use millrace_storage::{self as storage, Vote};
use smallvec::SmallVec;

use super::producers::Sequence;
use super::state::State;
use super::{Append, Appended, PartitionError};

pub(super) type Answers<W> = Vec<(W, Result<Appended, PartitionError>)>;

pub(super) struct Replica<W> {
    group: Group,
    pub state: State,
    pub log_start: Offset,
    role: Role<W>,
}

enum Role<W> {
    Following,
    Opening(Term, Vec<(Append, W)>),
    Serving(Leader<W>),
}

struct Leader<W> {
    term: Term,
    /// After the last proposal.
    next_offset: Offset,
    proposals: VecDeque<Proposal<W>>,
    /// The newest proposal of each producer that has one.
    newest: BTreeMap<ProducerId, Sequence>,
}

struct Proposal<W> {
    index: LogIndex,
    sequence: Option<Sequence>,
    offset: Offset,
    timestamp: Timestamp,
    /// The sender, and whoever resent it meanwhile.
    waiters: SmallVec<[W; 1]>,
}

/// What came of one step of the group.
pub(super) struct Progress {
    pub write: Option<storage::Append>,
    /// The size of the entries that were applied, if any were.
    pub applied_bytes: Option<usize>,
}

impl<W> Replica<W> {
    pub fn new(group: Group, state: State, log_start: Offset) -> Self {
        let opening = |term| Role::Opening(term, Vec::new());
        Self {
            role: group.leading().map_or(Role::Following, opening),
            group,
            state,
            log_start,
        }
    }

    /// The epoch in which it serves.
    pub fn epoch(&self) -> Result<LeaderEpoch, PartitionError> {
        match &self.role {
            Role::Following => Err(PartitionError::NotLeader),
            Role::Opening(..) => Err(PartitionError::NotReady),
            Role::Serving(leader) => Ok(leader.term.into()),
        }
    }

    pub fn handle_append(&mut self, append: Append, waiter: W, answers: &mut Answers<W>) {
        let leader = match &mut self.role {
            Role::Following => return answers.push((waiter, Err(PartitionError::NotLeader))),
            Role::Opening(_, queued) => return queued.push((append, waiter)),
            Role::Serving(leader) => leader,
        };
        let Append {
            mut batch,
            shares_buffer,
        } = append;
        let sequence = Sequence::of(&batch);
        if let Some(sequence) = sequence {
            let producers = &self.state.producers;
            let newest = leader.newest.get(&sequence.producer).copied();
            let previous = newest.or_else(|| producers.last(sequence.producer));
            if let Err(refusal) = sequence.check(previous, leader.next_offset == Offset(0)) {
                let is_current = previous.is_some_and(|previous| previous.same_epoch(sequence));
                let is_original = |p: &&mut Proposal<W>| p.sequence == Some(sequence);
                if is_current && let Some(first) = leader.proposals.iter_mut().find(is_original) {
                    return first.waiters.push(waiter);
                }
                let first = producers.original(sequence).filter(|_| is_current);
                let resent = first.map(|first| self.appended(first.offset, first.timestamp));
                return answers.push((waiter, resent.ok_or(refusal)));
            }
        }

        let (offset, timestamp) = (leader.next_offset, batch.max_timestamp());
        let next_offset = offset + batch.offset_count();
        if shares_buffer {
            batch = batch.copy_to(offset, leader.term.into());
        }
        let Ok(index) = self.group.propose(batch) else {
            return answers.push((waiter, Err(PartitionError::NotLeader)));
        };
        leader.next_offset = next_offset;
        leader.newest.extend(sequence.map(|s| (s.producer, s)));
        leader.proposals.push_back(Proposal {
            index,
            sequence,
            offset,
            timestamp,
            waiters: [waiter].into(),
        });
    }

    fn appended(&self, offset: Offset, timestamp: Timestamp) -> Appended {
        Appended {
            offset,
            timestamp,
            log_start: self.log_start,
        }
    }

    pub fn handle_durable(&mut self, token: u64) {
        self.group.persisted(Ticket(token));
    }

    pub fn poll_progress(&mut self, answers: &mut Answers<W>) -> Option<Progress> {
        let step = self.group.poll_step()?;
        let sizes = step.committed.iter().map(|e| e.payload.bytes().len());
        let applied_bytes = sizes.reduce(|sum, bytes| sum + bytes);
        for entry in &step.committed {
            self.apply(entry, answers);
        }
        let write = step.write.map(|ticket| storage::Append {
            vote: Some(Vote {
                term: step.term,
                replica: step.vote,
            }),
            entries: step.entries,
            token: ticket.0,
        });
        Some(Progress {
            write,
            applied_bytes,
        })
    }

    fn apply(&mut self, entry: &Entry, answers: &mut Answers<W>) {
        let offset = self.state.high_watermark;
        self.state.apply(entry);
        match &mut self.role {
            Role::Opening(term, queued) if *term == entry.term => {
                let queued = std::mem::take(queued);
                self.role = Role::Serving(Leader {
                    term: entry.term,
                    next_offset: self.state.high_watermark,
                    proposals: VecDeque::new(),
                    newest: BTreeMap::new(),
                });
                for (append, waiter) in queued {
                    self.handle_append(append, waiter, answers);
                }
            }
            Role::Serving(leader) if leader.term == entry.term => {
                let Some(done) = leader.proposals.pop_front_if(|p| p.index == entry.index) else {
                    return;
                };
                assert_eq!(done.offset, offset, "a batch commits where it was proposed");
                if let Some(sequence) = done.sequence
                    && leader.newest.get(&sequence.producer) == Some(&sequence)
                {
                    leader.newest.remove(&sequence.producer);
                }
                let appended = Ok(self.appended(done.offset, done.timestamp));
                answers.extend(done.waiters.into_iter().map(|waiter| (waiter, appended)));
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests;
