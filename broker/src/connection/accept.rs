//! The accept loop.

use std::future::ready;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use millrace_proto::{Instant, ShardId};
use millrace_shard::env::{Env, Lane, Listener};

use super::open;
use crate::Broker;
use crate::config;
use crate::metrics::Refusing;

/// Out of descriptors, accepting fails at once until one is closed.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
/// A refused client tries again at once, and would fill the log.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// Serves the clients that reach this shard. It never ends.
pub async fn serve<E: Env>(
    broker: Rc<Broker<E>>,
    listener: Arc<config::Listener>,
    socket: E::Listener,
) {
    let env = &broker.env;
    let census = broker
        .mesh
        .call(ShardId(0), |first| ready(first.clients.census.clone()))
        .await;
    let admit = |address| census.admit(address, &broker.clients.limits.borrow(), &broker.config);
    let mut next_warning = Instant::default();
    let mut may_warn = || {
        let is_due = env.now() >= next_warning;
        if is_due {
            next_warning = env.now() + WARNING_INTERVAL;
        }
        is_due
    };
    loop {
        match socket.accept().await {
            Ok((stream, peer)) => match admit(peer.ip()) {
                Ok(seat) => {
                    let connection = open::run(broker.clone(), listener.clone(), stream, peer);
                    env.spawn(Lane::Client, async move {
                        connection.await;
                        drop(seat);
                    });
                }
                Err(full) => {
                    broker.metrics.count_refused(Refusing::Limit);
                    if may_warn() {
                        tracing::warn!(%peer, "{full}");
                    }
                }
            },
            Err(error) => {
                if may_warn() {
                    tracing::warn!(%error, "cannot accept a connection");
                }
                env.sleep_until(env.now() + ACCEPT_RETRY).await;
            }
        }
    }
}
