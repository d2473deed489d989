//! PLACEHOLDER
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};
pub(crate) async fn handle<E: millrace_shard::env::Env>(
    _: std::rc::Rc<crate::Broker<E>>,
    _: super::Call,
    _: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    Default::default()
}
