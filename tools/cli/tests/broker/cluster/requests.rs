//! What the tests ask of a cluster through Kafka's protocol.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, CreateTopicsRequest, DeleteRecordsRequest,
    MetadataRequest, MetadataResponse,
};
use millrace_client::Producer;
use millrace_proto::batch::{Batch, BatchBuilder, Codec};
use millrace_proto::{Timestamp, TopicId};

use super::Cluster;
use crate::harness::records::{Topic, batches, checked, values};
use crate::harness::{Broker, eventually, name, text};

/// A partition in a Metadata reply. `in_sync` is sorted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placed {
    pub leader: i32,
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
    pub offline: Vec<i32>,
}

pub fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|broker| broker.0).collect()
}

fn brokers(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

pub fn metadata(node: &Broker) -> MetadataResponse {
    node.call(12, &MetadataRequest::default().with_topics(None))
}

/// Empty if the node does not know the topic.
pub fn placement(node: &Broker, topic: &str) -> Vec<Placed> {
    let topics = metadata(node).topics.into_iter();
    let wanted = topics.filter(|each| each.name == Some(name(topic)));
    let partitions = wanted.flat_map(|topic| topic.partitions).map(|p| Placed {
        leader: p.leader_id.0,
        replicas: ids(&p.replica_nodes),
        in_sync: sorted(ids(&p.isr_nodes)),
        offline: ids(&p.offline_replicas),
    });
    partitions.collect()
}

/// With the default replication factor.
pub fn new_topic(topic: &str, partitions: i32) -> CreatableTopic {
    CreatableTopic::default()
        .with_name(name(topic))
        .with_num_partitions(partitions)
        .with_replication_factor(-1)
}

pub fn create(node: &Broker, topic: CreatableTopic) -> Topic {
    let mut reply = node.call(7, &CreateTopicsRequest::default().with_topics(vec![topic]));
    let created = reply.topics.remove(0);
    assert_eq!(created.error_code, 0, "{:?}", created.error_message);
    Topic {
        name: created.name,
        id: TopicId(created.topic_id),
    }
}

/// With no `replicas`, it cancels.
pub fn reassignment(
    topic: &str,
    index: i32,
    replicas: Option<&[i32]>,
) -> AlterPartitionReassignmentsRequest {
    let partition = ReassignablePartition::default()
        .with_partition_index(index)
        .with_replicas(replicas.map(brokers));
    let topic = ReassignableTopic::default()
        .with_name(name(topic))
        .with_partitions(vec![partition]);
    AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])
}

pub fn reassign(
    node: &Broker,
    version: i16,
    request: &AlterPartitionReassignmentsRequest,
) -> Result<(), ResponseError> {
    let reply = node.call(version, request);
    assert_eq!(reply.error_code, 0);
    let partition = &reply.responses[0].partitions[0];
    assert_eq!(partition.error_code != 0, partition.error_message.is_some());
    checked(partition.error_code, ())
}

/// Gives the new log start.
pub fn delete_records(
    node: &Broker,
    version: i16,
    (topic, index): (&str, i32),
    offset: i64,
) -> Result<i64, ResponseError> {
    let partition = DeleteRecordsPartition::default()
        .with_partition_index(index)
        .with_offset(offset);
    let topic = DeleteRecordsTopic::default()
        .with_name(name(topic))
        .with_partitions(vec![partition]);
    let request = DeleteRecordsRequest::default().with_topics(vec![topic]);
    let reply = node.call(version, &request.with_timeout_ms(30_000));
    let partition = &reply.topics[0].partitions[0];
    checked(partition.error_code, partition.low_watermark)
}

