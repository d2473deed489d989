//! What the transaction APIs share: the errors that depend on a client's age.

use kafka_protocol::ResponseError;

/// Version 2 of the coordinator's APIs brought `PRODUCER_FENCED`, and 4 that of InitProducerId.
pub(super) fn fenced_for(error: ResponseError, knows_fenced: bool) -> ResponseError {
    match error {
        ResponseError::ProducerFenced if !knows_fenced => ResponseError::InvalidProducerEpoch,
        other => other,
    }
}

pub(super) fn abortable_for(error: ResponseError, knows_abortable: bool) -> ResponseError {
    match error {
        ResponseError::TransactionAbortable if !knows_abortable => ResponseError::InvalidTxnState,
        other => other,
    }
}
