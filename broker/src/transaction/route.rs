//! Takes a request from the shard of its connection to the shard of its id's coordinator.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::join_all;
use kafka_protocol::ResponseError;
use millrace_proto::{NodeId, ProducerId, Timestamp};
use millrace_shard::env::Env;
use regex::Regex;

use super::host::{self, Host};
use super::record::{Phase, Transaction};
use super::rules::{Request, Writer};
use crate::Broker;
use crate::coordination::{self, Text, ask_each, partition_of};
use crate::metadata::TRANSACTIONS_TOPIC;

/// Which ids to list. An empty set lets all pass.
pub(crate) struct Filter {
    pub phases: Option<Vec<Phase>>,
    pub producers: BTreeSet<ProducerId>,
    pub started_before: Option<Timestamp>,
    pub pattern: Option<Regex>,
}

impl Filter {
    fn passes(&self, id: &str, transaction: &Transaction) -> bool {
        (self.phases.as_ref()).is_none_or(|phases| phases.contains(&transaction.phase))
            && (self.producers.is_empty() || self.producers.contains(&transaction.writer.producer))
            && (self.started_before).is_none_or(|time| transaction.started < time)
            && (self.pattern.as_ref()).is_none_or(|pattern| pattern.is_match(id))
    }
}

type Listed = Vec<(Text, ProducerId, Phase)>;

/// For each id, the node that coordinates it. The first call creates the state topic.
pub(crate) async fn locate<E: Env>(broker: &Broker<E>, ids: Vec<Text>) -> Vec<Option<NodeId>> {
    coordination::locate::<Host, E>(broker, ids).await
}

/// Gives the id's holder after the request.
pub(crate) async fn submit<E: Env>(
    broker: &Broker<E>,
    id: Text,
    request: Request,
) -> Result<Writer, ResponseError> {
    if id.is_empty() {
        return Err(ResponseError::InvalidRequest);
    }
    let partition = partition_of(&broker.image(), TRANSACTIONS_TOPIC, &id)?;
    let run = move |broker: &Rc<Broker<E>>| {
        let broker = broker.clone();
        async move { host::run(&broker, partition, id, request).await }
    };
    let granted = broker.mesh.call(partition.shard(broker.mesh.count()), run);
    Ok(granted.await?.writer)
}

pub(crate) async fn describe<E: Env>(
    broker: &Broker<E>,
    ids: Vec<Text>,
) -> Vec<Result<Transaction, ResponseError>> {
    let questions = ids.into_iter().map(|id| (id, ())).collect();
    let answers = ask_each(
        broker,
        TRANSACTIONS_TOPIC,
        questions,
        async |broker, partition, id, ()| {
            let host = broker.transactions.host(partition)?;
            let (transaction, ticket) = {
                let coordinator = host.coordinator.borrow();
                let (transaction, ticket) = coordinator.get(&id);
                (transaction.cloned(), ticket)
            };
            host.until(|c| c.has_committed(ticket)).await?;
            transaction.ok_or(ResponseError::TransactionalIdNotFound)
        },
    );
    answers.await
}

/// The ids that this node coordinates. A list with some missing is an error instead.
pub(crate) async fn list<E: Env>(
    broker: &Broker<E>,
    filter: Filter,
) -> Result<Listed, ResponseError> {
    let filter = Arc::new(filter);
    let calls = broker.shards().map(|shard| {
        let filter = filter.clone();
        (broker.mesh).call(shard, move |broker| list_here(broker.clone(), filter))
    });
    let mut listed = Vec::new();
    for more in join_all(calls).await {
        listed.extend(more?);
    }
    Ok(listed)
}

async fn list_here<E: Env>(
    broker: Rc<Broker<E>>,
    filter: Arc<Filter>,
) -> Result<Listed, ResponseError> {
    let mut listed = Vec::new();
    for host in broker.transactions.hosts() {
        let (host, mut last) = (host?, Some(Text::default()));
        while let Some(after) = last {
            last = (host.coordinator.borrow().ids_after(&after).next()).map(|(id, transaction)| {
                if filter.passes(id, transaction) {
                    listed.push((id.clone(), transaction.writer.producer, transaction.phase));
                }
                id.clone()
            });
            broker.env.yield_if_needed().await;
        }
        let ticket = host.coordinator.borrow().last_ticket();
        let durable = host.until(|c| c.has_committed(ticket)).await;
        durable.map_err(|_| ResponseError::CoordinatorLoadInProgress)?;
    }
    Ok(listed)
}
