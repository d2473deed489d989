//! Logging in by SASL. docs/authentication.md describes it.
//!
//! The public modules read what strangers send, with no I/O, clock or chance. `exchange` runs them
//! against the node's users and keys, and `session` decides what a connection may send meanwhile.

mod credentials;
mod directory;
mod exchange;
pub mod jwks;
pub mod jwt;
pub mod keys;
pub mod oauth;
mod passwords;
pub mod plain;
pub mod scram;
mod session;
mod tokens;

use std::fmt::{self, Display};
use std::sync::Arc;

use futures::channel::oneshot;
use millrace_shard::budget::Budget;
use millrace_shard::env::{Env, Lane, Owned};

use super::Principal;
pub use credentials::Credentials;
pub(crate) use credentials::{AlterCredential, MAX_USERS};
use keys::Hash;
use passwords::Passwords;
pub(crate) use passwords::check_password;
pub(crate) use session::{Login, LoginError, authenticate, handshake, poll_overdue, start};
pub(crate) use tokens::{KeyRing, check_token};

pub const MAX_NAME_BYTES: usize = 255;
pub const MAX_PASSWORD_BYTES: usize = 1024;

/// Whether a user may be called this.
pub fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len()) && !text.contains(char::is_control)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(Hash),
    OAuthBearer,
}

impl Mechanism {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(Hash::Sha256) => "SCRAM-SHA-256",
            Self::Scram(Hash::Sha512) => "SCRAM-SHA-512",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        let mut all = [Self::Plain, Self::OAuthBearer]
            .into_iter()
            .chain(Hash::ALL.map(Self::Scram));
        all.find(|mechanism| mechanism.name() == name)
    }
}

/// What is wrong with a client's message. It quotes none of it, so it may be logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Fault(pub &'static str);

/// Why a client is not let in, for the log.
pub(crate) struct Denial {
    /// Who it says it is, if it has said.
    pub claimed: Option<Principal>,
    pub reason: String,
}

impl Denial {
    fn of(user: &str, reason: impl Display) -> Self {
        Self {
            claimed: Some(Principal::user(user)),
            reason: reason.to_string(),
        }
    }

    pub fn unnamed(reason: impl Display) -> Self {
        Self {
            claimed: None,
            reason: reason.to_string(),
        }
    }
}

/// What the process has read for its shards.
#[derive(Clone, Default)]
pub(crate) struct Secrets {
    pub superuser_password: Option<String>,
    pub key_ring: Option<Arc<KeyRing>>,
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}

/// They follow from the settings, which are what is compared.
impl PartialEq for Secrets {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// What the logins of one shard share.
pub struct Logins {
    directory: directory::Cache,
    passwords: Passwords,
    /// Tokens have their own queue, so that a flood of passwords does not hold them up.
    token_turn: Budget,
}

impl Default for Logins {
    fn default() -> Self {
        Self {
            directory: directory::Cache::default(),
            passwords: Passwords::default(),
            token_turn: Budget::new(1),
        }
    }
}

/// Does a stranger's costly work in its turn, out of the way of clients. Dropping it stops that.
async fn in_background<T: 'static>(
    env: &impl Env,
    turn: &Budget,
    work: impl Future<Output = T> + 'static,
) -> T {
    let _turn = turn.acquire(1).await;
    let (sender, outcome) = oneshot::channel();
    let task = async move { _ = sender.send(work.await) };
    let _task = Owned::spawn(env, Lane::Background, task);
    match outcome.await {
        Ok(outcome) => outcome,
        // The shard is stopping.
        Err(oneshot::Canceled) => std::future::pending().await,
    }
}

fn secret_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut bytes)
        .expect("the kernel gives random bytes");
    bytes
}
