//! DeleteGroups, v0-2: removes groups that have no members, with their offsets, and answers when
//! that is on disk. A group is answered once, however often it is named.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures::future::join_all;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};
use millrace_shard::env::Env;

use super::Call;
use super::guard::sift;
use crate::group::convert::{error_code, text};
use crate::group::messages::Command;
use crate::security::acl::Operation::Delete;
use crate::security::acl::ResourceType;
use crate::{Broker, group};

/// Enough to share the journal's writes, and too few to crowd out other groups' commits.
const GROUPS_AT_ONCE: usize = 128;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let mut ids = request.groups_names;
    let mut seen = BTreeSet::new();
    ids.retain(|id| seen.insert(id.clone()));
    let denied = sift(&mut ids, |id| {
        call.access.check(Delete, ResourceType::Group, id)
    });
    let mut results = Vec::with_capacity(ids.len());
    for ids in ids.chunks(GROUPS_AT_ONCE) {
        let deletions = ids
            .iter()
            .map(|id| group::submit(&broker, text(id), Command::Delete));
        for (id, outcome) in ids.iter().zip(join_all(deletions).await) {
            let result = DeletableGroupResult::default().with_group_id(id.clone());
            results.push(result.with_error_code(error_code(outcome.map(drop))));
        }
        broker.env.yield_if_needed().await;
    }
    results.extend(denied.into_iter().map(|(id, denied)| {
        (DeletableGroupResult::default().with_group_id(id)).with_error_code(denied.code())
    }));
    DeleteGroupsResponse::default().with_results(results)
}
