//! ACLs: the APIs that keep them, and what they let a user do. `walk` covers every API.

mod admin;
mod enforcement;
mod hidden;
mod samples;
mod walk;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest};
use millrace_broker::security::acl::{Operation, ResourceType};
use millrace_client::Connection;

use crate::harness::records::checked;
use crate::harness::{Broker, Launch, text};

const ANY: i8 = 1;

fn launch() -> Launch {
    Launch::new().sasl().set_all(&[
        ("offsets.topic.num.partitions", "1"),
        ("transaction.state.log.num.partitions", "1"),
        ("group.consumer.assignment.interval.ms", "0"),
    ])
}

/// A broker, with connections as its superuser and as `alice`, who has no ACLs.
fn start(launch: Launch) -> (Broker, Connection, Connection) {
    let broker = launch.start();
    broker.add_user("alice");
    let (admin, alice) = (broker.connect(), broker.connect_as("alice"));
    (broker, admin, alice)
}

/// From a line like `allow alice Read Topic orders`. A name such as `a*` is a prefix.
fn acl(line: &str) -> AclCreation {
    let [verb, user, operation, kind, name] = Vec::from_iter(line.split(' '))[..] else {
        panic!("{line}");
    };
    let operation = Operation::EACH
        .iter()
        .find(|o| format!("{o:?}") == operation);
    let kind = ResourceType::EACH.iter().find(|k| format!("{k:?}") == kind);
    let prefix = name.strip_suffix('*').filter(|prefix| !prefix.is_empty());
    AclCreation::default()
        .with_resource_type(*kind.unwrap() as i8)
        .with_resource_name(text(prefix.unwrap_or(name)))
        .with_resource_pattern_type(if prefix.is_some() { 4 } else { 3 })
        .with_principal(text(&format!("User:{user}")))
        .with_host(text("*"))
        .with_operation(*operation.unwrap() as i8)
        .with_permission_type(if verb == "allow" { 3 } else { 2 })
}

fn create(admin: &mut Connection, acls: Vec<AclCreation>) -> Vec<Result<(), ResponseError>> {
    let reply = admin.call(&CreateAclsRequest::default().with_creations(acls));
    let results = reply.unwrap().results.into_iter();
    results.map(|one| checked(one.error_code, ())).collect()
}

#[track_caller]
pub fn add(admin: &mut Connection, lines: &[impl AsRef<str>]) {
    let acls = lines.iter().map(|line| acl(line.as_ref()));
    assert_eq!(create(admin, acls.collect()), vec![Ok(()); lines.len()]);
}

/// For the ACLs of one name, or of any.
fn filter(name: Option<&str>) -> DeleteAclsFilter {
    DeleteAclsFilter::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(name.map(text))
        .with_pattern_type_filter(ANY)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY)
}

/// How many ACLs each filter matched.
fn delete(
    admin: &mut Connection,
    filters: Vec<DeleteAclsFilter>,
) -> Vec<Result<usize, ResponseError>> {
    let reply = admin.call(&DeleteAclsRequest::default().with_filters(filters));
    let results = reply.unwrap().filter_results.into_iter();
    results
        .map(|one| checked(one.error_code, one.matching_acls.len()))
        .collect()
}

#[track_caller]
fn remove(admin: &mut Connection, name: Option<&str>) {
    delete(admin, vec![filter(name)])[0].unwrap();
}
