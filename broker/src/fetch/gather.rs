//! The rounds of one fetch, from the connection's side.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures::FutureExt;
use millrace_proto::{Instant, ShardId};
use millrace_shard::budget::Charge;
use millrace_shard::env::{Env, timeout};
use millrace_shard::mesh::{Pending, Suspended};

use super::{Answer, Nearby, News, Round, Session};
use crate::Broker;
use crate::connection::Client;

/// Up to this much, each shard may read the whole of a fetch's limit, and the excess is trimmed.
const MIN_SHARE_BYTES: usize = 1 << 20;
/// After this a fetch is answered with no records. Clients give up on one after 30 s.
const MAX_WAIT_FOR_TURN: Duration = Duration::from_secs(10);

/// As in Kafka, a fetch that will not wait for new records does wait this long for the remote store.
const REMOTE_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub(crate) struct Wait {
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub deadline: Instant,
}

/// One shard's part in a fetch.
struct Part {
    shard: ShardId,
    newest: Answer,
    now: Option<Pending<Answer>>,
    later: Option<Pending<Answer>>,
    /// When this fetch took `later` over from the one before.
    resumed_at: Option<Instant>,
}

/// The `later` of a shard that had no news, which a session keeps for its next fetch.
pub(super) struct Standing {
    later: Suspended<Answer>,
    max_bytes: usize,
    nearby: Nearby,
}

impl Part {
    fn new<E: Env>(shard: ShardId, session: &mut Session<E>, wait: Wait, now: Instant) -> Self {
        // A full fetch states every partition's marks, and news of them may be on its way.
        let is_full = session.is_full();
        let is_same = |standing: &Standing| {
            !is_full && standing.max_bytes == wait.max_bytes && standing.nearby == session.nearby
        };
        let standing = session.owners[shard.0].standing.take().filter(is_same);
        Self {
            shard,
            newest: Answer::default(),
            now: None,
            later: standing.and_then(|standing| standing.later.resume()),
            resumed_at: Some(now),
        }
    }

    /// Whether its shard has nothing to say, and will speak up at the first byte.
    fn stands(&self, wait: Wait) -> bool {
        wait.min_bytes == 1 && self.later.is_some() && self.newest.news.is_empty()
    }

    fn finish<E: Env>(mut self, session: &mut Session<E>, wait: Wait) -> Vec<News> {
        let stands = self.stands(wait);
        session.owners[self.shard.0].standing =
            self.later.take().filter(|_| stands).map(|later| Standing {
                later: later.suspend(),
                max_bytes: wait.max_bytes,
                nearby: session.nearby.clone(),
            });
        self.newest.news
    }
}

/// The news of every shard, once there is enough, the time is up or the client has gone.
pub(crate) async fn gather<E: Env>(
    client: &Client<E>,
    session: &mut Session<E>,
    mut wait: Wait,
) -> Vec<News> {
    let broker = &*client.broker;
    let shards = (0..session.owners.len()).map(ShardId);
    let (mut parts, began) = (Vec::new(), broker.env.now());
    for shard in shards {
        if session.owners[shard.0].partition_count > 0 {
            parts.push(Part::new(shard, session, wait, began));
        }
    }
    let may_wait = wait.min_bytes > 0 && !session.has_unknown() && began < wait.deadline;
    make_rounds(client, session, &mut parts, wait, may_wait).await;
    if !may_wait && is_only_loading(&parts) {
        (wait.min_bytes, wait.deadline) = (1, began + REMOTE_WAIT);
        Box::pin(make_rounds(client, session, &mut parts, wait, true)).await;
    }
    parts
        .into_iter()
        .flat_map(|part| part.finish(session, wait))
        .collect()
}

/// Whether there are no records but those on their way from the remote store.
fn is_only_loading(parts: &[Part]) -> bool {
    parts.iter().any(|part| part.newest.is_loading)
        && parts.iter().all(|part| part.newest.record_bytes == 0)
}

