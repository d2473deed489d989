//! PLACEHOLDER: the TLS handshake goes here.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use millrace_shard::env::Env;

use super::task;
use crate::Broker;
use crate::config::Listener;
use crate::security::Principal;

pub(super) async fn run<E: Env>(
    broker: Rc<Broker<E>>,
    listener: Arc<Listener>,
    stream: E::Stream,
    peer: SocketAddr,
) {
    task::run(broker, listener, stream, (Principal::anonymous(), peer)).await;
}
