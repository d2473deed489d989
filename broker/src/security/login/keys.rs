//! What is kept of a password, as in RFC 5802. It is not enough to log in with.

use std::fmt;
use std::num::NonZeroU32;

use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

/// Kafka's bounds.
pub const MIN_ITERATIONS: u32 = 4096;
pub const MAX_ITERATIONS: u32 = 16_384;
/// Twice the longest that clients make.
pub const MAX_SALT_BYTES: usize = 128;
/// Some tens of microseconds.
const ITERATIONS_PER_STEP: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    Sha256,
    Sha512,
}

impl Hash {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    /// Its mechanism's number in Kafka's protocol.
    pub fn code(self) -> i8 {
        self as i8 + 1
    }

    pub fn from_code(code: i32) -> Option<Self> {
        (Self::ALL.into_iter()).find(|hash| i32::from(hash.code()) == code)
    }

    pub fn output_bytes(self) -> usize {
        self.hmac().digest_algorithm().output_len()
    }

    fn hmac(self) -> hmac::Algorithm {
        match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }

    pub(super) fn sign(self, key: &[u8], message: &[u8]) -> hmac::Tag {
        hmac::sign(&hmac::Key::new(self.hmac(), key), message)
    }

    fn digest(self, bytes: &[u8]) -> digest::Digest {
        digest::digest(self.hmac().digest_algorithm(), bytes)
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Keys {
    pub hash: Hash,
    pub salt: Box<[u8]>,
    pub iterations: u32,
    pub stored_key: Box<[u8]>,
    pub server_key: Box<[u8]>,
}

impl Keys {
    pub fn from_salted(hash: Hash, salt: &[u8], iterations: u32, salted_password: &[u8]) -> Self {
        let client_key = hash.sign(salted_password, b"Client Key");
        Self {
            hash,
            salt: salt.into(),
            iterations,
            stored_key: hash.digest(client_key.as_ref()).as_ref().into(),
            server_key: hash.sign(salted_password, b"Server Key").as_ref().into(),
        }
    }

    /// It takes milliseconds, so it is not for a shard that serves.
    pub fn from_password(hash: Hash, salt: &[u8], password: &[u8]) -> Self {
        const ITERATIONS: NonZeroU32 = NonZeroU32::new(MIN_ITERATIONS).unwrap();
        let algorithm = match hash {
            Hash::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
            Hash::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        };
        let mut salted = vec![0; hash.output_bytes()];
        pbkdf2::derive(algorithm, ITERATIONS, salt, password, &mut salted);
        Self::from_salted(hash, salt, MIN_ITERATIONS, &salted)
    }

    pub(super) fn has_client_key(&self, client_key: &[u8]) -> bool {
        let digest = self.hash.digest(client_key);
        digest.as_ref().ct_eq(&self.stored_key).into()
    }

    pub(super) async fn has_password<F: Future>(
        &self,
        password: &[u8],
        pause: impl Fn() -> F,
    ) -> bool {
        let salted = salt_in_steps(self.hash, password, (&self.salt, self.iterations), pause).await;
        self.has_client_key(self.hash.sign(&salted, b"Client Key").as_ref())
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Keys").field("hash", &self.hash)).finish_non_exhaustive()
    }
}

/// PBKDF2 for one block, written out because ring's cannot pause.
pub(super) async fn salt_in_steps<F: Future>(
    hash: Hash,
    password: &[u8],
    (salt, iterations): (&[u8], u32),
    pause: impl Fn() -> F,
) -> Vec<u8> {
    let key = hmac::Key::new(hash.hmac(), password);
    let mut link = hmac::sign(&key, &[salt, &1_u32.to_be_bytes()].concat());
    let mut salted = link.as_ref().to_vec();
    for done in 1..iterations {
        link = hmac::sign(&key, link.as_ref());
        xor(&mut salted, link.as_ref());
        if done.is_multiple_of(ITERATIONS_PER_STEP) {
            pause().await;
        }
    }
    salted
}

pub(super) fn xor(into: &mut [u8], other: &[u8]) {
    into.iter_mut().zip(other).for_each(|(a, b)| *a ^= b);
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::executor::block_on;

    use super::*;

    #[test]
    fn checking_in_steps_agrees_with_ring_and_pauses_often() {
        for hash in Hash::ALL {
            let keys = Keys::from_password(hash, b"salt", b"pencil");
            let pauses = Cell::new(0);
            let pause = || async { pauses.update(|count| count + 1) };
            assert!(block_on(keys.has_password(b"pencil", pause)));
            assert_eq!(pauses.get(), 63);
            assert!(!block_on(keys.has_password(b"pencil ", pause)));
            assert_eq!(
                format!("{keys:?}"),
                format!("Keys {{ hash: {hash:?}, .. }}")
            );
        }
    }
}
