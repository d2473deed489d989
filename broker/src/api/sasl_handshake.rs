//! SaslHandshake, v0-1: names the mechanism of a login. After v0 its messages are bare frames.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslHandshakeRequest, SaslHandshakeResponse};
use millrace_proto::wire::Response;
use millrace_shard::env::Env;

use super::{Incoming, Work};
use crate::connection::Client;
use crate::security::login;

pub(super) fn start<E: Env>(
    client: &Rc<Client<E>>,
    incoming: Incoming<SaslHandshakeRequest>,
) -> Work {
    let client = client.clone();
    Box::pin(async move {
        let (id, version) = (incoming.correlation_id, incoming.call.version);
        let outcome = login::handshake(&client, &incoming.request.mechanism, version == 0).await;
        let (key, arrived) = (incoming.call.api.key, incoming.call.arrived);
        drop(incoming);
        let mut body = SaslHandshakeResponse::default()
            .with_error_code(outcome.err().map_or(0, |error| error.code()));
        if outcome != Err(ResponseError::IllegalSaslState) {
            let enabled = client.listener.mechanisms.iter();
            body.mechanisms = enabled.map(|mechanism| mechanism.name().into()).collect();
        }
        client.broker.count_request(key, arrived, &body);
        Ok(Some(Response::encode(id, version, &body)?))
    })
}
