//! A group's members, and the steps that bring them to where the metadata wants them.
//!
//! Each step changes one replica, so any two majorities of neighbouring steps overlap. Its entry
//! states all the members, so a replica needs no earlier one to know them.

use millrace_proto::stored::replica as pb;
use millrace_proto::{LogIndex, ReplicaId};
use prost::Message;

/// Several for each node that a cluster can have.
const MAX_MEMBERS: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Members {
    /// Counts the changes.
    pub generation: u64,
    /// The newest placement that a leader has worked towards. A leader that knows only an older
    /// one changes nothing, or it could bring back a replica that is being deleted.
    pub epoch: u32,
    pub voters: Vec<ReplicaId>,
    pub learners: Vec<ReplicaId>,
}

/// A placement in the metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub epoch: u32,
    /// The first is the preferred leader.
    pub voters: Vec<ReplicaId>,
    pub learners: Vec<ReplicaId>,
}

impl Wanted {
    fn all(&self) -> impl Iterator<Item = ReplicaId> {
        self.voters.iter().chain(&self.learners).copied()
    }
}

/// What a leader should do next about its members.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Plan {
    Done,
    Wait,
    Change(Members),
    /// The leader is the one to go, and another must remove it.
    HandOver,
}

impl Members {
    /// With no voters, it stands for members that are yet to be learnt from the log.
    pub fn founding(voters: Vec<ReplicaId>) -> Self {
        Self {
            epoch: 1,
            voters,
            ..Self::default()
        }
    }

    pub fn all(&self) -> impl Iterator<Item = ReplicaId> {
        self.voters.iter().chain(&self.learners).copied()
    }

    pub fn majority(&self) -> usize {
        self.voters.len() / 2 + 1
    }

    /// Takes a membership entry's payload, and returns whether it was news.
    pub fn update(&mut self, payload: &[u8]) -> bool {
        let next = Self::decode(payload).expect("it was checked when it arrived");
        let is_news = next.generation > self.generation;
        if is_news {
            *self = next;
        }
        is_news
    }

    pub(crate) fn decode(payload: &[u8]) -> Option<Self> {
        Some(Self::from(pb::Members::decode(payload).ok()?)).filter(Self::make_a_group)
    }

    /// Whether Raft can run with them, and they can be changed again.
    pub(crate) fn make_a_group(&self) -> bool {
        let mut ids = Vec::from_iter(self.all());
        ids.sort_unstable();
        !self.voters.is_empty()
            && ids.len() <= MAX_MEMBERS
            && ids[0] != ReplicaId(0)
            && ids.is_sorted_by(|a, b| a < b)
            && self.generation <= LogIndex::MAX.0
    }

    pub(crate) fn plan(
        &self,
        wanted: &Wanted,
        leader: ReplicaId,
        is_in_sync: impl Fn(ReplicaId) -> bool,
    ) -> Plan {
        if wanted.epoch < self.epoch {
            return Plan::Wait;
        }
        let change = |replica: Option<ReplicaId>, edit: fn(&mut Self, ReplicaId)| {
            let mut next = self.clone();
            (next.generation, next.epoch) = (self.generation + 1, wanted.epoch);
            if let Some(replica) = replica {
                next.voters.retain(|&voter| voter != replica);
                next.learners.retain(|&learner| learner != replica);
                edit(&mut next, replica);
            }
            Plan::Change(next)
        };
        let remove = |replica| change(Some(replica), |_, _| {});
        let is_unwanted = |&replica: &ReplicaId| wanted.all().all(|other| other != replica);
        // A replica that its own node has replaced is gone for good, and only weakens the group.
        let is_useless = |&replica: &ReplicaId| {
            let is_replaced = wanted.all().any(|other| other.node() == replica.node());
            replica != leader && (is_replaced || self.learners.contains(&replica))
        };
        if let Some(useless) = self.all().filter(is_unwanted).find(is_useless) {
            return remove(useless);
        }
        if let Some(new) = wanted.all().find(|&new| self.all().all(|old| old != new)) {
            return change(Some(new), |next, new| next.learners.push(new));
        }
        let mut learning = (self.learners.iter().copied()).filter(|l| wanted.voters.contains(l));
        if learning.clone().next().is_some() {
            return match learning.find(|&learner| is_in_sync(learner)) {
                None => Plan::Wait,
                ready => change(ready, |next, ready| next.voters.push(ready)),
            };
        }
        // A replica goes only while a majority of those that stay can carry on.
        let ready_count = wanted.voters.iter().filter(|&&v| is_in_sync(v)).count();
        let leaving = self.all().filter(is_unwanted);
        match leaving.min_by_key(|&replica| (replica == leader, is_in_sync(replica))) {
            Some(_) if ready_count <= wanted.voters.len() / 2 => Plan::Wait,
            Some(replica) if replica == leader => Plan::HandOver,
            Some(replica) => remove(replica),
            None if self.epoch < wanted.epoch => change(None, |_, _| {}),
            None => Plan::Done,
        }
    }
}

