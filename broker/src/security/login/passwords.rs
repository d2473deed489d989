//! Checking a password that a client has sent as it is, by PLAIN or to the HTTP port.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use millrace_shard::budget::Budget;
use millrace_shard::env::Env;
use ring::hmac;

use super::directory::{Directory, NO_SUCH_USER};
use super::keys::{Hash, Keys};
use super::plain::Message;
use super::scram::WRONG_PASSWORD;
use super::{Denial, in_background, secret_bytes};
use crate::Broker;
use crate::security::Principal;

const MAX_REMEMBERED: usize = 1024;

pub(super) struct Passwords {
    turn: Budget,
    memory_key: hmac::Key,
    /// Keyed hashes of passwords that have passed, so that a client's next connection is cheap.
    remembered: RefCell<BTreeSet<Box<[u8]>>>,
}

impl Default for Passwords {
    fn default() -> Self {
        Self {
            turn: Budget::new(1),
            memory_key: hmac::Key::new(hmac::HMAC_SHA256, &secret_bytes::<32>()),
            remembered: RefCell::default(),
        }
    }
}

impl Passwords {
    /// It changes with the keys, so an old password is not remembered as good.
    fn fingerprint(&self, keys: &Keys, password: &[u8]) -> Box<[u8]> {
        let both = [
            &[keys.stored_key.len() as u8][..],
            &keys.stored_key[..],
            password,
        ]
        .concat();
        hmac::sign(&self.memory_key, &both).as_ref().into()
    }

    fn remember(&self, fingerprint: Box<[u8]>) {
        let mut remembered = self.remembered.borrow_mut();
        if remembered.len() >= MAX_REMEMBERED {
            remembered.pop_first();
        }
        remembered.insert(fingerprint);
    }
}

/// The password of either of a user's SCRAM mechanisms passes. A failure always costs both.
pub(crate) async fn check_password<E: Env>(
    broker: &Broker<E>,
    Message { user, password }: Message<'_>,
) -> Result<Principal, Denial> {
    let (passwords, directory) = (&broker.logins.passwords, Directory::of(broker).await);
    let mut found = Hash::ALL.map(|hash| directory.find(user, hash));
    drop(directory);
    found.sort_by_key(|found| found.is_decoy);
    let is_user = !found[0].is_decoy;
    let keys = found.map(|found| found.keys);
    let is_remembered = |keys: &Arc<Keys>| {
        let fingerprint = passwords.fingerprint(keys, password);
        passwords.remembered.borrow().contains(&fingerprint)
    };
    if keys.iter().any(is_remembered) {
        return Ok(Principal::user(user));
    }
    let (env, copy) = (broker.env.clone(), password.to_vec());
    let matching = async move {
        for keys in keys {
            if keys.has_password(&copy, || env.yield_if_needed()).await {
                return Some(keys);
            }
        }
        None
    };
    match in_background(&broker.env, &passwords.turn, matching).await {
        Some(keys) => {
            passwords.remember(passwords.fingerprint(&keys, password));
            Ok(Principal::user(user))
        }
        None if is_user => Err(Denial::of(user, WRONG_PASSWORD)),
        None => Err(Denial::of(user, NO_SUCH_USER)),
    }
}