async fn make_rounds<E: Env>(
    client: &Client<E>,
    session: &mut Session<E>,
    parts: &mut [Part],
    wait: Wait,
    mut may_wait: bool,
) {
    let (broker, mut disk_turn) = (&*client.broker, None);
    while !parts.is_empty() {
        start_round(broker, session, parts, wait, may_wait, disk_turn.is_some());
        for part in &mut *parts {
            if let Some(now) = part.now.take() {
                part.newest = now.await.unwrap_or_default();
            }
        }
        disk_turn = None;
        if parts.iter().any(|part| part.newest.unread_bytes > 0) {
            disk_turn = Box::pin(wait_for_disk(broker, parts)).await;
            match disk_turn {
                Some(_) => continue,
                None => break,
            }
        }
        if !may_wait {
            break;
        }
        if missing_bytes(parts, wait) == 0 {
            take_later(parts, &mut Context::from_waker(Waker::noop()));
            break;
        }
        // Records that wait for more may outlast the cache that they came from.
        let held_bytes = parts.iter().map(|part| part.newest.record_bytes).sum();
        let held = (held_bytes > 0).then(|| broker.clients.memory.gathered.try_acquire(held_bytes));
        if matches!(held, Some(None)) {
            break;
        }
        // The connection polls this again when the client goes.
        let woken = poll_fn(|cx| match take_later(parts, cx) || client.has_gone() {
            true => Poll::Ready(()),
            false => Poll::Pending,
        });
        may_wait = timeout(&broker.env, wait.deadline, woken).await.is_some()
            && !client.has_gone()
            && broker.env.now() < wait.deadline;
        // Only a minimum above one byte can have left records unreported, for a last round.
        if missing_bytes(parts, wait) == 0 || (!may_wait && wait.min_bytes == 1) {
            break;
        }
    }
}

/// Undoes a round that needs the disk, and waits for the memory to make it again.
async fn wait_for_disk<E: Env>(broker: &Broker<E>, parts: &mut [Part]) -> Option<Charge> {
    let mut bytes = 0;
    for part in parts.iter_mut().filter(|part| !part.newest.news.is_empty()) {
        let mut answer = std::mem::take(&mut part.newest);
        bytes += answer.record_bytes + answer.unread_bytes;
        for news in &mut answer.news {
            (news.batches, news.aborted) = Default::default();
        }
        (part.newest.news, part.later) = (answer.news, None);
    }
    let (env, memory) = (&broker.env, &broker.clients.memory);
    let turn = (memory.disk_fetches).acquire(bytes.min(2 * memory.max_disk_read_bytes));
    timeout(env, env.now() + MAX_WAIT_FOR_TURN, turn).await
}

fn start_round<E: Env>(
    broker: &Broker<E>,
    session: &mut Session<E>,
    parts: &mut [Part],
    wait: Wait,
    may_wait: bool,
    reads_disk: bool,
) {
    let max_bytes = (wait.max_bytes / parts.len()).max(wait.max_bytes.min(MIN_SHARE_BYTES));
    // The missing bytes cannot all arrive without some shard getting this many.
    let step_bytes = missing_bytes(parts, wait).div_ceil(parts.len());
    for part in parts {
        let updates = session.take_updates(part.shard);
        if may_wait && updates.is_empty() && part.stands(wait) {
            continue;
        }
        let (now, pending_now) = broker.mesh.reply();
        let (later, pending_later) = may_wait.then(|| broker.mesh.reply()).unzip();
        (part.now, part.later, part.resumed_at) = (Some(pending_now), pending_later, None);
        let round = Round {
            watch: session.watch(),
            updates,
            nearby: session.nearby.clone(),
            max_bytes,
            reads_disk,
            now,
            later: later.map(|later| (later, part.newest.record_bytes + step_bytes)),
        };
        broker
            .mesh
            .send(part.shard, |owner| owner.watches.run(owner, round));
    }
}

fn missing_bytes(parts: &[Part], wait: Wait) -> usize {
    if parts.iter().any(|part| part.newest.urgent) {
        return 0;
    }
    let record_bytes = parts.iter().map(|part| part.newest.record_bytes);
    wait.min_bytes.saturating_sub(record_bytes.sum())
}

/// Whether any shard has stopped waiting. One that had its share already gives no second answer.
fn take_later(parts: &mut [Part], cx: &mut Context<'_>) -> bool {
    let mut any = false;
    for part in parts {
        if let Some(Poll::Ready(answer)) = part.later.as_mut().map(|later| later.poll_unpin(cx)) {
            part.later = None;
            any = true;
            // One from before the fetch may lack a write that its client has seen acknowledged.
            let is_fresh = |answer: &Answer| answer.made_at >= part.resumed_at;
            if let Some(answer) = answer.filter(is_fresh) {
                part.newest = answer;
            }
        }
    }
    any
}
