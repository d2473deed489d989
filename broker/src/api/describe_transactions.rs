//! DescribeTransactions, v0. An id that is named twice is answered once, or a small request could
//! ask for a reply of any size.

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, TopicName, TransactionalId,
};
use millrace_shard::env::Env;

use super::Call;
use crate::Broker;
use crate::group::convert::{string, text};
use crate::security::acl::Operation::Describe;
use crate::security::acl::{Access, ResourceType};
use crate::transaction::{self, Transaction};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let (mut ids, mut seen) = (request.transactional_ids, BTreeSet::new());
    ids.retain(|id| seen.insert(id.clone()));
    let check = |id: &TransactionalId| {
        call.access
            .check(Describe, ResourceType::TransactionalId, id)
    };
    let verdicts = Vec::from_iter(ids.iter().map(check));
    let allowed = ids.iter().zip(&verdicts).filter(|(_, v)| v.is_ok());
    let answers = transaction::describe(&broker, allowed.map(|(id, _)| text(id)).collect());
    let mut answers = answers.await.into_iter();
    let states = ids.into_iter().zip(verdicts).map(|(id, verdict)| {
        let refusal =
            |error: ResponseError| TransactionState::default().with_error_code(error.code());
        let state = match verdict.map(|()| answers.next().expect("an id has an answer")) {
            Err(denied) => refusal(denied.error()),
            Ok(_) if id.is_empty() => refusal(ResponseError::InvalidRequest),
            Ok(answer) => answer.map_or_else(refusal, |found| state(&call.access, found)),
        };
        state.with_transactional_id(id)
    });
    DescribeTransactionsResponse::default().with_transaction_states(states.collect())
}

/// With only the topics that the caller may describe.
fn state(access: &Access, transaction: Transaction) -> TransactionState {
    let topics = transaction.partitions.into_iter();
    let topics = topics.filter(|(topic, _)| access.allows(Describe, ResourceType::Topic, topic));
    let topics = topics.map(|(topic, indexes)| {
        TopicData::default()
            .with_topic(TopicName(string(&topic)))
            .with_partitions(indexes.into_iter().collect())
    });
    TransactionState::default()
        .with_transaction_state(transaction.phase.name().into())
        .with_transaction_timeout_ms(transaction.timeout.as_millis() as i32)
        .with_transaction_start_time_ms(transaction.started.0)
        .with_producer_id(transaction.writer.producer.0.into())
        .with_producer_epoch(transaction.writer.epoch)
        .with_topics(topics.collect())
}
