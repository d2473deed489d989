//! `/v1/groups`: the groups of every coordinator, and one group's members and lag.

use std::collections::{BTreeMap, BTreeSet};

use hyper::StatusCode;
use kafka_protocol::ResponseError::{GroupIdNotFound, UnsupportedVersion};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DescribeGroupsRequest, GroupId, ListGroupsRequest,
    MetadataRequest, OffsetFetchRequest,
};
use kafka_protocol::protocol::StrBytes;
use millrace_proto::{NodeId, PartitionId};
use millrace_shard::env::Env;
use serde_json::{Value, json};

use super::call::{Call, Page};
use super::kafka::{END, check, only, text};
use super::reply::{Answer, Failure};
use super::sheet::{List, sheet};
use crate::group::consumer::embedded::{Assignment, PROTOCOL_TYPE};
use crate::group::partition_of;
use crate::metadata::{Image, OFFSETS_TOPIC};
use crate::security::acl::Operation::Describe;
use crate::security::acl::ResourceType;

/// A list of groups, members or offsets ends once it is this long. Names may be 32 KiB each.
const MAX_LIST_BYTES: usize = 2 << 20;
/// Partitions in one round of ListOffsets, which is built and read with no pause.
const PARTITIONS_AT_ONCE: usize = 1000;

struct Group {
    /// The fields that differ between the protocols.
    head: Value,
    members: Vec<Member>,
}

struct Member {
    id: StrBytes,
    instance_id: Option<StrBytes>,
    client_id: StrBytes,
    host: StrBytes,
    partitions: Vec<PartitionId>,
}

pub(super) async fn list<E: Env>(call: &Call<E>) -> Answer {
    let page = Page::of(call)?;
    call.reserve().await;
    let image = call.broker.image();
    let logs = (image.topic(OFFSETS_TOPIC).into_iter()).flat_map(|topic| topic.partitions_by_id());
    let (mut found, mut is_complete) = (BTreeMap::new(), true);
    for node in call.by_leader(logs.map(|(id, _)| id)).into_keys() {
        let response = match node {
            Some(node) => call.ask(node, 5, &ListGroupsRequest::default()).await.ok(),
            None => None,
        };
        let Some(response) = response.filter(|response| response.error_code == 0) else {
            is_complete = false;
            continue;
        };
        for group in response.groups {
            if page.has(&group.group_id) {
                let summary = json!({
                    "name": group.group_id.as_str(),
                    "state": group.group_state.as_str(),
                    "type": group.group_type.as_str(),
                    "protocol_type": group.protocol_type.as_str(),
                    "coordinator": node.map(|node| node.0),
                });
                found.insert(group.group_id.to_string(), summary);
            }
            // One more than a page shows that there is another.
            if found.len() > page.limit + 1 {
                found.pop_last();
            }
            call.broker.env.yield_if_needed().await;
        }
    }
    let (mut groups, mut last, mut next) = (List::default(), None, None);
    for (place, (name, summary)) in found.iter().enumerate() {
        if place == page.limit || groups.bytes() > MAX_LIST_BYTES {
            next = last;
            break;
        }
        groups.push(summary);
        last = Some(name);
        call.broker.env.yield_if_needed().await;
    }
    let head = json!({ "complete": is_complete, "next": next });
    Ok(sheet(&head, [("groups", groups)]))
}

pub(super) async fn describe<E: Env>(call: &Call<E>) -> Answer {
    let (name, image) = (call.argument("group"), call.broker.image());
    (call.access::<DescribeGroupsRequest>()).check(Describe, ResourceType::Group, name)?;
    let log = partition_of(&image, name).map_err(|_| no_such_group(name))?;
    let node = call.leader(log).await?;
    call.reserve().await;
    let Group {
        mut head,
        mut members,
    } = match classic(call, &image, node).await {
        Err(failure) if failure.status == StatusCode::NOT_FOUND => {
            consumer(call, &image, node).await?
        }
        found => found?,
    };
    let access = call.access::<MetadataRequest>();
    let name_of = |id: PartitionId| image.topic_by_id(id.topic).map_or("", |t| t.name.as_str());
    // For each partition, by its topic's name: its committed offset, and the member that has it.
    let mut rows = BTreeMap::<_, (Option<i64>, Option<StrBytes>)>::new();
    for (id, offset) in committed(call, &image, node).await? {
        rows.entry((name_of(id), id)).or_default().0 = Some(offset);
        call.broker.env.yield_if_needed().await;
    }
    let (mut listed, mut is_cut) = (List::default(), false);
    for member in &mut members {
        (member.partitions).retain(|&id| access.allows(Describe, ResourceType::Topic, name_of(id)));
        for &id in &member.partitions {
            rows.entry((name_of(id), id)).or_default().1 = Some(member.id.clone());
            call.broker.env.yield_if_needed().await;
        }
        is_cut |= !push_within(&mut listed, || member.show(name_of));
        call.broker.env.yield_if_needed().await;
    }
    let (mut offsets, mut total) = (List::default(), Some(0_i64));
    for rows in Vec::from_iter(rows).chunks(PARTITIONS_AT_ONCE) {
        let ids = rows.iter().map(|((_, id), _)| *id);
        let ends = call.offsets(&image, ids, (END, false)).await;
        for ((topic, id), (committed, member)) in rows {
            let end = ends[id].clone().ok().flatten().map(|end| end.0);
            let lag = end.zip(*committed).map(|(end, at)| (end - at).max(0));
            if committed.is_some() {
                total = total.zip(lag).map(|(sum, lag)| sum.saturating_add(lag));
            }
            is_cut |= !push_within(&mut offsets, || {
                json!({
                    "topic": topic,
                    "partition": id.index,
                    "committed_offset": committed,
                    "end_offset": end,
                    "lag": lag,
                    "member": member.as_deref(),
                })
            });
            call.broker.env.yield_if_needed().await;
        }
    }
    head["name"] = name.into();
    head["coordinator"] = node.0.into();
    head["member_count"] = members.len().into();
    head["lag"] = total.into();
    head["truncated"] = is_cut.into();
    Ok(sheet(&head, [("members", listed), ("offsets", offsets)]))
}

