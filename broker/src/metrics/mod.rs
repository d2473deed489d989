//! What a node tells those who watch it. docs/monitoring.md describes it.
//!
//! A shard counts in plain fields of its own, in `tally` and `traffic`. Whatever can be read off
//! its state is not counted at all, but found when someone asks:
//!
//! - `survey` takes one shard's figures, in small steps on its background lane.
//! - `lag` does the same for its groups, with the `ends` of logs from every node.
//! - `scrape` gathers those, and `encoder`, a thread that is no shard, makes the text. `families`
//!   says what is in it, and `page` how it is written.
//! - `stats` is the short form, in JSON.

mod encoder;
mod ends;
mod families;
mod lag;
mod page;
mod process;
mod scrape;
mod stats;
mod survey;
mod tally;
mod traffic;

use std::cell::RefCell;
use std::rc::Rc;

use millrace_proto::{ShardId, peer};
use millrace_shard::budget::Budget;
use millrace_shard::env::{Env, Lane};
use millrace_shard::mesh::Pending;

pub(crate) use self::encoder::start_encoder;
pub(crate) use self::ends::{hear_ends, hear_ends_wanted};
pub(crate) use self::page::CONTENT_TYPE;
pub(crate) use self::scrape::scrape;
pub(crate) use self::stats::stats;
use self::tally::Tally;
pub(crate) use self::tally::{Closing, Refusing};
use self::traffic::TopicTraffic;
use crate::{Broker, cluster};

/// The partitions or offsets that a walk looks at before it offers to yield: a few microseconds.
const STEP: usize = 32;

/// One shard's.
pub(crate) struct Metrics {
    tally: RefCell<Tally>,
    topics: RefCell<TopicTraffic>,
    /// The rest is used only on shard 0.
    questions: cluster::Pending<peer::Ends>,
    scrape_turn: Budget,
    stats_turn: Budget,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            tally: RefCell::default(),
            topics: RefCell::default(),
            questions: cluster::Pending::default(),
            scrape_turn: Budget::new(1),
            stats_turn: Budget::new(1),
        }
    }
}

/// Starts `work` on a shard's background lane, where it runs to its end.
fn in_background<E: Env, F: Future<Output: Send + 'static> + 'static>(
    broker: &Broker<E>,
    shard: ShardId,
    work: impl FnOnce(Rc<Broker<E>>) -> F + Send + 'static,
) -> Pending<F::Output> {
    let (reply, outcome) = broker.mesh.reply();
    broker.mesh.send(shard, move |there| {
        let work = work(there.clone());
        (there.env).spawn(Lane::Background, async move { reply.send(work.await) });
    });
    outcome
}

/// The outcome of `work` on each shard, in their order. None if one has stopped.
async fn on_every_shard<E: Env, F: Future<Output: Send + 'static> + 'static>(
    broker: &Broker<E>,
    work: impl FnOnce(Rc<Broker<E>>) -> F + Clone + Send + 'static,
) -> Option<Vec<F::Output>> {
    let start = |shard| in_background(broker, shard, work.clone());
    let mut outcomes = Vec::with_capacity(broker.mesh.count());
    for started in Vec::from_iter(broker.shards().map(start)) {
        outcomes.push(started.await?);
    }
    Some(outcomes)
}

/// Runs `work` on this shard's background lane, once the last that had the turn has ended. So
/// callers who give up cannot pile work up.
async fn in_turn<E: Env, T: Send + 'static>(
    home: &Broker<E>,
    turn: &Budget,
    work: impl Future<Output = Option<T>> + 'static,
) -> Option<T> {
    let turn = turn.acquire(1).await;
    let (reply, outcome) = home.mesh.reply();
    home.env.spawn(Lane::Background, async move {
        reply.send(work.await);
        drop(turn);
    });
    outcome.await?
}

/// Has a long loop yield now and then, without a look at the clock for each of its items.
struct Steps<'a, E> {
    env: &'a E,
    taken: usize,
}

impl<'a, E: Env> Steps<'a, E> {
    fn new(env: &'a E) -> Self {
        Self { env, taken: 0 }
    }

    async fn take(&mut self) {
        self.taken += 1;
        if self.taken.is_multiple_of(STEP) {
            self.env.yield_if_needed().await;
        }
    }
}
