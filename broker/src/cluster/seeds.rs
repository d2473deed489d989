//! Finding the cluster through the seeds, or founding it.
//!
//! An empty node joins the cluster of any seed that has one. Only the first seed ever founds one,
//! and only when every seed has said that it is empty too. No client is served until all the seeds
//! hold the metadata. So a wiped node finds the cluster that it was in, or waits for it.

use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{join_all, pending, select};
use millrace_proto::peer::{Cause, Purpose};
use millrace_proto::{ClusterId, Instant};
use millrace_shard::env::{Env, Listener};

use super::door::Door;
use super::greeting::DialError;
use super::{Introduction, Refused};
use crate::Broker;
use crate::config::{Address, Config};
use crate::controller::HOME;

const ROUND_PAUSE: Duration = Duration::from_millis(100);
/// A sole seed has none to ask. The members that it may have dial it several times in this long.
const SOLE_SEED_WAIT: Duration = Duration::from_secs(1);
/// How often a node says what it is waiting for.
const REPORT_PAUSE: Duration = Duration::from_secs(5);
const GREETINGS_AT_ONCE: usize = 64;

/// The cluster that an empty node belongs to, or `None` if it is to found one. A node that has lost
/// its data to damage has no `listener` here: it does not pass for empty, and never founds.
pub(crate) async fn find_cluster<E: Env>(
    (env, config): (&E, &Config),
    own: &Introduction,
    listener: Option<&E::Listener>,
) -> Result<Option<ClusterId>, Refused> {
    let seeds = &config.seeds;
    let ask = async {
        let (started, mut report) = (env.now(), Report::new(env.now()));
        loop {
            let met = meet((env, config), own, &mut report).await?;
            let clusters: Vec<_> = met
                .iter()
                .flatten()
                .filter_map(|seed| seed.cluster)
                .collect();
            let count = |id: &&ClusterId| clusters.iter().filter(|other| other == id).count();
            if let Some(&cluster) = clusters.iter().max_by_key(count) {
                return Ok(Some(cluster));
            }
            let is_first =
                (met.first()).is_none_or(|s| s.as_ref().is_some_and(|s| s.boot == own.boot));
            let has_waited = seeds.len() > 1 || env.now().since(started) >= SOLE_SEED_WAIT;
            if listener.is_some() && is_first && has_waited && met.iter().all(Option::is_some) {
                return Ok(None);
            }
            env.sleep_until(env.now() + ROUND_PAUSE).await;
        }
    };
    let listen = async {
        match listener {
            Some(listener) => Ok(Some(
                await_member((env, config), own, listener, seeds.len() <= 1).await,
            )),
            None => pending().await,
        }
    };
    select(pin!(ask), pin!(listen)).await.factor_first().0
}

/// Answers greetings as an empty node. If it `may_follow`, it ends when a member dials.
async fn await_member<E: Env>(
    (env, config): (&E, &Config),
    own: &Introduction,
    listener: &E::Listener,
    may_follow: bool,
) -> ClusterId {
    let door = Door::default();
    let accepted = futures::stream::repeat(()).then(|()| listener.accept());
    let greeted = accepted.map(async |accepted| {
        let Ok((stream, from)) = accepted else {
            env.sleep_until(env.now() + ROUND_PAUSE).await;
            return None;
        };
        let greet = async {
            let stream = door.admit((env, config), stream).await?;
            own.answer((env, HOME), &stream, |_| None).await
        };
        let log = |error| door.log_refusal(env.now(), from, &error);
        let (greeted, _) = greet.await.map_err(log).ok()?;
        (greeted.who.cluster).filter(|_| may_follow && greeted.purpose == Purpose::Control)
    });
    let mut greeted = pin!(greeted.buffer_unordered(GREETINGS_AT_ONCE));
    loop {
        if let Some(Some(cluster)) = greeted.next().await {
            return cluster;
        }
    }
}

/// Introduces a node that is starting to the seeds, and them to it. It ends only with a refusal.
pub(crate) async fn meet_seeds<E: Env>(home: &Rc<Broker<E>>) -> Result<Infallible, Refused> {
    let (env, own) = (&home.env, home.cluster.own());
    let mut report = Report::new(env.now());
    loop {
        let met = meet((env, &home.config), own, &mut report).await?;
        for seed in met
            .into_iter()
            .flatten()
            .filter(|s| s.cluster == own.cluster)
        {
            home.cluster.roster.introduce(&seed.node, env.now());
        }
        env.sleep_until(env.now() + ROUND_PAUSE).await;
    }
}

/// Each seed that answers. It takes most of the other seeds to show that this node is the stranger.
async fn meet<E: Env>(
    (env, config): (&E, &Config),
    own: &Introduction,
    report: &mut Report,
) -> Result<Vec<Option<Introduction>>, Refused> {
    let (seeds, probe) = (&config.seeds, (HOME, Purpose::Probe));
    let greet = async |seed| Ok(own.dial((env, config), seed, probe).await?.1.who);
    let answers: Vec<Result<Introduction, DialError>> = join_all(seeds.iter().map(greet)).await;
    let is_other =
        |answer: &&Result<Introduction, _>| !matches!(answer, Ok(s) if s.boot == own.boot);
    let mut needed = answers.iter().filter(is_other).count() / 2 + 1;
    for answer in &answers {
        if let Err(DialError::Refused(refused, cause)) = answer {
            needed -= 1;
            if needed == 0 || *cause != Cause::Mismatch {
                return Err(refused.clone());
            }
        }
    }
    report.maybe_log(env.now(), seeds, &answers);
    Ok(answers.into_iter().map(Result::ok).collect())
}

struct Report {
    due: Instant,
}

impl Report {
    fn new(now: Instant) -> Self {
        Self {
            due: now + REPORT_PAUSE,
        }
    }

    fn maybe_log<T>(&mut self, now: Instant, seeds: &[Address], answers: &[Result<T, DialError>]) {
        if now < self.due {
            return;
        }
        self.due = now + REPORT_PAUSE;
        let missing = seeds
            .iter()
            .zip(answers)
            .filter_map(|(seed, answer)| Some(format!("{seed} ({})", answer.as_ref().err()?)));
        tracing::warn!(
            unreachable = missing.collect::<Vec<_>>().join(", "),
            "waiting for other nodes: a new cluster needs all its seeds, and after that a majority"
        );
    }
}
