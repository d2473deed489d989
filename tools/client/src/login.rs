//! One SASL login, with no I/O, so that blocking and non-blocking connections share it.
//!
//! Its requests have a correlation id of their own, as a second login may start while replies to
//! other requests are still due. No other request may be sent until it ends.

use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslHandshakeRequest, SaslHandshakeResponse,
};

use crate::scram::{Expected, Greeting, Scram};
use crate::{Error, Result, Sasl, Security, decode_response, encode_request};

const CORRELATION_ID: i32 = i32::MIN;
/// Of both requests. Kafka has had them since 2.2, with re-authentication.
pub(crate) const VERSION: i16 = 1;
/// The part of a session after which it is renewed. The rest is for requests on their way.
const RENEWAL_SHARE: f64 = 0.8;

pub struct Login {
    address: String,
    security: Security,
    state: State,
    asked_at: Instant,
}

/// What the next reply is.
enum State {
    Mechanisms,
    Challenge(Greeting),
    Signature(Expected),
    Verdict,
    /// The broker has said what is wrong with a token, and is about to refuse it.
    Refusal,
}

pub enum Progress {
    /// Another request has been written.
    Pending(Box<Login>),
    /// If the session has an end, log in again before any request from `renew_at` on.
    Done { renew_at: Option<Instant> },
}

impl Login {
    /// Appends the first request to `out`, unless `security` has no login.
    pub fn begin(address: &str, security: &Security, out: &mut Vec<u8>) -> Result<Option<Self>> {
        let Some(sasl) = security.sasl() else {
            return Ok(None);
        };
        let request = SaslHandshakeRequest::default().with_mechanism(sasl.mechanism().into());
        encode_request(out, CORRELATION_ID, VERSION, &request)?;
        Ok(Some(Self {
            address: address.to_owned(),
            security: security.clone(),
            state: State::Mechanisms,
            asked_at: Instant::now(),
        }))
    }

    /// Whether a reply, less its length, is to a login.
    pub fn owns(frame: &[u8]) -> bool {
        frame.starts_with(&CORRELATION_ID.to_be_bytes())
    }

    /// Takes a reply, and appends the next request to `out` if there is one.
    pub fn advance(mut self, frame: Bytes, out: &mut Vec<u8>) -> Result<Progress> {
        let (state, message) = match std::mem::replace(&mut self.state, State::Refusal) {
            State::Mechanisms => self.greet(frame)?,
            state => {
                let reply = decode_response::<SaslAuthenticateRequest>(
                    &self.address,
                    frame,
                    CORRELATION_ID,
                    VERSION,
                )?;
                let words = reply.error_message.as_deref();
                Error::check(reply.error_code, words, || self.subject())?;
                match self.answer(state, &reply.auth_bytes)? {
                    Some(next) => next,
                    None => return Ok(self.done(reply.session_lifetime_ms)),
                }
            }
        };
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
        encode_request(out, CORRELATION_ID, VERSION, &request)?;
        (self.state, self.asked_at) = (state, Instant::now());
        Ok(Progress::Pending(Box::new(self)))
    }

    fn greet(&self, frame: Bytes) -> Result<(State, String)> {
        let reply =
            decode_response::<SaslHandshakeRequest>(&self.address, frame, CORRELATION_ID, VERSION)?;
        let offer = (reply.error_code == ResponseError::UnsupportedSaslMechanism.code())
            .then(|| format!("it takes only {}", mechanisms(&reply)));
        Error::check(reply.error_code, offer.as_deref(), || self.subject())?;
        let greet = |scram, user: &str| {
            let greeting = Greeting::new(scram, user);
            let message = greeting.message();
            (State::Challenge(greeting), message)
        };
        Ok(match self.sasl() {
            Sasl::Plain { user, password } => (State::Verdict, format!("\0{user}\0{password}")),
            Sasl::Scram256 { user, .. } => greet(Scram::Sha256, user),
            Sasl::Scram512 { user, .. } => greet(Scram::Sha512, user),
            bearer @ (Sasl::OAuthBearer { .. } | Sasl::RenewedBearer(_)) => {
                let (_, token) = bearer.credentials();
                let message = format!("n,,\x01auth=Bearer {token}\x01\x01");
                (State::Verdict, message)
            }
        })
    }

    /// `None` if `message` ends the login well.
    fn answer(&self, state: State, message: &[u8]) -> Result<Option<(State, String)>> {
        let unproven = |detail| Error::Unproven {
            address: self.address.clone(),
            detail,
        };
        match state {
            State::Challenge(greeting) => {
                let (_, password) = self.sasl().credentials();
                let proven = greeting.prove(message, &password, &self.security.keys);
                let (proof, expected) = proven.map_err(unproven)?;
                Ok(Some((State::Signature(expected), proof)))
            }
            State::Signature(expected) if expected.is_met_by(message) => Ok(None),
            State::Signature(_) => Err(unproven("its SCRAM signature is wrong")),
            State::Verdict if message.is_empty() => Ok(None),
            State::Verdict => Ok(Some((State::Refusal, "\x01".to_owned()))),
            State::Mechanisms | State::Refusal => Err(unproven("it does not end the exchange")),
        }
    }

    fn done(&self, lifetime_ms: i64) -> Progress {
        let lifetime = u64::try_from(lifetime_ms).ok().filter(|&ms| ms > 0);
        let renewal = lifetime.map(|ms| Duration::from_millis(ms).mul_f64(RENEWAL_SHARE));
        Progress::Done {
            renew_at: renewal.and_then(|renewal| self.asked_at.checked_add(renewal)),
        }
    }

    fn sasl(&self) -> &Sasl {
        self.security.sasl().expect("a login has a mechanism")
    }

    fn subject(&self) -> String {
        let (address, mechanism) = (&self.address, self.sasl().mechanism());
        match self.sasl().credentials() {
            (Some(user), _) => format!("cannot log in to {address} as {user:?} by {mechanism}"),
            (None, _) => format!("cannot log in to {address} by {mechanism}"),
        }
    }
}

pub(crate) fn mechanisms(reply: &SaslHandshakeResponse) -> String {
    let names = reply.mechanisms.iter();
    Vec::from_iter(names.map(|name| name.escape_debug().to_string())).join(", ")
}
