//! The HTTP port. It answers from before recovery, so that a probe can tell starting from dead.
//!
//! `GET /ready` is 200 while the node serves Kafka requests, and 503 before and after. A connection
//! carries one request. `routes` checks it, and `table` has its handler. Those of topics, records
//! and groups make Kafka requests in their caller's name, through `kafka`.

mod admin;
mod call;
mod caller;
mod console;
mod groups;
mod health;
mod kafka;
mod latency;
mod maintenance;
mod monitoring;
mod openapi;
mod origin;
mod records;
mod reply;
mod restore;
mod room;
mod routes;
mod sheet;
mod socket;
mod table;
mod topics;

use std::cell::{Cell, OnceCell};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use millrace_proto::{Instant, NodeId};
use millrace_shard::budget::Budget;
use millrace_shard::env::{Env, Lane, Listener, timeout};
use smol_hyper::rt::FuturesIo;

use self::room::{Hold, Room};
use self::socket::Socket;
use crate::Broker;
use crate::config::TlsConfig;
use crate::security::tls::{Fault, Handshakes};
use crate::security::{Principal, RefusalLog};

/// Only probes and operators come here. More than this wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 256;
/// A client that says nothing gives up its place after this.
const HEAD_TIME: Duration = Duration::from_secs(5);
/// From when a request is let in, for its body, its handler and its reply.
const CALL_TIME: Duration = Duration::from_secs(30);
/// Room for any probe's headers.
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// Accepting fails while the process has no descriptor free, which takes time to pass.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// What the port speaks for.
pub(crate) struct Site<E: Env> {
    pub node_id: NodeId,
    pub is_ready: Arc<AtomicBool>,
    /// Shard 0's, once that listens.
    pub broker: OnceCell<Rc<Broker<E>>>,
}

/// What its connections share.
struct Port<E: Env> {
    env: E,
    site: Rc<Site<E>>,
    tls: Option<TlsConfig>,
    handshakes: Handshakes,
    /// Until there is a broker.
    early_refusals: RefusalLog,
    room: Rc<Room>,
}

/// What lasts as long as one connection.
struct Visit {
    deadline: Cell<Instant>,
    hold: Rc<Hold>,
}

pub(crate) async fn serve<E: Env>(
    env: E,
    (listener, tls): (E::Listener, Option<TlsConfig>),
    site: Rc<Site<E>>,
) {
    let places = Budget::new(MAX_CONNECTIONS);
    let port = Rc::new(Port {
        env: env.clone(),
        site,
        tls,
        handshakes: Handshakes::default(),
        early_refusals: RefusalLog::default(),
        room: Rc::default(),
    });
    loop {
        let place = places.acquire(1).await;
        let Ok((stream, peer)) = listener.accept().await else {
            env.sleep_until(env.now() + ACCEPT_PAUSE).await;
            continue;
        };
        let port = port.clone();
        env.spawn(Lane::Client, async move {
            if let Some(Err(fault)) = port.answer_in_time(stream, peer).await {
                let (now, caller) = (port.env.now(), (&Principal::anonymous(), peer));
                (port.refusal_log()).record(now, "a connection to the HTTP port", caller, fault);
            }
            drop(place);
        });
    }
}

impl<E: Env> Port<E> {
    fn refusal_log(&self) -> &RefusalLog {
        (self.site.broker.get()).map_or(&self.early_refusals, |broker| &broker.refusal_log)
    }

    async fn answer_in_time(
        &self,
        stream: E::Stream,
        peer: SocketAddr,
    ) -> Option<Result<(), Fault>> {
        let visit = Visit {
            deadline: Cell::new(self.env.now() + HEAD_TIME),
            hold: Rc::default(),
        };
        let mut answer = pin!(self.answer(stream, peer, &visit));
        while self.env.now() < visit.deadline.get() {
            if let Some(outcome) = timeout(&self.env, visit.deadline.get(), &mut answer).await {
                return Some(outcome);
            }
        }
        None
    }

    /// hyper answers a bad request, and a lost connection needs no answer, so only TLS fails.
    async fn answer(
        &self,
        stream: E::Stream,
        peer: SocketAddr,
        visit: &Visit,
    ) -> Result<(), Fault> {
        let handshake = (self.handshakes).accept(&self.env, stream, self.tls.as_ref());
        let (socket, principal) = match handshake.await {
            Ok(opened) => opened,
            Err(error) => return Fault::of(&error).cloned().map_or(Ok(()), Err),
        };
        let fault = Rc::<OnceCell<Fault>>::default();
        let service = service_fn(move |request: hyper::Request<_>| {
            let reply = routes::respond((self, visit), (principal.clone(), peer), request);
            async move { Ok::<_, Infallible>(reply.await.finish()) }
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(MAX_REQUEST_BYTES)
            .serve_connection(FuturesIo::new(Socket::new(socket, fault.clone())), service);
        _ = connection.await;
        fault.get().cloned().map_or(Ok(()), Err)
    }
}
