//! Which paths there are, who may use each, and what it answers.
//!
//! The two probes are open to all. Every other path is a row of the table, which names the operation
//! on the cluster that its caller needs, and is reached only past that check.

use std::net::SocketAddr;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue, ORIGIN, WWW_AUTHENTICATE};
use hyper::{Method, Request, Response, StatusCode};
use millrace_proto::NodeId;
use millrace_shard::env::Env;
use serde_json::json;

use super::admin::{self, Answer};
use super::{Site, caller, latency};
use crate::Broker;
use crate::security::Principal;
use crate::security::acl::{self, Operation};

const READ: &str = "GET, HEAD";

struct Route {
    /// A `*` stands for any one segment.
    path: &'static str,
    methods: &'static str,
    needs: Operation,
    action: Action,
}

#[derive(Clone, Copy)]
enum Action {
    Cluster,
    Latency,
    Decommission,
}

#[rustfmt::skip]
const ROUTES: &[Route] = &[
    Route { path: "/v1/cluster", methods: READ, needs: Operation::Describe, action: Action::Cluster },
    Route { path: "/v1/latency", methods: READ, needs: Operation::Describe, action: Action::Latency },
    Route { path: "/v1/nodes/*/decommission", methods: "POST", needs: Operation::Alter, action: Action::Decommission },
];

type Reply = Response<Full<Bytes>>;

/// The caller's principal is its certificate's, or anonymous.
pub(super) async fn respond<E: Env>(
    site: &Site<E>,
    (mut principal, peer): (Principal, SocketAddr),
    request: Request<()>,
) -> Reply {
    let broker = (site.broker.get()).filter(|_| site.is_ready.load(Ordering::Acquire));
    let path = request.uri().path();
    if matches!(path, "/live" | "/ready") {
        let reply = wrong_method(READ, &request).unwrap_or_else(|| match broker {
            _ if path == "/live" => text(StatusCode::OK, "live"),
            Some(_) => text(StatusCode::OK, "ready"),
            None => text(StatusCode::SERVICE_UNAVAILABLE, "not ready"),
        });
        return allowing(READ, reply);
    }
    if let Some(broker) = broker {
        match caller::identify(broker, (principal, peer), &request).await {
            Some(known) => principal = known,
            None => return unauthorized(broker),
        }
    }
    let Some((route, argument)) = ROUTES.iter().find_map(|r| Some((r, r.argument(path)?))) else {
        return text(StatusCode::NOT_FOUND, "there is no such path");
    };
    if let Some(reply) = wrong_method(route.methods, &request) {
        return allowing(route.methods, reply);
    }
    let refused = |status, message: &str| Err((status, message.to_owned()));
    let answer = match broker {
        None => refused(StatusCode::SERVICE_UNAVAILABLE, "the node is not ready"),
        Some(broker) if !acl::may_on_cluster(broker, (&principal, peer), route.needs) => {
            let message = format!("this needs an ACL for {:?} on the cluster", route.needs);
            refused(StatusCode::FORBIDDEN, &message)
        }
        Some(_) if request.method() == Method::POST && !is_from_a_program(&request) => {
            let message = "a POST needs Content-Type: application/json, and no Origin";
            refused(StatusCode::FORBIDDEN, message)
        }
        Some(broker) => route.action.run(broker, argument).await,
    };
    allowing(route.methods, json(answer))
}

impl Route {
    /// If the path is this route's: what stands for its `*`, or nothing.
    fn argument<'a>(&self, path: &'a str) -> Option<&'a str> {
        let Some((before, after)) = self.path.split_once('*') else {
            return (path == self.path).then_some("");
        };
        let argument = path.strip_prefix(before)?.strip_suffix(after)?;
        (!argument.contains('/')).then_some(argument)
    }
}

impl Action {
    async fn run<E: Env>(self, broker: &Broker<E>, argument: &str) -> Answer {
        match self {
            Self::Cluster => Ok(admin::cluster(broker)),
            Self::Latency => Ok(latency::report(broker).await),
            Self::Decommission => match argument.parse() {
                Ok(id) => admin::decommission(broker, NodeId(id)).await,
                Err(_) => Err((StatusCode::NOT_FOUND, "a node's id is a number".to_owned())),
            },
        }
    }
}

/// A web page that an operator has open can send a POST here too, but not one like this.
fn is_from_a_program(request: &Request<()>) -> bool {
    let content_type = request.headers().get(CONTENT_TYPE);
    content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/json"))
        && !request.headers().contains_key(ORIGIN)
}

fn wrong_method(methods: &str, request: &Request<()>) -> Option<Reply> {
    let is_wrong = methods.split(", ").all(|method| method != request.method());
    is_wrong.then(|| text(StatusCode::METHOD_NOT_ALLOWED, &format!("use {methods}")))
}

fn unauthorized<E: Env>(broker: &Broker<E>) -> Reply {
    let message = "this needs a valid user and password, token or client certificate";
    let mut reply = json(Err((StatusCode::UNAUTHORIZED, message.to_owned())));
    for challenge in caller::challenges(&broker.config) {
        reply.headers_mut().append(WWW_AUTHENTICATE, challenge);
    }
    reply
}

fn allowing(methods: &'static str, mut reply: Reply) -> Reply {
    (reply.headers_mut()).insert(ALLOW, HeaderValue::from_static(methods));
    reply
}

fn json(answer: Answer) -> Reply {
    let (status, body) = match answer {
        Ok(body) => (StatusCode::OK, body),
        Err((status, error)) => (status, json!({ "error": error })),
    };
    reply(status, "application/json", format!("{body}\n"))
}

fn text(status: StatusCode, line: &str) -> Reply {
    reply(status, "text/plain", format!("{line}\n"))
}

fn reply(status: StatusCode, kind: &str, body: String) -> Reply {
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, kind)
        .body(body.into())
        .expect("the headers are valid")
}
