//! Heartbeat: keeps a member's session alive, and tells it when to rejoin. v3 adds static members.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};
use millrace_shard::env::Env;

use super::Call;
use crate::group::convert::{error_code, identity, text};
use crate::{Broker, group};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    _: Call,
    request: HeartbeatRequest,
) -> HeartbeatResponse {
    let who = identity(&request.member_id, &request.group_instance_id);
    let beat = group::heartbeat(&broker, text(&request.group_id), who, request.generation_id);
    let result = match beat.await {
        // As in Kafka: the member keeps its partitions, and its session starts after the load.
        Err(ResponseError::CoordinatorLoadInProgress) => Ok(()),
        result => result,
    };
    HeartbeatResponse::default().with_error_code(error_code(result))
}
