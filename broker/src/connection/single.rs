//! One request with no connection, for a caller whom the HTTP port has identified.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use millrace_proto::wire::Response;
use millrace_shard::env::Env;

use super::listing::{in_turn, is_listing};
use super::{Client, Close, Frame, Lease};
use crate::security::Principal;
use crate::security::login::Login;
use crate::{Broker, api};

/// It goes through the API table, and so meets the same ACLs, quotas and budgets as any other.
pub(crate) async fn serve_one<E: Env>(
    broker: Rc<Broker<E>>,
    (principal, peer): (Principal, SocketAddr),
    bytes: Bytes,
) -> Result<Option<Response>, Close> {
    let memory = &broker.clients.memory;
    let mut lease = Lease::new(memory);
    lease.set_frame_bytes(bytes.len());
    let frame = Frame {
        bytes,
        arrived: broker.env.now(),
        lease,
    };
    let listener = Arc::new(broker.config.listeners[0].clone());
    let login = Login::new(&broker, &listener, principal);
    let client = Client::new(broker.clone(), listener, login, peer);
    let takes_turns = is_listing(&frame);
    let work = api::start(&client, frame)?;
    match takes_turns {
        true => in_turn(memory, work).await,
        false => work.await,
    }
}
