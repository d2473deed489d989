//! The cluster's users, and the command that changes one.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use millrace_proto::stored::metadata::{self as stored, record::Change};

use super::keys::{Hash, Keys};
use super::secret_bytes;
use crate::controller::{Command, Decision, Machine, Refusal};

/// Every node keeps them all in memory, and a snapshot states them in one batch.
pub(crate) const MAX_USERS: usize = 10_000;

/// A user's keys, by hash.
pub(crate) type UserKeys = [Option<Arc<Keys>>; 2];

/// Every user's salted password. It is part of the image.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Credentials {
    pub(crate) by_name: BTreeMap<Arc<str>, UserKeys>,
    /// It comes with the first user, and goes with the last.
    salt_secret: SaltSecret,
}

/// What the salts of names that are not stored are made from.
#[derive(Clone, Default, PartialEq)]
struct SaltSecret(Vec<u8>);

impl fmt::Debug for SaltSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Credentials {
    pub(super) fn salt_secret(&self) -> &[u8] {
        &self.salt_secret.0
    }

    pub(super) fn get(&self, user: &str, hash: Hash) -> Option<&Arc<Keys>> {
        self.by_name.get(user)?[hash as usize].as_ref()
    }

    pub(crate) fn replay(&mut self, record: &stored::Credential) {
        let Some(hash) = Hash::from_code(record.mechanism) else {
            return;
        };
        let keys = record.keys.as_ref().map(|keys| Keys {
            hash,
            salt: keys.salt[..].into(),
            iterations: keys.iterations,
            stored_key: keys.stored_key[..].into(),
            server_key: keys.server_key[..].into(),
        });
        let own = self.by_name.entry(record.user.as_str().into()).or_default();
        own[hash as usize] = keys.map(Arc::new);
        if *own == [None, None] {
            self.by_name.remove(record.user.as_str());
        }
        if self.by_name.is_empty() {
            self.salt_secret = SaltSecret::default();
        } else if !record.salt_secret.is_empty() {
            self.salt_secret = SaltSecret(record.salt_secret.to_vec());
        }
    }

    /// The records that state them all.
    pub(crate) fn records(&self) -> impl Iterator<Item = Change> {
        let all = (self.by_name.iter())
            .flat_map(|(user, own)| own.iter().flatten().map(move |keys| (user, keys)));
        let mut secret = self.salt_secret();
        all.map(move |(user, keys)| {
            record(user, keys.hash, Some(keys), std::mem::take(&mut secret))
        })
    }
}

fn record(user: &str, hash: Hash, keys: Option<&Keys>, salt_secret: &[u8]) -> Change {
    Change::Credential(stored::Credential {
        user: user.to_owned(),
        mechanism: hash.code().into(),
        keys: keys.map(|keys| stored::ScramKeys {
            salt: Bytes::copy_from_slice(&keys.salt),
            iterations: keys.iterations,
            stored_key: Bytes::copy_from_slice(&keys.stored_key),
            server_key: Bytes::copy_from_slice(&keys.server_key),
        }),
        salt_secret: Bytes::copy_from_slice(salt_secret),
    })
}

#[derive(Clone, Debug)]
pub(crate) struct AlterCredential {
    user: String,
    hash: Hash,
    keys: Option<Keys>,
    /// In case it makes the first user. The controller's own chance is not for secrets.
    salt_secret: SaltSecret,
}

impl AlterCredential {
    /// With no keys, it removes them.
    pub fn new(user: &str, hash: Hash, keys: Option<Keys>) -> Self {
        Self {
            user: user.to_owned(),
            hash,
            keys,
            salt_secret: SaltSecret(secret_bytes::<32>().into()),
        }
    }
}

impl Command for AlterCredential {
    type Reply = ();

    fn decide(self, machine: &Machine, _: &mut dyn FnMut() -> u64) -> Decision<()> {
        let users = &machine.image().credentials;
        if self.keys.is_none() && users.get(&self.user, self.hash).is_none() {
            let message = "Attempt to delete a user credential that does not exist";
            return Err(Refusal::new(ResponseError::ResourceNotFound, message));
        }
        if users.by_name.len() >= MAX_USERS && !users.by_name.contains_key(self.user.as_str()) {
            let message = format!("The cluster has {MAX_USERS} users, which is the limit.");
            return Err(Refusal::new(ResponseError::PolicyViolation, message));
        }
        let secret = match users.salt_secret() {
            [] => &self.salt_secret.0[..],
            _ => &[],
        };
        Ok((
            vec![record(&self.user, self.hash, self.keys.as_ref(), secret)],
            (),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replay(users: &mut Credentials, change: Change) {
        let Change::Credential(record) = change else {
            panic!("it is another kind of record");
        };
        users.replay(&record);
    }

    #[test]
    fn a_snapshot_states_the_users_and_the_secret_that_outlives_the_first() {
        let keys = Hash::ALL.map(|hash| Keys::from_salted(hash, b"salt", 5000, b"salted"));
        let mut users = Credentials::default();
        replay(
            &mut users,
            record("ann", Hash::Sha256, Some(&keys[0]), b"secret"),
        );
        for keys in &keys {
            replay(&mut users, record("bob", keys.hash, Some(keys), b""));
        }
        replay(&mut users, record("ann", Hash::Sha256, None, b""));
        assert_eq!(
            (users.by_name.len(), users.salt_secret()),
            (1, &b"secret"[..])
        );
        let mut restored = Credentials::default();
        (users.records()).for_each(|change| replay(&mut restored, change));
        assert_eq!(restored, users);
        for hash in Hash::ALL {
            replay(&mut users, record("bob", hash, None, b""));
        }
        assert_eq!(users, Credentials::default());
    }
}
