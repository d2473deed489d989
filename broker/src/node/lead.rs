//! Shard 0's part in a node's life: it makes the node ready, keeps it in the cluster, and hands
//! its partitions over at the end.

use std::convert::Infallible;
use std::future::ready;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::channel::oneshot;
use futures::future::{Either, join, join_all, pending, select, try_join4};
use kafka_protocol::ResponseError;
use millrace_proto::ReplicaId;
use millrace_shard::env::{Env, Lane, timeout};
use millrace_shard::replicas::Replicas;

use super::NodeError;
use crate::controller::{self, RegisterNode};
use crate::metadata::{self, MAX_VOTERS};
use crate::{Broker, cluster, tiering};

/// How long a node waits for its own new leaders before it listens.
const OPENING_TIME: Duration = Duration::from_secs(2);
/// A node stops after this long even if it still leads.
const HAND_OVER_TIME: Duration = Duration::from_secs(10);
/// After the last hand-over, so that its messages leave and clients are told where to go.
const LINGER: Duration = Duration::from_millis(250);

/// It ends only with an error.
pub(super) async fn control<E: Env>(
    home: &Rc<Broker<E>>,
    is_founder: bool,
    open_doors: oneshot::Sender<()>,
) -> Result<(), NodeError> {
    if is_founder {
        let first = ReplicaId::new(home.config.node_id, 1);
        metadata::adopt_metadata_replica(home, first, vec![first]);
    }
    if home.config.remote_store.is_some() {
        home.env
            .spawn(Lane::Background, tiering::keep(home.clone()));
    }
    let start = async {
        let (ready, refused) = (pin!(make_ready(home)), pin!(cluster::meet_seeds(home)));
        match select(ready, refused).await {
            Either::Left((ready, _)) => ready?,
            Either::Right((Err(refused), _)) => return Err(refused.into()),
        }
        _ = open_doors.send(());
        home.cluster.roster.is_serving.set(true);
        home.cluster.roster.stir();
        pending::<Result<Infallible, NodeError>>().await
    };
    let follow = async { Err::<Infallible, _>(metadata::follow(home).await.into()) };
    let roster = async { Err::<Infallible, _>(cluster::keep_roster(home).await.into()) };
    let rounds =
        async { Ok(join(cluster::keep_up(home), controller::propose_forever(home)).await) };
    let Err(error) = try_join4(roster, follow, rounds, start).await;
    Err(error)
}

async fn make_ready<E: Env>(home: &Rc<Broker<E>>) -> Result<(), NodeError> {
    // Once this has gone through the log, the image is newer than any that the node had before.
    let register = RegisterNode {
        node: home.cluster.own().node.clone(),
        replaces: None,
    };
    while let Err(refusal) = controller::submit_one(home, register.clone()).await {
        if refusal.error != ResponseError::RequestTimedOut {
            return Err(NodeError::NotRegistered(refusal.message));
        }
    }
    home.follower.trust_image();
    let seed_count = home.config.seeds.len().min(MAX_VOTERS);
    while !home.follower.is_reconciled() || home.image().largest_quorum < seed_count {
        home.metadata.changed().await;
    }
    let poll = Duration::from_millis(1);
    until_none(home, Replicas::is_opening, poll, OPENING_TIME).await;
    Ok(())
}

/// Gives each partition that this node leads to another, where one is in sync.
pub(super) async fn hand_over<E: Env>(home: &Broker<E>) {
    let roster = &home.cluster.roster;
    if !roster.is_serving.replace(false) || home.metadata.peers().len() <= 1 {
        return;
    }
    roster.stir();
    let poll = Duration::from_millis(10);
    home.env.sleep_until(home.env.now() + poll).await;
    if !until_none(home, Replicas::is_leaving, poll, HAND_OVER_TIME).await {
        tracing::warn!("stopping with partitions that could not be handed over");
    }
    home.env.sleep_until(home.env.now() + LINGER).await;
}

/// Waits until no shard `is_busy`, and returns false if the time runs out first.
async fn until_none<E: Env>(
    home: &Broker<E>,
    is_busy: fn(&Replicas<E>) -> bool,
    poll: Duration,
    patience: Duration,
) -> bool {
    let env = &home.env;
    let ask = |shard| home.mesh.call(shard, move |b| ready(is_busy(&b.replicas)));
    let wait = async {
        while join_all(home.shards().map(ask)).await.contains(&true) {
            env.sleep_until(env.now() + poll).await;
        }
    };
    timeout(env, env.now() + patience, wait).await.is_some()
}
