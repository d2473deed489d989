//! Three empty nodes become one cluster, and any of them speaks for it.

use std::net::TcpStream;

use kafka_protocol::ResponseError::UnknownTopicOrPartition;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::{CreatePartitionsRequest, DescribeQuorumRequest};
use serde_json::json;

use super::nodes::column;
use super::requests::{create, metadata, new_topic, placement, sorted};
use super::{Cluster, Load};
use crate::harness::{eventually, name};

#[test]
fn seeds_form_a_cluster_in_any_order_and_again_after_all_are_killed() {
    let mut cluster = Cluster::plan(&[]);
    for id in [3, 1] {
        cluster.spawn(id, cluster.launch(id));
        eventually("HTTP", || TcpStream::connect(&cluster[id].http).ok());
        assert_eq!(cluster[id].http_status("GET /ready"), 503);
        assert_eq!(cluster[id].http_status("GET /v1/cluster"), 503);
    }
    cluster.spawn(2, cluster.launch(2));
    cluster.until_ready();
    let cluster_id = metadata(&cluster[1]).cluster_id;
    let addresses = [1, 2, 3].map(|id| (id, cluster[id].address.clone()));
    for reply in cluster.running().map(metadata) {
        let brokers = reply.brokers.iter();
        let brokers = brokers.map(|b| (b.node_id.0, format!("{}:{}", b.host, b.port)));
        assert_eq!(sorted(brokers), addresses);
        assert_eq!(reply.cluster_id, cluster_id);
    }

    let topic = cluster.topic("t", 6);
    cluster.until_balanced("t");
    assert_eq!(column(&cluster.status(), "replicas"), json!([6, 6, 6]));
    assert_eq!(column(&cluster.status(), "leaders"), json!([2, 2, 2]));
    let load = Load::start(&cluster, &topic);
    (1..=3).for_each(|id| cluster.kill(id));
    cluster.restart(&[1, 2, 3]);
    load.finish(&cluster);
    assert_eq!(metadata(&cluster[1]).cluster_id, cluster_id);
}

#[test]
fn any_node_takes_any_admin_request() {
    let cluster = Cluster::start();
    let mut producer_ids = Vec::new();
    for node in cluster.running() {
        create(node, new_topic("t", 1));
        assert_eq!(placement(node, "t")[0].replicas.len(), 3);
        let grow = CreatePartitionsTopic::default()
            .with_name(name("t"))
            .with_count(3)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default().with_topics(vec![grow]);
        assert_eq!(node.call(3, &request).results[0].error_code, 0);
        assert_eq!(placement(node, "t").len(), 3);

        let mut client = node.client();
        client.delete_topic("t").unwrap();
        assert_eq!(placement(node, "t"), []);
        producer_ids.push(client.new_producer().unwrap().id);
        let automatic = client.topic_or_auto_create(&format!("auto-{}", producer_ids.len()));
        assert_eq!(automatic.unwrap().partitions[0].replicas.len(), 3);
    }
    let mut producer_ids = sorted(producer_ids);
    producer_ids.dedup();
    assert_eq!(producer_ids.len(), 3);
}

#[test]
fn every_node_describes_the_quorum_at_every_version() {
    let mut cluster = Cluster::start();
    let request = |topic| {
        let topic = TopicData::default()
            .with_topic_name(name(topic))
            .with_partitions(vec![PartitionData::default()]);
        DescribeQuorumRequest::default().with_topics(vec![topic])
    };
    let quorum = request("__cluster_metadata");
    for version in cluster[1].versions::<DescribeQuorumRequest>() {
        for node in cluster.running() {
            let reply = eventually("the voters to catch up", || {
                let reply = node.call(version, &quorum);
                let group = &reply.topics[0].partitions[0];
                let mut ends = group.current_voters.iter().map(|v| v.log_end_offset);
                let has_caught_up = ends.all(|end| end == group.high_watermark);
                let is_leader = cluster.status()["metadata_leader"] == group.leader_id.0;
                (group.error_code == 0 && has_caught_up && is_leader).then_some(reply)
            });
            let group = &reply.topics[0].partitions[0];
            let voters = group.current_voters.iter();
            assert_eq!(sorted(voters.clone().map(|v| v.replica_id.0)), [1, 2, 3]);
            assert!(group.high_watermark > 0 && group.observers.is_empty());
            for voter in voters {
                assert_eq!(voter.last_caught_up_timestamp > 0, version >= 1);
                assert_eq!(!voter.replica_directory_id.is_nil(), version >= 2);
            }
            let peers = reply.nodes.iter().map(|node| &node.listeners[0]);
            let peers = sorted(peers.map(|peer| format!("{}:{}", peer.host, peer.port)));
            assert_eq!(peers, cluster.seeds[..if version >= 2 { 3 } else { 0 }]);
        }
        let other = &cluster[1].call(version, &request("t")).topics[0];
        let unknown = UnknownTopicOrPartition.code();
        assert_eq!(other.partitions[0].error_code, unknown);
    }

    let before = cluster[1].call(2, &quorum).topics[0].partitions[0].clone();
    cluster.kill(before.leader_id.0);
    let after = eventually("another leader", || {
        let group = cluster.any().call(2, &quorum).topics[0].partitions[0].clone();
        (group.error_code == 0 && group.leader_id != before.leader_id).then_some(group)
    });
    assert!(after.leader_epoch > before.leader_epoch);
    create(cluster.any(), new_topic("t", 1));
}
