//! FindCoordinator: the node that coordinates a group or a transactional id.
//!
//! The first request creates the coordinators' topic, and any waits briefly for the coordinator to
//! load, so that the client's next request is served. v1 adds the key's type, and v4 many keys.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_proto::NodeId;
use millrace_shard::env::Env;

use super::Call;
use crate::group::{self, convert::text};
use crate::security::acl::Operation::Describe;
use crate::security::acl::ResourceType;
use crate::{Broker, transaction};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let keys = match call.version {
        ..4 => vec![request.key],
        _ => request.coordinator_keys,
    };
    let mut found = match request.key_type {
        GROUP => locate(&broker, &call, ResourceType::Group, &keys).await,
        TRANSACTION => locate(&broker, &call, ResourceType::TransactionalId, &keys).await,
        _ => {
            let message = "Millrace has coordinators for consumer groups and transactions only.";
            vec![refusal(ResponseError::InvalidRequest, Some(message.into())); keys.len()]
        }
    };
    if call.version >= 4 {
        let named = found.into_iter().zip(keys).map(|(c, key)| c.with_key(key));
        return FindCoordinatorResponse::default().with_coordinators(named.collect());
    }
    let only = found.remove(0);
    FindCoordinatorResponse::default()
        .with_error_code(only.error_code)
        .with_error_message(only.error_message)
        .with_node_id(only.node_id)
        .with_host(only.host)
        .with_port(only.port)
}

/// Keys that are all refused create no topic.
async fn locate<E: Env>(
    broker: &Broker<E>,
    call: &Call,
    kind: ResourceType,
    keys: &[StrBytes],
) -> Vec<Coordinator> {
    let verdicts = Vec::from_iter(
        keys.iter()
            .map(|key| call.access.check(Describe, kind, key)),
    );
    let allowed = keys.iter().zip(&verdicts).filter(|(_, v)| v.is_ok());
    let names = Vec::from_iter(allowed.map(|(key, _)| text(key)));
    let nodes = match kind {
        _ if names.is_empty() => Vec::new(),
        ResourceType::Group => group::locate(broker, names).await,
        _ => transaction::locate(broker, names).await,
    };
    let mut nodes = nodes.into_iter();
    let found = verdicts.into_iter().map(|verdict| match verdict {
        Ok(()) => answer(broker, call, nodes.next().flatten()),
        Err(denied) => refusal(denied.error(), denied.message()),
    });
    found.collect()
}

fn answer<E: Env>(broker: &Broker<E>, call: &Call, node: Option<NodeId>) -> Coordinator {
    let image = broker.image();
    match node.and_then(|node| Some((node, image.node(node)?.address_on(&call.listener)?))) {
        Some((node, (host, port))) => Coordinator::default()
            .with_error_message(None)
            .with_node_id(BrokerId(node.0))
            .with_host(host)
            .with_port(port.into()),
        _ => refusal(
            ResponseError::CoordinatorNotAvailable,
            Some("The coordinator's partition is not available; see the broker's log.".into()),
        ),
    }
}

fn refusal(error: ResponseError, message: Option<StrBytes>) -> Coordinator {
    Coordinator::default()
        .with_error_code(error.code())
        .with_error_message(message)
        .with_node_id(BrokerId(-1))
        .with_port(-1)
}
