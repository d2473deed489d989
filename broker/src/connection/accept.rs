//! The accept loop, and the limit on a node's connections.

use std::future::ready;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use millrace_proto::{Instant, ShardId};
use millrace_shard::env::{Env, Lane, Listener};

use super::open;
use crate::Broker;
use crate::config::{self, Descriptors};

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
    let descriptors = Descriptors::of_process(broker.mesh.count());
    let limit = || (descriptors.connections).min(broker.clients.max_connections.get());
    let open_count = broker
        .mesh
        .call(ShardId(0), |first| ready(first.clients.open_count.clone()))
        .await;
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
            Ok((stream, peer)) => match Seat::take(&open_count, limit()) {
                Some(seat) => {
                    let connection = open::run(broker.clone(), listener.clone(), stream, peer);
                    env.spawn(Lane::Client, async move {
                        connection.await;
                        drop(seat);
                    });
                }
                None if may_warn() => tracing::warn!(
                    %peer, limit = limit(),
                    "refusing connections at the limit: raise max.connections or `ulimit -n`"
                ),
                None => {}
            },
            Err(error) => {
                if may_warn() {
                    tracing::warn!(%error, "cannot accept a connection");
                }
                env.sleep_until(env.now() + ACCEPT_RETRY).await;
            }
        }
        env.yield_if_needed().await;
    }
}

/// One connection's place in the node's count.
struct Seat(Arc<AtomicUsize>);

impl Seat {
    fn take(open_count: &Arc<AtomicUsize>, limit: usize) -> Option<Self> {
        let add = |count| (count < limit).then_some(count + 1);
        let added = open_count.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add);
        added.ok().map(|_| Self(open_count.clone()))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
