//! The sending ends of links: shard 0's control link to a node, and each shard's data link.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::select;
use millrace_proto::NodeId;
use millrace_proto::peer::{self, Purpose, message::Kind};
use millrace_shard::env::{Env, timeout};
use millrace_shard::links::{Link, closed, write_frame};

use super::announce::announcements;
use super::door::PeerSocket;
use super::greeting::DialError;
use super::roster::{BEAT, beat_for};
use crate::Broker;
use crate::config::Address;
use crate::controller::HOME;

const REDIAL: Duration = Duration::from_millis(200);
/// After a fault in the network, TCP may wait many seconds to try again. A new link does not.
const UNANSWERED: Duration = Duration::from_secs(2);
/// Times the other node's shard count: how often to dial for the shard that owns the same
/// partitions, which spares every message a hop.
const TRIES_PER_SHARD: usize = 6;

pub(super) async fn keep_control_link<E: Env>(home: Rc<Broker<E>>, node: NodeId, address: Address) {
    let (env, roster) = (&home.env, &home.cluster.roster);
    loop {
        match home
            .cluster
            .own()
            .dial((env, &home.config), &address, (HOME, Purpose::Control))
            .await
        {
            Ok((stream, greeted))
                if greeted.who.node.id == node && greeted.who.cluster.is_some() =>
            {
                select(
                    pin!(send_beats(&home, node, &stream)),
                    pin!(closed(&stream)),
                )
                .await;
            }
            Err(DialError::Refused(refused, _)) if refused.is_retired => roster.expel(refused),
            Ok(_) => {}
            Err(error) => tracing::trace!(%node, %address, "no control link: {error}"),
        }
        // A node that has come back dials us, which is a change.
        timeout(env, env.now() + REDIAL, roster.changed.notified()).await;
    }
}

async fn send_beats<E: Env>(home: &Broker<E>, node: NodeId, stream: &PeerSocket<E>) {
    let env = &home.env;
    let mut deadline = env.now() + UNANSWERED;
    while env.now() < deadline {
        let changed = home.cluster.roster.changed.notified();
        if let Some(beat) = beat_for(home, node) {
            let kind = Some(Kind::Beat(beat));
            let sent = timeout(env, deadline, write_frame(stream, &peer::Message { kind })).await;
            if !matches!(sent, Some(Ok(()))) {
                return;
            }
        }
        timeout(env, env.now().next_round(BEAT), changed).await;
        if home.metadata.is_live(node) {
            deadline = env.now() + UNANSWERED;
        }
    }
}

/// Carries this shard's messages to one process, for as long as that is heard.
pub(super) async fn keep_data_link<E: Env>(
    broker: Rc<Broker<E>>,
    link: Link,
    (node, boot): (NodeId, u64),
    address: Address,
) {
    let (env, own, shard) = (&broker.env, broker.cluster.own(), broker.mesh.id());
    let mut tries = 0;
    loop {
        match own
            .dial((env, &broker.config), &address, (shard, Purpose::Data))
            .await
        {
            Ok((stream, greeted)) if greeted.who.boot == boot => {
                tries += 1;
                let is_alike = greeted.who.shard_count == own.shard_count;
                let is_astray = is_alike && greeted.shard as usize != shard.0;
                if is_astray && tries < TRIES_PER_SHARD * own.shard_count {
                    continue;
                }
                tries = 0;
                // What the last link had in flight may be lost.
                for kind in announcements(&broker.replicas.leaderships()) {
                    broker.replicas.links().send(node, kind);
                }
                let error = link.pump(&stream).await;
                tracing::debug!(%node, "a data link has ended: {error}");
            }
            Ok(_) => {}
            Err(error) => tracing::debug!(%node, %address, "no data link: {error}"),
        }
        env.sleep_until(env.now() + REDIAL / 4).await;
    }
}
