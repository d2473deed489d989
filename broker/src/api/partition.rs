//! What the APIs that name partitions share: finding them, reaching their shards, and their errors.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use millrace_proto::wire::TopicKey;
use millrace_proto::{LeaderEpoch, PartitionId, ShardId};
use millrace_shard::env::Env;
use millrace_shard::replicas::PartitionError;
use smallvec::SmallVec;

use crate::Broker;
use crate::metadata::{Image, Topic};
use crate::security::acl::{Access, Operation, ResourceType};

pub(crate) fn find_topic<'a>(image: &'a Image, key: &TopicKey) -> Result<&'a Topic, ResponseError> {
    match key {
        TopicKey::Name(name) => image
            .topic(name)
            .ok_or(ResponseError::UnknownTopicOrPartition),
        TopicKey::Id(id) => image.topic_by_id(*id).ok_or(ResponseError::UnknownTopicId),
    }
}

/// A name is refused whether or not a topic has it, so a refusal does not show which exist.
#[inline]
pub(crate) fn find_allowed<'a>(
    image: &'a Image,
    key: &TopicKey,
    access: &Access,
    operation: Operation,
) -> Result<&'a Topic, ResponseError> {
    let found = find_topic(image, key);
    let name = match key {
        TopicKey::Name(name) => name,
        TopicKey::Id(_) => &found?.name.0,
    };
    access.check(operation, ResourceType::Topic, name)?;
    found
}

pub(crate) fn find_partition(
    topic: Result<&Topic, ResponseError>,
    index: i32,
) -> Result<PartitionId, ResponseError> {
    topic?
        .partition_id(index)
        .ok_or(ResponseError::UnknownTopicOrPartition)
}

/// The leader epoch that a client believes in, if it gave one.
pub(crate) fn claimed_epoch(epoch: i32) -> Option<LeaderEpoch> {
    (epoch != -1).then_some(LeaderEpoch(epoch))
}

/// Whether an isolation level asks for committed transactions only.
pub(crate) fn is_read_committed(isolation_level: i8) -> Result<bool, ResponseError> {
    match isolation_level {
        0 | 1 => Ok(isolation_level == 1),
        _ => Err(ResponseError::InvalidRequest),
    }
}

/// Leaves a request one entry for each topic that has partitions, as Kafka's replies have.
/// `parts` gives an entry's name and its partitions.
pub(super) fn merge_topics<T, P>(
    topics: &mut Vec<T>,
    parts: impl Fn(&mut T) -> (&TopicName, &mut Vec<P>),
) {
    let mut places = BTreeMap::new();
    for mut topic in std::mem::take(topics) {
        let (name, partitions) = parts(&mut topic);
        if !partitions.is_empty() {
            let place = *places.entry(name.clone()).or_insert(topics.len());
            match topics.get_mut(place) {
                Some(first) => parts(first).1.append(partitions),
                None => topics.push(topic),
            }
        }
    }
}

/// Keeps only the last mention of each partition, as Kafka does, and gives those that had several.
pub(super) fn keep_last_mentions<P>(
    partitions: &mut Vec<P>,
    index: impl Fn(&P) -> i32,
) -> BTreeSet<i32> {
    let (mut seen, mut repeated) = (BTreeSet::new(), BTreeSet::new());
    partitions.reverse();
    partitions.retain(|partition| {
        let is_last = seen.insert(index(partition));
        if !is_last {
            repeated.insert(index(partition));
        }
        is_last
    });
    partitions.reverse();
    repeated
}

/// Kafka's error for a partition that the metadata has, but that its shard cannot serve.
pub(crate) fn error_code(error: PartitionError) -> ResponseError {
    match error {
        PartitionError::Unknown | PartitionError::NotLeader | PartitionError::NotReady => {
            ResponseError::NotLeaderOrFollower
        }
        PartitionError::FencedEpoch => ResponseError::FencedLeaderEpoch,
        PartitionError::UnknownEpoch => ResponseError::UnknownLeaderEpoch,
        PartitionError::OffsetOutOfRange => ResponseError::OffsetOutOfRange,
        PartitionError::OutOfOrderSequence => ResponseError::OutOfOrderSequenceNumber,
        PartitionError::StaleProducerEpoch => ResponseError::InvalidProducerEpoch,
        PartitionError::StaleCoordinatorEpoch => ResponseError::TransactionCoordinatorFenced,
        PartitionError::NoTransaction | PartitionError::InTransaction => {
            ResponseError::InvalidTxnState
        }
        PartitionError::TooManyTransactions | PartitionError::TooManyProducers => {
            ResponseError::PolicyViolation
        }
        PartitionError::TooFewInSync => ResponseError::NotEnoughReplicas,
        PartitionError::TooFewCopies => ResponseError::NotEnoughReplicasAfterAppend,
        PartitionError::DiskFull | PartitionError::Storage | PartitionError::Remote => {
            ResponseError::KafkaStorageError
        }
    }
}

/// Where a partition stands in a response.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub topic: usize,
    pub partition: usize,
}

/// A request's work on partitions, which goes to each shard in one message.
pub(super) struct Scatter<T> {
    by_shard: SmallVec<[Vec<(PartitionId, Place, T)>; 4]>,
}

impl<T: Send + 'static> Scatter<T> {
    pub fn new<E: Env>(broker: &Broker<E>) -> Self {
        let by_shard = broker.shards().map(|_| Vec::new()).collect();
        Self { by_shard }
    }

    pub fn push(&mut self, id: PartitionId, place: Place, task: T) {
        let shard = id.shard(self.by_shard.len());
        self.by_shard[shard.0].push((id, place, task));
    }

    /// Sends now. A shard calls `start` for all its tasks in order, then awaits them one by one.
    pub fn send<E: Env, R: Send + 'static, F: Future<Output = R> + 'static>(
        mut self,
        broker: &Broker<E>,
        start: fn(&Rc<Broker<E>>, PartitionId, T) -> F,
    ) -> impl Future<Output = Vec<(Place, R)>> + use<E, T, R, F> {
        let (own, count) = (broker.mesh.id().0, self.by_shard.len());
        let mut calls = SmallVec::<[_; 2]>::new();
        // This shard comes last, so that the others work while it does.
        for shard in (1..=count).map(|step| (own + step) % count) {
            let tasks = std::mem::take(&mut self.by_shard[shard]);
            if !tasks.is_empty() {
                calls.push(broker.mesh.call(ShardId(shard), move |broker| {
                    let started = tasks.into_iter();
                    finish(
                        started
                            .map(|(id, place, task)| (place, start(broker, id, task)))
                            .collect(),
                    )
                }));
            }
        }
        async move {
            let mut results = Vec::new();
            while let Some(call) = calls.pop() {
                let mut more = call.await;
                more.append(&mut results);
                results = more;
            }
            results
        }
    }
}

async fn finish<F: Future>(started: Vec<(Place, F)>) -> Vec<(Place, F::Output)> {
    let mut results = Vec::with_capacity(started.len());
    for (place, future) in started {
        results.push((place, future.await));
    }
    results
}
