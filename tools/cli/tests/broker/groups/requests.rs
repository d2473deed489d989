//! Raw group requests with ordinary values, for tests to send or to change.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::*;
use kafka_protocol::messages::offset_delete_request::*;
use kafka_protocol::messages::offset_fetch_request::*;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use crate::harness::{Broker, eventually, name, text};

pub fn id(group: &str) -> GroupId {
    GroupId(text(group))
}

pub fn error(code: i16) -> Option<ResponseError> {
    ResponseError::try_from_code(code)
}

/// Waits until the group's coordinator serves.
pub fn find(broker: &Broker, group: &str) {
    eventually("a coordinator", || {
        let found = broker.call(3, &FindCoordinatorRequest::default().with_key(text(group)));
        (found.error_code == 0 && describe(broker, group).error_code == 0).then_some(())
    });
}

pub fn describe(broker: &Broker, group: &str) -> DescribedGroup {
    let request = DescribeGroupsRequest::default().with_groups(vec![id(group)]);
    broker.call(5, &request).groups.remove(0)
}

pub fn until_state(broker: &Broker, group: &str, state: &str) {
    eventually(state, || {
        (describe(broker, group).group_state == *state).then_some(())
    });
}

#[derive(Clone)]
pub struct Member {
    pub group: GroupId,
    pub id: StrBytes,
    pub instance: Option<StrBytes>,
    pub generation: i32,
}

impl Member {
    /// A client that has found the coordinator and has not joined.
    pub fn outside(broker: &Broker, group: &str) -> Self {
        find(broker, group);
        Self {
            group: id(group),
            id: text(""),
            instance: None,
            generation: -1,
        }
    }

    /// The only member of a stable group, which has assigned itself "all".
    pub fn stable(broker: &Broker, group: &str, instance: Option<&str>) -> Self {
        let mut member = Self {
            instance: instance.map(text),
            ..Self::outside(broker, group)
        };
        let mut joined = broker.call(9, &member.join());
        if instance.is_none() {
            member.id = joined.member_id;
            joined = broker.call(9, &member.join());
        }
        member.accept(&joined);
        assert_eq!(
            broker.call(5, &member.sync(&[(&member, "all")])).error_code,
            0
        );
        member
    }

    #[track_caller]
    pub fn accept(&mut self, joined: &JoinGroupResponse) {
        assert_eq!(error(joined.error_code), None);
        (self.id, self.generation) = (joined.member_id.clone(), joined.generation_id);
    }

    pub fn with_id(&self, id: &str) -> Self {
        Self {
            id: text(id),
            ..self.clone()
        }
    }

    pub fn with_group(&self, group: &str) -> Self {
        Self {
            group: id(group),
            ..self.clone()
        }
    }

    pub fn with_generation(&self, generation: i32) -> Self {
        Self {
            generation,
            ..self.clone()
        }
    }

    pub fn join(&self) -> JoinGroupRequest {
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(text("plain"))
            .with_metadata(Bytes::from("wishes"));
        JoinGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_session_timeout_ms(120_000)
            .with_rebalance_timeout_ms(120_000)
            .with_protocol_type(text("test"))
            .with_protocols(vec![protocol])
    }

    pub fn sync(&self, shares: &[(&Self, &'static str)]) -> SyncGroupRequest {
        let shares = shares.iter().map(|(member, share)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(member.id.clone())
                .with_assignment(Bytes::from(*share))
        });
        SyncGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_generation_id(self.generation)
            .with_protocol_type(Some(text("test")))
            .with_protocol_name(Some(text("plain")))
            .with_assignments(shares.collect())
    }

    pub fn heartbeat(&self, broker: &Broker, version: i16) -> Option<ResponseError> {
        let request = HeartbeatRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_generation_id(self.generation);
        error(broker.call(version, &request).error_code)
    }

    pub fn leave(&self, broker: &Broker, version: i16) -> Option<ResponseError> {
        let request = LeaveGroupRequest::default().with_group_id(self.group.clone());
        if version < 3 {
            return error(
                broker
                    .call(version, &request.with_member_id(self.id.clone()))
                    .error_code,
            );
        }
        let member = MemberIdentity::default()
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone());
        let left = broker.call(version, &request.with_members(vec![member]));
        assert_eq!((left.error_code, &left.members[0].member_id), (0, &self.id));
        error(left.members[0].error_code)
    }

