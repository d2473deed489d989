//! Which paths there are, and what each answers.

use std::net::SocketAddr;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CONTENT_TYPE, ORIGIN};
use hyper::{Method, Request, Response, StatusCode};
use millrace_proto::NodeId;
use millrace_shard::env::Env;
use serde_json::json;

use super::{Site, admin, latency};
use crate::security::Principal;

/// The caller's principal is its certificate's, or anonymous.
pub(super) async fn respond<E: Env>(
    site: &Site<E>,
    _caller: (Principal, SocketAddr),
    request: Request<()>,
) -> Response<Full<Bytes>> {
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
