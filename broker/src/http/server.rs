//! The connections of a port that speaks HTTP: TLS, their number, and their deadlines.

use std::cell::{Cell, OnceCell, RefCell};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::EXPECT;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use millrace_proto::Instant;
use millrace_shard::budget::Budget;
use millrace_shard::env::{Env, Lane, Listener, timeout};
use smol_hyper::rt::FuturesIo;

use super::reply::Reply;
use super::room::Hold;
use super::socket::Socket;
use crate::config::TlsConfig;
use crate::security::tls::{Fault, Handshakes};
use crate::security::{Principal, RefusalLog};

/// More than this wait in the kernel's backlog.
pub(super) const MAX_CONNECTIONS: usize = 256;
/// The others carry one request each, so that idle clients cannot shut new ones out.
const MAX_KEPT: usize = MAX_CONNECTIONS / 4 * 3;
/// A client that says nothing gives up its place after this.
const HEAD_TIME: Duration = Duration::from_secs(5);
/// From when a request is let in, for its body, its handler and its reply.
const CALL_TIME: Duration = Duration::from_secs(30);
/// Longer than clients keep a connection, so that none sends on one that is being closed.
const IDLE_TIME: Duration = Duration::from_secs(120);
/// For the rest of a body that nothing reads.
const DRAIN_TIME: Duration = Duration::from_secs(1);
/// Room for any client's headers.
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// Accepting fails while the process has no descriptor free, which takes time to pass.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A request's body, which its handler may take.
pub(crate) type Unread = Rc<RefCell<Option<Incoming>>>;

/// What a port does with its requests.
pub(crate) trait Service: 'static {
    /// For the log.
    const CONNECTION: &'static str;
    /// Whether a connection may carry another request, after a reply that does not close it.
    const KEEPS_ALIVE: bool;

    fn refusal_log(&self) -> &RefusalLog;

    /// The caller's principal is its certificate's, or anonymous.
    async fn respond(
        &self,
        visit: &Visit,
        caller: (Principal, SocketAddr),
        request: &Request<()>,
        body: &Unread,
    ) -> Reply;
}

/// What lasts as long as one connection.
pub(crate) struct Visit {
    deadline: Cell<Instant>,
    is_kept: bool,
    pub hold: Rc<Hold>,
}

impl Visit {
    /// Gives a request that has passed the checks its time.
    pub fn let_in(&self, now: Instant) {
        self.deadline.set(now + CALL_TIME);
    }
}

struct Server<E, S> {
    env: E,
    service: S,
    tls: Option<TlsConfig>,
    handshakes: Handshakes,
    kept: Budget,
}

pub(crate) async fn serve<E: Env, S: Service>(
    env: E,
    (listener, tls): (E::Listener, Option<TlsConfig>),
    service: S,
) {
    let places = Budget::new(MAX_CONNECTIONS);
    let server = Rc::new(Server {
        env: env.clone(),
        service,
        tls,
        handshakes: Handshakes::default(),
        kept: Budget::new(MAX_KEPT),
    });
    loop {
        let place = places.acquire(1).await;
        let Ok((stream, peer)) = listener.accept().await else {
            env.sleep_until(env.now() + ACCEPT_PAUSE).await;
            continue;
        };
        let server = server.clone();
        env.spawn(Lane::Client, async move {
            if let Some(Err(fault)) = server.answer_in_time(stream, peer).await {
                let (now, caller) = (server.env.now(), (&Principal::anonymous(), peer));
                (server.service.refusal_log()).record(now, S::CONNECTION, caller, fault);
            }
            drop(place);
        });
    }
}

impl<E: Env, S: Service> Server<E, S> {
    async fn answer_in_time(
        &self,
        stream: E::Stream,
        peer: SocketAddr,
    ) -> Option<Result<(), Fault>> {
        let kept = self.kept.try_acquire(1).filter(|_| S::KEEPS_ALIVE);
        let visit = Visit {
            deadline: Cell::new(self.env.now() + HEAD_TIME),
            is_kept: kept.is_some(),
            hold: Rc::default(),
        };
        let mut answer = pin!(self.answer(stream, peer, &visit));
        while self.env.now() < visit.deadline.get() {
            // A request brings an idle connection's deadline forward.
            let next_look = visit.deadline.get().min(self.env.now() + CALL_TIME);
            if let Some(outcome) = timeout(&self.env, next_look, &mut answer).await {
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
        let service = service_fn(move |request: Request<_>| {
            let reply = self.respond(visit, (principal.clone(), peer), request);
            async move { Ok::<_, Infallible>(reply.await.finish()) }
        });
        let connection = http1::Builder::new()
            .keep_alive(visit.is_kept)
            .half_close(true)
            .max_buf_size(MAX_REQUEST_BYTES)
            .serve_connection(FuturesIo::new(Socket::new(socket, fault.clone())), service);
        _ = connection.await;
        fault.get().cloned().map_or(Ok(()), Err)
    }

    async fn respond(
        &self,
        visit: &Visit,
        caller: (Principal, SocketAddr),
        request: Request<Incoming>,
    ) -> Reply {
        let (env, (head, body)) = (&self.env, request.into_parts());
        let (request, body) = (
            Request::from_parts(head, ()),
            Rc::new(RefCell::new(Some(body))),
        );
        let reply = self.service.respond(visit, caller, &request, &body).await;
        // Closing a socket with unread bytes resets it, and the client may lose the reply.
        let is_coming = !request.headers().contains_key(EXPECT);
        if let Some(mut body) = body.take().filter(|_| is_coming) {
            let drain = async {
                while let Some(Ok(_)) = body.frame().await {
                    env.yield_if_needed().await;
                }
            };
            timeout(env, env.now() + DRAIN_TIME, drain).await;
        }
        if visit.is_kept && !reply.is_last() {
            visit.deadline.set(env.now() + IDLE_TIME);
        }
        reply
    }
}
