//! The client's side of SCRAM (RFC 5802). As in Kafka, names and passwords are not normalized.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use ring::rand::SystemRandom;
use ring::{digest, hmac, pbkdf2};

/// Fewer would let a false server crack the password cheaply, and more would let it stall us.
const ITERATIONS: RangeInclusive<u32> = 4_096..=1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scram {
    Sha256 = 1,
    Sha512 = 2,
}

impl Scram {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
        }
    }

    pub fn salted_password(self, password: &str, salt: &[u8], iterations: u32) -> Vec<u8> {
        let algorithm = match self {
            Self::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
            Self::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        };
        let iterations = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
        let mut salted = vec![0; self.hmac().digest_algorithm().output_len()];
        pbkdf2::derive(
            algorithm,
            iterations,
            salt,
            password.as_bytes(),
            &mut salted,
        );
        salted
    }

    fn hmac(self) -> hmac::Algorithm {
        match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }

    fn key(self, bytes: impl AsRef<[u8]>) -> hmac::Key {
        hmac::Key::new(self.hmac(), bytes.as_ref())
    }
}

/// For nonces and salts.
pub fn random_bytes() -> [u8; 24] {
    let random = ring::rand::generate(&SystemRandom::new());
    random.expect("the system has randomness").expose()
}

/// One password's last salting, which takes milliseconds that a load generator cannot spare.
#[derive(Clone, Default)]
pub struct KeyCache(Arc<Mutex<Option<Salted>>>);

struct Salted {
    salt: Vec<u8>,
    iterations: u32,
    password: Vec<u8>,
}

impl KeyCache {
    fn salted(&self, scram: Scram, password: &str, salt: Vec<u8>, iterations: u32) -> Vec<u8> {
        let mut last = self.0.lock().expect("salting does not panic");
        last.take_if(|last| last.salt != salt || last.iterations != iterations);
        let last = last.get_or_insert_with(|| Salted {
            password: scram.salted_password(password, &salt, iterations),
            salt,
            iterations,
        });
        last.password.clone()
    }
}

/// An exchange that waits for the server's first message.
pub struct Greeting {
    scram: Scram,
    nonce: String,
    bare: String,
}

/// What the server's last message must prove.
pub struct Expected {
    server_key: hmac::Key,
    transcript: String,
}

impl Greeting {
    pub fn new(scram: Scram, user: &str) -> Self {
        Self::with_nonce(scram, user, BASE64.encode(random_bytes()))
    }

    fn with_nonce(scram: Scram, user: &str, nonce: String) -> Self {
        let user = user.replace('=', "=3D").replace(',', "=2C");
        let bare = format!("n={user},r={nonce}");
        Self { scram, nonce, bare }
    }

    pub fn message(&self) -> String {
        format!("n,,{}", self.bare)
    }

    /// The client's last message. An error says what is wrong with the challenge.
    pub fn prove(
        self,
        challenge: &[u8],
        password: &str,
        keys: &KeyCache,
    ) -> Result<(String, Expected), &'static str> {
        let (challenge, nonce, salt, iterations) =
            parse(challenge).ok_or("its SCRAM challenge is malformed")?;
        if nonce.strip_prefix(&self.nonce).is_none_or(str::is_empty) {
            return Err("its SCRAM challenge is not for this login");
        }
        if !ITERATIONS.contains(&iterations) {
            return Err("its SCRAM iterations are not from 4096 to 1000000");
        }
        let scram = self.scram;
        let salted = scram.key(keys.salted(scram, password, salt, iterations));
        let client_key = hmac::sign(&salted, b"Client Key");
        let stored_key = digest::digest(scram.hmac().digest_algorithm(), client_key.as_ref());
        let unproven = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{unproven}", self.bare);
        let signature = hmac::sign(&scram.key(stored_key), transcript.as_bytes());
        let pairs = client_key.as_ref().iter().zip(signature.as_ref());
        let proof = BASE64.encode(Vec::from_iter(pairs.map(|(a, b)| a ^ b)));
        let expected = Expected {
            server_key: scram.key(hmac::sign(&salted, b"Server Key")),
            transcript,
        };
        Ok((format!("{unproven},p={proof}"), expected))
    }
}

/// The challenge as text, and its nonce, salt and iterations.
fn parse(challenge: &[u8]) -> Option<(&str, &str, Vec<u8>, u32)> {
    let text = str::from_utf8(challenge).ok()?;
    let mut fields = text.split(',');
    let mut next = |prefix: &str| fields.next()?.strip_prefix(prefix);
    let (nonce, salt, iterations) = (next("r=")?, next("s=")?, next("i=")?);
    Some((
        text,
        nonce,
        BASE64.decode(salt).ok()?,
        iterations.parse().ok()?,
    ))
}

impl Expected {
    pub fn is_met_by(&self, message: &[u8]) -> bool {
        let first = message.split(|&byte| byte == b',').next();
        let signature = first.and_then(|field| BASE64.decode(field.strip_prefix(b"v=")?).ok());
        signature.is_some_and(|signature| {
            hmac::verify(&self.server_key, self.transcript.as_bytes(), &signature).is_ok()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";

    fn prove(challenge: &str) -> Result<(String, Expected), &'static str> {
        let greeting = Greeting::with_nonce(Scram::Sha256, "user", NONCE[..20].to_owned());
        greeting.prove(challenge.as_bytes(), "pencil", &KeyCache::default())
    }

    #[test]
    fn the_exchange_of_rfc_7677_passes_and_no_other_signature_does() {
        let (proof, expected) =
            prove(&format!("r={NONCE},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096")).unwrap();
        let wanted = format!("c=biws,r={NONCE},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
        assert_eq!(proof, wanted);
        assert!(expected.is_met_by(b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="));
        for other in ["v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=", "v=", ""] {
            assert!(!expected.is_met_by(other.as_bytes()), "{other}");
        }
    }

    #[test]
    fn a_weak_or_foreign_challenge_gets_no_proof() {
        for (challenge, words) in [
            (format!("r={NONCE},s=c2FsdA==,i=1"), "iterations"),
            (format!("r={NONCE},s=c2FsdA==,i=4000000000"), "iterations"),
            ("r=other,s=c2FsdA==,i=4096".to_owned(), "not for this login"),
            (format!("r={NONCE},i=4096"), "malformed"),
        ] {
            assert!(prove(&challenge).err().unwrap().contains(words));
        }
    }

    #[test]
    fn a_new_salt_is_not_answered_from_the_cache() {
        let keys = KeyCache::default();
        for salt in [b"one", b"two", b"two"] {
            let fresh = Scram::Sha512.salted_password("pencil", salt, 2);
            assert_eq!(keys.salted(Scram::Sha512, "pencil", salt.into(), 2), fresh);
        }
    }
}
