//! Groups on nodes 1 to 4, with disks and a network that move only when they are told to.

use millrace_proto::batch::{BatchBuilder, Codec};
use millrace_proto::{Gap, NodeId, Offset, Timestamp};

use super::*;
use crate::{Peers, Standing};

fn id(node: usize) -> ReplicaId {
    ReplicaId::new(NodeId(node as i32), 1)
}

fn record() -> Payload {
    let mut builder = BatchBuilder::new(Codec::None);
    Payload::Data(builder.push(Timestamp(1), None, None, &[]).finish())
}

struct Member {
    group: Group,
    applied: Vec<Entry>,
    /// While there is one, its disk is stalled, and this is the newest write.
    stalled: Option<Option<Ticket>>,
}

struct World {
    members: Vec<Member>,
    peers: Peers,
    sent: usize,
}

impl World {
    /// Nodes 1 to `founders` vote, and node 1 has been elected.
    fn new(founders: usize) -> Self {
        let members = Members::founding((1..=founders).map(id).collect());
        let member = |node| Member {
            group: Group::new(Restored::empty(id(node), members.clone(), node as u64)),
            applied: Vec::new(),
            stalled: None,
        };
        let mut world = Self {
            members: (1..=founders.max(4)).map(member).collect(),
            peers: Peers::default(),
            sent: 0,
        };
        (1..=4).for_each(|node| world.set_standing(node, Standing::Fit));
        world.settle();
        assert_eq!(world.leaders(), [1]);
        world
    }

    fn at(&mut self, node: usize) -> &mut Member {
        &mut self.members[node - 1]
    }

    fn leaders(&self) -> Vec<usize> {
        let leads = |node: &usize| self.members[node - 1].group.leading().is_some();
        (1..=4).filter(leads).collect()
    }

    fn in_sync(&mut self, leader: usize) -> Vec<i32> {
        let (_, voters) = self.at(leader).group.in_sync().unwrap();
        voters.map(|voter| voter.node().0).collect()
    }

    /// A silent node is also cut off.
    fn set_standing(&mut self, node: usize, standing: Standing) {
        let node = id(node).node();
        self.peers.standings.insert(node, standing);
        for member in &mut self.members {
            let is_lost = standing == Standing::Silent && member.group.replica().node() != node;
            member.group.handle_peer(node, is_lost, &self.peers);
        }
    }

    fn settle(&mut self) {
        let mut is_busy = true;
        while std::mem::take(&mut is_busy) {
            for node in 1..=4 {
                while let Some(step) = self.at(node).group.poll_step() {
                    self.carry_out(node, step);
                    is_busy = true;
                }
            }
        }
    }

    fn carry_out(&mut self, node: usize, step: Step) {
        let member = self.at(node);
        member.applied.extend(step.committed);
        match (&mut member.stalled, step.write) {
            (Some(newest), write) => *newest = write.or(*newest),
            (None, Some(ticket)) => member.group.persisted(ticket),
            (None, None) => {}
        }
        for (to, index) in step.reads {
            let entries = member.applied.iter().filter(|entry| entry.index >= index);
            let entries = entries.take(3).cloned().collect();
            member.group.supply(to, step.term, entries);
        }
        for message in step.messages {
            let ends = [message.from, message.to].map(ReplicaId);
            self.sent += 1;
            if ends
                .iter()
                .all(|&end| self.peers.of(end) != Standing::Silent)
            {
                let group = &mut self.members[ends[1].node().0 as usize - 1].group;
                group.handle_message(message, true, &self.peers).unwrap();
            }
        }
    }

    fn resume_disk(&mut self, node: usize) {
        let member = self.at(node);
        if let Some(ticket) = member.stalled.take().flatten() {
            member.group.persisted(ticket);
        }
        self.settle();
    }

    fn tick(&mut self, ticks: usize) {
        for _ in 0..ticks {
            for node in 1..=4 {
                self.members[node - 1].group.tick(&self.peers);
                self.settle();
            }
        }
    }

