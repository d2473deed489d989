//! What comes before a link's greeting: TLS, if the nodes use it, and the check of who is there.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use millrace_proto::Instant;
use millrace_shard::env::{Env, timeout};

use super::greeting::GREETING_TIME;
use crate::config::{Address, Config};
use crate::security::tls::{self, Fault, Handshakes, Socket};
use crate::security::{Principal, RefusalLog};

/// A node that is refused tries again and again, so a reason is logged once in this long.
const REFUSAL_LOG_PAUSE: Duration = Duration::from_secs(10);
const MAX_REASONS: usize = 16;

pub(super) type PeerSocket<E> = Socket<<E as Env>::Stream>;

/// The peer port on one shard. It is open before the shard has a broker.
#[derive(Default)]
pub(super) struct Door {
    handshakes: Handshakes,
    log: RefusalLog,
    /// The reasons that have been logged, and when they are forgotten.
    logged: RefCell<BTreeSet<String>>,
    logged_until: Cell<Instant>,
}

impl Door {
    pub async fn admit<E: Env>(
        &self,
        (env, config): (&E, &Config),
        stream: E::Stream,
    ) -> io::Result<PeerSocket<E>> {
        let handshake = (self.handshakes).accept(env, stream, config.peer_tls.as_ref());
        let outcome = timeout(env, env.now() + GREETING_TIME, handshake).await;
        let (socket, principal) = outcome.ok_or(io::ErrorKind::TimedOut)??;
        config.check_is_node(principal)?;
        Ok(socket)
    }

    /// An error of the network is no refusal. Nor is hanging up, as a node does that has become
    /// ready while it dials its seeds.
    pub fn log_refusal(&self, now: Instant, from: SocketAddr, error: &io::Error) {
        let principal = match Fault::of(error) {
            _ if error.kind() != io::ErrorKind::InvalidData => return,
            Some(Fault::HungUp) => return,
            Some(Fault::NoNode(principal)) => principal.clone(),
            _ => Principal::anonymous(),
        };
        let mut logged = self.logged.borrow_mut();
        if now >= self.logged_until.get() {
            self.logged_until.set(now + REFUSAL_LOG_PAUSE);
            logged.clear();
        }
        if logged.len() < MAX_REASONS && logged.insert(error.to_string()) {
            self.log.record(now, "a peer", (&principal, from), error);
        }
    }
}

pub(super) async fn connect<E: Env>(
    (env, config): (&E, &Config),
    address: &Address,
) -> io::Result<PeerSocket<E>> {
    let stream = env.connect(&address.host, address.port).await?;
    let socket = tls::connect(env, stream, config.peer_tls.as_ref(), &address.host).await?;
    if let Some(peer_tls) = &config.peer_tls {
        config.check_is_node(tls::principal(&socket, peer_tls)?)?;
    }
    Ok(socket)
}
