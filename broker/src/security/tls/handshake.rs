//! The start of a connection, from either end. The caller sets the deadline.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use millrace_shard::budget::Budget;
use millrace_shard::env::{Env, Stream, timeout};
use rustls::client::UnbufferedClientConnection;
use rustls::pki_types::ServerName;
use rustls::server::UnbufferedServerConnection;

use super::session::Session;
use super::stream::Encrypted;
use super::{Fault, Socket, subject};
use crate::config::TlsConfig;
use crate::security::Principal;

/// What is read before a handshake has its turn, and what is read in that.
const PEEK_BYTES: usize = 64;
const READ_BYTES: usize = 16 << 10;
/// How many handshakes may each hold more than `SMALL_BYTES` while they wait for the rest.
const MAX_LARGE: usize = 64;
const SMALL_BYTES: usize = 4 << 10;
/// Enough of a client's first bytes to tell TLS from the rest.
const START_BYTES: usize = 2;
const MAX_NAME_BYTES: usize = 1024;
/// A socket that is closed with bytes unread is reset, and its client may then miss the alert.
const LINGER: Duration = Duration::from_millis(100);

/// What the handshakes that one shard answers share.
pub(crate) struct Handshakes {
    /// They take turns, so that a flood of them delays other clients by one signature at a time.
    turn: Budget,
    large: Budget,
}

impl Default for Handshakes {
    fn default() -> Self {
        Self {
            turn: Budget::new(1),
            large: Budget::new(MAX_LARGE),
        }
    }
}

impl Handshakes {
    /// The principal is that of the client's certificate, or anonymous.
    pub async fn accept<E: Env, S: Stream>(
        &self,
        env: &E,
        stream: S,
        config: Option<&TlsConfig>,
    ) -> io::Result<(Socket<S>, Principal)> {
        match config {
            // Boxed, so that its size is not that of every connection's task.
            Some(config) => Box::pin(self.accept_tls(env, stream, config)).await,
            None => Ok((Socket::new(stream, None), Principal::anonymous())),
        }
    }

    async fn accept_tls<E: Env, S: Stream>(
        &self,
        env: &E,
        stream: S,
        config: &TlsConfig,
    ) -> io::Result<(Socket<S>, Principal)> {
        let session = UnbufferedServerConnection::new(config.keyring.current().server.clone());
        let tls = Encrypted::new(Session::Server(session.map_err(Fault::from)?));
        let socket = Socket::new(stream, Some(tls));
        let mut start = Vec::new();
        let Err(error) = self.shake(env, &socket, &mut start).await else {
            let principal = principal(&socket, config)?;
            return Ok((socket, principal));
        };
        let fault = match start[..] {
            // A probe of the port, which is no refusal.
            [] => return Err(error),
            [22] | [22, 3] => Fault::of(&error).cloned().unwrap_or(Fault::HungUp),
            _ => Fault::PlainText,
        };
        timeout(env, env.now() + LINGER, linger(&socket)).await;
        Err(fault.into())
    }

    /// Leaves the other end's first bytes in `start`.
    async fn shake<E: Env, S: Stream>(
        &self,
        env: &E,
        socket: &Socket<S>,
        start: &mut Vec<u8>,
    ) -> io::Result<()> {
        let (tls, stream) = (state(socket), &socket.stream);
        let mut large = None;
        loop {
            poll_fn(|cx| tls.borrow_mut().poll_flush(cx, stream)).await?;
            if !tls.borrow().session.state().is_handshaking() {
                return Ok(());
            }
            poll_fn(|cx| tls.borrow_mut().poll_hold(cx, stream, PEEK_BYTES)).await?;
            let _turn = self.turn.acquire(1).await;
            let step = |cx: &mut Context<'_>| {
                // Neither of these two may wait in the turn. The next round meets their errors.
                let mut tls = tls.borrow_mut();
                _ = tls.poll_hold(cx, stream, READ_BYTES);
                if start.len() < START_BYTES {
                    *start = tls.held.iter().copied().take(START_BYTES).collect();
                }
                tls.open_held()?;
                _ = tls.poll_flush(cx, stream);
                Poll::Ready(Ok::<_, io::Error>(tls.held.len()))
            };
            if poll_fn(step).await? > SMALL_BYTES && large.is_none() {
                large = Some(self.large.try_acquire(1).ok_or(Fault::Crowded)?);
            }
            env.yield_if_needed().await;
        }
    }
}

/// To another node, whose certificate must be for `host`.
pub(crate) async fn connect<E: Env, S: Stream>(
    env: &E,
    stream: S,
    config: Option<&TlsConfig>,
    host: &str,
) -> io::Result<Socket<S>> {
    let Some(config) = config else {
        return Ok(Socket::new(stream, None));
    };
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let client = config.keyring.current().client.clone();
    let session = UnbufferedClientConnection::new(client.expect("it is the peer port"), name);
    let mut tls = Encrypted::new(Session::Client(session.map_err(Fault::from)?));
    tls.open_held()?;
    let socket = Socket::new(stream, Some(tls));
    let (handshakes, mut start) = (Handshakes::default(), Vec::new());
    let outcome = handshakes.shake(env, &socket, &mut start).await;
    match outcome {
        Ok(()) => Ok(socket),
        Err(_) if start.is_empty() => Err(Fault::NoAnswer.into()),
        Err(error) => Err(error),
    }
}

/// The user that the other end's certificate names, if it has shown one.
pub(crate) fn principal<S: Stream>(
    socket: &Socket<S>,
    config: &TlsConfig,
) -> Result<Principal, Fault> {
    let tls = state(socket).borrow();
    let Some([leaf, ..]) = tls.session.state().peer_certificates() else {
        return Ok(Principal::anonymous());
    };
    let (_, parsed) = x509_parser::parse_x509_certificate(leaf).map_err(|_| Fault::Unreadable)?;
    name_for(subject::written(parsed.subject()), config)
}

pub(crate) fn name_for(subject: String, config: &TlsConfig) -> Result<Principal, Fault> {
    if subject.len() > MAX_NAME_BYTES {
        return Err(Fault::NameLength(subject.len(), MAX_NAME_BYTES));
    }
    match config.rules.apply(&subject) {
        Some(name) if (1..=MAX_NAME_BYTES).contains(&name.len()) => Ok(Principal::user(&name)),
        Some(name) => Err(Fault::NameLength(name.len(), MAX_NAME_BYTES)),
        None => Err(Fault::Unmapped(subject)),
    }
}

fn state<S: Stream>(socket: &Socket<S>) -> &RefCell<Encrypted> {
    socket.tls.as_ref().expect("it has TLS")
}

/// Sends the alert, and drops what comes until the client hangs up, or has sent 64 KiB.
async fn linger<S: Stream>(socket: &Socket<S>) -> io::Result<()> {
    let (tls, stream) = (state(socket), &socket.stream);
    poll_fn(|cx| tls.borrow_mut().poll_flush(cx, stream)).await?;
    let mut dropped = BytesMut::with_capacity(1 << 10);
    for _ in 0..64 {
        dropped.clear();
        if poll_fn(|cx| stream.poll_read(cx, &mut dropped, 1 << 10)).await? == 0 {
            break;
        }
    }
    Ok(())
}
