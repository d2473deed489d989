//! One partition replica, as a state machine with no I/O. `W` stands for whoever awaits a request.
//!
//! A leader knows the committed state only once it has committed in its own term, so until then
//! requests queue, in order. They also queue while it hands the partition over, in case that fails.

use millrace_consensus::{Group, Step, Ticket};
use millrace_proto::stored::replica::{TierChange, command::Kind};
use millrace_proto::{Entry, Instant, LeaderEpoch, Offset, ProducerId, Term};
use millrace_storage::Applied;

use super::leader::{Leader, Waiter};
use super::producers::{Refused, Sequence};
use super::state::State;
use super::{Append, Appended, Leadership, PartitionError, Terms};

pub(super) type Answers<W> = Vec<(W, Result<Appended, PartitionError>)>;

pub(super) enum Request {
    Append(Append),
    Trim(Option<Offset>),
    /// Only in this term.
    Tier(Term, Box<TierChange>),
}

pub(super) struct Replica<W> {
    pub group: Group,
    pub state: State,
    pub min_in_sync: usize,
    /// A bug that the simulator plants.
    pub serves_early: bool,
    role: Role<W>,
    queued: Vec<(Request, W)>,
    refused: Refused,
    /// The epoch and version of its last announcement, unless that was of its end.
    announced: Option<(LeaderEpoch, u32)>,
}

enum Role<W> {
    Following,
    Opening(Term),
    Serving(Leader<W>),
}

impl<W> Role<W> {
    fn term(&self) -> Option<Term> {
        match self {
            Self::Following => None,
            Self::Opening(term) | Self::Serving(Leader { term, .. }) => Some(*term),
        }
    }
}

impl<W> Replica<W> {
    pub fn new(group: Group, state: State) -> Self {
        Self {
            group,
            state,
            min_in_sync: 1,
            serves_early: false,
            role: Role::Following,
            queued: Vec::new(),
            refused: Refused::default(),
            announced: None,
        }
    }

    /// The epoch in which it serves.
    pub fn epoch(&self) -> Result<LeaderEpoch, PartitionError> {
        let term = self.group.leading().ok_or(PartitionError::NotLeader)?;
        match &self.role {
            Role::Serving(leader) if leader.term == term => Ok(term.into()),
            _ if self.serves_early => Ok(term.into()),
            _ => Err(PartitionError::NotReady),
        }
    }

    pub fn leadership(&self) -> Option<Leadership> {
        let (epoch, (version, voters)) = (self.epoch().ok()?, self.group.in_sync()?);
        Some(Leadership {
            epoch,
            version,
            in_sync: voters.map(|voter| voter.node()).collect(),
        })
    }

    /// Its leadership, if that has changed since the last call.
    pub fn poll_announcement(&mut self) -> Option<Leadership> {
        let version = self.group.in_sync().map(|(version, _)| version);
        let now = self.epoch().ok().zip(version);
        match std::mem::replace(&mut self.announced, now) {
            before if before == now => None,
            Some((epoch, _)) if now.is_none() => Some(Leadership::ended(epoch)),
            _ => self.leadership(),
        }
    }

    pub fn handle_request(&mut self, request: Request, who: W, answers: &mut Answers<W>) {
        self.follow_role(answers);
        let copies = match &request {
            Request::Append(append) if append.terms == Terms::ACKS_ALL => self.min_in_sync,
            _ => 0,
        };
        let leader = match &mut self.role {
            Role::Following => {
                return self.refuse(request, who, PartitionError::NotLeader, answers);
            }
            Role::Serving(leader) if !self.group.is_handing_over() => leader,
            Role::Opening(_) | Role::Serving(_) => return self.queued.push((request, who)),
        };
        // A commit vouches for a majority.
        let copies = Some(copies).filter(|&copies| copies > self.group.members().majority());
        if copies.is_some() && self.group.in_sync().map(|(_, voters)| voters.count()) < copies {
            return self.refuse(request, who, PartitionError::TooFewInSync, answers);
        }
        let (group, state) = (&mut self.group, &self.state);
        match request {
            Request::Append(append) => {
                let copies = copies.unwrap_or(0);
                let waiter = Waiter { who, copies };
                leader.append((group, state, &self.refused), append, waiter, answers);
            }
            Request::Trim(offset) => leader.trim((group, state), offset, who, answers),
            Request::Tier(term, change) if term == leader.term => {
                leader.command(group, Kind::Tier(*change), who)
            }
            Request::Tier(..) => answers.push((who, Err(PartitionError::NotLeader))),
        }
    }

