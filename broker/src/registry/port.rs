//! The `--registry` port: who may come in, the types of bodies, and the memory that those take.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use hyper::body::Body;
use hyper::header::{ACCEPT, ALLOW, HeaderValue};
use hyper::{Method, Request, StatusCode};
use millrace_proto::peer::RegistryRequest;
use millrace_shard::budget::{Budget, Charge};
use millrace_shard::env::{Env, timeout};

use super::fault::{Code, Fault};
use super::{api, forward};
use crate::Broker;
use crate::http::{self, Door, JSON, Reply, Service, Unread, Visit};
use crate::security::{Principal, RefusalLog};

/// What replies may be, the preferred first.
const TYPES: [&str; 3] = [
    "application/vnd.schemaregistry.v1+json",
    "application/vnd.schemaregistry+json",
    JSON,
];
/// Room for the largest schema, with every quote in it escaped.
const MAX_BODY_BYTES: usize = 3 << 20;
/// Every connection may have a body and a reply of this size. Larger ones share `LARGE_BYTES`.
const SMALL_BYTES: usize = 32 << 10;
const LARGE_BYTES: usize = 16 << 20;
const BODY_TIME: Duration = Duration::from_secs(10);
/// With the body's. It leaves a moment to say so, before the server ends the call.
const ANSWER_TIME: Duration = Duration::from_secs(28);
/// Old Java clients fail on a field that they do not know, and send neither of these. Python's
/// sends the first only with a body.
const NEW_CLIENTS: [&str; 2] = [
    "confluent-accept-unknown-properties",
    "confluent-client-version",
];
const REFUSED: &str = "a request to the registry";

pub(super) struct Port<E: Env> {
    home: Rc<Broker<E>>,
    large_bodies: Budget,
    large_replies: Budget,
}

impl<E: Env> Service for Port<E> {
    const CONNECTION: &'static str = "a connection to the registry";
    const KEEPS_ALIVE: bool = true;

    fn refusal_log(&self) -> &RefusalLog {
        &self.home.refusal_log
    }

    async fn respond(
        &self,
        visit: &Visit,
        caller: (Principal, SocketAddr),
        request: &Request<()>,
        body: &Unread,
    ) -> Reply {
        let (env, started) = (&self.home.env, self.home.env.now());
        let reply = match self.admit(caller, request).await {
            Ok(caller) => {
                visit.let_in(env.now());
                let answer = self.answer(visit, caller, request, body).await;
                answer.unwrap_or_else(|fault| refusal(request, &fault))
            }
            Err(reply) => reply.last(),
        };
        let registry = &self.home.registry;
        *(registry
            .statuses
            .borrow_mut()
            .entry(reply.status().as_u16()))
        .or_default() += 1;
        registry
            .durations
            .borrow_mut()
            .record(env.now().since(started));
        reply
    }
}

impl<E: Env> Port<E> {
    pub fn new(home: &Rc<Broker<E>>) -> Self {
        Self {
            home: home.clone(),
            large_bodies: Budget::new(LARGE_BYTES),
            large_replies: Budget::new(LARGE_BYTES),
        }
    }

    async fn admit(
        &self,
        (certified, peer): (Principal, SocketAddr),
        request: &Request<()>,
    ) -> Result<(Principal, SocketAddr), Reply> {
        let (home, config) = (&*self.home, &self.home.config);
        let door = Door {
            address: config.registry.as_ref().expect("it has a port"),
            has_tls: config.registry_tls.is_some(),
            is_for_programs: true,
        };
        let verdict =
            http::check_site(request).and_then(|()| http::check_host(home, door, request));
        if let Err(failure) = verdict {
            (home.refusal_log).record(
                home.env.now(),
                REFUSED,
                (&certified, peer),
                &failure.message,
            );
            return Err(refusal(request, &failure.into()));
        }
        match http::identify(
            home,
            config.registry_tls.as_ref(),
            (certified, peer),
            request,
        )
        .await
        {
            Some(principal) => Ok((principal, peer)),
            None => Err(http::unauthorized(home, request, |it| {
                refusal(request, &it.into())
            })),
        }
    }

