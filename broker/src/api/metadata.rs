//! Metadata, v0-13: the nodes, and each topic's partitions and leaders.
//!
//! v0 asks for all topics with an empty list, and later versions with null. Before v4 a request
//! always allows auto-creation. Topics may be asked for by id from v12. Unlike Kafka, which answers
//! first and creates afterwards, this waits for a new topic, and so spares the client a retry.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};
use millrace_proto::wire::TopicKey;
use millrace_proto::{PartitionId, TopicId};
use millrace_shard::env::Env;

use super::Call;
use super::admin::{self, MAX_PARTITIONS_PER_REQUEST};
use super::guard::sift;
use super::listeners::OutOfReach;
use super::partition::find_allowed;
use crate::Broker;
use crate::controller::{self, check_topic_name};
use crate::metadata::{Image, Partition, Topic};
use crate::security::acl::Operation::{Create, Describe};
use crate::security::acl::{Access, CLUSTER_NAME, ResourceType};

/// The client's other topics wait for the reply too.
const CREATION_PATIENCE_MS: i32 = 5000;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: MetadataRequest,
) -> MetadataResponse {
    let wanted = request
        .topics
        .filter(|topics| call.version > 0 || !topics.is_empty());
    let access = &call.access;
    let mut topics = match wanted {
        None => all(&broker, access).await,
        Some(wanted) if !wanted.iter().any(is_by_id) => {
            by_name(&broker, access, wanted, request.allow_auto_topic_creation).await
        }
        Some(wanted) if call.version >= 12 && wanted.iter().any(has_id) => {
            by_id(&broker, access, &wanted).await
        }
        Some(wanted) => return refusal(wanted),
    };
    if request.include_topic_authorized_operations {
        let refused = ResponseError::TopicAuthorizationFailed.code();
        for topic in topics
            .iter_mut()
            .filter(|topic| topic.error_code != refused)
        {
            if let Some(name) = &topic.name {
                topic.topic_authorized_operations = access.operations(ResourceType::Topic, name);
            }
        }
    }
    let mut response = cluster(&broker, &call, &broker.image()).with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations =
            access.operations(ResourceType::Cluster, CLUSTER_NAME);
    }
    if let Some(nodes) = OutOfReach::of(&call, &broker.image()) {
        nodes.mark_in_metadata(&mut response, call.version);
    }
    response
}

fn is_by_id(topic: &MetadataRequestTopic) -> bool {
    topic.name.is_none() || has_id(topic)
}

fn has_id(topic: &MetadataRequestTopic) -> bool {
    !topic.topic_id.is_nil()
}

/// For ids before v12, and for a topic with neither name nor id. As in Kafka, it lists no nodes.
fn refusal(wanted: Vec<MetadataRequestTopic>) -> MetadataResponse {
    let error = ResponseError::InvalidRequest;
    let topics = wanted
        .into_iter()
        .map(|topic| missing(topic.name.unwrap_or_default(), error).with_topic_id(topic.topic_id));
    MetadataResponse::default()
        .with_error_code(error.code())
        .with_topics(topics.collect())
}

fn cluster<E: Env>(broker: &Broker<E>, call: &Call, image: &Image) -> MetadataResponse {
    let nodes = broker.metadata.listed_nodes(image).into_iter();
    let nodes = nodes.filter_map(|node| {
        let (host, port) = node.address_on(&call.listener)?;
        let node = MetadataResponseBroker::default()
            .with_node_id(BrokerId(node.id.0))
            .with_host(host)
            .with_port(port.into())
            .with_rack(node.rack.clone());
        Some(node)
    });
    MetadataResponse::default()
        .with_brokers(nodes.collect())
        .with_cluster_id(Some(image.cluster_id.to_string().into()))
        .with_controller_id(BrokerId(broker.config.node_id.0))
}

async fn all<E: Env>(broker: &Broker<E>, access: &Access) -> Vec<MetadataResponseTopic> {
    let mut topics = Vec::new();
    let _turn = broker.clients.memory.metadata_listings.acquire(1).await;
    for topic in broker.image().topics() {
        if access.allows(Describe, ResourceType::Topic, &topic.name) {
            topics.push(describe(broker, topic).await);
        }
    }
    topics
}

/// As in Kafka, a request that has any id is answered for its ids alone.
async fn by_id<E: Env>(
    broker: &Broker<E>,
    access: &Access,
    wanted: &[MetadataRequestTopic],
) -> Vec<MetadataResponseTopic> {
    let image = broker.image();
    let ids: BTreeSet<_> = wanted
        .iter()
        .filter(|topic| has_id(topic))
        .map(|topic| topic.topic_id)
        .collect();
    let mut topics = Vec::new();
    let _turn = broker.clients.memory.metadata_listings.acquire(1).await;
    for id in ids {
        topics.push(
            match find_allowed(&image, &TopicKey::Id(TopicId(id)), access, Describe) {
                Ok(topic) => describe(broker, topic).await,
                Err(error) => MetadataResponseTopic::default()
                    .with_error_code(error.code())
                    .with_name(None)
                    .with_topic_id(id),
            },
        );
    }
    topics
}

