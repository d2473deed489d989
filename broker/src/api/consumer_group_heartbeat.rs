//! PLACEHOLDER
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
pub(crate) async fn handle<E: millrace_shard::env::Env>(
    _: std::rc::Rc<crate::Broker<E>>,
    _: super::Call,
    _: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    Default::default()
}
