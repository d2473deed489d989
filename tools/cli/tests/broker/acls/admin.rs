//! CreateAcls, DescribeAcls and DeleteAcls.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::DescribeAclsRequest;
use millrace_client::Connection;

use super::{ANY, acl, add, create, delete, filter, launch, remove, start};
use crate::harness::records::{batch, checked};
use crate::harness::{Broker, text};

const MATCH: i8 = 2;
const LITERAL: i8 = 3;

/// The resource of each ACL that matches, written as for `acl`.
fn describe(
    admin: &mut Connection,
    name: Option<&str>,
    form: i8,
) -> Result<Vec<String>, ResponseError> {
    let request = DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(name.map(text))
        .with_pattern_type_filter(form)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY);
    let reply = admin.call(&request).unwrap();
    let names = reply.resources.iter().flat_map(|one| {
        let star = if one.pattern_type == LITERAL { "" } else { "*" };
        vec![format!("{}{star}", one.resource_name); one.acls.len()]
    });
    checked(reply.error_code, names.collect())
}

#[test]
fn filters_find_acls_by_their_names_or_by_what_they_apply_to() {
    let (_broker, mut admin, _) = start(launch());
    let names = ["*", "ab", "ab", "b", "a*", "ab*", "abc*"];
    add(
        &mut admin,
        &names.map(|name| format!("allow alice Read Topic {name}")),
    );
    assert_eq!(describe(&mut admin, None, ANY).unwrap().len(), 6);
    assert_eq!(describe(&mut admin, Some("ab"), LITERAL).unwrap(), ["ab"]);
    assert_eq!(
        describe(&mut admin, Some("ab"), ANY).unwrap(),
        ["ab", "ab*"]
    );
    assert_eq!(
        describe(&mut admin, Some("ab"), MATCH).unwrap(),
        ["*", "ab", "a*", "ab*"]
    );
    assert_eq!(describe(&mut admin, None, 9), Err(InvalidRequest));

    let filters = vec![
        filter(Some("ab")),
        filter(None).with_operation(0),
        filter(None).with_pattern_type_filter(LITERAL),
        filter(None).with_principal_filter(Some(text("User:bob"))),
    ];
    assert_eq!(
        delete(&mut admin, filters),
        [Ok(2), Err(InvalidRequest), Ok(3), Ok(0)]
    );
    assert_eq!(describe(&mut admin, None, ANY).unwrap(), ["a*", "abc*"]);
}

#[test]
fn a_bad_acl_fails_alone() {
    let (_broker, mut admin, _) = start(launch());
    let good = acl("allow alice Read Topic t");
    let bad = [
        good.clone().with_resource_name(text("")),
        good.clone().with_resource_name(text(&"x".repeat(1025))),
        good.clone().with_resource_type(4),
        good.clone().with_resource_pattern_type(MATCH),
        good.clone().with_principal(text("alice")),
        good.clone().with_host(text("10.0.0.0/33")),
        good.clone().with_operation(ANY),
        good.clone().with_permission_type(0),
    ];
    for bad in bad {
        assert_eq!(
            create(&mut admin, vec![bad, good.clone()]),
            [Err(InvalidRequest), Ok(())]
        );
    }
    assert_eq!(describe(&mut admin, None, ANY).unwrap(), ["t"]);
}

#[test]
fn acls_outlive_a_crash_and_the_metadatas_snapshots() {
    let launch = launch().set("metadata.log.max.record.bytes.between.snapshots", "1024");
    let (mut broker, mut admin, _) = start(launch);
    let topics = ["t0", "t1"].map(|topic| broker.topic(topic, 1, &[]));
    for n in 0..60 {
        add(&mut admin, &[format!("allow alice Write Topic t{n}")]);
    }
    remove(&mut admin, Some("t1"));
    broker.kill();
    broker.restart();
    assert_eq!(
        describe(&mut broker.connect(), None, ANY).unwrap().len(),
        59
    );
    let mut alice = broker.connect_as("alice");
    let outcomes = topics.map(|topic| topic.append(&mut alice, 0, &batch("v")));
    assert_eq!(outcomes, [Ok(0), Err(TopicAuthorizationFailed)]);
}

#[test]
fn requests_and_the_cluster_have_limits() {
    let (_broker, mut admin, _) = start(launch());
    let many = |numbers: std::ops::Range<usize>, width: usize| {
        Vec::from_iter(numbers.map(|n| acl(&format!("allow a Read Topic {n:0width$}"))))
    };
    assert_eq!(
        create(&mut admin, many(0..10_001, 1))[0],
        Err(PolicyViolation)
    );
    assert_eq!(
        delete(&mut admin, vec![filter(None); 1001])[0],
        Err(PolicyViolation)
    );

    // With its principal and host, each has 1,024 bytes.
    let outcomes = create(&mut admin, many(0..4097, 1017));
    assert_eq!(outcomes[4095..], [Ok(()), Err(PolicyViolation)]);
    assert_eq!(
        delete(&mut admin, vec![filter(None); 3]),
        [Err(InvalidRequest); 3]
    );
    assert_eq!(delete(&mut admin, vec![filter(None)]), [Ok(4096)]);

    for start in (0..50_000).step_by(10_000) {
        assert_eq!(
            create(&mut admin, many(start..start + 10_000, 1))[9999],
            Ok(())
        );
    }
    assert_eq!(
        create(&mut admin, many(49_999..50_001, 1)),
        [Ok(()), Err(PolicyViolation)]
    );
}

#[test]
fn a_node_that_enforces_no_acls_takes_none() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let denial = acl("deny * All Topic *");
    assert_eq!(
        create(&mut connection, vec![denial]),
        [Err(SecurityDisabled)]
    );
    assert_eq!(describe(&mut connection, None, ANY), Err(SecurityDisabled));
    assert_eq!(
        delete(&mut connection, vec![filter(None)]),
        [Err(SecurityDisabled)]
    );
}
