//! The HTTP port. It answers from before recovery, so that a probe can tell starting from dead.
//!
//! `GET /ready` is 200 while the node serves Kafka requests, and 503 before and after. A connection
//! carries one request.

mod admin;
mod latency;
mod routes;
mod socket;

use std::cell::OnceCell;
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use millrace_shard::budget::Budget;
use millrace_shard::env::{Env, Lane, Listener, timeout};
use smol_hyper::rt::FuturesIo;

use self::socket::Socket;
use crate::Broker;
use crate::security::Principal;

/// Only probes and operators come here. More than this wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 256;
/// A client that says nothing gives up its place after this.
const CONNECTION_LIFE: Duration = Duration::from_secs(5);
/// Room for any probe's headers.
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// Accepting fails while the process has no descriptor free, which takes time to pass.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// What the port speaks for.
pub(crate) struct Site<E: Env> {
    pub is_ready: Arc<AtomicBool>,
    /// Shard 0's, once that listens.
    pub broker: OnceCell<Rc<Broker<E>>>,
}

pub(crate) async fn serve<E: Env>(env: E, listener: E::Listener, site: Rc<Site<E>>) {
    let places = Budget::new(MAX_CONNECTIONS);
    loop {
        let place = places.acquire(1).await;
        let Ok((stream, peer)) = listener.accept().await else {
            env.sleep_until(env.now() + ACCEPT_PAUSE).await;
            continue;
        };
        let site = site.clone();
        let service = service_fn(move |request: hyper::Request<_>| {
            let site = site.clone();
            let caller = (Principal::anonymous(), peer);
            async move { Ok::<_, Infallible>(routes::respond(&site, caller, request.map(drop)).await) }
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(MAX_REQUEST_BYTES)
            .serve_connection(FuturesIo::new(Socket::new(stream)), service);
        let clock = env.clone();
        env.spawn(Lane::Client, async move {
            // hyper has answered a bad request, and a lost connection needs no answer.
            _ = timeout(&clock, clock.now() + CONNECTION_LIFE, connection).await;
            drop(place);
        });
    }
}
