//! An operator moves replicas and leaders.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, ElectLeadersRequest, ListPartitionReassignmentsRequest,
};

use super::requests::{ids, reassign, reassignment, sorted};
use super::{Cluster, Load};
use crate::harness::records::checked;
use crate::harness::{Broker, eventually, name};

/// Each moving partition's replicas, those being added, and those being removed.
fn moving(node: &Broker, only: Option<(&str, i32)>) -> Vec<[Vec<i32>; 3]> {
    let only = only.map(|(topic, index)| {
        let topic = ListPartitionReassignmentsTopics::default().with_name(name(topic));
        vec![topic.with_partition_indexes(vec![index])]
    });
    assert_eq!(node.versions::<ListPartitionReassignmentsRequest>(), 0..=0);
    let request = ListPartitionReassignmentsRequest::default().with_topics(only);
    let reply = node.call(0, &request);
    assert_eq!(reply.error_code, 0);
    let partitions = reply.topics.into_iter().flat_map(|topic| topic.partitions);
    let lists = partitions.map(|p| [p.replicas, p.adding_replicas, p.removing_replicas]);
    lists.map(|l| l.map(|list| sorted(ids(&list)))).collect()
}

fn move_to(cluster: &Cluster, version: i16, replicas: &[i32]) {
    let request = reassignment("t", 0, Some(replicas));
    assert_eq!(reassign(&cluster[2], version, &request), Ok(()));
    eventually("the move to end", || {
        moving(&cluster[1], None).is_empty().then_some(())
    });
    assert_eq!(cluster.placement("t")[0].replicas, replicas);
}

#[test]
fn a_partition_moves_and_changes_its_replication_factor_under_load() {
    let cluster = Cluster::start();
    let topic = cluster.topic_on("t", &[&[1]], &[]);
    let load = Load::start(&cluster, &topic);
    for version in cluster[1].versions::<AlterPartitionReassignmentsRequest>() {
        for replicas in [&[2][..], &[3, 1, 2], &[1, 3]] {
            move_to(&cluster, version, replicas);
            cluster.until_balanced("t");
            load.advance();
        }
    }
    load.finish(&cluster);
    let dir = format!("partitions/{}-0", topic.id.0.simple());
    eventually("the old replica to be deleted", || {
        (!cluster[2].data_dir().join(&dir).exists()).then_some(())
    });
}

#[test]
fn a_move_is_listed_until_it_is_cancelled_and_a_bad_one_is_refused() {
    let mut cluster = Cluster::start();
    let topic = cluster.topic_on("t", &[&[1, 2]], &[]);
    let load = Load::start(&cluster, &topic);
    cluster.kill(3);
    let node = &cluster[2];
    for version in node.versions::<AlterPartitionReassignmentsRequest>() {
        let alter = |topic, index, to| reassign(node, version, &reassignment(topic, index, to));
        assert_eq!(alter("t", 0, Some(&[1, 3])), Ok(()));
        let listed = [[vec![1, 2, 3], vec![3], vec![2]]];
        assert_eq!(moving(&cluster[1], None), listed);
        assert_eq!(moving(node, Some(("t", 0))), listed);
        assert!(moving(node, Some(("t", 1))).is_empty());
        load.advance();
        assert_eq!(alter("t", 0, None), Ok(()));
        eventually("the move to be undone", || {
            moving(node, None).is_empty().then_some(())
        });

        for (topic, index, to, error) in [
            ("t", 0, None, NoReassignmentInProgress),
            ("t", 0, Some(&[][..]), InvalidReplicaAssignment),
            ("t", 0, Some(&[1, 1]), InvalidReplicaAssignment),
            ("t", 0, Some(&[1, 9]), InvalidReplicaAssignment),
            ("t", 0, Some(&[-1]), InvalidReplicaAssignment),
            ("t", 1, Some(&[1]), UnknownTopicOrPartition),
            ("t", -1, Some(&[1]), UnknownTopicOrPartition),
            ("missing", 0, Some(&[1]), UnknownTopicOrPartition),
        ] {
            assert_eq!(alter(topic, index, to), Err(error), "{index} {to:?}");
        }
    }
    let narrower = reassignment("t", 0, Some(&[1])).with_allow_replication_factor_change(false);
    assert_eq!(reassign(node, 1, &narrower), Err(InvalidReplicationFactor));
    assert_eq!(cluster.placement("t")[0].replicas, [1, 2]);
    load.finish(&cluster);
}

fn elect(node: &Broker, version: i16, request: &ElectLeadersRequest) -> Vec<Option<ResponseError>> {
    let reply = node.call(version, request);
    assert_eq!(reply.error_code, 0);
    let topics = reply.replica_election_results.into_iter();
    let results = topics.flat_map(|topic| topic.partition_result);
    results.map(|r| checked(r.error_code, ()).err()).collect()
}

#[test]
fn preferred_leaders_are_elected_on_request_at_every_version() {
    let mut cluster = Cluster::with(&[("auto.leader.rebalance.enable", "false")]);
    let topic = cluster.topic("t", 1);
    let of = |topic, index| {
        let topic = TopicPartitions::default().with_topic(name(topic));
        let topics = vec![topic.with_partitions(vec![index])];
        ElectLeadersRequest::default().with_topic_partitions(Some(topics))
    };
    let (one, all) = (of("t", 0), of("t", 0).with_topic_partitions(None));
    let load = Load::start(&cluster, &topic);
    let mut leader = cluster.placement("t")[0].leader;
    for version in cluster[1].versions::<ElectLeadersRequest>() {
        for request in [&one, &all] {
            let next = leader % 3 + 1;
            move_to(&cluster, 0, &[next, next % 3 + 1, leader]);
            load.advance();
            cluster.until_each("t", "a full ISR", |p| p.in_sync.len() == 3);
            assert_eq!(cluster.placement("t")[0].leader, leader);
            assert_eq!(elect(&cluster[1], version, request), [None]);
            assert_eq!(cluster.placement("t")[0].leader, next);
            leader = next;
        }
        let elect = |request| elect(&cluster[1], version, request);
        assert_eq!(elect(&one), [Some(ElectionNotNeeded)]);
        assert_eq!(elect(&all), []);
        let (missing, beyond) = (of("missing", 0), of("t", 1));
        for request in [missing, beyond] {
            let results = self::elect(&cluster[1], version, &request);
            assert_eq!(results, [Some(UnknownTopicOrPartition)]);
        }
    }
    load.finish(&cluster);

    cluster.topic_on("lone", &[&[leader]], &[]);
    cluster.kill(leader);
    cluster.until_each("t", "a new leader", |p| cluster.is_running(p.leader));
    cluster.until_each("lone", "no leader", |p| p.leader == -1);
    for (request, error) in [
        (of("t", 0), PreferredLeaderNotAvailable),
        (of("t", 0).with_election_type(1), ElectionNotNeeded),
        (
            of("lone", 0).with_election_type(1),
            EligibleLeadersNotAvailable,
        ),
    ] {
        assert_eq!(elect(cluster.any(), 2, &request), [Some(error)]);
    }
    let unknown_kind = cluster.any().call(2, &one.with_election_type(2));
    assert_eq!(unknown_kind.error_code, InvalidRequest.code());
}
