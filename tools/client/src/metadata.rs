//! Topics and their leaders.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{MetadataResponseBroker, MetadataResponseTopic};
use kafka_protocol::messages::{BrokerId, MetadataRequest};
use kafka_protocol::protocol::Request;
use millrace_proto::{NodeId, TopicId};

use crate::{Client, Error, Result, topic_name};

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    /// All zeros from a broker that is older than topic ids.
    pub id: TopicId,
    pub internal: bool,
    /// In the order of their indexes, which count from 0.
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Debug)]
pub struct Partition {
    pub leader: Option<NodeId>,
    pub replicas: Vec<NodeId>,
    pub in_sync: Vec<NodeId>,
}

impl Client {
    /// Every topic, by name.
    pub fn topics(&mut self) -> Result<Vec<Topic>> {
        let replies = self.retry(|client| client.metadata(None, false))?;
        let mut topics: Vec<_> = replies.into_iter().map(Topic::from).collect();
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    /// One topic. If it does not exist, that is an error at once.
    pub fn topic(&mut self, name: &str) -> Result<Topic> {
        self.retry(|client| match client.refresh(name, false) {
            Err(error) if error.code() == Some(ResponseError::UnknownTopicOrPartition) => {
                Ok(Err(error))
            }
            outcome => outcome.map(Ok),
        })?
    }

    /// One topic, which the broker creates if it does that for producers.
    pub fn topic_or_auto_create(&mut self, name: &str) -> Result<Topic> {
        self.retry(|client| client.refresh(name, true))
    }

    /// The indexes of a topic's partitions, under the address of their leader.
    pub fn leaders(&mut self, topic: &str) -> Result<BTreeMap<String, Vec<i32>>> {
        self.retry(|client| {
            let count = client.refresh(topic, false)?.partitions.len();
            let indexes = client.route(topic, (0..).take(count).map(|index| (index, ())))?;
            let keys = |led: Vec<(i32, ())>| led.into_iter().map(|(index, ())| index).collect();
            Ok(indexes
                .into_iter()
                .map(|(at, led)| (at, keys(led)))
                .collect())
        })
    }

    /// The nodes that are up, in order.
    pub fn live_nodes(&mut self) -> Result<Vec<NodeId>> {
        let brokers = self.retry(Self::live_brokers)?;
        Ok(brokers.into_keys().map(NodeId).collect())
    }

    /// One try on one node.
    pub(crate) fn call_node<R: Request>(
        &mut self,
        node: NodeId,
        request: &R,
    ) -> Result<R::Response> {
        let address = self.live_brokers()?.remove(&node.0);
        let address = address.ok_or_else(|| Error::Refused {
            subject: format!("node {node}"),
            code: ResponseError::BrokerNotAvailable,
            message: None,
        })?;
        self.call(&address, i16::MAX, request)
    }

    /// Their addresses, by id.
    pub(crate) fn live_brokers(&mut self) -> Result<BTreeMap<i32, String>> {
        self.metadata(Some(&[]), false)?;
        Ok(self.brokers.clone())
    }

    /// Sorts items that are keyed by partition under the address of each one's leader.
    pub(crate) fn route<T>(
        &mut self,
        topic: &str,
        items: impl IntoIterator<Item = (i32, T)>,
    ) -> Result<BTreeMap<String, Vec<(i32, T)>>> {
        if !self.topics.contains_key(topic) {
            self.refresh(topic, false)?;
        }
        let partitions = &self.topics[topic].partitions;
        let mut routed: BTreeMap<String, Vec<_>> = BTreeMap::new();
        for (index, item) in items {
            let refusal = |code| Error::Refused {
                subject: partition_subject(topic, index),
                code,
                message: None,
            };
            let partition = usize::try_from(index).ok().and_then(|i| partitions.get(i));
            let partition =
                partition.ok_or_else(|| refusal(ResponseError::UnknownTopicOrPartition))?;
            let address = partition.leader.and_then(|id| self.brokers.get(&id.0));
            let address = address.ok_or_else(|| refusal(ResponseError::LeaderNotAvailable))?;
            routed
                .entry(address.clone())
                .or_default()
                .push((index, item));
        }
        Ok(routed)
    }

    pub(crate) fn refresh(&mut self, name: &str, auto_create: bool) -> Result<Topic> {
        let mut reply = self.metadata(Some(&[name]), auto_create)?.pop();
        let reply = reply.get_or_insert_with(|| {
            let unknown = ResponseError::UnknownTopicOrPartition.code();
            MetadataResponseTopic::default().with_error_code(unknown)
        });
        Error::check(reply.error_code, None, || topic_subject(name))?;
        let topic = Topic::from(std::mem::take(reply));
        self.topics.insert(name.to_owned(), topic.clone());
        Ok(topic)
    }

    fn metadata(
        &mut self,
        names: Option<&[&str]>,
        auto_create: bool,
    ) -> Result<Vec<MetadataResponseTopic>> {
        let wanted =
            |name: &&str| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(names.map(|names| names.iter().map(wanted).collect()))
            .with_allow_auto_topic_creation(auto_create);
        let reply = self.call_any(i16::MAX, &request)?;
        Error::check(reply.error_code, None, || "metadata".to_owned())?;
        self.brokers.clear();
        for broker in reply.brokers {
            self.learn_broker(broker.node_id.0, broker_address(&broker));
        }
        Ok(reply.topics)
    }
}

impl From<MetadataResponseTopic> for Topic {
    fn from(mut reply: MetadataResponseTopic) -> Self {
        reply.partitions.sort_by_key(|each| each.partition_index);
        let partitions = reply.partitions.iter().map(|each| Partition {
            leader: (each.leader_id.0 >= 0).then_some(NodeId(each.leader_id.0)),
            replicas: node_ids(&each.replica_nodes),
            in_sync: node_ids(&each.isr_nodes),
        });
        Self {
            name: reply.name.map_or_else(String::new, |name| name.to_string()),
            id: TopicId(reply.topic_id),
            internal: reply.is_internal,
            partitions: partitions.collect(),
        }
    }
}

pub(crate) fn node_ids(ids: &[BrokerId]) -> Vec<NodeId> {
    ids.iter().map(|id| NodeId(id.0)).collect()
}

/// Where to connect to it, with an IPv6 host in brackets.
pub fn broker_address(broker: &MetadataResponseBroker) -> String {
    host_and_port(&broker.host, broker.port)
}

pub fn host_and_port(host: &str, port: i32) -> String {
    match host.contains(':') {
        true => format!("[{host}]:{port}"),
        false => format!("{host}:{port}"),
    }
}

pub(crate) fn topic_subject(topic: &str) -> String {
    format!("topic {topic:?}")
}

pub(crate) fn partition_subject(topic: &str, index: i32) -> String {
    format!("partition {index} of topic {topic:?}")
}
