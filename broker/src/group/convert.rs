//! Between the codec's types and a coordinator's, for the group APIs. Requests are copied.

use std::net::SocketAddr;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use millrace_shard::env::Env;
use uuid::{Builder, Uuid};

use super::messages::{Answer, Identity, Outcome, Text};

/// Why the APIs of consumer groups may be refused.
pub(crate) const DISABLED: &str =
    "The broker's group.coordinator.rebalance.protocols does not have consumer.";

pub(crate) fn text(from: &StrBytes) -> Text {
    from.as_str().into()
}

pub(crate) fn string(from: &Text) -> StrBytes {
    StrBytes::from_string(from.to_string())
}

pub(crate) fn identity(member_id: &StrBytes, instance_id: &Option<StrBytes>) -> Identity {
    Identity {
        member_id: text(member_id),
        instance_id: instance_id.as_ref().map(text),
    }
}

/// As Java prints an address.
pub(crate) fn client_host(peer: SocketAddr) -> Text {
    format!("/{}", peer.ip().to_canonical()).into()
}

/// For a new member's id.
pub(crate) fn nonce(env: &impl Env) -> Uuid {
    let random = u128::from(env.random()) << 64 | u128::from(env.random());
    Builder::from_random_bytes(random.to_be_bytes()).into_uuid()
}

/// `None` if it is negative.
pub(crate) fn millis(count: i32) -> Option<Duration> {
    count.try_into().ok().map(Duration::from_millis)
}

pub(crate) fn error_code(result: Result<(), ResponseError>) -> i16 {
    result.err().map_or(0, |error| error.code())
}

/// The results of a leave or a commit.
pub(crate) fn each(outcome: Outcome) -> Result<Vec<Result<(), ResponseError>>, ResponseError> {
    outcome.map(|answer| match answer {
        Answer::Each(results) => results,
        other => unreachable!("a list of items was answered with {other:?}"),
    })
}
