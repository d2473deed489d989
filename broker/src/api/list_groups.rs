//! ListGroups: the groups that this node coordinates, by name.
//!
//! v4 adds a filter on the state and v5 one on the type. An empty filter lets everything through,
//! and case does not matter. As in Kafka, space round a state does not either.

use std::collections::BTreeMap;
use std::rc::Rc;

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{GroupId, ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_shard::env::Env;

use super::Call;
use crate::group::convert::string;
use crate::security::acl::Operation::Describe;
use crate::security::acl::ResourceType;
use crate::{Broker, group};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: ListGroupsRequest,
) -> ListGroupsResponse {
    let mut groups = match group::list(&broker).await {
        Ok(groups) => groups,
        Err(error) => return ListGroupsResponse::default().with_error_code(error.code()),
    };
    if !call.access.allows_cluster(Describe) {
        groups.retain(|group| call.access.allows(Describe, ResourceType::Group, &group.id));
    }
    // Each type and state is judged once, as both the list and the filters may be long.
    let mut verdicts = BTreeMap::new();
    let judge = |(kind, state): &(&str, &str)| {
        passes(&request.types_filter, |wanted| wanted, kind)
            && passes(&request.states_filter, str::trim, state)
    };
    groups.retain(|g| *verdicts.entry((g.kind, g.state)).or_insert_with_key(judge));
    groups.sort_unstable_by(|a, b| a.id.cmp(&b.id));
    let groups = groups.iter().map(|group| {
        ListedGroup::default()
            .with_group_id(GroupId(string(&group.id)))
            .with_protocol_type(string(&group.protocol_type))
            .with_group_state(group.state.into())
            .with_group_type(group.kind.into())
    });
    ListGroupsResponse::default().with_groups(groups.collect())
}

fn passes(filter: &[StrBytes], tidy: fn(&str) -> &str, value: &str) -> bool {
    let matches = |wanted: &StrBytes| tidy(wanted).eq_ignore_ascii_case(value);
    filter.is_empty() || filter.iter().any(matches)
}