    async fn answer(
        &self,
        visit: &Visit,
        caller: (Principal, SocketAddr),
        request: &Request<()>,
        body: &Unread,
    ) -> Result<Reply, Fault> {
        let (home, env) = (&self.home, &self.home.env);
        let deadline = env.now() + ANSWER_TIME;
        let method = match request.method() {
            &Method::HEAD => "GET",
            method => method.as_str(),
        };
        let target = request.uri().path_and_query().map_or("/", |it| it.as_str());
        let methods = api::methods(target)?;
        if !methods.contains(&method) {
            let methods = methods.join(", ");
            let reply = refusal(
                request,
                &Code::WrongMethod.because(format_args!("Use {methods}")),
            );
            let allowed = HeaderValue::from_str(&methods).expect("methods are ASCII");
            return Ok(reply.with_header(ALLOW, allowed));
        }
        let (bytes, _room) = match method {
            "POST" | "PUT" => {
                let read = timeout(env, env.now() + BODY_TIME, self.read(request, body)).await;
                let late = format!("The body was not read within {BODY_TIME:?}");
                read.ok_or_else(|| Code::SlowBody.because(late))??
            }
            _ => (Bytes::new(), None),
        };
        let forwarded = RegistryRequest {
            method: method.to_owned(),
            target: with_wishes(request, target),
            body: bytes,
        };
        let answer = forward::to_leader(home, caller.clone(), forwarded);
        let late = || {
            Code::Forwarding.because(format_args!(
                "There was no answer within {ANSWER_TIME:?}; a change may yet take effect"
            ))
        };
        let (status, bytes) = timeout(env, deadline, answer).await.ok_or_else(late)??;
        if status == StatusCode::FORBIDDEN
            && let Ok(Fault { message, .. }) = serde_json::from_slice(&bytes)
        {
            (home.refusal_log).record(env.now(), REFUSED, (&caller.0, caller.1), message);
        }
        let reply = reply(request, status, bytes);
        if reply.bytes() <= SMALL_BYTES {
            return Ok(reply);
        }
        // Only the connection's end shows that the caller has taken it.
        let room = match method {
            "GET" | "POST" => self.large_replies.try_acquire(reply.bytes()),
            _ => Some(self.large_replies.force(reply.bytes())),
        };
        let busy = "Other callers have yet to read their large replies; try again";
        visit
            .hold
            .set(room.ok_or_else(|| Code::Busy.because(busy))?);
        Ok(reply.last())
    }

    async fn read(
        &self,
        request: &Request<()>,
        body: &Unread,
    ) -> Result<(Bytes, Option<Charge>), Fault> {
        // A form can POST anywhere, but not with these types.
        let mut known = TYPES.into_iter().chain(["application/octet-stream"]);
        if http::content_type(request)
            .is_some_and(|it| !known.any(|known| it.eq_ignore_ascii_case(known)))
        {
            let message = format!("Give the header Content-Type: {}", TYPES[0]);
            return Err(Code::WrongContentType.because(message));
        }
        let length = body
            .borrow()
            .as_ref()
            .and_then(|body| body.size_hint().exact());
        let room = match length.unwrap_or(u64::MAX).min(MAX_BODY_BYTES as u64) as usize {
            ..=SMALL_BYTES => None,
            bytes => Some(self.large_bodies.acquire(bytes).await),
        };
        Ok((http::read_body(body, MAX_BODY_BYTES).await?.into(), room))
    }
}

/// The target, with what the headers say about the reply's fields.
fn with_wishes(request: &Request<()>, target: &str) -> String {
    let said = NEW_CLIENTS
        .iter()
        .find_map(|name| request.headers().get(*name));
    if said.is_none_or(|it| it.as_bytes().eq_ignore_ascii_case(b"false")) {
        return target.to_owned();
    }
    let joint = if target.contains('?') { '&' } else { '?' };
    format!("{target}{joint}{}", api::NEW_FIELDS)
}

fn reply(request: &Request<()>, status: u16, body: Bytes) -> Reply {
    let accepted = request
        .headers()
        .get(ACCEPT)
        .and_then(|it| it.to_str().ok());
    let kind = (TYPES.into_iter()).find(|kind| accepted.is_some_and(|it| it.contains(kind)));
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    Reply::new(kind.unwrap_or(TYPES[0]), body).with_status(status)
}

fn refusal(request: &Request<()>, fault: &Fault) -> Reply {
    reply(request, fault.status(), fault.body().into())
}
