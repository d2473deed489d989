//! PLACEHOLDER

use std::rc::Rc;
use std::task::{Context, Poll};

use millrace_proto::stored::metadata::{self as stored, record::Change};
use millrace_shard::env::Env;

use super::Principal;
use crate::Broker;
use crate::api::{self, Work};
use crate::config::{Config, Listener};
use crate::connection::{Client, Close, Frame};

/// Every user's salted password. It is part of the image.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Credentials {}

impl Credentials {
    pub(crate) fn replay(&mut self, _: &stored::Credential) {}

    /// The records that state them all.
    pub(crate) fn records(&self) -> impl Iterator<Item = Change> {
        std::iter::empty()
    }
}

/// What the logins of one shard share.
#[derive(Default)]
pub struct Logins {}

/// Why a login ends its connection.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LoginError {}

/// How far one connection has got.
pub(crate) struct Login<E: Env> {
    principal: Principal,
    _env: E,
}

impl<E: Env> Login<E> {
    /// `principal` is the certificate's, or anonymous.
    pub fn new(broker: &Broker<E>, _: &Listener, principal: Principal) -> Self {
        Self {
            principal,
            _env: broker.env.clone(),
        }
    }

    pub fn principal(&self) -> Principal {
        self.principal.clone()
    }

    /// The largest frame that it may send now, and the setting that says so.
    pub fn frame_limit(&self, config: &Config) -> (usize, &'static str) {
        (config.socket_request_max_bytes, "socket.request.max.bytes")
    }

    /// Ready once the client has taken too long to log in.
    pub fn poll_overdue(&self, _: &mut Context<'_>) -> Poll<LoginError> {
        Poll::Pending
    }
}

/// Every frame passes here on its way to the API table.
pub(crate) fn start<E: Env>(client: &Rc<Client<E>>, frame: Frame) -> Result<Work, Close> {
    api::start(client, frame)
}
