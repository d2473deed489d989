//! PLACEHOLDER

use std::rc::Rc;

use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
};
use millrace_shard::env::Env;

use super::Call;
use crate::Broker;

pub(crate) async fn handle<E: Env>(
    _: Rc<Broker<E>>,
    _: Call,
    _: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    AlterUserScramCredentialsResponse::default()
}
