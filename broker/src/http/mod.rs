//! The HTTP port. It answers from before recovery, so that a probe can tell starting from dead.
//!
//! `GET /ready` is 200 while the node serves Kafka requests, and 503 before and after. A connection
//! carries one request. `routes` checks it, and `table` has its handler. Those of topics, records
//! and groups make Kafka requests in their caller's name, through `kafka`.
//!
//! The Schema Registry's port shares `server`, `caller`, `origin` and `reply`.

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
mod server;
mod sheet;
mod socket;
mod table;
mod topics;

use std::cell::OnceCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use hyper::Request;
use millrace_proto::NodeId;
use millrace_shard::env::Env;

pub(crate) use self::call::{decode, read_body};
pub(crate) use self::caller::{identify, unauthorized};
pub(crate) use self::origin::{Door, check_host, check_site, content_type};
pub(crate) use self::reply::{Failure, JSON, Reply};
use self::room::Room;
pub(crate) use self::server::{Service, Unread, Visit, serve};
use crate::Broker;
use crate::security::{Principal, RefusalLog};

/// What the port speaks for.
pub(crate) struct Site<E: Env> {
    pub node_id: NodeId,
    pub is_ready: Arc<AtomicBool>,
    /// Shard 0's, once that listens.
    pub broker: OnceCell<Rc<Broker<E>>>,
}

/// What its connections share.
pub(crate) struct Port<E: Env> {
    env: E,
    site: Rc<Site<E>>,
    /// Until there is a broker.
    early_refusals: RefusalLog,
    room: Rc<Room>,
}

impl<E: Env> Port<E> {
    pub fn new(env: E, site: Rc<Site<E>>) -> Self {
        Self {
            env,
            site,
            early_refusals: RefusalLog::default(),
            room: Rc::default(),
        }
    }
}

impl<E: Env> Service for Port<E> {
    const CONNECTION: &'static str = "a connection to the HTTP port";
    const KEEPS_ALIVE: bool = false;

    fn refusal_log(&self) -> &RefusalLog {
        (self.site.broker.get()).map_or(&self.early_refusals, |broker| &broker.refusal_log)
    }

    async fn respond(
        &self,
        visit: &Visit,
        caller: (Principal, SocketAddr),
        request: &Request<()>,
        body: &Unread,
    ) -> Reply {
        let answer = routes::dispatch((self, visit), caller, request, body).await;
        let reply = answer.unwrap_or_else(Reply::from);
        visit.hold.keep(&self.room, reply.bytes());
        reply
    }
}
