//! Logging in: each mechanism, the users, and what a client may do before, during and after.

mod http;
mod jwks;
mod passwords;
mod renewal;
mod starting;
mod strangers;
mod tokens;
mod users;

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    MetadataRequest, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
};
use millrace_client::{Connection, Error, Sasl};
use millrace_pki::Issuer;
use serde_json::{Value, json};

use crate::harness::records::checked;
use crate::harness::secured::{SUPERUSER, SUPERUSER_PASSWORD, scram};
use crate::harness::{Broker, Launch, eventually, text};

const JWKS_URL: &str = "sasl.oauthbearer.jwks.endpoint.url";

/// With SASL, and no delay after a failure.
fn launch() -> Launch {
    (Launch::new().sasl()).set("connection.failed.authentication.delay.ms", "0")
}

/// It takes this issuer's tokens, by the file `jwks.json`.
fn launch_trusting(issuer: &Issuer) -> Launch {
    let launch = launch();
    let path = launch.file("jwks.json", issuer.jwks());
    launch.set(JWKS_URL, &format!("file://{path}"))
}

/// PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512.
fn by_password(user: &str, password: &str) -> [Sasl; 3] {
    let (user, password) = (user.to_owned(), password.to_owned());
    let plain = Sasl::Plain {
        user: user.clone(),
        password: password.clone(),
    };
    [
        plain,
        scram(&user, &password),
        Sasl::Scram512 { user, password },
    ]
}

fn bearer(token: String) -> Sasl {
    Sasl::OAuthBearer { token }
}

/// Of a token that expires this many seconds from now.
fn claims(user: &str, seconds: i64) -> Value {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    json!({ "sub": user, "exp": now.as_secs() as i64 + seconds })
}

/// Logs in and makes a request. An error is what the broker said of a failed login.
#[track_caller]
fn log_in(broker: &Broker, sasl: Sasl) -> Result<(), String> {
    match broker.connect_with(&broker.security().clone().with_sasl(sasl)) {
        Ok(mut connection) => {
            assert_served(&mut connection);
            Ok(())
        }
        Err(Error::Refused {
            code: ResponseError::SaslAuthenticationFailed,
            message,
            ..
        }) => Err(message.unwrap()),
        Err(error) => panic!("{error}"),
    }
}

/// It needs a login, and no ACL.
fn metadata() -> MetadataRequest {
    MetadataRequest::default().with_topics(Some(Vec::new()))
}

#[track_caller]
fn assert_served(connection: &mut Connection) {
    assert!(!connection.call(&metadata()).unwrap().brokers.is_empty());
}

/// A connection that has sent only ApiVersions.
fn stranger(broker: &Broker) -> Connection {
    broker.connect_with(&broker.security().anonymous()).unwrap()
}

fn handshake(connection: &mut Connection, mechanism: &str) -> Result<(), ResponseError> {
    let request = SaslHandshakeRequest::default().with_mechanism(text(mechanism));
    checked(connection.call_at(1, &request).unwrap().error_code, ())
}

fn message(content: &str) -> SaslAuthenticateRequest {
    SaslAuthenticateRequest::default().with_auth_bytes(Bytes::from(content.to_owned()))
}

/// A handshake, and the first message.
#[track_caller]
fn begin(connection: &mut Connection, mechanism: &str, first: &str) -> SaslAuthenticateResponse {
    handshake(connection, mechanism).unwrap();
    connection.call(&message(first)).unwrap()
}

fn superuser_message() -> String {
    format!("\0{SUPERUSER}\0{SUPERUSER_PASSWORD}")
}

/// The salt and the iterations that SCRAM-SHA-256 shows for a name.
fn salting(broker: &Broker, user: &str) -> String {
    let first = format!("n,,n={user},r=nonce");
    let reply = begin(&mut stranger(broker), "SCRAM-SHA-256", &first);
    let challenge = str::from_utf8(&reply.auth_bytes).unwrap();
    challenge.split_once(",s=").unwrap().1.to_owned()
}

/// Waits for one line with all these words.
#[track_caller]
fn until_logged(broker: &Broker, words: &[&str]) {
    let has_all = |line: &str| words.iter().all(|word| line.contains(word));
    eventually(&format!("a line with {words:?}"), || {
        broker.process.log().lines().any(has_all).then_some(())
    });
}
