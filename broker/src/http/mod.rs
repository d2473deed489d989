//! The HTTP port. It answers from before recovery, so that a probe can tell starting from dead.
//!
//! `GET /ready` is 200 while the node serves Kafka requests, and 503 before and after. A connection
//! carries one request.

mod admin;
mod latency;
mod socket;

use std::cell::OnceCell;
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CONTENT_TYPE, ORIGIN};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use millrace_proto::NodeId;
use millrace_shard::budget::Budget;
use millrace_shard::env::{Env, Lane, Listener, timeout};
use serde_json::json;
use smol_hyper::rt::FuturesIo;

use self::socket::Socket;
use crate::Broker;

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
        let Ok((stream, _)) = listener.accept().await else {
            env.sleep_until(env.now() + ACCEPT_PAUSE).await;
            continue;
        };
        let site = site.clone();
        let service = service_fn(move |request| {
            let site = site.clone();
            async move { Ok::<_, Infallible>(respond(&site, request.map(drop)).await) }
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

async fn respond<E: Env>(site: &Site<E>, request: Request<()>) -> Response<Full<Bytes>> {
    let broker = (site.broker.get()).filter(|_| site.is_ready.load(Ordering::Acquire));
    let segments: Vec<_> = request.uri().path().split('/').skip(1).collect();
    let allowed = match segments[..] {
        ["ready"] | ["v1", "cluster" | "latency"] => "GET, HEAD",
        ["v1", "nodes", _, "decommission"] => "POST",
        _ => return text(StatusCode::NOT_FOUND, "", "there is no such path"),
    };
    if allowed.split(", ").all(|method| method != request.method()) {
        return text(
            StatusCode::METHOD_NOT_ALLOWED,
            allowed,
            &format!("use {allowed}"),
        );
    }
    let answer = match (&segments[..], broker) {
        (["ready"], Some(_)) => return text(StatusCode::OK, allowed, "ready"),
        (["ready"], None) => return text(StatusCode::SERVICE_UNAVAILABLE, allowed, "not ready"),
        (_, None) => Err((
            StatusCode::SERVICE_UNAVAILABLE,
            "the node is not ready".to_owned(),
        )),
        _ if request.method() == Method::POST && !is_from_a_program(&request) => {
            let message = "a POST needs Content-Type: application/json, and no Origin";
            Err((StatusCode::FORBIDDEN, message.to_owned()))
        }
        (["v1", "nodes", id, _], Some(broker)) => match id.parse() {
            Ok(id) => admin::decommission(broker, NodeId(id)).await,
            Err(_) => Err((StatusCode::NOT_FOUND, "a node's id is a number".to_owned())),
        },
        (["v1", "latency"], Some(broker)) => Ok(latency::report(broker).await),
        (_, Some(broker)) => Ok(admin::cluster(broker)),
    };
    let (status, body) = match answer {
        Ok(body) => (StatusCode::OK, body),
        Err((status, error)) => (status, json!({ "error": error })),
    };
    response(status, allowed, "application/json", format!("{body}\n"))
}

/// A web page that an operator has open can send a POST here too, but not one like this.
fn is_from_a_program(request: &Request<()>) -> bool {
    let content_type = request.headers().get(CONTENT_TYPE);
    content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/json"))
        && !request.headers().contains_key(ORIGIN)
}

fn text(status: StatusCode, allowed: &str, line: &str) -> Response<Full<Bytes>> {
    response(status, allowed, "text/plain", format!("{line}\n"))
}

fn response(status: StatusCode, allowed: &str, kind: &str, body: String) -> Response<Full<Bytes>> {
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, kind)
        .header(ALLOW, allowed)
        .body(body.into())
        .expect("the headers are valid")
}
