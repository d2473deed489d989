//! From a proposal to its commit, with disks and links that take no time. All replicas' work counts.

use criterion::Criterion;
use millrace_consensus::{Group, Members, Peers, Restored, Standing};
use millrace_proto::batch::Codec;
use millrace_proto::{LogIndex, NodeId, Payload, ReplicaId};

use crate::{STEADY, batch};

struct Replicas {
    /// By node. The first leads.
    groups: Vec<Group>,
    peers: Peers,
}

impl Replicas {
    fn new(count: i32) -> Self {
        let ids = || (0..count).map(|node| ReplicaId::new(NodeId(node + 1), 1));
        let members = Members::founding(ids().collect());
        let group = |id| Group::new(Restored::empty(id, members.clone(), 0));
        let mut peers = Peers::default();
        (peers.standings).extend(ids().map(|id| (id.node(), Standing::Fit)));
        let mut groups = Vec::from_iter(ids().map(group));
        for group in &mut groups {
            ids().for_each(|id| group.handle_peer(id.node(), false, &peers));
        }
        let mut replicas = Self { groups, peers };
        replicas.settle();
        replicas
    }

    /// Gives the last entry that the leader committed meanwhile.
    fn settle(&mut self) -> Option<LogIndex> {
        let (mut committed, mut is_busy) = (None, true);
        while std::mem::take(&mut is_busy) {
            for place in 0..self.groups.len() {
                while let Some(step) = self.groups[place].poll_step() {
                    is_busy = true;
                    if let (0, Some(entry)) = (place, step.committed.last()) {
                        committed = Some(entry.index);
                    }
                    if let Some(ticket) = step.write {
                        self.groups[place].persisted(ticket);
                    }
                    for message in step.messages {
                        let to = &mut self.groups[ReplicaId(message.to).node().0 as usize - 1];
                        let handled = to.handle_message(message, true, &self.peers);
                        handled.expect("no log is lost");
                    }
                }
            }
        }
        committed
    }
}

pub fn commit(criterion: &mut Criterion) {
    let payload = Payload::Data(batch(STEADY, Codec::None));
    for count in [1, 3] {
        let mut replicas = Replicas::new(count);
        criterion.bench_function(&format!("raft_commit/{count}"), |bencher| {
            bencher.iter(|| {
                let index = replicas.groups[0].propose(payload.clone());
                assert_eq!(replicas.settle(), Some(index.expect("it leads")));
            });
        });
    }
}
