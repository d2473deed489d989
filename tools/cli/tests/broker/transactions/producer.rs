//! A transactional producer that sends each request once, to the node that it is given.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use millrace_proto::Timestamp;
use millrace_proto::batch::{BatchBuilder, Codec};

use crate::cleanup::now_ms;
use crate::harness::records::{Topic, checked, outcomes};
use crate::harness::{Broker, eventually, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// The producer adds its partitions, and keeps its epoch.
    Explicit,
    /// Writes add their partitions, and each transaction has an epoch.
    Bumping,
}

#[derive(Clone, Debug)]
pub struct Producer {
    pub id: TransactionalId,
    pub producer: ProducerId,
    pub epoch: i16,
    /// For partition 0 of one topic.
    pub sequence: i32,
    protocol: Protocol,
}

/// The id of the node that coordinates a transactional id, or with the type 0 a group.
pub fn find(node: &Broker, key_type: i8, key: &str) -> i32 {
    let request = FindCoordinatorRequest::default()
        .with_key_type(key_type)
        .with_key(text(key));
    eventually("a coordinator", || {
        let found = node.call(3, &request);
        checked(found.error_code, found.node_id.0).ok()
    })
}

impl Producer {
    pub fn start(coordinator: &Broker, id: &str, protocol: Protocol) -> Self {
        Self::with_timeout(coordinator, id, protocol, 600_000)
    }

    pub fn with_timeout(
        coordinator: &Broker,
        id: &str,
        protocol: Protocol,
        timeout_ms: i32,
    ) -> Self {
        find(coordinator, 1, id);
        let id = TransactionalId(text(id));
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(id.clone()))
            .with_transaction_timeout_ms(timeout_ms);
        let reply = patiently(|| {
            let reply = coordinator.call(5, &request);
            checked(reply.error_code, reply)
        });
        let reply = reply.unwrap();
        Self {
            id,
            producer: reply.producer_id,
            epoch: reply.producer_epoch,
            sequence: 0,
            protocol,
        }
    }

    /// The first version for the bumping protocol, or the one before.
    pub fn version(&self, first_bumping: i16) -> i16 {
        first_bumping - i16::from(self.protocol == Protocol::Explicit)
    }

    /// It does nothing where writes add their partitions.
    pub fn add(&self, coordinator: &Broker, topic: &Topic) -> Result<(), ResponseError> {
        if self.protocol == Protocol::Bumping {
            return Ok(());
        }
        let topic = AddPartitionsToTxnTopic::default().with_name(topic.name.clone());
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(self.producer)
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic.with_partitions(vec![0])]);
        patiently(|| {
            let topics = coordinator.call(3, &request).results_by_topic_v3_and_below;
            checked(topics[0].results_by_partition[0].partition_error_code, ())
        })
    }

    /// The next batch. Its key is the value's first letter.
    pub fn request(&mut self, topic: &Topic, value: &str) -> ProduceRequest {
        let (key, value) = (&value.as_bytes()[..1], value.as_bytes());
        let batch = BatchBuilder::new(Codec::None)
            .producer(
                millrace_proto::ProducerId(self.producer.0),
                self.epoch,
                self.sequence,
            )
            .transactional()
            .push(Timestamp(now_ms()), Some(key), Some(value), &[])
            .finish();
        self.sequence += 1;
        (topic.produce(&[(0, &batch)])).with_transactional_id(Some(self.id.clone()))
    }

    /// Without adding the partition first.
    pub fn send(
        &mut self,
        leader: &Broker,
        topic: &Topic,
        value: &str,
    ) -> Result<i64, ResponseError> {
        let request = self.request(topic, value);
        patiently(|| outcomes(&leader.call(self.version(12), &request))[0])
    }

    pub fn write(
        &mut self,
        node: &Broker,
        topic: &Topic,
        value: &str,
    ) -> Result<i64, ResponseError> {
        self.add(node, topic)?;
        self.send(node, topic, value)
    }

    /// Stages an offset of partition 0 for the group `g`.
    pub fn stage(&self, node: &Broker, topic: &Topic, offset: i64) -> Result<(), ResponseError> {
        let group = GroupId(text("g"));
        if self.protocol == Protocol::Explicit {
            let request = AddOffsetsToTxnRequest::default()
                .with_transactional_id(self.id.clone())
                .with_producer_id(self.producer)
                .with_producer_epoch(self.epoch)
                .with_group_id(group.clone());
            patiently(|| checked(node.call(4, &request).error_code, ()))?;
        }
        find(node, 0, "g");
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(topic.name.clone());
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer)
            .with_producer_epoch(self.epoch)
            .with_group_id(group)
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        patiently(|| {
            checked(
                node.call(self.version(5), &request).topics[0].partitions[0].error_code,
                (),
            )
        })
    }

    pub fn end(&mut self, coordinator: &Broker, commits: bool) -> Result<(), ResponseError> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer)
            .with_producer_epoch(self.epoch)
            .with_committed(commits);
        let reply = patiently(|| {
            let reply = coordinator.call(self.version(5), &request);
            checked(reply.error_code, reply)
        })?;
        if self.protocol == Protocol::Bumping {
            (self.producer, self.epoch) = (reply.producer_id, reply.producer_epoch);
            self.sequence = 0;
        }
        Ok(())
    }
}

/// Asks again after the errors that say to.
pub fn patiently<T>(mut ask: impl FnMut() -> Result<T, ResponseError>) -> Result<T, ResponseError> {
    let is_passing =
        |e: &ResponseError| e.is_retriable() || *e == ResponseError::ConcurrentTransactions;
    eventually("a final answer", || {
        Some(ask()).filter(|answer| !answer.as_ref().is_err_and(is_passing))
    })
}
