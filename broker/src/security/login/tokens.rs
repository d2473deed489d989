//! Checking a token against the node's newest keys, which a thread of the process fetches.

use std::convert::Infallible;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use millrace_proto::Instant;
use millrace_shard::env::{Env, timeout};

use super::jwks::KeySet;
use super::jwt::{self, Bearer, TokenError};
use super::{Denial, in_background};
use crate::Broker;

/// How long a login waits for a key that it has asked for. An HTTP connection outlives it.
const PATIENCE: Duration = Duration::from_secs(3);

/// Ready once its sender is dropped, which the thread does after a fetch.
type Fetched = Shared<oneshot::Receiver<Infallible>>;

/// Shared by the shards and the thread. Only logins take its lock, and never for long.
pub(crate) struct KeyRing {
    wishes: Sender<oneshot::Sender<Infallible>>,
    state: Mutex<State>,
}

struct State {
    keys: Arc<KeySet>,
    /// The last fetch that a login asked for, and when one may ask again.
    asked: Option<(Instant, Fetched)>,
}

impl KeyRing {
    pub fn new(keys: KeySet, wishes: Sender<oneshot::Sender<Infallible>>) -> Self {
        let (keys, asked) = (Arc::new(keys), None);
        let state = Mutex::new(State { keys, asked });
        Self { wishes, state }
    }

    pub fn replace(&self, keys: KeySet) {
        self.state().keys = Arc::new(keys);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic aborts the process")
    }

    /// Asks for a fetch, or gives the last one if that was asked for within `interval`.
    fn refetch(&self, now: Instant, interval: Duration) -> Fetched {
        let asked = &mut self.state().asked;
        asked.take_if(|(next, _)| now >= *next);
        let (_, fetched) = asked.get_or_insert_with(|| {
            let (wish, fetched) = oneshot::channel();
            // The thread lives as long as this does.
            _ = self.wishes.send(wish);
            (now + interval, fetched.shared())
        });
        fetched.clone()
    }
}

pub(crate) async fn check_token<E: Env>(broker: &Broker<E>, token: &str) -> Result<Bearer, Denial> {
    let (env, config) = (&broker.env, &broker.config.login);
    let Some(ring) = &config.secrets.key_ring else {
        return Err(Denial::unnamed("the node has no JWKS to check a token by"));
    };
    let verify = || {
        let (keys, token) = (ring.state().keys.clone(), token.to_owned());
        let (env, config) = (env.clone(), broker.config.clone());
        let work =
            async move { jwt::verify(&token, &keys, &config.login.tokens, env.wall_clock()) };
        in_background(&broker.env, &broker.logins.token_turn, work)
    };
    let mut outcome = verify().await;
    if outcome == Err(TokenError::UnknownKey) {
        let fetched = ring.refetch(env.now(), config.jwks.max_backoff);
        timeout(env, env.now() + PATIENCE, fetched).await;
        outcome = verify().await;
    }
    outcome.map_err(|error| match &error {
        TokenError::Unacceptable { user, .. } => Denial::of(user, &error),
        _ => Denial::unnamed(error),
    })
}