    fn propose(&mut self, node: usize) -> usize {
        let index = self.at(node).group.propose(record()).unwrap();
        self.settle();
        index.0 as usize
    }

    /// Puts a gap in place of these applied entries.
    fn compact(&mut self, node: usize, first: usize, last: usize) {
        let applied = &mut self.at(node).applied;
        let (entries, end) = ((last - first + 1) as u64, Offset(last as i64));
        applied[last - 1].payload = Payload::Gap(Gap { entries, end });
        applied.drain(first - 1..last - 1);
    }

    /// The first and last index of each applied entry.
    fn spans(&mut self, node: usize) -> Vec<(u64, u64)> {
        let applied = self.at(node).applied.iter();
        applied.map(|e| (e.first_index().0, e.index.0)).collect()
    }

    fn want(&mut self, epoch: u32, voters: &[usize]) {
        for member in &mut self.members {
            member.group.want(Wanted {
                epoch,
                voters: voters.iter().copied().map(id).collect(),
                learners: Vec::new(),
            });
        }
    }
}

#[test]
fn an_entry_is_applied_only_once_a_majority_and_the_leader_have_it_on_disk() {
    let mut world = World::new(3);
    (1..=3).for_each(|node| world.at(node).stalled = Some(None));
    let index = world.propose(1);
    world.resume_disk(1);
    assert_eq!(world.at(1).applied.len(), index - 1);
    world.resume_disk(2);
    assert_eq!(world.at(1).applied.len(), index);
    assert_eq!(world.at(1).group.copies(LogIndex(index as u64)), 2);

    world.at(1).stalled = Some(None);
    world.resume_disk(3);
    let index = world.propose(1);
    assert_eq!(
        world.at(1).group.copies(LogIndex(index as u64)),
        2,
        "the writes overlap"
    );
    assert_eq!(world.at(1).applied.len(), index - 1);
    world.resume_disk(1);
    assert_eq!(world.at(1).applied.len(), index);
}

#[test]
fn a_follower_with_a_stalled_disk_keeps_its_leader_in_office_and_falls_out_of_sync() {
    let mut world = World::new(3);
    world.at(3).stalled = Some(None);
    world.propose(1);
    world.tick(45);
    assert_eq!(world.in_sync(1), [1, 2, 3]);
    world.tick(10);
    assert_eq!(world.in_sync(1), [1, 2]);
    world.resume_disk(3);
    assert_eq!(world.in_sync(1), [1, 2, 3]);
}

#[test]
fn an_idle_group_sends_nothing_until_its_next_proposal() {
    let mut world = World::new(3);
    world.tick(6);
    let sent = world.sent;
    world.tick(100);
    assert_eq!(world.sent, sent);
    assert!((1..=3).all(|node| world.at(node).group.is_asleep()));

    let index = world.propose(1);
    assert_eq!(world.at(1).applied.len(), index);
    world.tick(6);
    assert!((1..=3).all(|n| world.at(n).group.is_asleep() && world.at(n).applied.len() == index));
}

#[test]
fn the_silence_of_a_sleeping_leader_counts_as_time_gone_by() {
    let mut world = World::new(3);
    world.tick(6);
    world.set_standing(1, Standing::Silent);
    world.tick(5);
    let leader = *world.leaders().last().unwrap();
    assert_ne!(leader, 1);
    assert_eq!(world.in_sync(leader).len(), 2);
}

#[test]
fn a_sleeping_leader_that_loses_its_majority_steps_down_within_a_lease() {
    let mut world = World::new(3);
    world.tick(6);
    world.set_standing(2, Standing::Silent);
    world.tick(20);
    assert!(world.at(1).group.is_asleep());
    world.set_standing(3, Standing::Silent);
    world.tick(LEASE_TICKS);
    assert_eq!(world.leaders(), []);
}

#[test]
fn a_follower_that_was_away_is_sent_what_the_leader_has_applied() {
    let mut world = World::new(3);
    world.set_standing(3, Standing::Silent);
    (0..40).for_each(|_| _ = world.propose(1));
    world.set_standing(3, Standing::Fit);
    world.tick(6);
    assert_eq!(world.in_sync(1), [1, 2, 3]);
    assert_eq!(world.members[2].applied, world.members[0].applied);
}

