//! CreateAcls, v1-3. Each ACL succeeds or fails alone, and one that exists already succeeds.
//!
//! When the reply leaves, every shard of this node enforces them.

use std::rc::Rc;

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::{CreateAclsRequest, CreateAclsResponse};
use millrace_proto::stored::metadata as stored;
use millrace_shard::env::Env;

use super::{Call, admin};
use crate::Broker;
use crate::controller::Refusal;
use crate::security::acl::{Acl, CreateAcl};

/// Kafka's limit. The controller decides a request without a pause.
const MAX_CREATIONS: usize = 10_000;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    _: Call,
    request: CreateAclsRequest,
) -> CreateAclsResponse {
    if let Err(refusal) = admin::check_acl_request(&broker, request.creations.len(), MAX_CREATIONS)
    {
        return refuse_all(&request, refusal);
    }
    let (mut checks, mut commands) = (Vec::new(), Vec::new());
    for creation in &request.creations {
        checks.push(acl(creation).map(|acl| commands.push(CreateAcl(acl))));
        broker.env.yield_if_needed().await;
    }
    let outcomes = admin::submit(&broker, commands, admin::deadline(&broker, 0)).await;
    let mut outcomes = outcomes.into_iter();
    let results = checks.into_iter().map(|check| {
        result(check.and_then(|()| outcomes.next().expect("a command has an outcome")))
    });
    CreateAclsResponse::default().with_results(results.collect())
}

pub(super) fn refuse_all(request: &CreateAclsRequest, refusal: Refusal) -> CreateAclsResponse {
    CreateAclsResponse::default().with_results(vec![result(Err(refusal)); request.creations.len()])
}

fn acl(creation: &AclCreation) -> Result<Acl, Refusal> {
    Acl::new(&stored::Acl {
        resource_type: creation.resource_type.into(),
        resource_name: creation.resource_name.to_string(),
        pattern_type: creation.resource_pattern_type.into(),
        principal: creation.principal.to_string(),
        host: creation.host.to_string(),
        operation: creation.operation.into(),
        permission: creation.permission_type.into(),
    })
}

fn result(outcome: Result<(), Refusal>) -> AclCreationResult {
    let result = AclCreationResult::default();
    match outcome {
        Ok(()) => result,
        Err(refusal) => result
            .with_error_code(refusal.error.code())
            .with_error_message(Some(refusal.message.into())),
    }
}
