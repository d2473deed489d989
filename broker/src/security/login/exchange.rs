//! One login, from a client's message to the next step, for every mechanism.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use millrace_proto::Timestamp;
use millrace_shard::env::Env;

use super::directory::{Directory, NO_SUCH_USER};
use super::keys::Hash;
use super::plain::OTHER_USER;
use super::{Denial, Mechanism, check_password, check_token, oauth, plain, scram, secret_bytes};
use crate::Broker;
use crate::security::Principal;

/// What the next message is.
pub(super) enum Exchange {
    First(Mechanism),
    Proof {
        user: String,
        is_decoy: bool,
        server: Box<scram::Server>,
    },
}

pub(super) enum Step {
    Challenge(String, Exchange),
    Done {
        last: String,
        principal: Principal,
        expiry: Option<Timestamp>,
    },
    /// The client is told in a challenge, and fails with its answer to that.
    BadToken(Denial),
}

impl Exchange {
    pub async fn step<E: Env>(self, broker: &Broker<E>, message: &[u8]) -> Result<Step, Denial> {
        let done = |last, principal| Step::Done {
            last,
            principal,
            expiry: None,
        };
        match self {
            Self::First(Mechanism::Plain) => {
                let message = plain::parse(message).map_err(Denial::unnamed)?;
                Ok(done(String::new(), check_password(broker, message).await?))
            }
            Self::First(Mechanism::Scram(hash)) => challenge(broker, hash, message).await,
            Self::First(Mechanism::OAuthBearer) => take_token(broker, message).await,
            Self::Proof {
                user,
                is_decoy,
                server,
            } => match server.finish(message) {
                _ if is_decoy => Err(Denial::of(&user, NO_SUCH_USER)),
                Ok(last) => Ok(done(last, Principal::user(&user))),
                Err(fault) => Err(Denial::of(&user, fault)),
            },
        }
    }
}

async fn challenge<E: Env>(broker: &Broker<E>, hash: Hash, message: &[u8]) -> Result<Step, Denial> {
    let first = scram::parse_first(message).map_err(Denial::unnamed)?;
    let found = Directory::of(broker).await.find(&first.user, hash);
    let nonce = BASE64_URL_SAFE_NO_PAD.encode(secret_bytes::<24>());
    let (server, challenge) = scram::Server::new(&first, found.keys, &nonce);
    let next = Exchange::Proof {
        user: first.user,
        is_decoy: found.is_decoy,
        server: Box::new(server),
    };
    Ok(Step::Challenge(challenge, next))
}

async fn take_token<E: Env>(broker: &Broker<E>, message: &[u8]) -> Result<Step, Denial> {
    let message = oauth::parse(message).map_err(Denial::unnamed)?;
    let bearer = match check_token(broker, message.token).await {
        Ok(bearer) => bearer,
        Err(denial) => return Ok(Step::BadToken(denial)),
    };
    if message.acts_as.is_some_and(|other| other != bearer.user) {
        return Err(Denial::of(&bearer.user, OTHER_USER));
    }
    Ok(Step::Done {
        last: String::new(),
        principal: Principal::user(&bearer.user),
        expiry: Some(bearer.expiry),
    })
}
