//! Why a broker hung up without a word.
//!
//! A plain listener does that to TLS, and a SASL listener to a client that does not log in. So does
//! a broker that is stopping, which is worth a retry. One more connection tells them apart, and
//! carries no secret.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::SaslHandshakeRequest;

use crate::{Connection, Error, Security, login};

const PATIENCE: Duration = Duration::from_secs(5);

/// For an error in opening a connection.
pub fn opening(error: Error, timeout: Duration, security: &Security) -> Error {
    match error {
        Error::Disconnected { address, .. }
            if security.has_tls() && Connection::open(&address, timeout.min(PATIENCE)).is_ok() =>
        {
            Error::NoTls { address }
        }
        error => error,
    }
}

/// For an error in a connection's first request.
pub fn first_request(error: Error, timeout: Duration, security: &Security) -> Error {
    let (Error::Disconnected { address, .. }, None) = (&error, security.sasl()) else {
        return error;
    };
    let request = SaslHandshakeRequest::default().with_mechanism("NONE".into());
    let reply = Connection::open_with(address, timeout.min(PATIENCE), security)
        .and_then(|mut probe| probe.call_at(login::VERSION, &request));
    match reply {
        Ok(reply) if reply.error_code == ResponseError::UnsupportedSaslMechanism.code() => {
            Error::NeedsLogin {
                address: address.clone(),
                mechanisms: login::mechanisms(&reply),
            }
        }
        _ => error,
    }
}
