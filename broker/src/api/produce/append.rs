//! A batch on its partition's shard, and what becomes of it there.

use std::future::ready;
use std::rc::Rc;

use futures::FutureExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use millrace_proto::{Offset, PartitionId};
use millrace_shard::env::Env;
use millrace_shard::replicas::{Append, Appended, PartitionError};

use crate::Broker;
use crate::api::partition::error_code;
use crate::api::transactional::abortable_for;
use crate::latency::Passage;
use crate::transaction::{self, Claim, Denial};

const FIRST_ABORTABLE_VERSION: i16 = 11;
/// From here on a batch adds its partition to its transaction.
pub(super) const FIRST_ADDING_VERSION: i16 = 12;

pub(super) struct Parcel {
    pub append: Append,
    /// If the batch is transactional.
    pub claim: Option<Claim>,
}

pub(super) struct Outcome {
    result: Result<Appended, Denial>,
    has_log_append_time: bool,
    /// Also for a producer that is out of step, which tells by it whether retention took its records.
    log_start: Option<Offset>,
    pub passage: Option<Passage>,
}

pub(super) fn deliver<E: Env>(
    broker: &Rc<Broker<E>>,
    id: PartitionId,
    Parcel { mut append, claim }: Parcel,
) -> impl Future<Output = Outcome> + use<E> {
    let Some(claim) = claim else {
        return propose(broker, id, append).left_future();
    };
    // Each epoch's sequences start at 0, and no epoch outlasts the partition's memory of it.
    append.follows_refusal |= claim.adds;
    let passed = transaction::pass(broker, id, claim, move |broker, verdict| match verdict {
        Ok(()) => propose(broker, id, append).left_future(),
        Err(denial) => {
            broker.replicas.turn_away(id, &append);
            // As in Kafka, a batch that never reached the log is not told where that starts.
            let outcome = Outcome {
                log_start: None,
                ..refused(broker, id, denial)
            };
            ready(outcome).right_future()
        }
    });
    // Boxed, as the future of every batch would have its size.
    passed.boxed_local().right_future()
}

fn propose<E: Env>(
    broker: &Rc<Broker<E>>,
    id: PartitionId,
    append: Append,
) -> impl Future<Output = Outcome> + use<E> {
    let has_log_append_time = append.batch.has_log_append_time();
    let (records, bytes) = (append.batch.record_count(), append.batch.size());
    let proposed = broker.env.now();
    let (appended, broker) = (broker.replicas.append(id, append), broker.clone());
    appended.map(move |result| match result {
        Ok(appended) => {
            if !appended.is_resend {
                broker.metrics.count_produced(id.topic, records, bytes);
            }
            Outcome {
                result: Ok(appended),
                has_log_append_time,
                log_start: Some(appended.log_start),
                passage: Some(Passage {
                    partition: id,
                    proposed,
                    stored: appended.stored_at.unwrap_or(proposed).max(proposed),
                    answered: appended.answered_at,
                }),
            }
        }
        Err(error) => refused(&broker, id, Denial::Partition(error)),
    })
}

fn refused<E: Env>(broker: &Broker<E>, id: PartitionId, denial: Denial) -> Outcome {
    use PartitionError::{InTransaction, NoTransaction, OutOfOrderSequence, StaleProducerEpoch};
    let log_start = match denial {
        Denial::Partition(
            OutOfOrderSequence | StaleProducerEpoch | InTransaction | NoTransaction,
        ) => (broker.replicas.committed(id).ok()).map(|offsets| offsets.start),
        _ => None,
    };
    Outcome {
        result: Err(denial),
        has_log_append_time: false,
        log_start,
        passage: None,
    }
}

impl Outcome {
    pub fn report(self, partition: &mut PartitionProduceResponse, version: i16) {
        partition.log_start_offset = self.log_start.map_or(-1, |offset| offset.0);
        match self.result {
            Ok(appended) => {
                partition.base_offset = appended.offset.0;
                if self.has_log_append_time {
                    partition.log_append_time_ms = appended.timestamp.0;
                }
            }
            Err(denial) => {
                let (error, reason) = explain(denial, version);
                partition.error_code = error.code();
                partition.error_message = Some(reason.into());
            }
        }
    }
}

fn explain(denial: Denial, version: i16) -> (ResponseError, String) {
    // Every client sends a batch again after this one, and keeps its coordinator.
    let again = ResponseError::NotEnoughReplicas;
    let (error, reason) = match denial {
        Denial::Partition(error) => return (error_code(error), error.to_string()),
        Denial::Ending => (again, "the producer's last transaction has not ended yet"),
        Denial::NoCoordinator => (again, "the transaction's coordinator cannot be reached"),
        Denial::Refused(error) => (
            abortable_for(error, version >= FIRST_ABORTABLE_VERSION),
            match error {
                ResponseError::TransactionAbortable => {
                    "the partition is in no open transaction of this producer"
                }
                ResponseError::InvalidProducerEpoch => {
                    "the transaction has ended, or another producer has its id"
                }
                ResponseError::PolicyViolation => {
                    "the transaction is too large, or its coordinator is full"
                }
                _ => "the transactional id does not belong to this producer",
            },
        ),
    };
    (error, reason.to_owned())
}
