//! SaslAuthenticate, v0-2: one message of a login. From v1 the last answer says how long it lasts.

use std::rc::Rc;

use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse};
use millrace_proto::wire::Response;
use millrace_shard::env::Env;

use super::{Incoming, Work};
use crate::connection::Client;
use crate::security::login;

pub(super) fn start<E: Env>(
    client: &Rc<Client<E>>,
    incoming: Incoming<SaslAuthenticateRequest>,
) -> Work {
    let client = client.clone();
    Box::pin(async move {
        let (id, version) = (incoming.correlation_id, incoming.call.version);
        let outcome = login::authenticate(&client, &incoming.request.auth_bytes).await;
        let (key, arrived) = (incoming.call.api.key, incoming.call.arrived);
        drop(incoming);
        let body = match outcome {
            Ok(answer) => SaslAuthenticateResponse::default()
                .with_error_message(None)
                .with_auth_bytes(answer.message.into())
                .with_session_lifetime_ms(match version {
                    0 => 0,
                    _ => answer.lifetime.as_millis() as i64,
                }),
            Err(refusal) => SaslAuthenticateResponse::default()
                .with_error_code(refusal.error.code())
                .with_error_message(Some(refusal.message.into())),
        };
        client.broker.count_request(key, arrived, &body);
        Ok(Some(Response::encode(id, version, &body)?))
    })
}
