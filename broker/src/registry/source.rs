//! For the admin API: the schema of an id, with all that is needed to parse it.

use std::net::SocketAddr;
use std::rc::Rc;

use hyper::StatusCode;
use millrace_proto::peer::RegistryRequest;
use millrace_schemas::{Format, Reference, Schema};
use millrace_shard::env::Env;
use serde::{Deserialize, Serialize};

use super::fault::{Code, Fault};
use super::forward;
use super::threads::briefly;
use crate::Broker;
use crate::http::Failure;
use crate::metadata::SCHEMAS_TOPIC;
use crate::security::Principal;

/// The port takes no such method, so only nodes ask this.
pub(super) const METHOD: &str = "RESOLVE";

#[derive(Serialize, Deserialize)]
pub(crate) struct Source {
    pub format: Format,
    pub text: String,
    /// Names and texts, direct or not, dependencies first.
    pub references: Vec<(String, String)>,
}

impl Source {
    /// Not on a shard: see [`super::in_spare_time`].
    pub fn parse(&self) -> Result<Schema, millrace_schemas::Error> {
        let references = self.references.iter().cloned();
        let references = Vec::from_iter(references.map(|(name, text)| Reference { name, text }));
        Schema::parse(self.format, &self.text, &references)
    }
}

/// `None` if the default context has no such id, or there is no `_schemas`. It fails with 403 unless
/// the caller may read the schema, with 422 if its references cannot be had, and with 503 if the
/// registry cannot answer. It needs no `--registry`, and may take as long as an election.
pub(crate) async fn find_schema<E: Env>(
    home: &Rc<Broker<E>>,
    caller: (Principal, SocketAddr),
    id: i32,
) -> Result<Option<Source>, Failure> {
    if home.image().topic(SCHEMAS_TOPIC).is_none() {
        return Ok(None);
    }
    let request = RegistryRequest {
        method: METHOD.to_owned(),
        target: format!("/schemas/ids/{id}"),
        ..RegistryRequest::default()
    };
    let answer = forward::to_leader(home, caller, request).await;
    let (status, body) = answer.map_err(|fault| Failure::unavailable(fault.message))?;
    if status == StatusCode::OK {
        let source = briefly(move || serde_json::from_slice(&body)).await;
        return source.map(Some).map_err(Failure::unavailable);
    }
    match serde_json::from_slice::<Fault>(&body).map_err(Failure::unavailable)? {
        fault if fault.is(Code::NoSchema) => Ok(None),
        fault => match StatusCode::from_u16(status) {
            Ok(status) if status.is_client_error() => Err(Failure::new(status, fault.message)),
            _ => Err(Failure::unavailable(fault.message)),
        },
    }
}
