//! The classic protocol, eager: a member gives up all its partitions before it joins again.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, HeartbeatRequest, JoinGroupRequest,
    JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable};
use millrace_history::Partition;

use super::{Member, REBALANCE_TIMEOUT_MS, SESSION_TIMEOUT_MS, Tenure};
use crate::clients::{by_topic, text, topic_name};

/// Of the subscriptions and assignments, which a coordinator reads when a group migrates.
const EMBEDDED_VERSION: i16 = 3;

impl Member {
    /// Gives its partitions.
    pub(super) async fn join(&mut self) -> Option<Vec<Partition>> {
        let topics = self.group.topics.iter().map(|name| text(name));
        let subscription = ConsumerProtocolSubscription::default().with_topics(topics.collect());
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(text("random"))
            .with_metadata(embed(&subscription));
        let request = JoinGroupRequest::default()
            .with_group_id(self.group_id())
            .with_member_id(self.id.clone())
            .with_session_timeout_ms(SESSION_TIMEOUT_MS)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol]);
        let joined = self.call(5, request).await?;
        if !joined.member_id.is_empty() {
            self.id = joined.member_id.clone();
        }
        self.check("JoinGroup", joined.error_code).ok()?;

        let (began, generation) = (self.client.now(), joined.generation_id);
        let request = SyncGroupRequest::default()
            .with_group_id(self.group_id())
            .with_member_id(self.id.clone())
            .with_generation_id(generation)
            .with_assignments(self.assign(&joined));
        let synced = self.call(3, request).await?;
        self.check("SyncGroup", synced.error_code).ok()?;
        let Some(owned) = parse_assignment(synced.assignment) else {
            self.client.complain("its assignment cannot be read");
            return None;
        };
        self.note_assignment(began, generation, &owned);
        let gained = owned.clone();
        self.tenure = Some(Tenure { generation, owned });
        Some(gained)
    }

    /// At random, so that two leaders of one generation would disagree. Only a leader is told the
    /// members.
    fn assign(&mut self, joined: &JoinGroupResponse) -> Vec<SyncGroupRequestAssignment> {
        let mut shares = vec![Vec::new(); joined.members.len()];
        let mut partitions = self.client.scene.partitions();
        partitions.retain(|partition| self.group.topics.contains(&&*partition.topic));
        for partition in &partitions {
            if let Some(share) = self.client.rng.choice(&mut shares) {
                share.push((partition, partition.index));
            }
        }
        let assignments = joined.members.iter().zip(shares).map(|(member, share)| {
            let topics = by_topic(share).into_iter().map(|(first, indexes)| {
                TopicPartition::default()
                    .with_topic(topic_name(first))
                    .with_partitions(indexes)
            });
            let share = ConsumerProtocolAssignment::default();
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(embed(&share.with_assigned_partitions(topics.collect())))
        });
        assignments.collect()
    }

    pub(super) async fn heartbeat(&mut self, generation: i32) -> Option<()> {
        let request = HeartbeatRequest::default()
            .with_group_id(self.group_id())
            .with_member_id(self.id.clone())
            .with_generation_id(generation);
        let reply = self.call(4, request).await?;
        self.check("Heartbeat", reply.error_code).ok()
    }

    pub(super) async fn send_leave_group(&mut self) -> Option<()> {
        let request = LeaveGroupRequest::default()
            .with_group_id(self.group_id())
            .with_member_id(self.id.clone());
        let reply = self.call(2, request).await?;
        self.check("LeaveGroup", reply.error_code).ok()
    }
}

fn embed(message: &impl Encodable) -> Bytes {
    let mut bytes = BytesMut::new();
    bytes.put_i16(EMBEDDED_VERSION);
    let encoded = message.encode(&mut bytes, EMBEDDED_VERSION);
    encoded.expect("it fits its version");
    bytes.freeze()
}

fn parse_assignment(mut bytes: Bytes) -> Option<Vec<Partition>> {
    let mut owned = Vec::new();
    if !bytes.is_empty() {
        let version = bytes.try_get_i16().ok()?;
        let assignment = ConsumerProtocolAssignment::decode(&mut bytes, version).ok()?;
        for topic in assignment.assigned_partitions {
            owned.extend(topic.partitions.iter().map(|&index| Partition {
                topic: topic.topic.to_string(),
                index,
            }));
        }
    }
    owned.sort();
    Some(owned)
}
