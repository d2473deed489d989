//! JoinGroup: asks for a place in a group's next generation, and waits until that starts.
//!
//! v1 adds the rebalance timeout. From v4 a new member is handed an id and joins again. v5 adds
//! static members, v7 the protocol type in the reply, and v9 a leader that does not assign.

use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_shard::env::Env;

use super::Call;
use crate::Broker;
use crate::group;
use crate::group::convert::{client_host, identity, millis, nonce, string, text};
use crate::group::messages::{Answer, Command, Join, Joined, Outcome, Protocol, Text};

pub(crate) fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: &Call,
    request: &JoinGroupRequest,
) -> impl Future<Output = JoinGroupResponse> + use<E> {
    let (version, group) = (call.version, text(&request.group_id));
    let member_id = text(&request.member_id);
    let join = command(&broker.env, call, request);
    async move {
        let outcome = match join {
            _ if group.is_empty() => Err(ResponseError::InvalidGroupId),
            Some(join) => group::submit(&broker, group, Command::Join(join)).await,
            None => Err(ResponseError::InvalidSessionTimeout),
        };
        response(version, member_id, outcome)
    }
}

fn response(version: i16, member_id: Text, outcome: Outcome) -> JoinGroupResponse {
    let (error, member_id) = match outcome {
        Ok(Answer::Joined(joined)) => return success(&joined),
        Ok(Answer::MemberIdRequired(id)) => (ResponseError::MemberIdRequired, id),
        Ok(other) => unreachable!("a join was answered with {other:?}"),
        Err(error @ ResponseError::GroupMaxSizeReached) => (error, "".into()),
        Err(error) => (error, member_id),
    };
    JoinGroupResponse::default()
        .with_error_code(error.code())
        .with_generation_id(-1)
        .with_protocol_name((version < 7).then(StrBytes::default))
        .with_member_id(string(&member_id))
}

/// `None` if the session timeout is negative.
fn command(env: &impl Env, call: &Call, request: &JoinGroupRequest) -> Option<Join> {
    let session_timeout = millis(request.session_timeout_ms)?;
    let protocols = request.protocols.iter().map(|protocol| Protocol {
        name: text(&protocol.name),
        metadata: Bytes::copy_from_slice(&protocol.metadata),
    });
    Some(Join {
        who: identity(&request.member_id, &request.group_instance_id),
        client_id: text(&call.client_id),
        client_host: client_host(call.peer),
        session_timeout,
        rebalance_timeout: millis(request.rebalance_timeout_ms).unwrap_or(session_timeout),
        protocol_type: text(&request.protocol_type),
        protocols: protocols.collect(),
        nonce: nonce(env),
        can_rejoin_with_id: call.version >= 4,
        can_skip_assignment: call.version >= 9,
    })
}

fn success(joined: &Joined) -> JoinGroupResponse {
    let members = joined.members.iter().map(|member| {
        JoinGroupResponseMember::default()
            .with_member_id(string(&member.id))
            .with_group_instance_id(member.instance_id.as_ref().map(string))
            .with_metadata(member.subscription.clone())
    });
    JoinGroupResponse::default()
        .with_generation_id(joined.generation)
        .with_protocol_type(Some(string(&joined.protocol_type)))
        .with_protocol_name(Some(string(&joined.protocol)))
        .with_leader(string(&joined.leader))
        .with_skip_assignment(joined.skip_assignment)
        .with_member_id(string(&joined.member_id))
        .with_members(members.collect())
}
