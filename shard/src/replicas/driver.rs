//! The task that carries writes from the replicas to the store, and word of them back.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use millrace_proto::PartitionId;

use super::replica::Answers;
use super::{Replicas, Waiter, Watcher, deliver};
use crate::env::Env;

/// Stepping this many replicas takes about a tenth of a millisecond.
const REPLICAS_PER_TURN: usize = 64;

/// What is owed to others once the table is no longer borrowed.
#[derive(Default)]
struct Outbox {
    answers: Answers<Waiter>,
    changes: Vec<(Rc<dyn Watcher>, PartitionId, usize)>,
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
                for (id, token) in durable.drain(..) {
                    if let Ok(slot) = table.slot(id) {
                        slot.replica.handle_durable(token);
                        table.mark(id);
                    }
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
                deliver(&mut outbox.answers);
                for (watcher, id, bytes) in outbox.changes.drain(..) {
                    watcher.changed(id, bytes);
                }
                if turn.len() == REPLICAS_PER_TURN {
                    self.env.yield_if_needed().await;
                }
            }
            marked.clear();
        }
    }

    fn step(&self, id: PartitionId, outbox: &mut Outbox) {
        let mut table = self.table.borrow_mut();
        let Ok(slot) = table.slot(id) else { return };
        slot.marked = false;
        while let Some(progress) = slot.replica.poll_progress(&mut outbox.answers) {
            // The commit goes first, so that the write carries it.
            if let Some(bytes) = progress.applied_bytes {
                self.store.commit(id, slot.replica.state.applied);
                slot.awaiting_service.clear();
                let watchers = slot.watchers.iter();
                (outbox.changes).extend(watchers.map(|(_, watcher)| (watcher.clone(), id, bytes)));
            }
            if let Some(write) = progress.write {
                self.store.append(id, write);
            }
        }
    }
}
