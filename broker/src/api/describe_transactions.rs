//! DescribeTransactions, v0. An id that is named twice is answered once, or a small request could
//! ask for a reply of any size.

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, TopicName,
};
use millrace_shard::env::Env;

use super::Call;
use crate::Broker;
use crate::group::convert::{string, text};
use crate::transaction::{self, Transaction};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    _: Call,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let (mut ids, mut seen) = (request.transactional_ids, BTreeSet::new());
    ids.retain(|id| seen.insert(id.clone()));
    let answers = transaction::describe(&broker, ids.iter().map(|id| text(id)).collect()).await;
    let states = ids.into_iter().zip(answers).map(|(id, answer)| {
        let refusal =
            |error: ResponseError| TransactionState::default().with_error_code(error.code());
        let state = match id.is_empty() {
            true => refusal(ResponseError::InvalidRequest),
            false => answer.map_or_else(refusal, state),
        };
        state.with_transactional_id(id)
    });
    DescribeTransactionsResponse::default().with_transaction_states(states.collect())
}

fn state(transaction: Transaction) -> TransactionState {
    let topics = transaction.partitions.into_iter().map(|(topic, indexes)| {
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
