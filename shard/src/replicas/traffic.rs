//! Whether clients are writing, so that background work can give way to them.

use std::cell::Cell;
use std::time::Duration;

use futures::FutureExt;
use millrace_proto::Instant;

use super::Replicas;
use crate::env::Env;

/// After each piece of a flush or a deletion, which makes about 40 and 150 MiB/s.
const PAUSE: Duration = Duration::from_millis(5);
/// At the default dirty ratio a pass reads a new byte twice, and reads and writes an old one with it.
const COST_PER_DIRTY_BYTE: u64 = 6;
/// Credit that is not used goes on growing up to this, as a pass waits for a segment to close.
const MAX_CREDIT_BYTES: u64 = 16 << 20;
/// With no write for this long, the shard counts as idle.
const IDLE: Duration = Duration::from_millis(100);

/// What the shard has been sent.
#[derive(Default)]
pub(super) struct Traffic {
    has_news: Cell<bool>,
    live_until: Cell<Instant>,
    credit_bytes: Cell<u64>,
}

impl Traffic {
    pub fn is_live(&self, now: Instant) -> bool {
        if self.has_news.take() {
            self.live_until.set(now + IDLE);
        }
        now < self.live_until.get()
    }

    pub fn note(&self, bytes: usize, is_compacted: bool) {
        self.has_news.set(self.has_news.get() || bytes > 0);
        if is_compacted {
            let credit_bytes = self.credit_bytes.get() + COST_PER_DIRTY_BYTE * bytes as u64;
            self.credit_bytes.set(credit_bytes.min(MAX_CREDIT_BYTES));
        }
    }

    /// Spends up to `bytes` of what writes to compacted topics have earned their cleaning.
    pub fn take_credit(&self, bytes: u64) -> u64 {
        let taken = self.credit_bytes.get().min(bytes);
        self.credit_bytes.update(|all| all - taken);
        taken
    }
}

impl<E: Env> Replicas<E> {
    pub(super) fn pace_storage(&self) {
        let (env, shared) = (self.env.clone(), self.shared.clone());
        self.store.give_way_by(move || {
            let gives_way = shared.traffic.is_live(env.now()) && shared.disk.is_ample();
            gives_way.then(|| env.sleep_until(env.now() + PAUSE).boxed_local())
        });
    }
}