async fn by_name<E: Env>(
    broker: &Broker<E>,
    access: &Access,
    wanted: Vec<MetadataRequestTopic>,
    may_create: bool,
) -> Vec<MetadataResponseTopic> {
    let mut seen = BTreeSet::new();
    let mut names: Vec<_> = wanted
        .into_iter()
        .filter_map(|topic| topic.name)
        .filter(|name| seen.insert(name.clone()))
        .collect();
    let mut denied = sift(&mut names, |name| {
        access.check(Describe, ResourceType::Topic, name)
    });
    let mut refused = BTreeMap::new();
    if may_create && broker.config.auto_create_topics {
        let image = broker.image();
        if !access.allows_cluster(Create) {
            denied.extend(sift(&mut names, |name| match image.topic(name) {
                Some(_) => Ok(()),
                None => access.check(Create, ResourceType::Topic, name),
            }));
        }
        refused = create_missing(broker, &image, &names).await;
    }
    let image = broker.image();
    let mut topics = Vec::new();
    let _turn = broker.clients.memory.metadata_listings.acquire(1).await;
    for name in names {
        topics.push(match image.topic(&name) {
            Some(topic) => describe(broker, topic).await,
            None => {
                let error = check_topic_name(&name).err().map(|refusal| refusal.error);
                let error = error.or_else(|| refused.remove(&name));
                missing(
                    name,
                    error.unwrap_or(ResponseError::UnknownTopicOrPartition),
                )
            }
        });
    }
    topics.extend(
        denied
            .into_iter()
            .map(|(name, denied)| missing(name, denied.error())),
    );
    topics
}

/// Returns the topics that could not be made, with the reason.
async fn create_missing<E: Env>(
    broker: &Broker<E>,
    image: &Image,
    names: &[TopicName],
) -> BTreeMap<TopicName, ResponseError> {
    let is_missing =
        |name: &&TopicName| image.topic(name).is_none() && check_topic_name(name).is_ok();
    // The rest are answered as unknown, so the client asks for them again.
    let most = (MAX_PARTITIONS_PER_REQUEST / i64::from(broker.config.num_partitions)).max(1);
    let names: Vec<_> = names
        .iter()
        .filter(is_missing)
        .take(most as usize)
        .collect();
    let commands = names
        .iter()
        .map(|name| controller::default_topic(broker, name.0.clone()))
        .collect();
    let deadline = admin::deadline(broker, CREATION_PATIENCE_MS);
    let outcomes = admin::submit(broker, commands, deadline).await;
    let image = broker.image();
    let created = names.iter().filter_map(|name| Some(image.topic(name)?.id));
    admin::until_serving(broker, created.collect(), deadline).await;

    let refusals = names.into_iter().zip(outcomes).filter_map(|(name, outcome)| {
        let refusal = outcome.err()?;
        tracing::debug!(topic = ?name.as_str(), reason = ?refusal.message, "a topic was not auto-created");
        use ResponseError::{NotController, RequestTimedOut, TopicAlreadyExists};
        let may_pass = matches!(refusal.error, NotController | RequestTimedOut | TopicAlreadyExists);
        (!may_pass).then(|| (name.clone(), refusal.error))
    });
    refusals.collect()
}

fn missing(name: TopicName, error: ResponseError) -> MetadataResponseTopic {
    MetadataResponseTopic::default()
        .with_error_code(error.code())
        .with_name(Some(name))
}

async fn describe<E: Env>(broker: &Broker<E>, topic: &Topic) -> MetadataResponseTopic {
    broker.env.yield_if_needed().await;
    let partitions = topic
        .partitions_by_id()
        .map(|(id, partition)| describe_partition(broker, id, partition));
    MetadataResponseTopic::default()
        .with_name(Some(topic.name.clone()))
        .with_topic_id(topic.id.0)
        .with_is_internal(topic.internal)
        .with_partitions(partitions.collect())
}

fn describe_partition<E: Env>(
    broker: &Broker<E>,
    id: PartitionId,
    partition: &Partition,
) -> MetadataResponsePartition {
    let nodes = partition.hosted().map(|replica| replica.node());
    let offline = nodes.clone().filter(|&node| !broker.metadata.is_live(node));
    let described = MetadataResponsePartition::default()
        .with_partition_index(id.index)
        .with_replica_nodes(admin::broker_ids(nodes))
        .with_offline_replicas(admin::broker_ids(offline));
    match broker.metadata.leader(id) {
        Some(leader) => described
            .with_leader_id(BrokerId(leader.node.0))
            .with_leader_epoch(leader.epoch.0)
            .with_isr_nodes(admin::broker_ids(leader.in_sync)),
        None => described
            .with_error_code(ResponseError::LeaderNotAvailable.code())
            .with_leader_id(BrokerId(-1))
            .with_leader_epoch(-1),
    }
}
