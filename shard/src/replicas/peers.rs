//! What other nodes bring to a shard's replicas, and what its leaders have to tell them.

use millrace_consensus::{Peers, Standing};
use millrace_proto::{NodeId, PartitionId, peer};

use super::driver::REPLICAS_PER_TURN;
use super::replica::Replica;
use super::{Leadership, PartitionError, Replicas, Waiter};
use crate::env::{Env, Lane};
use crate::links::Links;

impl<E: Env> Replicas<E> {
    pub fn links(&self) -> &Links {
        &self.shared.links
    }

    /// `is_current` is whether the sender's process is the one that was last heard from its node.
    pub fn handle_message(&self, id: PartitionId, message: peer::Raft, is_current: bool) {
        if message.kind() == peer::RaftKind::Compacted {
            return self.hear_report(id, &message);
        }
        let mut table = self.table.borrow_mut();
        // The leader takes this for a lost message, and goes on from where the follower is.
        // A full disk still takes a trim, which is what gives the space back.
        let is_batch = |e: &peer::Entry| matches!(e.payload, Some(peer::entry::Payload::Batch(_)));
        let needs_room = || id != PartitionId::METADATA && message.entries.iter().any(is_batch);
        let is_swamped = table.unwritten_bytes > self.shared.settings.queue_bytes
            || (self.is_disk_exhausted() && needs_room());
        if is_swamped && !message.entries.is_empty() {
            return;
        }
        let Ok(replica) = table.change(id) else {
            return;
        };
        let peers = self.shared.peers.borrow();
        if let Err(lost) = replica.group.handle_message(message, is_current, &peers) {
            drop((table, peers));
            self.take_offline(id, &lost);
        }
    }

    /// Takes a node's standing, which may be this node's own, and wakes the groups that it
    /// concerns. `has_restarted` if it is a new process.
    pub fn set_standing(&self, node: NodeId, standing: Standing, has_restarted: bool) {
        let old = self
            .shared
            .peers
            .borrow_mut()
            .standings
            .insert(node, standing);
        if old.unwrap_or_default() == standing && !has_restarted {
            return;
        }
        let is_lost = has_restarted || standing == Standing::Silent;
        let is_shared = |replica: &Replica<Waiter>| {
            let mut members = replica.group.members().all();
            members.any(|member| member.node() != self.shared.settings.node)
                || replica.group.leading().is_none()
        };
        let (this, ids) = (self.clone(), self.ids_where(is_shared));
        self.env.spawn(Lane::Client, async move {
            let tell = |replica: &mut Replica<Waiter>, peers: &Peers| {
                replica.group.handle_peer(node, is_lost, peers);
            };
            this.change_each(ids, tell).await;
        });
    }

    /// Has the leaders of these partitions hand them to their preferred replicas.
    pub async fn prefer(&self, ids: Vec<PartitionId>) {
        self.change_each(ids, |replica, peers| replica.group.prefer(peers))
            .await;
    }

    /// Whether this shard leads any partition that it would rather hand over, and can.
    pub fn is_leaving(&self) -> bool {
        let peers = self.shared.peers.borrow();
        !(self.ids_where(|replica| replica.group.is_leaving(&peers))).is_empty()
    }

    /// How many replicas need ticks.
    pub fn awake_count(&self) -> usize {
        self.table.borrow().awake.len()
    }

    /// Whether any replica has been elected and does not serve yet.
    pub fn is_opening(&self) -> bool {
        let opening = self.ids_where(|replica| replica.epoch() == Err(PartitionError::NotReady));
        !(opening.is_empty() && self.table.borrow().news.is_empty())
    }

    /// Waits for leaders to start, to stop, or to change who is in sync.
    pub async fn next_news(&self) -> Vec<(PartitionId, Leadership)> {
        while self.table.borrow().news.is_empty() {
            self.shared.announced.notified().await;
        }
        std::mem::take(&mut self.table.borrow_mut().news)
    }

    /// Every partition that this shard leads.
    pub fn leaderships(&self) -> Vec<(PartitionId, Leadership)> {
        let table = self.table.borrow();
        let slots = table.slots.iter();
        slots
            .filter_map(|(id, slot)| Some((*id, slot.as_ref()?.replica.leadership()?)))
            .collect()
    }

    pub(super) fn ids_where(
        &self,
        is_wanted: impl Fn(&Replica<Waiter>) -> bool,
    ) -> Vec<PartitionId> {
        let table = self.table.borrow();
        let slots = table.slots.iter();
        let wanted = slots.filter(|(_, slot)| slot.as_ref().is_some_and(|s| is_wanted(&s.replica)));
        wanted.map(|(id, _)| *id).collect()
    }

    /// Changes a few replicas at a time, so that thousands do not hold the core.
    pub(super) async fn change_each(
        &self,
        ids: Vec<PartitionId>,
        change: impl Fn(&mut Replica<Waiter>, &Peers),
    ) {
        for turn in ids.chunks(REPLICAS_PER_TURN) {
            for &id in turn {
                if let Ok(replica) = self.table.borrow_mut().change(id) {
                    change(replica, &self.shared.peers.borrow());
                }
            }
            self.env.yield_if_needed().await;
        }
    }
}
