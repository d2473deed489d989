//! PLACEHOLDER

use std::rc::Rc;

use kafka_protocol::messages::SaslHandshakeRequest;
use millrace_shard::env::Env;

use super::{Incoming, Work};
use crate::connection::{Client, Close};

pub(super) fn start<E: Env>(_: &Rc<Client<E>>, _: Incoming<SaslHandshakeRequest>) -> Work {
    Box::pin(std::future::ready(Err(Close::Ended)))
}