#[test]
fn an_unfit_leader_hands_over_at_once_and_gets_the_group_back_when_it_is_fit() {
    let mut world = World::new(3);
    world.peers.balance_leaders = true;
    world.want(1, &[1, 2, 3]);
    world.set_standing(2, Standing::Unfit);
    world.set_standing(1, Standing::Unfit);
    world.settle();
    assert_eq!(world.leaders(), [3]);
    world.set_standing(1, Standing::Fit);
    world.tick(45);
    assert_eq!(world.leaders(), [1]);
}

#[test]
fn a_group_moves_to_wholly_other_nodes_with_its_log() {
    let mut world = World::new(1);
    let index = world.propose(1);
    world.want(2, &[2, 3, 4]);
    world.tick(10);
    assert_eq!(world.leaders(), [2]);
    assert_eq!(world.at(2).group.reached(), Some(2));
    assert_eq!(world.at(4).group.members().voters, [2, 3, 4].map(id));
    assert_eq!(world.at(4).applied[index - 1].payload, record());
}

#[test]
fn a_replica_with_less_than_it_acknowledged_is_lost() {
    let mut world = World::new(3);
    let members = world.at(3).group.members().clone();
    let mut emptied = Group::new(Restored::empty(id(3), members, 0));
    let mut heartbeat = world.at(1).group.message(RaftKind::Heartbeat, id(3));
    heartbeat.commit = 1;
    let heard = emptied.handle_message(heartbeat, true, &world.peers);
    assert_eq!(heard, Err(Lost));
}

#[test]
fn a_sole_voter_is_not_heard_in_a_term_until_that_is_durable() {
    let members = Members {
        learners: vec![id(2)],
        ..Members::founding(vec![id(1)])
    };
    let mut group = Group::new(Restored::empty(id(1), members, 0));
    let election = group.poll_step().unwrap();
    assert_eq!((election.term, election.vote), (Term(1), Some(id(1))));
    assert_eq!(election.messages, []);
    group.persisted(election.write.unwrap());
    assert_eq!(
        group.poll_step().unwrap().messages[0].kind(),
        RaftKind::Append
    );
}

#[test]
fn a_restart_takes_every_change_of_members_but_the_last_as_committed() {
    let mut world = World::new(3);
    world.want(2, &[1, 2, 3, 4]);
    world.tick(10);
    let founders = Members::founding([1, 2, 3].map(id).to_vec());
    let mut restarted = Group::new(Restored {
        term: Term(1),
        unapplied: world.at(2).applied.clone(),
        ..Restored::empty(id(2), founders, 0)
    });
    restarted.poll_step().unwrap();
    assert_eq!(restarted.members().learners, [id(4)]);
    assert_eq!(restarted.propose(record()), Err(NotLeader));
}

#[test]
fn a_move_has_not_arrived_until_a_later_write_records_its_commit() {
    let mut world = World::new(2);
    world.at(2).stalled = Some(None);
    world.want(2, &[1]);
    world.tick(1);
    world.at(1).stalled = Some(None);
    world.resume_disk(2);
    assert_eq!(world.at(1).group.members().voters, [id(1)]);
    assert_eq!(world.at(1).group.reached(), None);
    world.resume_disk(1);
    assert_eq!(world.at(1).group.reached(), Some(2));
}

#[test]
fn a_replica_that_misses_a_sleeping_leader_cannot_depose_it() {
    let mut world = World::new(3);
    world.tick(6);
    let mut plea = world.at(3).group.message(RaftKind::PreVote, id(2));
    (plea.term, plea.log_term, plea.index) = (2, 1, 1);
    let peers = world.peers.clone();
    world
        .at(2)
        .group
        .handle_message(plea, true, &peers)
        .unwrap();
    world.tick(2);
    assert!((1..=3).all(|node| world.at(node).group.is_asleep()));
    assert_eq!(world.at(2).group.leader(), Some((id(1), Term(1))));
}

