//! Between the codec's types and a coordinator's, for the group APIs. Requests are copied.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::messages::{Answer, Identity, Outcome, Text};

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