    /// Refuses a request that its sender will make again.
    pub fn refuse(
        &mut self,
        request: Request,
        who: W,
        error: PartitionError,
        answers: &mut Answers<W>,
    ) {
        if let Request::Append(append) = request {
            self.note_refusal(&append);
        }
        answers.push((who, Err(error)));
    }

    /// Whether it serves, and knows nothing of the producer.
    pub fn is_stranger(&self, producer: ProducerId) -> bool {
        matches!(&self.role, Role::Serving(leader) if !leader.has_proposal_of(producer))
            && self.state.producers.epochs(producer).is_none()
    }

    pub fn note_refusal(&mut self, append: &Append) {
        (self.refused).note(Sequence::of(&append.batch), &self.state.producers);
    }

    /// The leader, if a request would reach it at once.
    pub fn serving(&mut self) -> Result<(&mut Leader<W>, &State), PartitionError> {
        let term = self.group.leading().ok_or(PartitionError::NotLeader)?;
        let is_direct = self.queued.is_empty() && !self.group.is_handing_over();
        match &mut self.role {
            Role::Serving(leader) if leader.term == term && is_direct => Ok((leader, &self.state)),
            _ => Err(PartitionError::NotReady),
        }
    }

    /// Says that this write and all before it are durable.
    pub fn persisted(&mut self, ticket: Ticket, now: Instant) {
        self.group.persisted(ticket);
        if let Role::Serving(leader) = &mut self.role {
            leader.stored(self.group.durable_index(), now);
        }
    }

    /// A bug that the simulator plants.
    pub fn acknowledge_early(&mut self, answers: &mut Answers<W>) {
        if let Role::Serving(leader) = &mut self.role {
            leader.acknowledge_early(&self.state, answers);
        }
    }

    /// Catches up with what the group's inputs have done to it.
    fn follow_role(&mut self, answers: &mut Answers<W>) {
        let term = self.group.leading();
        if term != self.role.term() {
            let new = term.map_or(Role::Following, Role::Opening);
            if let Role::Serving(leader) = std::mem::replace(&mut self.role, new) {
                leader.resign(&self.state, &mut self.refused, answers);
            }
        }
        let must_wait = matches!(self.role, Role::Opening(_)) || self.group.is_handing_over();
        if !self.queued.is_empty() && !must_wait {
            for (request, who) in std::mem::take(&mut self.queued) {
                self.handle_request(request, who, answers);
            }
        }
    }

    /// The group's next step, with its reset and its committed entries applied.
    pub fn poll_step(&mut self, answers: &mut Answers<W>) -> Option<Step> {
        self.follow_role(answers);
        if let Role::Serving(leader) = &mut self.role {
            leader.count_copies(&self.group, answers);
        }
        let step = self.group.poll_step()?;
        if let Some(reset) = &step.reset {
            self.state = State::load(&Applied {
                index: reset.index,
                state: reset.state.clone(),
            });
        }
        for entry in &step.committed {
            self.apply(entry, answers);
        }
        Some(step)
    }

    fn apply(&mut self, entry: &Entry, answers: &mut Answers<W>) {
        let offset = self.state.high_watermark;
        self.state.apply(entry);
        self.refused.forget_known(&self.state.producers);
        match &mut self.role {
            Role::Opening(term) if *term == entry.term => {
                self.role = Role::Serving(Leader::new(entry.term, &self.state));
            }
            Role::Serving(leader) => leader.committed(&self.state, offset, answers),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests;
