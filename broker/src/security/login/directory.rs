//! Finding the keys for a name.
//!
//! A name with no keys gets a decoy, which looks and costs like a user's and matches no password.
//! Its salt and the superuser's follow from a secret in the metadata, so they are the same on every
//! node and after a restart, and no client can work them out. Before the first user is stored there
//! is nobody to tell them from, and the cluster's id stands in for the secret.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use millrace_shard::budget::Budget;
use millrace_shard::env::Env;
use ring::hmac;

use super::Credentials;
use super::credentials::UserKeys;
use super::keys::{Hash, Keys, MAX_SALT_BYTES, MIN_ITERATIONS, salt_in_steps};
use crate::Broker;

const SALT_BYTES: usize = 32;
/// A decoy copies the form of one of the first this many users.
const MODELS: usize = 64;
pub(super) const NO_SUCH_USER: &str = "no such user has a password for this mechanism";

/// Every user at one moment.
pub(super) struct Directory {
    users: Arc<Credentials>,
    derived: Rc<Derived>,
}

pub(super) struct Found {
    pub keys: Arc<Keys>,
    pub is_decoy: bool,
}

/// What follows from the secret.
struct Derived {
    secret: Vec<u8>,
    key: hmac::Key,
    /// It is this node's own, and hides any stored user of its name.
    superuser: Option<(String, UserKeys)>,
}

/// A shard derives once for each secret, in the first login that needs it.
pub(super) struct Cache {
    turn: Budget,
    last: RefCell<Option<Rc<Derived>>>,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            turn: Budget::new(1),
            last: RefCell::default(),
        }
    }
}

impl Directory {
    pub async fn of<E: Env>(broker: &Broker<E>) -> Self {
        let cache = &broker.logins.directory;
        let _turn = cache.turn.acquire(1).await;
        let users = broker.image().credentials.clone();
        let secret = match users.salt_secret() {
            [] => broker.cluster.id().to_string().into_bytes(),
            secret => secret.to_vec(),
        };
        let last = cache.last.borrow().clone();
        let derived = match last.filter(|last| last.secret == secret) {
            Some(last) => last,
            None => Rc::new(Derived::new(broker, secret).await),
        };
        cache.last.replace(Some(derived.clone()));
        Self { users, derived }
    }

    pub fn find(&self, user: &str, hash: Hash) -> Found {
        // It is made for every name, so that all take as long.
        let decoy = Arc::new(self.decoy(user, hash));
        let own = match &self.derived.superuser {
            Some((name, keys)) if name == user => keys[hash as usize].as_ref(),
            _ => self.users.get(user, hash),
        };
        Found {
            is_decoy: own.is_none(),
            keys: own.cloned().unwrap_or(decoy),
        }
    }

    fn decoy(&self, user: &str, hash: Hash) -> Keys {
        let mut salt = noise(&self.derived.key, user, hash);
        let all = self.derived.superuser.iter().map(|(_, own)| own);
        let all = all.chain(self.users.by_name.values()).take(MODELS);
        let models = Vec::from_iter(all.filter_map(|own| own[hash as usize].as_deref()));
        let model = models.get(usize::from(salt[MAX_SALT_BYTES]) % models.len().max(1));
        salt.truncate(model.map_or(SALT_BYTES, |model| model.salt.len()));
        // Java's client makes its salts of digits and small letters.
        if model.is_some_and(|model| model.salt.iter().all(u8::is_ascii_alphanumeric)) {
            let digit = |byte: u8| b"0123456789abcdefghijklmnopqrstuvwxyz"[usize::from(byte % 36)];
            salt.iter_mut().for_each(|byte| *byte = digit(*byte));
        }
        // No hash is empty, so nothing matches it.
        Keys {
            hash,
            salt: salt.into(),
            iterations: model.map_or(MIN_ITERATIONS, |model| model.iterations),
            stored_key: Box::default(),
            server_key: Box::default(),
        }
    }
}

impl Derived {
    async fn new<E: Env>(broker: &Broker<E>, secret: Vec<u8>) -> Self {
        let (config, key) = (
            &broker.config.login,
            hmac::Key::new(hmac::HMAC_SHA512, &secret),
        );
        let mut superuser = None;
        if let (Some(name), Some(password)) =
            (&config.superuser, &config.secrets.superuser_password)
        {
            let mut own = UserKeys::default();
            for hash in Hash::ALL {
                let salt = &noise(&key, name, hash)[..SALT_BYTES];
                let pause = || broker.env.yield_if_needed();
                let salted =
                    salt_in_steps(hash, password.as_bytes(), (salt, MIN_ITERATIONS), pause).await;
                let keys = Keys::from_salted(hash, salt, MIN_ITERATIONS, &salted);
                own[hash as usize] = Some(keys.into());
            }
            superuser = Some((name.clone(), own));
        }
        Self {
            secret,
            key,
            superuser,
        }
    }
}

/// More bytes than a salt may have, which only this name gives.
fn noise(key: &hmac::Key, user: &str, hash: Hash) -> Vec<u8> {
    let mut bytes = Vec::new();
    while bytes.len() <= MAX_SALT_BYTES {
        let input = [&[hash as u8, bytes.len() as u8][..], user.as_bytes()].concat();
        bytes.extend_from_slice(hmac::sign(key, &input).as_ref());
    }
    bytes
}
