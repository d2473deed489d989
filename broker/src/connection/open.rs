//! What comes before a connection's first request: its listener's limits, and TLS.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use millrace_shard::env::{Env, timeout};

use super::task;
use crate::Broker;
use crate::config::Listener;
use crate::metrics::Refusing;
use crate::security::Principal;
use crate::security::tls::{Fault, Socket};

pub(super) async fn run<E: Env>(
    broker: Rc<Broker<E>>,
    listener: Arc<Listener>,
    stream: E::Stream,
    peer: SocketAddr,
) {
    let seat = (listener.max_connections).map(|limit| Seat::take(&listener.open_count, limit));
    if let Some(None) = seat {
        broker.metrics.count_refused(Refusing::Limit);
        return refuse(&broker, &listener, peer, "it is at its max.connections");
    }
    let tls_place = listener.has_tls.then(|| broker.tls_places.try_acquire(1));
    if let Some(None) = tls_place {
        broker.metrics.count_refused(Refusing::Limit);
        let reason = "there are as many TLS connections as --memory allows";
        return refuse(&broker, &listener, peer, reason);
    }
    let (socket, principal) = match handshake(&broker, &listener, stream).await {
        Ok(opened) => opened,
        Err(error) => {
            if Fault::of(&error).is_some() {
                broker.metrics.count_refused(Refusing::Tls);
            }
            return log_fault(&broker, &listener, peer, &error);
        }
    };
    task::run(broker, listener.clone(), socket, (principal, peer)).await;
}

async fn handshake<E: Env>(
    broker: &Broker<E>,
    listener: &Listener,
    stream: E::Stream,
) -> io::Result<(Socket<E::Stream>, Principal)> {
    let (env, tls) = (&broker.env, listener.has_tls.then_some(&listener.tls));
    let deadline = env.now() + broker.config.tls_handshake_timeout;
    let outcome = timeout(env, deadline, broker.handshakes.accept(env, stream, tls)).await;
    outcome.ok_or(Fault::Slow)?
}

/// An error of the network is no refusal.
pub(super) fn log_fault<E: Env>(
    broker: &Broker<E>,
    listener: &Listener,
    peer: SocketAddr,
    error: &io::Error,
) {
    match Fault::of(error) {
        Some(fault) => refuse(broker, listener, peer, &fault.to_string()),
        None => tracing::debug!(%peer, reason = %error, "connection closed"),
    }
}

fn refuse<E: Env>(broker: &Broker<E>, listener: &Listener, peer: SocketAddr, reason: &str) {
    let what = format!("a connection to listener {}", listener.name);
    let client = (&Principal::anonymous(), peer);
    (broker.refusal_log).record(broker.env.now(), &what, client, reason);
}

/// One connection's place in its listener's count.
struct Seat<'a>(&'a AtomicUsize);

impl<'a> Seat<'a> {
    fn take(open_count: &'a AtomicUsize, limit: usize) -> Option<Self> {
        let add = |count| (count < limit).then_some(count + 1);
        let added = open_count.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add);
        added.ok().map(|_| Self(open_count))
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
