//! Transactions as their coordinators and their partitions know them, and an operator's aborts.

use std::time::Duration;

use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::{
    ApiVersionsRequest, DescribeProducersRequest, DescribeTransactionsRequest,
    FindCoordinatorRequest, InitProducerIdRequest, ListTransactionsRequest, TransactionalId,
    WriteTxnMarkersRequest,
};
use millrace_proto::{NodeId, Offset, ProducerId, Timestamp};

use crate::metadata::{host_and_port, partition_subject};
use crate::{Client, Error, Producer, Result, topic_name};

const TRANSACTION_KEY: i8 = 1;
/// The last version of FindCoordinator with a single key.
const ONE_KEY_VERSION: i16 = 3;

#[derive(Clone, Debug)]
pub struct Coordinator {
    pub node: NodeId,
    pub address: String,
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub id: String,
    /// By Kafka's name, such as `Ongoing`.
    pub state: String,
    pub producer: ProducerId,
    pub coordinator: NodeId,
}

/// A transactional id's present or last transaction.
#[derive(Clone, Debug)]
pub struct Transaction {
    pub state: String,
    pub producer: Producer,
    pub coordinator: NodeId,
    pub timeout: Duration,
    pub start: Option<Timestamp>,
    /// In order. A partition leaves the list once it has its marker.
    pub partitions: Vec<(String, i32)>,
}

/// A transaction that has records in a partition, and no marker there yet.
#[derive(Clone, Copy, Debug)]
pub struct Open {
    pub partition: i32,
    pub start: Offset,
    pub producer: Producer,
    /// That of the producer's last marker, or -1.
    coordinator_epoch: i32,
}

impl Client {
    /// Whether the cluster gives each transaction an epoch of its own (KIP-890).
    pub fn has_epoch_per_transaction(&mut self) -> Result<bool> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name("millrace".into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        let reply = self.retry(|client| client.call_any(i16::MAX, &request))?;
        Error::check(reply.error_code, None, || "ApiVersions".to_owned())?;
        let mut features = reply.finalized_features.iter();
        Ok(
            features
                .any(|each| &*each.name == "transaction.version" && each.max_version_level >= 2),
        )
    }

    pub fn coordinator(&mut self, id: &str) -> Result<Coordinator> {
        self.retry(|client| client.find_coordinator(id))
    }

