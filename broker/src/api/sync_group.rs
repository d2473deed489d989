//! SyncGroup: the leader hands in the assignment, and each member waits for its share.
//!
//! v3 adds static members, and v5 the protocol's type and name, which must be given and be right.

use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use millrace_shard::env::Env;

use super::Call;
use crate::group::convert::{identity, string, text};
use crate::group::messages::{Answer, Command, Outcome, SyncGroup};
use crate::{Broker, group};

pub(crate) fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: &Call,
    request: &SyncGroupRequest,
) -> impl Future<Output = SyncGroupResponse> + use<E> {
    let (group, sync) = (text(&request.group_id), command(request));
    let lacks_protocol =
        call.version >= 5 && (sync.protocol_type.is_none() || sync.protocol.is_none());
    async move {
        response(match lacks_protocol {
            true => Err(ResponseError::InconsistentGroupProtocol),
            false => group::submit(&broker, group, Command::Sync(sync)).await,
        })
    }
}

fn response(outcome: Outcome) -> SyncGroupResponse {
    let response = SyncGroupResponse::default();
    match outcome {
        Ok(Answer::Synced(synced)) => response
            .with_protocol_type(Some(string(&synced.protocol_type)))
            .with_protocol_name(Some(string(&synced.protocol)))
            .with_assignment(synced.assignment),
        Ok(other) => unreachable!("a sync was answered with {other:?}"),
        // As in Kafka: old clients do not expect that error here, and this one makes them rejoin.
        Err(ResponseError::CoordinatorLoadInProgress) => {
            response.with_error_code(ResponseError::RebalanceInProgress.code())
        }
        Err(error) => response.with_error_code(error.code()),
    }
}

fn command(request: &SyncGroupRequest) -> SyncGroup {
    let assignments = request.assignments.iter();
    SyncGroup {
        who: identity(&request.member_id, &request.group_instance_id),
        generation: request.generation_id,
        protocol_type: request.protocol_type.as_ref().map(text),
        protocol: request.protocol_name.as_ref().map(text),
        assignments: assignments
            .map(|a| (text(&a.member_id), Bytes::copy_from_slice(&a.assignment)))
            .collect(),
    }
}
