//! DescribeGroups: the state and the members of each group, once however often it is named.
//!
//! A group that is unknown or not classic is `Dead`, and from v6 also an error. v3 adds the
//! operations that the caller may use, and v4 instance ids.

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};
use millrace_shard::env::Env;

use super::Call;
use super::guard::sift;
use crate::group::convert::{string, text};
use crate::group::messages::Description;
use crate::security::acl::Operation::Describe;
use crate::security::acl::ResourceType;
use crate::{Broker, group};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let mut ids = request.groups;
    let mut seen = BTreeSet::new();
    ids.retain(|id| seen.insert(id.clone()));
    let denied = sift(&mut ids, |id| {
        call.access.check(Describe, ResourceType::Group, id)
    });
    let answers = group::describe(&broker, ids.iter().map(|id| text(id)).collect()).await;
    let groups = ids.into_iter().zip(answers).map(|(id, answer)| {
        let dead = || DescribedGroup::default().with_group_state("Dead".into());
        let mut group = match answer {
            Ok(Ok(description)) => described(description),
            Ok(Err(_)) if call.version < 6 => dead(),
            Ok(Err(absent)) => dead()
                .with_error_code(ResponseError::GroupIdNotFound.code())
                .with_error_message(Some(absent.message(&id).into())),
            Err(error) => DescribedGroup::default().with_error_code(error.code()),
        };
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = call.access.operations(ResourceType::Group, &id);
        }
        group.with_group_id(id)
    });
    let denied = denied.into_iter().map(|(id, denied)| {
        (DescribedGroup::default().with_group_id(id)).with_error_code(denied.code())
    });
    DescribeGroupsResponse::default().with_groups(denied.chain(groups).collect())
}

fn described(description: Description) -> DescribedGroup {
    let members = description.members.into_iter().map(|member| {
        DescribedGroupMember::default()
            .with_member_id(string(&member.id))
            .with_group_instance_id(member.instance_id.as_ref().map(string))
            .with_client_id(string(&member.client_id))
            .with_client_host(string(&member.client_host))
            .with_member_metadata(member.subscription)
            .with_member_assignment(member.assignment)
    });
    DescribedGroup::default()
        .with_group_state(description.summary.state.into())
        .with_protocol_type(string(&description.summary.protocol_type))
        .with_protocol_data(string(&description.protocol))
        .with_members(members.collect())
}