    /// Each offset has the leader epoch 0 and the metadata "note".
    pub fn commit(&self, offsets: &[(&str, i32, i64)]) -> OffsetCommitRequest {
        let topics = offsets.iter().map(|&(topic, partition, offset)| {
            let partition = OffsetCommitRequestPartition::default()
                .with_partition_index(partition)
                .with_committed_offset(offset)
                .with_committed_leader_epoch(0)
                .with_committed_metadata(Some(text("note")));
            OffsetCommitRequestTopic::default()
                .with_name(name(topic))
                .with_partitions(vec![partition])
        });
        OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_topics(topics.collect())
    }
}

/// The errors of a commit, in order of topic and partition.
pub fn commit(
    broker: &Broker,
    version: i16,
    request: &OffsetCommitRequest,
) -> Vec<Option<ResponseError>> {
    let mut errors = Vec::new();
    for topic in broker.call(version, request).topics {
        let partitions = topic.partitions.iter();
        errors.extend(partitions.map(|p| (topic.name.clone(), p.partition_index, p.error_code)));
    }
    errors.sort();
    errors.into_iter().map(|(_, _, code)| error(code)).collect()
}

/// A partition, and its offset, leader epoch and metadata.
pub type Committed = (i32, i64, i32, String);

/// The offsets of these partitions of `t`, or with `None` all the group's, in order.
pub fn fetch(
    broker: &Broker,
    version: i16,
    group: &str,
    partitions: Option<&[i32]>,
) -> Result<Vec<Committed>, ResponseError> {
    macro_rules! rows {
        ($reply:expr) => {{
            let reply = $reply;
            let partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
            let mut codes = partitions
                .clone()
                .map(|p| p.error_code)
                .chain([reply.error_code]);
            let mut rows = Vec::from_iter(partitions.map(|p| {
                let metadata = p.metadata.as_ref().unwrap().to_string();
                (
                    p.partition_index,
                    p.committed_offset,
                    p.committed_leader_epoch,
                    metadata,
                )
            }));
            rows.sort();
            codes.find_map(error).map_or(Ok(rows), Err)
        }};
    }
    let request = OffsetFetchRequest::default();
    if version < 8 {
        let topic = OffsetFetchRequestTopic::default().with_name(name("t"));
        let topics = partitions.map(|p| vec![topic.with_partition_indexes(p.to_vec())]);
        return rows!(broker.call(
            version,
            &request.with_group_id(id(group)).with_topics(topics)
        ));
    }
    let topic = OffsetFetchRequestTopics::default().with_name(name("t"));
    let topics = partitions.map(|p| vec![topic.with_partition_indexes(p.to_vec())]);
    let group = OffsetFetchRequestGroup::default()
        .with_group_id(id(group))
        .with_topics(topics);
    rows!(
        broker
            .call(version, &request.with_groups(vec![group]))
            .groups
            .remove(0)
    )
}

/// Each group's error, in order of id.
pub fn delete(broker: &Broker, version: i16, groups: &[&str]) -> Vec<Option<ResponseError>> {
    let ids = groups.iter().map(|group| id(group));
    let request = DeleteGroupsRequest::default().with_groups_names(ids.collect());
    let mut results = broker.call(version, &request).results;
    results.sort_by_key(|result| result.group_id.clone());
    results.iter().map(|r| error(r.error_code)).collect()
}

/// The errors of the partitions, in order of topic, or that of the group.
pub fn delete_offsets(
    broker: &Broker,
    group: &str,
    partitions: &[(&str, i32)],
) -> Result<Vec<Option<ResponseError>>, ResponseError> {
    let topics = partitions.iter().map(|&(topic, index)| {
        let partition = OffsetDeleteRequestPartition::default().with_partition_index(index);
        OffsetDeleteRequestTopic::default()
            .with_name(name(topic))
            .with_partitions(vec![partition])
    });
    let request = OffsetDeleteRequest::default().with_group_id(id(group));
    let reply = broker.call(0, &request.with_topics(topics.collect()));
    assert_eq!(reply.error_code != 0, reply.topics.is_empty());
    let partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
    let errors = partitions.map(|p| error(p.error_code)).collect();
    error(reply.error_code).map_or(Ok(errors), Err)
}
