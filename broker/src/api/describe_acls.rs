//! PLACEHOLDER

use std::rc::Rc;

use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};
use millrace_shard::env::Env;

use super::Call;
use crate::Broker;

pub(crate) async fn handle<E: Env>(
    _: Rc<Broker<E>>,
    _: Call,
    _: DescribeAclsRequest,
) -> DescribeAclsResponse {
    DescribeAclsResponse::default()
}
