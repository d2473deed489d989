//! Takes a request to its row of the table, past the checks of where it comes from and who sent it.
//!
//! Only the two probes are open to all.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{ALLOW, CONTENT_TYPE, EXPECT, HeaderValue, ORIGIN, WWW_AUTHENTICATE};
use hyper::{Method, Request, StatusCode};
use millrace_shard::env::{Env, timeout};

use super::call::{Call, Names};
use super::reply::{Answer, Failure, JSON, Reply, TEXT};
use super::table::{self, Needs, ROUTES};
use super::{Port, caller};
use crate::Broker;
use crate::security::Principal;
use crate::security::acl;

const READ: &str = "GET, HEAD";
/// For the rest of a body that nothing reads.
const DRAIN_TIME: Duration = Duration::from_secs(1);

type Unread = Rc<RefCell<Option<Incoming>>>;

/// The caller's principal is its certificate's, or anonymous.
pub(super) async fn respond<E: Env>(
    port: &Port<E>,
    caller: (Principal, SocketAddr),
    request: Request<Incoming>,
) -> Reply {
    let (head, body) = request.into_parts();
    let (request, body) = (
        Request::from_parts(head, ()),
        Rc::new(RefCell::new(Some(body))),
    );
    let answer = dispatch(port, caller, &request, &body).await;
    // Closing a socket with unread bytes resets it, and the client may lose the reply.
    let is_coming = !request.headers().contains_key(EXPECT);
    if let Some(mut body) = body.take().filter(|_| is_coming) {
        let drain = async {
            while let Some(Ok(_)) = body.frame().await {
                port.env.yield_if_needed().await;
            }
        };
        timeout(&port.env, port.env.now() + DRAIN_TIME, drain).await;
    }
    answer.unwrap_or_else(Reply::from)
}

async fn dispatch<E: Env>(
    Port { site, .. }: &Port<E>,
    (mut principal, peer): (Principal, SocketAddr),
    request: &Request<()>,
    body: &Unread,
) -> Answer {
    let broker = (site.broker.get()).filter(|_| site.is_ready.load(Ordering::Acquire));
    let (method, path) = (request.method(), request.uri().path());
    if let Some(reply) = probe(path, broker.is_some()) {
        let is_read = method == Method::GET || method == Method::HEAD;
        return Ok(if is_read { reply } else { wrong_method(READ) });
    }
    if let Some(broker) = broker {
        match caller::identify(broker, (principal, peer), request).await {
            Some(known) => principal = known,
            None => return Ok(unauthorized(broker)),
        }
    }
    let rows = (ROUTES.iter().enumerate()).filter(|(_, route)| route.arguments(path).is_some());
    let Some((row, route)) = rows.clone().find(|(_, route)| route.takes(method)) else {
        let methods = Vec::from_iter(rows.map(|(_, route)| match route.method.as_str() {
            "GET" => READ,
            other => other,
        }));
        return match methods.is_empty() {
            true => Err(Failure::not_found("there is no such path")),
            false => Ok(wrong_method(&methods.join(", "))),
        };
    };
    let broker = broker.ok_or_else(|| Failure::unavailable("the node is not ready"))?;
    match route.needs {
        Needs::Cluster(operation)
            if !acl::may_on_cluster(broker, (&principal, peer), operation) =>
        {
            let message = format!("this needs an ACL for {operation:?} on the cluster");
            return Err(Failure::forbidden(message));
        }
        _ => {}
    }
    if method == Method::POST && !is_from_a_program(request) {
        let message = "a POST needs Content-Type: application/json, and no Origin";
        return Err(Failure::forbidden(message));
    }
    let call = Call {
        broker: broker.clone(),
        names: Names::new(route, path, request.uri().query().unwrap_or_default())?,
        body: body.clone(),
    };
    table::start(row, &call).await
}

fn probe(path: &str, is_ready: bool) -> Option<Reply> {
    let (status, line) = match path {
        "/live" => (StatusCode::OK, "live\n"),
        "/ready" if is_ready => (StatusCode::OK, "ready\n"),
        "/ready" => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
        _ => return None,
    };
    Some(Reply::new(TEXT, line).with_status(status))
}

/// A web page that an operator has open can send a POST here too, but not one like this.
fn is_from_a_program(request: &Request<()>) -> bool {
    let content_type = request.headers().get(CONTENT_TYPE);
    content_type.is_some_and(|value| value.as_bytes().starts_with(JSON.as_bytes()))
        && !request.headers().contains_key(ORIGIN)
}

fn wrong_method(methods: &str) -> Reply {
    let failure = Failure::new(StatusCode::METHOD_NOT_ALLOWED, format!("use {methods}"));
    let allowed = HeaderValue::from_str(methods).expect("methods are ASCII");
    Reply::from(failure).with_header(ALLOW, allowed)
}

fn unauthorized<E: Env>(broker: &Broker<E>) -> Reply {
    let message = "this needs a valid user and password, token or client certificate";
    let reply = Reply::from(Failure::new(StatusCode::UNAUTHORIZED, message));
    caller::challenges(&broker.config).fold(reply, |reply, challenge| {
        reply.with_header(WWW_AUTHENTICATE, challenge)
    })
}
