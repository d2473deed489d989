//! DeleteAcls, v1-3: removes the ACLs that match any of the filters, all together.
//!
//! As in Kafka, an ACL that matches several filters is listed under each.

use std::rc::Rc;

use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::{DeleteAclsRequest, DeleteAclsResponse};
use millrace_shard::env::Env;

use super::{Call, admin};
use crate::Broker;
use crate::controller::Refusal;
use crate::group::convert::string;
use crate::security::acl::{Acl, DeleteAcls, Filter};

/// Each may look at every ACL, and the controller decides a request without a pause.
const MAX_FILTERS: usize = 1000;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    _: Call,
    request: DeleteAclsRequest,
) -> DeleteAclsResponse {
    if let Err(refusal) = admin::check_acl_request(&broker, request.filters.len(), MAX_FILTERS) {
        return refuse_all(&request, refusal);
    }
    let mut filters = Vec::new();
    let check = |given| Filter::new(given).map(|filter| filters.push(filter));
    let checks = Vec::from_iter(request.filters.iter().map(check));
    let deadline = admin::deadline(&broker, 0);
    let mut outcomes = admin::submit(&broker, vec![DeleteAcls(filters)], deadline).await;
    let mut matches = match outcomes.remove(0) {
        Ok(matches) => matches.into_iter(),
        Err(refusal) => return refuse_all(&request, refusal),
    };
    let results = checks.into_iter().map(|check| match check {
        Ok(()) => {
            let acls = matches.next().expect("a filter has its matches");
            (DeleteAclsFilterResult::default().with_error_message(None))
                .with_matching_acls(acls.iter().map(removed).collect())
        }
        Err(refusal) => refused(refusal),
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

pub(super) fn refuse_all(request: &DeleteAclsRequest, refusal: Refusal) -> DeleteAclsResponse {
    DeleteAclsResponse::default().with_filter_results(vec![refused(refusal); request.filters.len()])
}

fn refused(refusal: Refusal) -> DeleteAclsFilterResult {
    DeleteAclsFilterResult::default()
        .with_error_code(refusal.error.code())
        .with_error_message(Some(refusal.message.into()))
}

fn removed(Acl { pattern, entry }: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(pattern.kind as i8)
        .with_resource_name(string(&pattern.name))
        .with_pattern_type(pattern.form as i8)
        .with_principal(string(&entry.principal))
        .with_host(string(&entry.host.text))
        .with_operation(entry.operation as i8)
        .with_permission_type(entry.permission as i8)
}
