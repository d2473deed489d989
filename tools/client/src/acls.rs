//! ACLs, with the protocol's own codes, so that one of a kind that is new to us can still be deleted.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use kafka_protocol::protocol::StrBytes;

use crate::{Client, Error, Result};

/// In a filter, for each of the four codes.
const ANY: i8 = 1;
/// Well below the 10,000 that Kafka takes in one request.
const ACLS_PER_REQUEST: usize = 500;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Acl {
    /// Such as `User:billing`.
    pub principal: String,
    pub resource_type: i8,
    pub name: String,
    pub pattern: i8,
    pub operation: i8,
    pub permission: i8,
    pub host: String,
}

impl Acl {
    pub const TOPIC: i8 = 2;
    pub const GROUP: i8 = 3;
    pub const CLUSTER: i8 = 4;
    pub const TRANSACTIONAL_ID: i8 = 5;
    pub const LITERAL: i8 = 3;
    pub const PREFIXED: i8 = 4;
    pub const DENY: i8 = 2;
    pub const ALLOW: i8 = 3;
    /// The operation that stands for every other.
    pub const ALL: i8 = 2;
    /// Any name, user or host.
    pub const WILDCARD: &str = "*";
    /// The name of every cluster.
    pub const CLUSTER_NAME: &str = "kafka-cluster";
}

impl Client {
    /// Every ACL, in order.
    pub fn acls(&mut self) -> Result<Vec<Acl>> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(ANY)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        self.retry(|client| {
            let reply = client.call_any(i16::MAX, &request)?;
            check(reply.error_code, &reply.error_message)?;
            let mut acls = Vec::new();
            for resource in &reply.resources {
                acls.extend(resource.acls.iter().map(|entry| Acl {
                    principal: entry.principal.to_string(),
                    resource_type: resource.resource_type,
                    name: resource.resource_name.to_string(),
                    pattern: resource.pattern_type,
                    operation: entry.operation,
                    permission: entry.permission_type,
                    host: entry.host.to_string(),
                }));
            }
            acls.sort();
            Ok(acls)
        })
    }

    /// One that exists already is no error. After an error, some may have been created.
    pub fn create_acls(&mut self, acls: &[Acl]) -> Result<()> {
        acls.chunks(ACLS_PER_REQUEST).try_for_each(|acls| {
            let creations = acls.iter().map(|acl| {
                AclCreation::default()
                    .with_principal(acl.principal.clone().into())
                    .with_resource_type(acl.resource_type)
                    .with_resource_name(acl.name.clone().into())
                    .with_resource_pattern_type(acl.pattern)
                    .with_operation(acl.operation)
                    .with_permission_type(acl.permission)
                    .with_host(acl.host.clone().into())
            });
            let request = CreateAclsRequest::default().with_creations(creations.collect());
            self.retry(|client| {
                let results = client.call_any(i16::MAX, &request)?.results;
                (results.iter()).try_for_each(|each| check(each.error_code, &each.error_message))
            })
        })
    }

    /// One that does not exist is no error. After an error, some may have been deleted.
    pub fn delete_acls(&mut self, acls: &[Acl]) -> Result<()> {
        acls.chunks(ACLS_PER_REQUEST).try_for_each(|acls| {
            let filters = acls.iter().map(|acl| {
                DeleteAclsFilter::default()
                    .with_principal_filter(Some(acl.principal.clone().into()))
                    .with_resource_type_filter(acl.resource_type)
                    .with_resource_name_filter(Some(acl.name.clone().into()))
                    .with_pattern_type_filter(acl.pattern)
                    .with_operation(acl.operation)
                    .with_permission_type(acl.permission)
                    .with_host_filter(Some(acl.host.clone().into()))
            });
            let request = DeleteAclsRequest::default().with_filters(filters.collect());
            self.retry(|client| {
                for result in client.call_any(i16::MAX, &request)?.filter_results {
                    check(result.error_code, &result.error_message)?;
                    for matched in &result.matching_acls {
                        check(matched.error_code, &matched.error_message)?;
                    }
                }
                Ok(())
            })
        })
    }
}

fn check(code: i16, message: &Option<StrBytes>) -> Result<()> {
    Error::check(code, message.as_deref(), || "the ACLs".to_owned())
}
