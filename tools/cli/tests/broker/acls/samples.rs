//! A request of each API, for the topic `t`, the group `g` and the transactional id `x`.

use std::fmt::Debug;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use millrace_client::Connection;

use super::{ANY, acl, filter};
use crate::harness::records::{Topic, batch};
use crate::harness::{name, text};

/// Each version, with its reply as text.
pub type Replies = Vec<(i16, String)>;

pub fn push<T: Default>(list: &mut Vec<T>) -> &mut T {
    list.push(T::default());
    list.last_mut().unwrap()
}

fn each<R: Request<Response: Debug> + Default>(
    connection: &mut Connection,
    fill: impl Fn(&mut R, i16),
) -> Replies {
    let versions = connection.versions::<R>().unwrap();
    let replies = (versions.min..=versions.max).map(|version| {
        let mut request = R::default();
        fill(&mut request, version);
        let reply = connection.call_at(version, &request).unwrap();
        (version, format!("{reply:?}"))
    });
    replies.collect()
}

/// Sends it at every version. Whatever is allowed is answered at once.
#[rustfmt::skip]
pub fn ask(c: &mut Connection, key: ApiKey, topic: &Topic) -> Replies {
    let (t, g, x) = (|| name("t"), || GroupId(text("g")), || TransactionalId(text("x")));
    match key {
        ApiKey::Produce => each(c, |r: &mut ProduceRequest, _| *r = topic.produce(&[(0, &batch("v"))])),
        ApiKey::Fetch => each(c, |r: &mut FetchRequest, _| *r = topic.fetch(&[(0, 0)])),
        ApiKey::ListOffsets => each(c, |r: &mut ListOffsetsRequest, _| *r = topic.list_offsets(&[(0, -1)])),
        ApiKey::OffsetForLeaderEpoch => each(c, |r: &mut OffsetForLeaderEpochRequest, _| {
            push(&mut r.topics).topic = t();
            push(&mut r.topics[0].partitions);
        }),
        ApiKey::Metadata => each(c, |r: &mut MetadataRequest, _| {
            push(r.topics.insert(Vec::new())).name = Some(name("auto"));
        }),
        ApiKey::DescribeTopicPartitions => each(c, |r: &mut DescribeTopicPartitionsRequest, _| {
            push(&mut r.topics).name = t();
        }),
        ApiKey::DescribeLogDirs => each(c, |r: &mut DescribeLogDirsRequest, _| r.topics = None),
        ApiKey::DescribeProducers => each(c, |r: &mut DescribeProducersRequest, _| {
            push(&mut r.topics).name = t();
            r.topics[0].partition_indexes.push(0);
        }),
        ApiKey::CreateTopics => each(c, |r: &mut CreateTopicsRequest, _| {
            let new = push(&mut r.topics);
            (new.name, new.num_partitions, new.replication_factor) = (name("new"), 1, 1);
        }),
        ApiKey::DeleteTopics => each(c, |r: &mut DeleteTopicsRequest, version| match version {
            ..6 => r.topic_names.push(t()),
            _ => push(&mut r.topics).name = Some(t()),
        }),
        ApiKey::CreatePartitions => each(c, |r: &mut CreatePartitionsRequest, _| {
            let grown = push(&mut r.topics);
            (grown.name, grown.count, grown.assignments) = (t(), 2, None);
        }),
        ApiKey::DeleteRecords => each(c, |r: &mut DeleteRecordsRequest, _| {
            push(&mut r.topics).name = t();
            push(&mut r.topics[0].partitions).offset = -1;
        }),
        ApiKey::AlterPartitionReassignments => each(c, |_: &mut AlterPartitionReassignmentsRequest, _| {}),
        ApiKey::ListPartitionReassignments => each(c, |_: &mut ListPartitionReassignmentsRequest, _| {}),
        ApiKey::ElectLeaders => each(c, |r: &mut ElectLeadersRequest, _| {
            let asked = push(r.topic_partitions.insert(Vec::new()));
            (asked.topic, asked.partitions) = (t(), vec![0]);
        }),
        ApiKey::DescribeQuorum => each(c, |_: &mut DescribeQuorumRequest, _| {}),
        ApiKey::DescribeConfigs => each(c, |r: &mut DescribeConfigsRequest, _| {
            let asked = push(&mut r.resources);
            (asked.resource_type, asked.resource_name) = (2, t().0);
        }),
        ApiKey::AlterConfigs => each(c, |r: &mut AlterConfigsRequest, _| {
            let asked = push(&mut r.resources);
            (asked.resource_type, asked.resource_name) = (2, t().0);
        }),
        ApiKey::IncrementalAlterConfigs => each(c, |r: &mut IncrementalAlterConfigsRequest, _| {
            push(&mut r.resources).resource_type = 4;
        }),
        ApiKey::ListConfigResources => each(c, |_: &mut ListConfigResourcesRequest, _| {}),
        ApiKey::InitProducerId => each(c, |r: &mut InitProducerIdRequest, version| {
            r.transactional_id = (version % 2 == 0).then(x);
        }),
        ApiKey::FindCoordinator => each(c, |r: &mut FindCoordinatorRequest, version| {
            r.key_type = (version % 2) as i8;
            match version {
                ..4 => r.key = g().0,
                _ => r.coordinator_keys.push(g().0),
            }
        }),
        ApiKey::JoinGroup => each(c, |r: &mut JoinGroupRequest, _| r.group_id = g()),
        ApiKey::SyncGroup => each(c, |r: &mut SyncGroupRequest, _| r.group_id = g()),
        ApiKey::Heartbeat => each(c, |r: &mut HeartbeatRequest, _| r.group_id = g()),
        ApiKey::LeaveGroup => each(c, |r: &mut LeaveGroupRequest, _| r.group_id = g()),
        ApiKey::OffsetCommit => each(c, |r: &mut OffsetCommitRequest, _| {
            (r.group_id, push(&mut r.topics).name) = (g(), t());
            push(&mut r.topics[0].partitions);
        }),
        ApiKey::OffsetFetch => each(c, |r: &mut OffsetFetchRequest, version| match version {
            ..8 => {
                r.group_id = g();
                let asked = push(r.topics.insert(Vec::new()));
                (asked.name, asked.partition_indexes) = (t(), vec![0]);
            }
            _ => push(&mut r.groups).group_id = g(),
        }),
        ApiKey::ListGroups => each(c, |_: &mut ListGroupsRequest, _| {}),
        ApiKey::DescribeGroups => each(c, |r: &mut DescribeGroupsRequest, _| r.groups.push(g())),
        ApiKey::DeleteGroups => each(c, |r: &mut DeleteGroupsRequest, _| r.groups_names.push(g())),
        ApiKey::OffsetDelete => each(c, |r: &mut OffsetDeleteRequest, _| {
            (r.group_id, push(&mut r.topics).name) = (g(), t());
            push(&mut r.topics[0].partitions);
        }),
        ApiKey::ConsumerGroupHeartbeat => each(c, |r: &mut ConsumerGroupHeartbeatRequest, _| {
            (r.group_id, r.subscribed_topic_names) = (g(), Some(vec![t()]));
        }),
        ApiKey::ConsumerGroupDescribe => each(c, |r: &mut ConsumerGroupDescribeRequest, _| {
            r.group_ids.push(g());
        }),
        ApiKey::AddPartitionsToTxn => each(c, |r: &mut AddPartitionsToTxnRequest, version| {
            let topics = match version {
                ..4 => {
                    r.v3_and_below_transactional_id = x();
                    &mut r.v3_and_below_topics
                }
                _ => &mut push(&mut r.transactions).topics,
            };
            let added = push(topics);
            (added.name, added.partitions) = (t(), vec![0]);
        }),
        ApiKey::AddOffsetsToTxn => each(c, |r: &mut AddOffsetsToTxnRequest, _| {
            (r.transactional_id, r.group_id) = (x(), g());
        }),
        ApiKey::TxnOffsetCommit => each(c, |r: &mut TxnOffsetCommitRequest, _| {
            (r.transactional_id, r.group_id, push(&mut r.topics).name) = (x(), g(), t());
            push(&mut r.topics[0].partitions);
        }),
        ApiKey::EndTxn => each(c, |r: &mut EndTxnRequest, _| r.transactional_id = x()),
        ApiKey::WriteTxnMarkers => each(c, |r: &mut WriteTxnMarkersRequest, _| {
            let marked = push(&mut push(&mut r.markers).topics);
            (marked.name, marked.partition_indexes) = (t(), vec![0]);
        }),
        ApiKey::DescribeTransactions => each(c, |r: &mut DescribeTransactionsRequest, _| {
            r.transactional_ids.push(x());
        }),
        ApiKey::ListTransactions => each(c, |_: &mut ListTransactionsRequest, _| {}),
        ApiKey::DescribeUserScramCredentials => each(c, |_: &mut DescribeUserScramCredentialsRequest, _| {}),
        ApiKey::AlterUserScramCredentials => each(c, |r: &mut AlterUserScramCredentialsRequest, _| {
            let deleted = push(&mut r.deletions);
            (deleted.name, deleted.mechanism) = (text("alice"), 2);
        }),
        ApiKey::DescribeAcls => each(c, |r: &mut DescribeAclsRequest, _| {
            (r.resource_type_filter, r.pattern_type_filter) = (ANY, ANY);
            (r.operation, r.permission_type) = (ANY, ANY);
        }),
        ApiKey::CreateAcls => each(c, |r: &mut CreateAclsRequest, _| {
            r.creations.push(acl("allow alice All Topic t"));
        }),
        ApiKey::DeleteAcls => each(c, |r: &mut DeleteAclsRequest, _| r.filters.push(filter(Some("t")))),
        ApiKey::DescribeClientQuotas => each(c, |_: &mut DescribeClientQuotasRequest, _| {}),
        ApiKey::AlterClientQuotas => each(c, |r: &mut AlterClientQuotasRequest, _| {
            push(&mut r.entries);
        }),
        _ => panic!("give {key:?} a request here"),
    }
}
