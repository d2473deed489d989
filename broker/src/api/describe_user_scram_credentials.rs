//! PLACEHOLDER

use std::rc::Rc;

use kafka_protocol::messages::{
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};
use millrace_shard::env::Env;

use super::Call;
use crate::Broker;

pub(crate) async fn handle<E: Env>(
    _: Rc<Broker<E>>,
    _: Call,
    _: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    DescribeUserScramCredentialsResponse::default()
}