/// The values from `offset` on in this node's own replica. Naming a rack lets a follower answer.
pub fn held(
    node: &Broker,
    (topic, index): (&Topic, i32),
    mut offset: i64,
) -> Result<Vec<Bytes>, ResponseError> {
    let (mut connection, mut all) = (node.connect(), Vec::new());
    let began = std::time::Instant::now();
    loop {
        assert!(
            began.elapsed() < crate::harness::PATIENCE,
            "no end in sight from offset {offset}"
        );
        let request = topic.fetch(&[(index, offset)]).with_max_wait_ms(100);
        let request = request.with_rack_id(text("nowhere"));
        let reply = connection.call(&request).unwrap();
        let partition = &reply.responses[0].partitions[0];
        checked(partition.error_code, ())?;
        for batch in batches(partition) {
            assert!(batch.crc_matches());
            assert_eq!(batch.base_offset().0, offset);
            offset += batch.offset_count();
            all.extend(values(&[batch]));
        }
        if offset == partition.high_watermark {
            return Ok(all);
        }
    }
}

impl Cluster {
    /// Returns when every replica is in sync.
    pub fn topic(&self, topic: &str, partitions: i32) -> Topic {
        self.create(new_topic(topic, partitions))
    }

    /// With these replicas for each partition, of which the first leads.
    pub fn topic_on(&self, topic: &str, replicas: &[&[i32]], settings: &[(&str, &str)]) -> Topic {
        let assignments = (0..).zip(replicas).map(|(index, nodes)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(brokers(nodes))
        });
        let configs = settings.iter().map(|(key, value)| {
            CreatableTopicConfig::default()
                .with_name(text(key))
                .with_value(Some(text(value)))
        });
        let new = new_topic(topic, -1).with_assignments(assignments.collect());
        let created = self.create(new.with_configs(configs.collect()));
        self.until_balanced(topic);
        created
    }

    fn create(&self, topic: CreatableTopic) -> Topic {
        let topic = create(self.any(), topic);
        self.until_each(&topic.name, "the replicas to be in sync", |p| {
            p.leader >= 0 && p.in_sync.len() + p.offline.len() == p.replicas.len()
        });
        topic
    }

    pub fn placement(&self, topic: &str) -> Vec<Placed> {
        placement(self.any(), topic)
    }

    /// Waits until it holds of each partition, in every running node's Metadata.
    #[track_caller]
    pub fn until_each(&self, topic: &str, what: &str, holds: impl Fn(&Placed) -> bool) {
        let holds_on = |node| {
            let partitions = placement(node, topic);
            !partitions.is_empty() && partitions.iter().all(&holds)
        };
        eventually(what, || self.running().all(holds_on).then_some(()));
    }

    #[track_caller]
    pub fn until_balanced(&self, topic: &str) {
        self.until_each(topic, "the preferred replicas to lead", |p| {
            p.leader == p.replicas[0] && p.in_sync.len() == p.replicas.len()
        });
    }

    /// Writes each value as a batch, through the small client, which finds the leader and retries.
    pub fn write(&self, topic: &Topic, index: i32, values: &[Bytes]) {
        let mut client = self.any().client();
        let producer = client.new_producer().unwrap();
        for (sequence, value) in (0..).zip(values) {
            let batch = idempotent(producer, sequence, value);
            (client.produce(&topic.name, [(index, batch)].into())).unwrap();
        }
    }

    /// Waits until each running replica of the partition has exactly these values from `offset` on.
    #[track_caller]
    pub fn until_held(&self, (topic, index): (&Topic, i32), offset: i64, values: &[Bytes]) {
        eventually("every replica to hold the records", || {
            let placed = self.placement(&topic.name).swap_remove(index as usize);
            for id in placed.replicas.iter().filter(|&&id| self.is_running(id)) {
                let held = held(&self[*id], (topic, index), offset).ok()?;
                assert!(values.starts_with(&held), "node {id} has other records");
                (held.len() == values.len()).then_some(())?;
            }
            (placed.leader >= 0).then_some(())
        });
    }
}

pub fn idempotent(producer: Producer, sequence: i32, value: &[u8]) -> Batch {
    BatchBuilder::new(Codec::None)
        .producer(producer.id, producer.epoch, sequence)
        .push(Timestamp(1), None, Some(value), &[])
        .finish()
}

/// Distinct values of this size.
pub fn numbered(count: usize, bytes: usize) -> Vec<Bytes> {
    let value = |number| {
        let mut value = format!("value {number} ").into_bytes();
        value.resize(bytes, b'.');
        value.into()
    };
    (0..count).map(value).collect()
}
