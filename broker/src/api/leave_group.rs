//! LeaveGroup: removes members at once, without waiting for their sessions to end.
//!
//! Up to v2 it names one member, whose error is the request's. From v3 it names many, by member id
//! or instance id, and each has its own error.

use std::rc::Rc;

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};
use millrace_shard::env::Env;

use super::Call;
use crate::group::convert::{each, error_code, identity, text};
use crate::group::messages::Command;
use crate::{Broker, group};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: LeaveGroupRequest,
) -> LeaveGroupResponse {
    let members = match call.version {
        ..3 => vec![MemberIdentity::default().with_member_id(request.member_id)],
        _ => request.members,
    };
    let who = |member: &MemberIdentity| identity(&member.member_id, &member.group_instance_id);
    let leave = Command::Leave(members.iter().map(who).collect());
    let response = LeaveGroupResponse::default();
    match each(group::submit(&broker, text(&request.group_id), leave).await) {
        Err(error) => response.with_error_code(error.code()),
        Ok(results) if call.version < 3 => response.with_error_code(error_code(results[0])),
        Ok(results) => {
            let members = members.into_iter().zip(results).map(|(member, result)| {
                MemberResponse::default()
                    .with_member_id(member.member_id)
                    .with_group_instance_id(member.group_instance_id)
                    .with_error_code(error_code(result))
            });
            response.with_members(members.collect())
        }
    }
}