fn push_within(list: &mut List, item: impl FnOnce() -> Value) -> bool {
    let has_room = list.bytes() <= MAX_LIST_BYTES;
    if has_room {
        list.push(&item());
    }
    has_room
}

fn no_such_group(name: &str) -> Failure {
    Failure::not_found(format!("there is no group {name:?}"))
}

fn group_id<E: Env>(call: &Call<E>) -> GroupId {
    GroupId(text(call.argument("group")))
}

async fn classic<E: Env>(call: &Call<E>, image: &Image, node: NodeId) -> Result<Group, Failure> {
    let request = DescribeGroupsRequest::default().with_groups(vec![group_id(call)]);
    let group = only(call.ask(node, 6, &request).await?.groups)?;
    check(group.error_code, group.error_message.as_ref())?;
    let mut members = Vec::new();
    for member in group.members {
        // Other protocols, such as Connect's, assign things that are no partitions.
        let assignment = (group.protocol_type.as_str() == PROTOCOL_TYPE)
            .then(|| Assignment::read(&member.member_assignment, image).ok());
        members.push(Member {
            id: member.member_id,
            instance_id: member.group_instance_id,
            client_id: member.client_id,
            host: member.client_host,
            partitions: Vec::from_iter(assignment.flatten().unwrap_or_default().partitions),
        });
        call.broker.env.yield_if_needed().await;
    }
    let head = json!({
        "state": group.group_state.as_str(),
        "type": "classic",
        "protocol_type": group.protocol_type.as_str(),
        "assignor": group.protocol_data.as_str(),
    });
    Ok(Group { head, members })
}

async fn consumer<E: Env>(call: &Call<E>, image: &Image, node: NodeId) -> Result<Group, Failure> {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group_id(call)]);
    let group = only(call.ask(node, 1, &request).await?.groups)?;
    if [GroupIdNotFound.code(), UnsupportedVersion.code()].contains(&group.error_code) {
        return Err(no_such_group(call.argument("group")));
    }
    check(group.error_code, group.error_message.as_ref())?;
    let members = group.members.into_iter().map(|member| {
        let mut partitions = BTreeSet::new();
        for held in &member.assignment.topic_partitions {
            let topic = image.topic(&held.topic_name);
            partitions.extend((held.partitions.iter()).filter_map(|&at| topic?.partition_id(at)));
        }
        Member {
            id: member.member_id,
            instance_id: member.instance_id,
            client_id: member.client_id,
            host: member.client_host,
            partitions: Vec::from_iter(partitions),
        }
    });
    let head = json!({
        "state": group.group_state.as_str(),
        "type": "consumer",
        "protocol_type": PROTOCOL_TYPE,
        "assignor": group.assignor_name.as_str(),
    });
    let members = members.collect();
    Ok(Group { head, members })
}

/// Of the partitions that exist, and that the caller may know of.
async fn committed<E: Env>(
    call: &Call<E>,
    image: &Image,
    node: NodeId,
) -> Result<Vec<(PartitionId, i64)>, Failure> {
    let request = OffsetFetchRequest::default()
        .with_group_id(group_id(call))
        .with_topics(None);
    let response = call.ask(node, 7, &request).await?;
    check(response.error_code, None)?;
    let offsets = response.topics.iter().flat_map(|answer| {
        let topic = image.topic(&answer.name);
        let known = (answer.partitions.iter()).filter(|one| one.committed_offset >= 0);
        known.filter_map(move |one| {
            Some((
                topic?.partition_id(one.partition_index)?,
                one.committed_offset,
            ))
        })
    });
    Ok(offsets.collect())
}

impl Member {
    fn show<'a>(&self, name_of: impl Fn(PartitionId) -> &'a str) -> Value {
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for &id in &self.partitions {
            topics.entry(name_of(id)).or_default().push(id.index);
        }
        let share = |(topic, partitions)| json!({ "topic": topic, "partitions": partitions });
        json!({
            "id": self.id.as_str(),
            "instance_id": self.instance_id.as_deref(),
            "client_id": self.client_id.as_str(),
            "host": self.host.trim_start_matches('/'),
            "assignment": Value::from_iter(topics.into_iter().map(share)),
        })
    }
}
