//! One replica's member of its Raft group.

use std::sync::LazyLock;

use millrace_proto::batch::Batch;
use millrace_proto::{Entry, LogIndex, ReplicaId, Term};
use raft::eraftpb::{self, ConfState, HardState, Message, MessageType};
use raft::{Config, RaftState, RawNode, StateRole};

use crate::window::{Window, from_raft};

/// The crate logs each election in several lines, which is too much for thousands of groups.
static NO_LOG: LazyLock<slog::Logger> =
    LazyLock::new(|| slog::Logger::root(slog::Discard, slog::o!()));

/// What a replica has on disk.
#[derive(Debug)]
pub struct Restored {
    pub replica: ReplicaId,
    pub voters: Vec<ReplicaId>,
    pub term: Term,
    pub vote: Option<ReplicaId>,
    /// The last entry that is applied, and so known to be committed.
    pub applied: (LogIndex, Term),
    /// The entries after it.
    pub unapplied: Vec<Entry>,
}

/// Names a write, for [`Group::persisted`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub u64);

/// What the group asks of its owner.
#[derive(Debug)]
pub struct Step {
    /// Present if the vote and the entries must be made durable.
    pub write: Option<Ticket>,
    pub term: Term,
    pub vote: Option<ReplicaId>,
    /// They replace the log's entries from the first one's index on.
    pub entries: Vec<Entry>,
    /// To be applied, in order, before the next step. They are durable here.
    pub committed: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this replica does not lead its group")]
pub struct NotLeader;

pub struct Group(RawNode<Window>);

impl Group {
    /// A sole voter elects itself at once.
    pub fn new(restored: Restored) -> Self {
        let config = Config {
            id: restored.replica.0,
            applied: restored.applied.0.0,
            pre_vote: true,
            check_quorum: true,
            ..Config::default()
        };
        let hard_state = HardState {
            term: restored.term.0,
            vote: restored.vote.map_or(0, |replica| replica.0),
            commit: restored.applied.0.0,
            ..Default::default()
        };
        let members = ConfState::from((restored.voters.iter().map(|voter| voter.0), []));
        let initial = RaftState::new(hard_state, members);
        let window = Window::new(initial, restored.applied, restored.unapplied);
        let mut node = RawNode::new(&config, window, &NO_LOG).expect("the settings are valid");
        if restored.voters == [restored.replica] {
            node.campaign().expect("a voter may stand");
        }
        Self(node)
    }

    /// The term, if this replica leads in it.
    pub fn leading(&self) -> Option<Term> {
        (self.0.raft.state == StateRole::Leader).then_some(Term(self.0.raft.term))
    }

    /// Appends the batch, with no copy, and returns its index in the current term.
    pub fn propose(&mut self, batch: Batch) -> Result<LogIndex, NotLeader> {
        // A follower would forward the proposal, which would lose its place in the producer's order.
        self.leading().ok_or(NotLeader)?;
        let entry = eraftpb::Entry {
            data: batch.into_bytes(),
            ..Default::default()
        };
        let proposal = Message {
            msg_type: MessageType::MsgPropose,
            from: self.0.raft.id,
            entries: vec![entry].into(),
            ..Default::default()
        };
        self.0.step(proposal).map_err(|_| NotLeader)?;
        Ok(LogIndex(self.0.raft.raft_log.last_index()))
    }

    /// Says that this write and all before it are durable.
    pub fn persisted(&mut self, ticket: Ticket) {
        self.0.on_persist_ready(ticket.0);
    }

    pub fn poll_step(&mut self) -> Option<Step> {
        if !self.0.has_ready() {
            return None;
        }
        let mut ready = self.0.ready();
        let entries = ready.take_entries();
        for entry in &entries {
            self.0.mut_store().append(entry.clone());
        }
        let committed = ready.take_committed_entries();
        let step = Step {
            // A change of the commit index alone is not worth a write.
            write: ready.must_sync().then_some(Ticket(ready.number())),
            term: Term(self.0.raft.term),
            vote: (self.0.raft.vote != 0).then_some(ReplicaId(self.0.raft.vote)),
            entries: entries.into_iter().map(from_raft).collect(),
            committed: committed.into_iter().map(from_raft).collect(),
        };
        self.0.advance_append_async(ready);
        if let Some(last) = step.committed.last() {
            self.0.advance_apply_to(last.index.0);
            self.0.mut_store().forget_through(last.index, last.term);
        }
        Some(step)
    }
}

#[cfg(test)]
mod tests {
    use millrace_proto::batch::{BatchBuilder, Codec};
    use millrace_proto::{Payload, Timestamp};

    use super::*;

    const ME: ReplicaId = ReplicaId(7);

    fn batch(value: &[u8]) -> Batch {
        let mut builder = BatchBuilder::new(Codec::None);
        builder.push(Timestamp(1), None, Some(value), &[]).finish()
    }

    fn new_log(voters: &[ReplicaId]) -> Restored {
        Restored {
            replica: ME,
            voters: voters.to_vec(),
            term: Term(0),
            vote: None,
            applied: (LogIndex(0), Term(0)),
            unapplied: Vec::new(),
        }
    }

    fn places(entries: &[Entry]) -> Vec<(u64, u64)> {
        entries.iter().map(|e| (e.index.0, e.term.0)).collect()
    }

    #[test]
    fn an_entry_commits_only_after_its_own_write() {
        let mut group = Group::new(new_log(&[ME]));
        let election = group.poll_step().unwrap();
        assert_eq!((election.term, election.vote), (Term(1), Some(ME)));
        assert_eq!(group.propose(batch(b"a")), Ok(LogIndex(2)));
        let proposal = group.poll_step().unwrap();
        assert_eq!(places(&proposal.entries), [(2, 1)]);
        assert!(election.committed.is_empty() && proposal.committed.is_empty());
        assert!(group.poll_step().is_none());

        group.persisted(election.write.unwrap());
        assert_eq!(places(&group.poll_step().unwrap().committed), [(1, 1)]);
        group.persisted(proposal.write.unwrap());
        let step = group.poll_step().unwrap();
        assert_eq!(step.committed[0].payload, Payload::Data(batch(b"a")));
        assert_eq!(step.write, None);
    }

    #[test]
    fn a_restart_commits_old_entries_along_with_a_new_term() {
        let mut group = Group::new(Restored {
            term: Term(3),
            vote: Some(ME),
            applied: (LogIndex(8), Term(2)),
            unapplied: vec![Entry {
                index: LogIndex(9),
                term: Term(3),
                payload: Payload::Data(batch(b"old")),
            }],
            ..new_log(&[ME])
        });
        assert_eq!(group.leading(), Some(Term(4)));
        let election = group.poll_step().unwrap();
        assert!(election.committed.is_empty());
        group.persisted(election.write.unwrap());
        let committed = group.poll_step().unwrap().committed;
        assert_eq!(places(&committed), [(9, 3), (10, 4)]);
    }

    #[test]
    fn one_of_several_voters_takes_no_proposal_unelected() {
        let mut group = Group::new(new_log(&[ME, ReplicaId(8)]));
        assert_eq!(group.propose(batch(b"a")), Err(NotLeader));
    }
}
