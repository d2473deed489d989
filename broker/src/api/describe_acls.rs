//! DescribeAcls, v1-3: the ACLs that match a filter, by their patterns, as this node knows them.

use std::rc::Rc;

use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};
use millrace_shard::env::Env;

use super::{Call, admin};
use crate::Broker;
use crate::controller::Refusal;
use crate::group::convert::string;
use crate::security::acl::{Acl, Filter};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    _: Call,
    request: DescribeAclsRequest,
) -> DescribeAclsResponse {
    let filter = match admin::check_acls_are_on(&broker).and_then(|()| filter(request)) {
        Ok(filter) => filter,
        Err(refusal) => {
            return DescribeAclsResponse::default()
                .with_error_code(refusal.error.code())
                .with_error_message(Some(refusal.message.into()));
        }
    };
    let acls = Vec::from_iter(broker.image().acls.matching(&filter));
    let mut resources = Vec::new();
    for alike in acls.chunk_by(|a, b| a.pattern == b.pattern) {
        let pattern = &alike[0].pattern;
        let resource = DescribeAclsResource::default()
            .with_resource_type(pattern.kind as i8)
            .with_resource_name(string(&pattern.name))
            .with_pattern_type(pattern.form as i8);
        resources.push(resource.with_acls(alike.iter().map(describe).collect()));
        broker.env.yield_if_needed().await;
    }
    DescribeAclsResponse::default().with_resources(resources)
}

fn filter(request: DescribeAclsRequest) -> Result<Filter, Refusal> {
    let same = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    Filter::new(&same)
}

fn describe(Acl { entry, .. }: &Acl) -> AclDescription {
    AclDescription::default()
        .with_principal(string(&entry.principal))
        .with_host(string(&entry.host.text))
        .with_operation(entry.operation as i8)
        .with_permission_type(entry.permission as i8)
}