impl From<&Members> for pb::Members {
    fn from(members: &Members) -> Self {
        let ids = |replicas: &[ReplicaId]| replicas.iter().map(|replica| replica.0).collect();
        Self {
            generation: members.generation,
            epoch: members.epoch,
            voters: ids(&members.voters),
            learners: ids(&members.learners),
        }
    }
}

impl From<pb::Members> for Members {
    fn from(stored: pb::Members) -> Self {
        Self {
            generation: stored.generation,
            epoch: stored.epoch,
            voters: stored.voters.into_iter().map(ReplicaId).collect(),
            learners: stored.learners.into_iter().map(ReplicaId).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use millrace_proto::NodeId;

    use super::*;

    /// "a1" is node a's replica with serial 1.
    fn ids(names: &str) -> Vec<ReplicaId> {
        let id = |name: &[u8]| ReplicaId::new(NodeId(name[0].into()), (name[1] - b'0').into());
        let names = names.split_whitespace();
        names.map(|name| id(name.as_bytes())).collect()
    }

    /// Leads as a1 from a1 b1 c1 towards `voters`, and checks each step as "voters / learners".
    #[track_caller]
    fn check(voters: &str, in_sync: &str, steps: &[&str], end: Plan) {
        let mut members = Members::founding(ids("a1 b1 c1"));
        let wanted = Wanted {
            epoch: 2,
            voters: ids(voters),
            learners: Vec::new(),
        };
        let plan = |m: &Members| m.plan(&wanted, ids("a1")[0], |r| ids(in_sync).contains(&r));
        for step in steps {
            let Plan::Change(next) = plan(&members) else {
                panic!("{step} is not next");
            };
            let (voters, learners) = step.split_once('/').unwrap();
            assert_eq!(
                (&next.voters, &next.learners),
                (&ids(voters), &ids(learners))
            );
            members = next;
        }
        assert_eq!(plan(&members), end);
    }

    #[test]
    fn a_replica_goes_only_after_its_successor_votes() {
        let steps = ["a1 b1 c1 / d2", "a1 b1 c1 d2 /", "a1 b1 d2 /"];
        check("a1 b1 d2", "a1 b1 c1 d2", &steps, Plan::Done);
        check("a1 b1 d2", "a1 b1 c1", &steps[..1], Plan::Wait);
    }

    #[test]
    fn a_lost_replica_goes_first() {
        let steps = ["a1 b1 /", "a1 b1 / c2", "a1 b1 c2 /"];
        check("a1 b1 c2", "a1 b1 c2", &steps, Plan::Done);
    }

    #[test]
    fn a_leader_that_must_go_goes_last() {
        check("c1", "a1 b1 c1", &["a1 c1 /"], Plan::HandOver);
    }

    #[test]
    fn a_group_never_shrinks_to_replicas_that_are_away() {
        check("a1 c1", "a1 b1", &[], Plan::Wait);
    }

    #[test]
    fn a_new_order_alone_is_recorded_and_an_old_placement_changes_nothing() {
        check("c1 b1 a1", "a1", &["a1 b1 c1 /"], Plan::Done);
        let members = Members {
            epoch: 3,
            ..Members::founding(ids("a1"))
        };
        let old = Wanted {
            epoch: 2,
            voters: ids("a1 b2"),
            learners: Vec::new(),
        };
        assert_eq!(members.plan(&old, ids("a1")[0], |_| true), Plan::Wait);
    }
}