    /// Takes over a transactional id: its earlier producer is fenced, and what that had open is
    /// aborted.
    pub fn transactional_producer(&mut self, id: &str, timeout: Duration) -> Result<Producer> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(transactional_id(id)))
            .with_transaction_timeout_ms(timeout.as_millis().try_into().unwrap_or(i32::MAX));
        self.retry(|client| {
            let address = client.find_coordinator(id)?.address;
            let reply = client.call(&address, i16::MAX, &request)?;
            Error::check(reply.error_code, None, || transaction_subject(id))?;
            Ok(Producer {
                id: ProducerId(reply.producer_id.0),
                epoch: reply.producer_epoch,
            })
        })
    }

    /// The transactional ids of every live broker, in order.
    pub fn transactions(&mut self) -> Result<Vec<Listed>> {
        self.retry(|client| {
            let mut listed = Vec::new();
            for (node, address) in client.live_brokers()? {
                let reply = client.call(&address, i16::MAX, &ListTransactionsRequest::default())?;
                Error::check(reply.error_code, None, || {
                    format!("the transactions of node {node}")
                })?;
                listed.extend(reply.transaction_states.iter().map(|each| Listed {
                    id: each.transactional_id.to_string(),
                    state: each.transaction_state.to_string(),
                    producer: ProducerId(each.producer_id.0),
                    coordinator: NodeId(node),
                }));
            }
            listed.sort_by(|a, b| a.id.cmp(&b.id));
            Ok(listed)
        })
    }

    pub fn transaction(&mut self, id: &str) -> Result<Transaction> {
        let request = DescribeTransactionsRequest::default()
            .with_transactional_ids(vec![transactional_id(id)]);
        self.retry(|client| {
            let Coordinator { node, address } = client.find_coordinator(id)?;
            let mut reply = client.call(&address, i16::MAX, &request)?;
            let found = reply.transaction_states.pop();
            let found = found.ok_or_else(|| Error::Unanswered(transaction_subject(id)))?;
            Error::check(found.error_code, None, || transaction_subject(id))?;
            let mut partitions = Vec::from_iter(found.topics.iter().flat_map(|each| {
                (each.partitions.iter()).map(|&index| (each.topic.to_string(), index))
            }));
            partitions.sort();
            let start_ms = found.transaction_start_time_ms;
            Ok(Transaction {
                state: found.transaction_state.to_string(),
                producer: Producer {
                    id: ProducerId(found.producer_id.0),
                    epoch: found.producer_epoch,
                },
                coordinator: node,
                timeout: Duration::from_millis(found.transaction_timeout_ms.max(0) as u64),
                start: (start_ms >= 0).then_some(Timestamp(start_ms)),
                partitions,
            })
        })
    }

    /// What is open in these partitions, by partition and then by first offset.
    pub fn open_transactions(&mut self, topic: &str, partitions: &[i32]) -> Result<Vec<Open>> {
        self.retry(|client| {
            let mut open = Vec::new();
            for (address, led) in client.route(topic, partitions.iter().map(|&each| (each, ())))? {
                let asked = TopicRequest::default()
                    .with_name(topic_name(topic))
                    .with_partition_indexes(led.iter().map(|each| each.0).collect());
                let request = DescribeProducersRequest::default().with_topics(vec![asked]);
                let reply = client.call(&address, i16::MAX, &request)?;
                for result in reply.topics.iter().flat_map(|each| &each.partitions) {
                    let partition = result.partition_index;
                    Error::check(result.error_code, result.error_message.as_deref(), || {
                        partition_subject(topic, partition)
                    })?;
                    open.extend(result.active_producers.iter().map(|each| Open {
                        partition,
                        start: Offset(each.current_txn_start_offset),
                        producer: Producer {
                            id: ProducerId(each.producer_id.0),
                            epoch: each.producer_epoch as i16,
                        },
                        coordinator_epoch: each.coordinator_epoch,
                    }));
                }
            }
            open.retain(|each| each.start >= Offset(0));
            open.sort_by_key(|each| (each.partition, each.start));
            Ok(open)
        })
    }

    /// Ends a transaction in one partition, without its coordinator's knowledge.
    pub fn write_abort_marker(&mut self, topic: &str, open: Open) -> Result<()> {
        let place = WritableTxnMarkerTopic::default()
            .with_name(topic_name(topic))
            .with_partition_indexes(vec![open.partition]);
        let marker = WritableTxnMarker::default()
            .with_producer_id(open.producer.id.0.into())
            .with_producer_epoch(open.producer.epoch)
            .with_transaction_result(false)
            .with_coordinator_epoch(open.coordinator_epoch.max(0))
            .with_topics(vec![place]);
        let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
        let subject = || partition_subject(topic, open.partition);
        self.retry(|client| {
            let leader = client.route(topic, [(open.partition, ())])?.pop_first();
            let (address, _) = leader.expect("a partition was routed");
            let reply = client.call(&address, i16::MAX, &request)?;
            let topics = reply.markers.iter().flat_map(|each| &each.topics);
            let result = topics.flat_map(|each| &each.partitions).next();
            let result = result.ok_or_else(|| Error::Unanswered(subject()))?;
            Error::check(result.error_code, None, subject)
        })
    }

    fn find_coordinator(&mut self, id: &str) -> Result<Coordinator> {
        self.find_coordinator_of(TRANSACTION_KEY, id, transaction_subject)
    }

    pub(crate) fn find_coordinator_of(
        &mut self,
        key_type: i8,
        id: &str,
        subject: fn(&str) -> String,
    ) -> Result<Coordinator> {
        let request = FindCoordinatorRequest::default()
            .with_key_type(key_type)
            .with_key(id.to_owned().into());
        let reply = self.call_any(ONE_KEY_VERSION, &request)?;
        let message = reply.error_message.as_deref();
        Error::check(reply.error_code, message, || subject(id))?;
        Ok(Coordinator {
            node: NodeId(reply.node_id.0),
            address: host_and_port(&reply.host, reply.port),
        })
    }
}

/// A transactional id as requests hold it.
pub fn transactional_id(id: &str) -> TransactionalId {
    TransactionalId(id.to_owned().into())
}

pub fn transaction_subject(id: &str) -> String {
    format!("transactional id {id:?}")
}
