//! Consumer groups of both protocols, as an operator sees them.

use bytes::Buf;
use kafka_protocol::ResponseError::{GroupIdNotFound, UnsupportedVersion};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, GroupId,
    ListGroupsRequest,
};
use millrace_proto::NodeId;

use crate::{Client, Coordinator, Error, Result};

const GROUP_KEY: i8 = 0;
/// The protocol type of the classic groups that read topics. Kafka Connect's have another.
const CONSUMER: &str = "consumer";
const CLASSIC: &str = "classic";

#[derive(Clone, Debug)]
pub struct ListedGroup {
    pub id: String,
    /// `classic` or `consumer`, as the client setting `group.protocol` has them.
    pub protocol: String,
    /// By Kafka's name, such as `Stable`.
    pub state: String,
    pub coordinator: NodeId,
}

#[derive(Clone, Debug)]
pub struct Group {
    pub listed: ListedGroup,
    /// Empty if none is chosen.
    pub assignor: String,
    pub members: Vec<Member>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    /// Topics and indexes.
    pub partitions: Vec<(String, i32)>,
}

impl Client {
    /// Those of every live broker, by id.
    pub fn groups(&mut self) -> Result<Vec<ListedGroup>> {
        self.retry(|client| {
            let mut listed = Vec::new();
            for (node, address) in client.live_brokers()? {
                let reply = client.call(&address, i16::MAX, &ListGroupsRequest::default())?;
                Error::check(reply.error_code, None, || {
                    format!("the groups of node {node}")
                })?;
                listed.extend(reply.groups.iter().map(|each| ListedGroup {
                    id: each.group_id.to_string(),
                    protocol: match each.group_type.is_empty() {
                        true => CLASSIC.to_owned(),
                        false => each.group_type.to_lowercase(),
                    },
                    state: each.group_state.to_string(),
                    coordinator: NodeId(node),
                }));
            }
            listed.sort_by(|a, b| a.id.cmp(&b.id));
            listed.dedup_by(|a, b| a.id == b.id);
            Ok(listed)
        })
    }

    /// `None` if there is no such group.
    pub fn group(&mut self, id: &str) -> Result<Option<Group>> {
        self.retry(|client| {
            let coordinator = client.group_coordinator(id)?;
            let described = match client.consumer_group(id, &coordinator) {
                Err(Error::Unsupported { .. }) => client.classic_group(id, &coordinator),
                Err(error)
                    if matches!(error.code(), Some(GroupIdNotFound | UnsupportedVersion)) =>
                {
                    client.classic_group(id, &coordinator)
                }
                outcome => outcome,
            };
            match described {
                Err(error) if error.code() == Some(GroupIdNotFound) => Ok(None),
                outcome => Ok(Some(outcome?).filter(|group| group.listed.state != "Dead")),
            }
        })
    }

    /// With its offsets. The broker refuses a group that has members.
    pub fn delete_group(&mut self, id: &str) -> Result<()> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![group_id(id)]);
        self.retry(|client| {
            let address = client.group_coordinator(id)?.address;
            let result = client.call(&address, i16::MAX, &request)?.results.pop();
            let result = result.ok_or_else(|| Error::Unanswered(group_subject(id)))?;
            Error::check(result.error_code, None, || group_subject(id))
        })
    }

    pub(crate) fn group_coordinator(&mut self, id: &str) -> Result<Coordinator> {
        self.find_coordinator_of(GROUP_KEY, id, group_subject)
    }

    fn consumer_group(&mut self, id: &str, at: &Coordinator) -> Result<Group> {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group_id(id)]);
        let found = self.call(&at.address, i16::MAX, &request)?.groups.pop();
        let found = found.ok_or_else(|| Error::Unanswered(group_subject(id)))?;
        let message = found.error_message.as_deref();
        Error::check(found.error_code, message, || group_subject(id))?;
        let members = found.members.iter().map(|each| {
            let topics = each.assignment.topic_partitions.iter();
            let partitions = topics.flat_map(|topic| {
                (topic.partitions.iter()).map(|&index| (topic.topic_name.to_string(), index))
            });
            Member {
                id: each.member_id.to_string(),
                instance_id: each.instance_id.as_deref().map(str::to_owned),
                client_id: each.client_id.to_string(),
                host: each.client_host.to_string(),
                partitions: partitions.collect(),
            }
        });
        Ok(Group {
            listed: listed(id, CONSUMER, &found.group_state, at),
            assignor: found.assignor_name.to_string(),
            members: members.collect(),
        })
    }

    fn classic_group(&mut self, id: &str, at: &Coordinator) -> Result<Group> {
        let request = DescribeGroupsRequest::default().with_groups(vec![group_id(id)]);
        let found = self.call(&at.address, i16::MAX, &request)?.groups.pop();
        let found = found.ok_or_else(|| Error::Unanswered(group_subject(id)))?;
        let message = found.error_message.as_deref();
        Error::check(found.error_code, message, || group_subject(id))?;
        let members = found.members.iter().map(|each| Member {
            id: each.member_id.to_string(),
            instance_id: each.group_instance_id.as_deref().map(str::to_owned),
            client_id: each.client_id.to_string(),
            host: each.client_host.to_string(),
            partitions: assigned(&each.member_assignment)
                .filter(|_| *found.protocol_type == *CONSUMER)
                .unwrap_or_default(),
        });
        Ok(Group {
            listed: listed(id, CLASSIC, &found.group_state, at),
            assignor: found.protocol_data.to_string(),
            members: members.collect(),
        })
    }
}

fn listed(id: &str, protocol: &str, state: &str, at: &Coordinator) -> ListedGroup {
    ListedGroup {
        id: id.to_owned(),
        protocol: protocol.to_owned(),
        state: state.to_owned(),
        coordinator: at.node,
    }
}

/// A classic consumer's assignment. Any client may have written these bytes, and the codec of
/// `kafka_protocol` would allocate whatever their counts claim.
fn assigned(mut bytes: &[u8]) -> Option<Vec<(String, i32)>> {
    const MAX_TOPIC_BYTES: usize = 249;
    let _version = bytes.try_get_i16().ok()?;
    let mut partitions = Vec::new();
    for _ in 0..bytes.try_get_i32().ok()? {
        let length = usize::from(bytes.try_get_u16().ok()?);
        let topic = bytes
            .split_off(..length)
            .filter(|_| length <= MAX_TOPIC_BYTES)?;
        let topic = str::from_utf8(topic).ok()?;
        for _ in 0..bytes.try_get_i32().ok()? {
            partitions.push((topic.to_owned(), bytes.try_get_i32().ok()?));
        }
    }
    Some(partitions)
}

pub(crate) fn group_id(id: &str) -> GroupId {
    GroupId(id.to_owned().into())
}

pub(crate) fn group_subject(id: &str) -> String {
    format!("group {id:?}")
}

#[cfg(test)]
mod tests {
    use super::assigned;

    #[test]
    fn an_assignment_is_read_only_as_far_as_its_bytes_go() {
        let whole = b"\0\x03\0\0\0\x01\0\x01t\0\0\0\x02\0\0\0\x04\0\0\0\x07";
        let partitions = vec![("t".to_owned(), 4), ("t".to_owned(), 7)];
        assert_eq!(assigned(whole), Some(partitions));
        for length in 0..whole.len() {
            assert_eq!(assigned(&whole[..length]), None, "{length}");
        }
        assert_eq!(assigned(b"\0\0\x7f\xff\xff\xff"), None);
    }
}
