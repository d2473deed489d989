//! DescribeQuorum, v0-2: the metadata group, as any node knows it from the beats.
//!
//! A replica's end offset is the end of what it has committed. v1 adds times, and v2 directory ids
//! and the voters' peer addresses.

use std::future::ready;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{BrokerId, DescribeQuorumRequest, DescribeQuorumResponse};
use millrace_proto::{NodeId, PartitionId};
use millrace_shard::env::Env;
use uuid::Uuid;

use super::Call;
use crate::Broker;
use crate::controller::HOME;
use crate::metadata::{Image, MAX_VOTERS};

const METADATA_TOPIC: &str = "__cluster_metadata";

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: DescribeQuorumRequest,
) -> DescribeQuorumResponse {
    let is_quorum = matches!(&request.topics[..], [topic] if topic.topic_name.as_str() == METADATA_TOPIC
        && matches!(&topic.partitions[..], [partition] if partition.partition_index == 0));
    let version = call.version;
    let mut quorum = None;
    if is_quorum {
        quorum = Some(
            (broker
                .mesh
                .call(HOME, move |home| ready(describe(home, version))))
            .await,
        );
    }
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let unknown = || {
                let message =
                    "The only quorum is partition 0 of __cluster_metadata, asked for alone.";
                refusal(ResponseError::UnknownTopicOrPartition, message)
            };
            (quorum.take().unwrap_or_else(unknown)).with_partition_index(asked.partition_index)
        });
        TopicData::default()
            .with_partitions(partitions.collect())
            .with_topic_name(topic.topic_name)
    });
    let mut response = DescribeQuorumResponse::default().with_topics(topics.collect());
    if is_quorum && version >= 2 {
        response.nodes = addresses(&broker.image());
    }
    response
}

fn describe<E: Env>(home: &Broker<E>, version: i16) -> PartitionData {
    let (image, now_ms) = (home.image(), home.env.wall_clock().0);
    let Some(leader) = home.metadata.leader(PartitionId::METADATA) else {
        return refusal(
            ResponseError::NotLeaderOrFollower,
            "The metadata has no leader.",
        );
    };
    let mut ends = home.cluster.roster.metadata_offsets(home.env.now());
    ends.insert(home.config.node_id, (image.offset, Duration::ZERO));
    let high_watermark = ends.values().map(|(end, _)| *end).max().unwrap_or_default();
    // The leader has all that any other has committed, whatever its last beat said.
    ends.entry(leader.node).or_default().0 = high_watermark;
    let state = |node: NodeId| {
        let heard = ends.get(&node);
        let heard_ms = heard.map_or(-1, |(_, age)| now_ms - age.as_millis() as i64);
        let mut state = ReplicaState::default()
            .with_replica_id(BrokerId(node.0))
            .with_log_end_offset(heard.map_or(-1, |(end, _)| end.0));
        if version >= 1 {
            let is_caught_up = heard.is_some_and(|(end, _)| *end == high_watermark);
            state.last_fetch_timestamp = heard_ms;
            state.last_caught_up_timestamp = if is_caught_up { heard_ms } else { -1 };
        }
        if let Some(node) = image.node(node).filter(|_| version >= 2) {
            state.replica_directory_id = Uuid::from_u64_pair(0, node.incarnation);
        }
        state
    };
    let mut members = members(&image).map(state);
    PartitionData::default()
        .with_leader_id(BrokerId(leader.node.0))
        .with_leader_epoch(leader.epoch.0)
        .with_high_watermark(high_watermark.0)
        .with_current_voters(members.by_ref().take(MAX_VOTERS).collect())
        .with_observers(members.collect())
}

fn members(image: &Image) -> impl Iterator<Item = NodeId> {
    image.quorum().into_iter().flat_map(|quorum| quorum.nodes())
}

fn addresses(image: &Image) -> Vec<Node> {
    let address = |id: NodeId| {
        let listener = image
            .node(id)
            .and_then(|node| node.peer.as_ref())
            .map(|peer| {
                Listener::default()
                    .with_name("PEER".into())
                    .with_host(peer.host.clone().into())
                    .with_port(peer.port)
            });
        Node::default()
            .with_node_id(BrokerId(id.0))
            .with_listeners(Vec::from_iter(listener))
    };
    members(image).take(MAX_VOTERS).map(address).collect()
}

fn refusal(error: ResponseError, message: &'static str) -> PartitionData {
    PartitionData::default()
        .with_error_code(error.code())
        .with_error_message(Some(message.into()))
}
