//! ListTransactions: the ids that this node coordinates, by state and producer. v1 adds a least
//! age, and v2 a pattern that the whole id must match.

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{
    ListTransactionsRequest, ListTransactionsResponse, TransactionalId,
};
use millrace_proto::{ProducerId, Timestamp};
use millrace_shard::env::Env;
use regex::{Regex, RegexBuilder};

use super::Call;
use crate::Broker;
use crate::group::convert::string;
use crate::security::acl::Operation::Describe;
use crate::security::acl::ResourceType;
use crate::transaction::{self, Filter, Phase};

/// Kafka knows these, but no id stays in one.
const PASSING_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];
const MAX_PATTERN_BYTES: usize = 1024;
const MAX_COMPILED_BYTES: usize = 256 << 10;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: ListTransactionsRequest,
) -> ListTransactionsResponse {
    let response = ListTransactionsResponse::default();
    let pattern = request
        .transactional_id_pattern
        .filter(|text| !text.is_empty());
    let Ok(pattern) = pattern.map(|text| whole_match(&text).ok_or(())).transpose() else {
        return response.with_error_code(ResponseError::InvalidRegularExpression.code());
    };
    let mut states = BTreeSet::from_iter(request.state_filters);
    let phases = (!states.is_empty()).then(|| {
        let named = Phase::ALL
            .into_iter()
            .filter(|phase| states.remove(phase.name().as_bytes()));
        named.collect()
    });
    states.retain(|state| !PASSING_STATES.contains(&state.as_str()));
    let (now, least_ms) = (broker.env.wall_clock(), request.duration_filter);
    let filter = Filter {
        phases,
        producers: (request
            .producer_id_filters
            .iter()
            .map(|id| ProducerId(id.0)))
        .collect(),
        started_before: (least_ms >= 0).then(|| Timestamp(now.0.saturating_sub(least_ms))),
        pattern,
    };
    let state = |(id, producer, phase): (_, ProducerId, Phase)| {
        TransactionState::default()
            .with_transactional_id(TransactionalId(string(&id)))
            .with_producer_id(producer.0.into())
            .with_transaction_state(phase.name().into())
    };
    let mut listed = transaction::list(&broker, filter).await;
    if let Ok(listed) = &mut listed {
        listed.retain(|(id, ..)| {
            call.access
                .allows(Describe, ResourceType::TransactionalId, id)
        });
    }
    match listed {
        Ok(listed) => response
            .with_unknown_state_filters(states.into_iter().collect())
            .with_transaction_states(listed.into_iter().map(state).collect()),
        Err(error) => response.with_error_code(error.code()),
    }
}

fn whole_match(pattern: &str) -> Option<Regex> {
    let build = |text: &str| {
        RegexBuilder::new(text)
            .size_limit(MAX_COMPILED_BYTES)
            .build()
            .ok()
    };
    // It is tried alone first, as a stray bracket could pair with those that are put around it.
    (pattern.len() <= MAX_PATTERN_BYTES).then(|| build(pattern))??;
    build(&format!("^(?:{pattern})$"))
}
