//! The tasks that step the replicas: one carries out their effects, and one ticks those awake.

use std::future::poll_fn;
use std::task::Poll;

use millrace_consensus::{Reset, Step, TICK, Ticket};
use millrace_proto::peer::{self, RaftKind, message::Kind};
use millrace_proto::{Entry, Instant, PartitionId, Payload, ReplicaId};
use millrace_storage::{Append, Applied, Base, Vote};

use super::footprint::Footprint;
use super::replica::{Answers, Replica};
use super::{Replicas, Slot, Table, Waiter, deliver};
use crate::env::{Env, PlantedBug};

/// Stepping this many replicas takes about a tenth of a millisecond.
pub(super) const REPLICAS_PER_TURN: usize = 64;

/// What is owed to others once the table is no longer borrowed.
#[derive(Default)]
struct Outbox {
    answers: Answers<Waiter>,
    /// For watchers, with the bytes that have committed.
    changes: Vec<(PartitionId, usize)>,
}

impl<E: Env> Replicas<E> {
    pub(super) async fn drive(self) {
        let (mut durable, mut marked) = (Vec::new(), Vec::new());
        let mut outbox = Outbox::default();
        loop {
            poll_fn(|cx| {
                let mut table = self.table.borrow_mut();
                table.driver = None;
                while self.store.poll_durable(cx, &mut durable).is_ready() {}
                let mut now = None;
                for (id, token) in durable.drain(..) {
                    table.persisted(id, token, *now.get_or_insert_with(|| self.env.now()));
                }
                if table.marked.is_empty() {
                    table.driver = Some(cx.waker().clone());
                    return Poll::Pending;
                }
                std::mem::swap(&mut table.marked, &mut marked);
                Poll::Ready(())
            })
            .await;

            for turn in marked.chunks(REPLICAS_PER_TURN) {
                turn.iter().for_each(|&id| self.step(id, &mut outbox));
                for (id, bytes) in outbox.changes.drain(..) {
                    self.shared.watchers.tell(id, bytes);
                }
                deliver(&mut outbox.answers, &self.env);
                if turn.len() == REPLICAS_PER_TURN {
                    self.env.yield_if_needed().await;
                }
            }
            marked.clear();
        }
    }

    pub(super) async fn tick_forever(self) {
        loop {
            while self.table.borrow().awake.is_empty() {
                self.shared.woken.notified().await;
            }
            self.env.sleep_until(self.env.now() + TICK).await;
            let awake = self.table.borrow().awake.iter().copied().collect();
            self.change_each(awake, |replica, peers| replica.group.tick(peers))
                .await;
        }
    }

    fn step(&self, id: PartitionId, outbox: &mut Outbox) {
        let table = &mut *self.table.borrow_mut();
        let Some(Some(slot)) = table.slots.get_mut(&id).filter(|_| !table.closed) else {
            return;
        };
        slot.marked = false;
        while let Some(step) = slot.replica.poll_step(&mut outbox.answers) {
            table.unwritten_bytes += self.carry_out(id, slot, step, outbox);
        }
        let footprint = Footprint::of(&slot.replica.state);
        table.footprint.update(&mut slot.footprint, footprint);
        if slot.trimmed < slot.replica.state.local_start() && self.trim_store(id, slot) {
            if self.store.is_writing(id) {
                table.half_trimmed.insert(id);
            }
            outbox.changes.push((id, 0));
        }
        if let Some(leadership) = slot.replica.poll_announcement() {
            let epoch = leadership.epoch;
            table.elections += u64::from(slot.led_in.replace(epoch) != Some(epoch));
            table.news.push((id, leadership));
            self.shared.announced.notify();
            if slot.replica.state.is_restoring() {
                self.remote.needed.notify();
            }
            outbox.changes.push((id, 0));
        }
        let is_awake = !slot.replica.group.is_asleep();
        match (std::mem::replace(&mut slot.is_awake, is_awake), is_awake) {
            (false, true) => {
                table.awake.insert(id);
                self.shared.woken.notify();
            }
            (true, false) => _ = table.awake.remove(&id),
            _ => {}
        }
    }

