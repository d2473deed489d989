//! AddPartitionsToTxn: adds partitions to a transaction, all or none.
//!
//! Clients use v0-3. Versions 4 and 5 are what Kafka's brokers send each other: they hold many
//! transactions, and may only ask whether partitions have been added.

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use millrace_shard::env::Env;

use super::Call;
use super::partition::{keep_last_mentions, merge_topics};
use super::transactional::fenced_for;
use crate::Broker;
use crate::coordination::Text;
use crate::group::convert::{error_code, text};
use crate::metadata::TRANSACTIONS_TOPIC;
use crate::security::acl::Operation::{ClusterAction, Write};
use crate::security::acl::ResourceType;
use crate::transaction::{self, Request, Writer};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let response = AddPartitionsToTxnResponse::default();
    if call.version <= 3 {
        let only = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(request.v3_and_below_transactional_id)
            .with_producer_id(request.v3_and_below_producer_id)
            .with_producer_epoch(request.v3_and_below_producer_epoch)
            .with_topics(request.v3_and_below_topics);
        let result = answer(&broker, &call, only).await;
        return response.with_results_by_topic_v3_and_below(result.topic_results);
    }
    if let Err(denied) = call.access.check_cluster(ClusterAction) {
        return response.with_error_code(denied.code());
    }
    let mut results = Vec::new();
    for asked in request.transactions {
        results.push(answer(&broker, &call, asked).await);
        broker.env.yield_if_needed().await;
    }
    response.with_results_by_transaction(results)
}

async fn answer<E: Env>(
    broker: &Broker<E>,
    call: &Call,
    mut asked: AddPartitionsToTxnTransaction,
) -> AddPartitionsToTxnResult {
    merge_topics(&mut asked.topics, |t| (&t.name, &mut t.partitions));
    let mut partitions = Vec::new();
    for topic in &mut asked.topics {
        keep_last_mentions(&mut topic.partitions, |&index| index);
        let name = text(&topic.name);
        partitions.extend(topic.partitions.iter().map(|&index| (name.clone(), index)));
    }
    let mut results = results(broker, call, &asked, partitions).await.into_iter();
    let topic = |topic: AddPartitionsToTxnTopic| {
        let partitions = topic.partitions.into_iter().zip(&mut results);
        let partitions = partitions.map(|(index, result)| {
            let result = result.map_err(|error| fenced_for(error, call.version >= 2));
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(error_code(result))
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name)
            .with_results_by_partition(partitions.collect())
    };
    AddPartitionsToTxnResult::default()
        .with_topic_results(asked.topics.into_iter().map(topic).collect())
        .with_transactional_id(asked.transactional_id)
}

async fn results<E: Env>(
    broker: &Broker<E>,
    call: &Call,
    asked: &AddPartitionsToTxnTransaction,
    partitions: Vec<(Text, i32)>,
) -> Vec<Result<(), ResponseError>> {
    let (image, version) = (broker.image(), call.version);
    // The later versions have had their check, on the cluster.
    let check = |kind: ResourceType, name: &str| match version {
        ..=3 => call.access.check(Write, kind, name),
        _ => Ok(()),
    };
    if let Err(denied) = check(ResourceType::TransactionalId, &asked.transactional_id) {
        return vec![Err(denied.error()); partitions.len()];
    }
    let names = asked.topics.iter().map(|topic| topic.name.as_str());
    let refused =
        BTreeSet::from_iter(names.filter(|name| check(ResourceType::Topic, name).is_err()));
    let fault = |(topic, index): &(Text, i32)| {
        match image.topic(topic).and_then(|t| t.partition_id(*index)) {
            _ if refused.contains(&**topic) => Some(ResponseError::TopicAuthorizationFailed),
            None => Some(ResponseError::UnknownTopicOrPartition),
            // Only its coordinator may write there, so it can take no marker.
            Some(_) if **topic == *TRANSACTIONS_TOPIC => {
                Some(ResponseError::TopicAuthorizationFailed)
            }
            Some(_) => None,
        }
    };
    if partitions
        .iter()
        .any(|partition| fault(partition).is_some())
    {
        let blame =
            |partition| Err(fault(partition).unwrap_or(ResponseError::OperationNotAttempted));
        return partitions.iter().map(blame).collect();
    }
    let id = text(&asked.transactional_id);
    let writer = Writer::new(asked.producer_id.0, asked.producer_epoch);
    let submit = async |request| {
        transaction::submit(broker, id.clone(), request)
            .await
            .map(drop)
    };
    let (count, mut results) = (partitions.len(), Vec::new());
    if !asked.verify_only {
        let bumps = version >= 4;
        return vec![
            submit(Request::Add {
                writer,
                partitions,
                bumps
            })
            .await;
            count
        ];
    }
    for partition in partitions {
        match submit(Request::Verify { writer, partition }).await {
            result @ (Ok(()) | Err(ResponseError::TransactionAbortable)) => results.push(result),
            whole => return vec![whole; count],
        }
    }
    results
}