#[test]
fn a_damaged_replica_is_not_given_its_group_back() {
    let mut world = World::new(3);
    world.peers.balance_leaders = true;
    world.want(1, &[1, 2, 3]);
    world.at(1).group.mark_damaged();
    world.tick(200);
    assert_eq!(world.at(2).group.leading(), Some(Term(2)));
}

#[test]
fn a_group_lacks_room_once_full_disks_leave_it_no_majority() {
    let mut world = World::new(3);
    let mut lacks_room = |node, standing| {
        world.set_standing(node, standing);
        world.members[0].group.lacks_room(&world.peers)
    };
    assert!(!lacks_room(2, Standing::Full));
    assert!(lacks_room(3, Standing::Full));
    assert!(lacks_room(3, Standing::Silent));
    assert!(!lacks_room(3, Standing::Unfit));
}

#[test]
fn a_leader_that_commits_its_own_removal_steps_down() {
    let mut world = World::new(3);
    (2..=3).for_each(|node| world.at(node).stalled = Some(None));
    world.want(2, &[1, 3]);
    world.tick(1);
    world.set_standing(3, Standing::Unfit);
    world.set_standing(1, Standing::Silent);
    (2..=3).for_each(|node| world.resume_disk(node));
    world.tick(LEASE_TICKS);
    assert_eq!(world.at(2).group.members().voters, [1, 3].map(id));
    assert_eq!(world.at(2).group.node.raft.vote, id(2).0);
    assert_eq!(world.at(2).group.propose(record()), Err(NotLeader));

    world.set_standing(1, Standing::Fit);
    world.tick(60);
    assert!(matches!(world.leaders()[..], [1 | 3]));
}

#[test]
fn a_follower_takes_the_part_of_a_gap_that_it_lacks_and_applies_it_once_it_is_durable() {
    let mut world = World::new(3);
    (2..=3).for_each(|_| _ = world.propose(1));
    world.set_standing(3, Standing::Silent);
    (4..=9).for_each(|_| _ = world.propose(1));
    world.compact(1, 2, 7);
    world.at(3).stalled = Some(None);
    world.set_standing(3, Standing::Fit);
    world.tick(4);
    assert_eq!(world.spans(3), [(1, 1), (2, 2), (3, 3)]);
    assert_eq!(world.at(1).group.copies(LogIndex(4)), 2);

    world.resume_disk(3);
    assert_eq!(world.spans(3)[3..], [(4, 7), (8, 8), (9, 9)]);
    assert_eq!(world.in_sync(1), [1, 2, 3]);
}

#[test]
fn a_gap_replaces_a_deposed_leaders_uncommitted_entries() {
    let mut world = World::new(3);
    (2..=3).for_each(|node| world.set_standing(node, Standing::Silent));
    (2..=5).for_each(|_| _ = world.propose(1));
    world.set_standing(1, Standing::Silent);
    (2..=3).for_each(|node| world.set_standing(node, Standing::Fit));
    world.tick(25);
    let leader = world.leaders()[0];
    (3..=8).for_each(|_| _ = world.propose(leader));
    world.compact(leader, 3, 7);
    world.set_standing(1, Standing::Fit);
    world.tick(4);
    assert_eq!(world.spans(1), [(1, 1), (2, 2), (3, 7), (8, 8)]);
    let applied = world.at(leader).applied.clone();
    assert_eq!(world.at(1).applied, applied);
}

#[test]
fn a_new_replica_learns_its_members_among_gaps_and_can_lead() {
    let mut world = World::new(3);
    (2..=9).for_each(|_| _ = world.propose(1));
    world.compact(1, 2, 8);
    world.want(2, &[4, 2, 3]);
    world.tick(60);
    assert_eq!(world.leaders(), [4]);
    assert_eq!(world.spans(4)[..3], [(1, 1), (2, 8), (9, 9)]);
    assert_eq!(world.at(4).group.reached(), Some(2));
}