    /// Returns the bytes that it gave the store as a follower.
    fn carry_out(
        &self,
        id: PartitionId,
        slot: &mut Slot,
        step: Step,
        outbox: &mut Outbox,
    ) -> usize {
        let replica = &mut slot.replica;
        for message in step.messages {
            self.send(id, replica, message);
        }
        if let Some(reset) = step.reset {
            tracing::info!(partition = %id, offset = %reset.offset, "starting again at the leader's first entry");
            self.store.reset(id, base(reset));
            outbox.changes.push((id, 0));
        }
        // The commit goes first, so that the write carries it.
        if !step.committed.is_empty() {
            self.store.commit(id, replica.state.applied);
            // A marker may let readers have any number of earlier bytes.
            let is_marker = |e: &Entry| matches!(&e.payload, Payload::Data(b) if b.is_control());
            let bytes = match step.committed.iter().any(is_marker) {
                true => 0,
                false => payload_bytes(&step.committed),
            };
            outbox.changes.push((id, bytes));
        }
        let (is_leading, bytes) = (replica.group.leading(), payload_bytes(&step.entries));
        let mut followed_bytes = 0;
        if let Some(Ticket(token)) = step.write {
            let vote = Some(Vote {
                term: step.term,
                replica: step.vote,
            });
            let entries = step.entries;
            self.store.append(
                id,
                Append {
                    vote,
                    entries,
                    token,
                },
            );
            if self.env.has_bug(PlantedBug::AcknowledgeBeforeSync) {
                replica.acknowledge_early(&mut outbox.answers);
            }
            self.shared
                .traffic
                .note(bytes, slot.cleanup.compaction.is_some());
            if is_leading.is_none() && bytes > 0 {
                slot.unwritten.push_back((token, bytes));
                followed_bytes = bytes;
            } else {
                self.shared.catch_up.note_live(bytes);
                if slot.tiering.is_some() {
                    self.remote.pace.note_live(bytes);
                }
            }
        }
        for (to, index) in step.reads {
            self.read_for_follower(id, &mut replica.group, (to, step.term), index);
        }
        followed_bytes
    }

    fn send(&self, id: PartitionId, replica: &mut Replica<Waiter>, mut message: peer::Raft) {
        let (to, kind) = (ReplicaId(message.to), message.kind());
        message.partition = Some(id.store());
        match kind {
            RaftKind::AppendReply | RaftKind::HeartbeatReply => {
                message.watched = self.shared.watchers.has_any(id);
            }
            RaftKind::Reset => {
                let start = (self.store).with_log(id, |log| (log.first_index, log.start_offset));
                let start = start.filter(|(first_index, _)| first_index.0 == message.index + 1);
                // It was held while the log was trimmed again. The follower gets another.
                let Some((_, offset)) = start else { return };
                message.base = Some(peer::Base {
                    offset: offset.0,
                    state: replica.state.before(offset),
                });
            }
            _ => {}
        }
        if !self.shared.links.send(to.node(), Kind::Raft(message)) && kind == RaftKind::Append {
            replica.group.report_unreachable(to);
        }
    }

    /// Returns false if the replica has not applied up to its local start yet.
    fn trim_store(&self, id: PartitionId, slot: &mut Slot) -> bool {
        let Replica { state, group, .. } = &mut slot.replica;
        if state.high_watermark < state.local_start() {
            return false;
        }
        slot.trimmed = state.local_start();
        if let Some(first_index) = self.store.trim(id, state.local_start(), state.store()) {
            group.trim(first_index);
        }
        true
    }
}

impl Table {
    fn persisted(&mut self, id: PartitionId, token: u64, now: Instant) {
        let Ok(slot) = self.slot(id) else { return };
        let mut written_bytes = 0;
        while let Some((_, bytes)) = slot.unwritten.pop_front_if(|(t, _)| *t <= token) {
            written_bytes += bytes;
        }
        self.unwritten_bytes -= written_bytes;
        if let Ok(replica) = self.change(id) {
            replica.persisted(Ticket(token), now);
        }
    }
}

fn payload_bytes(entries: &[Entry]) -> usize {
    entries.iter().map(|e| e.payload.bytes().len()).sum()
}

fn base(reset: Reset) -> Base {
    Base {
        applied: Applied {
            index: reset.index,
            state: reset.state,
        },
        term: reset.term,
        offset: reset.offset,
    }
}
