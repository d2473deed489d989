//! ConsumerGroupDescribe: each consumer group's epochs and members, as far as they are committed.
//! A group is answered once, however often it is named.
//!
//! A classic group is not found here, and clients then ask DescribeGroups. v1 adds which protocol
//! each member speaks.

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, TopicName,
};
use millrace_shard::env::Env;

use super::Call;
use super::guard::sift;
use crate::group::consumer::messages::{Description, MemberView};
use crate::group::consumer::record::{Partitions, by_topic};
use crate::group::convert::{DISABLED, string, text};
use crate::metadata::Image;
use crate::security::acl::Operation::Describe;
use crate::security::acl::{Access, ResourceType};
use crate::{Broker, group};

const CLASSIC_MEMBER: i8 = 0;
const CONSUMER_MEMBER: i8 = 1;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let mut ids = request.group_ids;
    let mut seen = BTreeSet::new();
    ids.retain(|id| seen.insert(id.clone()));
    let denied = sift(&mut ids, |id| {
        call.access.check(Describe, ResourceType::Group, id)
    });
    let answers = group::describe_consumers(&broker, ids.iter().map(|id| text(id)).collect());
    let mut groups = Vec::from_iter(denied.into_iter().map(|(id, denied)| {
        (DescribedGroup::default().with_group_id(id)).with_error_code(denied.code())
    }));
    for (id, answer) in ids.iter().zip(answers.await) {
        let refused = |error: ResponseError, message: Option<String>| {
            DescribedGroup::default()
                .with_error_code(error.code())
                .with_error_message(message.map(Into::into))
        };
        let mut group = match answer {
            _ if !broker.config.consumer_groups.is_enabled => {
                refused(ResponseError::UnsupportedVersion, Some(DISABLED.to_owned()))
            }
            _ if id.is_empty() => refused(ResponseError::InvalidGroupId, None),
            Ok(Ok(description)) => {
                unless_hidden(&call.access, described(&broker.image(), description))
            }
            Ok(Err(absent)) => refused(ResponseError::GroupIdNotFound, Some(absent.message(id))),
            Err(error) => refused(error, None),
        };
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = call.access.operations(ResourceType::Group, id);
        }
        groups.push(group.with_group_id(id.clone()));
        broker.env.yield_if_needed().await;
    }
    ConsumerGroupDescribeResponse::default().with_groups(groups)
}

/// The caller must be allowed to describe every topic that the answer would name.
fn unless_hidden(access: &Access, group: DescribedGroup) -> DescribedGroup {
    let verdict = group.members.iter().try_for_each(|member| {
        let assignments = [&member.assignment, &member.target_assignment].into_iter();
        let assigned = assignments.flat_map(|one| &one.topic_partitions);
        let mut names = assigned
            .map(|t| &t.topic_name)
            .chain(&member.subscribed_topic_names);
        names.try_for_each(|name| access.check(Describe, ResourceType::Topic, name))
    });
    match verdict {
        Ok(()) => group,
        Err(denied) => DescribedGroup::default()
            .with_error_code(denied.code())
            .with_error_message(denied.message()),
    }
}

fn described(image: &Image, description: Description) -> DescribedGroup {
    let members = description.members.iter().map(|view| member(image, view));
    DescribedGroup::default()
        .with_group_state(description.state.into())
        .with_group_epoch(description.epoch)
        .with_assignment_epoch(description.assignment_epoch)
        .with_assignor_name(description.assignor.into())
        .with_members(members.collect())
}

fn member(image: &Image, view: &MemberView) -> Member {
    let profile = &view.profile;
    let topics = profile.subscription.topics.iter();
    Member::default()
        .with_member_id(string(&view.id))
        .with_instance_id(profile.instance_id.as_ref().map(string))
        .with_rack_id(profile.rack_id.as_ref().map(string))
        .with_member_epoch(view.holding.epoch)
        .with_client_id(string(&profile.client_id))
        .with_client_host(string(&profile.client_host))
        .with_subscribed_topic_names(topics.map(|name| TopicName(string(name))).collect())
        .with_subscribed_topic_regex(Some(string(&profile.subscription.pattern)))
        .with_assignment(assignment(image, &view.holding.held().copied().collect()))
        .with_target_assignment(assignment(image, &view.target))
        .with_member_type(match profile.classic {
            Some(_) => CLASSIC_MEMBER,
            None => CONSUMER_MEMBER,
        })
}

/// Deleted topics are left out.
fn assignment(image: &Image, partitions: &Partitions) -> Assignment {
    let topics = by_topic(partitions)
        .into_iter()
        .filter_map(|(id, indexes)| {
            let topic = TopicPartitions::default()
                .with_topic_id(id.0)
                .with_topic_name(image.topic_by_id(id)?.name.clone());
            Some(topic.with_partitions(indexes))
        });
    Assignment::default().with_topic_partitions(topics.collect())
}
