//! Takes a request to its row of the table, past the checks of where it comes from and who sent it.
//!
//! Only the two probes and the console's files are open to all. Handlers run in the background
//! lane, and so give way to the shard's clients whenever they yield.

use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::channel::oneshot;
use hyper::header::{ALLOW, HeaderValue};
use hyper::{Method, Request, StatusCode};
use millrace_shard::env::{Env, Lane, Owned, timeout};

use super::call::{Call, Names};
use super::reply::{Answer, Failure, Reply, TEXT};
use super::table::{self, Needs, ROUTES};
use super::{Door, Port, Service, Unread, Visit, caller, console, health, origin};
use crate::security::Principal;
use crate::security::acl;

const READ: &str = "GET, HEAD";
/// Within the time of a call, with some left for the reply.
const HANDLER_TIME: Duration = Duration::from_secs(20);

/// The caller's principal is its certificate's, or anonymous.
pub(super) async fn dispatch<E: Env>(
    (port, visit): (&Port<E>, &Visit),
    (mut principal, peer): (Principal, SocketAddr),
    request: &Request<()>,
    body: &Unread,
) -> Answer {
    let (env, site) = (&port.env, &port.site);
    let broker = (site.broker.get()).filter(|_| site.is_ready.load(Ordering::Acquire));
    let (method, path) = (request.method(), request.uri().path());
    if let Some(reply) = probe(path, broker.is_some()).or_else(|| console::file(path)) {
        let is_read = method == Method::GET || method == Method::HEAD;
        return Ok(if is_read { reply } else { wrong_method(READ) });
    }
    let guard = |verdict: Result<(), Failure>, who: &Principal| {
        verdict.inspect_err(|failure| {
            let log = port.refusal_log();
            log.record(env.now(), "an HTTP request", (who, peer), &failure.message);
        })
    };
    guard(origin::check_site(request), &principal)?;
    if let Some(broker) = broker {
        let door = Door {
            address: &broker.config.http,
            has_tls: broker.config.http_tls.is_some(),
            // Scrapers go by whatever name discovery gave them.
            is_for_programs: path == "/metrics",
        };
        guard(origin::check_host(broker, door, request), &principal)?;
        match caller::identify(
            broker,
            broker.config.http_tls.as_ref(),
            (principal, peer),
            request,
        )
        .await
        {
            Some(known) => principal = known,
            None => return Ok(caller::unauthorized(broker, request, Reply::from)),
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
    let broker = match broker {
        Some(broker) => broker,
        None if path == "/v1/health" => return Ok(health::not_ready(site.node_id)),
        None => return Err(Failure::unavailable("the node is not ready")),
    };
    match route.needs {
        Needs::Cluster(operation)
            if !acl::may_on_cluster(broker, (&principal, peer), operation) =>
        {
            let message = format!("this needs an ACL for {operation:?} on the cluster");
            return Err(Failure::forbidden(message));
        }
        _ => {}
    }
    guard(origin::check_type(request), &principal)?;
    let call = Call {
        broker: broker.clone(),
        caller: (principal, peer),
        names: Names::new(route, path, request.uri().query().unwrap_or_default())?,
        body: body.clone(),
        room: port.room.clone(),
        hold: visit.hold.clone(),
    };
    visit.let_in(env.now());
    let (sender, answer) = oneshot::channel();
    let _handler = Owned::spawn(env, Lane::Background, async move {
        _ = sender.send(table::start(row, &call).await);
    });
    let answer = timeout(env, env.now() + HANDLER_TIME, answer).await;
    answer.and_then(Result::ok).unwrap_or_else(|| {
        let message =
            format!("there was no answer within {HANDLER_TIME:?}; a change may yet take effect");
        Err(Failure::unavailable(message))
    })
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

fn wrong_method(methods: &str) -> Reply {
    let failure = Failure::new(StatusCode::METHOD_NOT_ALLOWED, format!("use {methods}"));
    let allowed = HeaderValue::from_str(methods).expect("methods are ASCII");
    Reply::from(failure).with_header(ALLOW, allowed)
}
