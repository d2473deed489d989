//! Whom ACLs bind, and from when.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::{FetchRequest, FetchResponse, MetadataRequest, TransactionalId};
use millrace_client::{Connection, Security};
use millrace_pki::Authority;

use super::samples::push;
use super::{acl, add, create, launch, remove, start};
use crate::cluster::Cluster;
use crate::harness::records::{batch, batches, checked, edited, outcomes};
use crate::harness::{Launch, assert_refuses, eventually, name, text};

const REFUSED: Result<i64, ResponseError> = Err(TopicAuthorizationFailed);

/// For each partition, its count of batches or its error. A refused one must have no records.
fn counts(reply: &FetchResponse) -> Vec<Result<usize, ResponseError>> {
    let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
    let counts = partitions.map(|partition| {
        let count = batches(partition).len();
        let rest = (
            count,
            partition.high_watermark,
            &partition.aborted_transactions,
        );
        assert!(partition.error_code == 0 || rest == (0, -1, &Some(Vec::new())));
        checked(partition.error_code, count)
    });
    counts.collect()
}

/// The topic's authorized operations. It is made if it is missing and the caller may do that.
fn describe(connection: &mut Connection, topic: &str) -> Result<i32, ResponseError> {
    let mut request = MetadataRequest::default().with_include_topic_authorized_operations(true);
    push(request.topics.insert(Vec::new())).name = Some(name(topic));
    let topic = connection.call(&request).unwrap().topics.remove(0);
    checked(topic.error_code, topic.topic_authorized_operations)
}

#[test]
fn a_change_binds_open_connections_on_every_shard_at_once() {
    let (broker, mut admin, _) = start(launch());
    let topic = broker.topic("orders", 1, &[]);
    let mut connections = [(); 6].map(|()| broker.connect_as("alice"));
    let mut write = || {
        connections
            .each_mut()
            .map(|c| topic.append(c, 0, &batch("v")))
    };
    assert_eq!(write(), [REFUSED; 6]);
    add(&mut admin, &["allow * Write Topic ord*"]);
    assert_eq!(write(), [0, 1, 2, 3, 4, 5].map(Ok));
    add(&mut admin, &["deny alice All Topic *"]);
    assert_eq!(write(), [REFUSED; 6]);
    assert!(broker.process.log().contains("an ACL denies it"));
    remove(&mut admin, Some("*"));
    assert_eq!(write(), [6, 7, 8, 9, 10, 11].map(Ok));
}

#[test]
fn a_fetch_session_loses_a_topic_with_its_acl_and_gets_it_back() {
    let (broker, mut admin, mut alice) = start(launch());
    for version in [12, 18] {
        let topic = broker.topic(&format!("t{version}"), 2, &[]);
        let grant = [format!("allow alice Read Topic t{version}")];
        add(&mut admin, &grant);
        let first = topic.fetch(&[(0, 0), (1, 0)]).with_session_epoch(0);
        let reply = alice.call_at(version, &first).unwrap();
        assert_eq!(counts(&reply), [Ok(0), Ok(0)]);
        let next = |epoch| {
            FetchRequest::default()
                .with_session_id(reply.session_id)
                .with_session_epoch(epoch)
                .with_min_bytes(1)
                .with_max_wait_ms(50_000)
        };

        // This one is waiting when the ACL goes, and is woken by a record that comes after that.
        let waiting = alice.send(version, &next(1)).unwrap();
        remove(&mut admin, None);
        topic.append(&mut admin, 1, &batch("late")).unwrap();
        let refused = [Err(TopicAuthorizationFailed); 2];
        assert_eq!(counts(&alice.receive(waiting).unwrap()), refused);
        assert_eq!(counts(&alice.call_at(version, &next(2)).unwrap()), refused);

        add(&mut admin, &grant);
        let again = counts(&alice.call_at(version, &next(3)).unwrap());
        assert!(
            again == [Ok(0), Ok(1)] || again == [Ok(1), Ok(0)],
            "{again:?}"
        );
    }
}

#[test]
fn a_transactional_batch_needs_its_id_as_well_as_its_topic() {
    const TRANSACTIONAL: (usize, u8) = (22, 0x10);
    let (broker, mut admin, mut alice) = start(launch());
    let topic = broker.topic("t", 2, &[]);
    add(&mut admin, &["allow alice Write Topic t"]);
    let marked = edited(&batch("v"), |bytes| {
        bytes[TRANSACTIONAL.0] |= TRANSACTIONAL.1
    });
    let request = topic.produce(&[(0, &batch("v")), (1, &marked)]);
    let request = request.with_transactional_id(Some(TransactionalId(text("x"))));
    let refused = [Err(TransactionalIdAuthorizationFailed); 2];
    assert_eq!(outcomes(&alice.call(&request).unwrap()), refused);
}

#[test]
fn a_topic_is_made_on_demand_only_for_one_who_may_create_it() {
    let (broker, mut admin, mut alice) = start(launch());
    add(
        &mut admin,
        &["allow alice Write Topic *", "allow alice Create Topic own*"],
    );
    for topic in ["other", "__consumer_offsets"] {
        assert_eq!(describe(&mut alice, topic), Err(TopicAuthorizationFailed));
    }
    // Write, Create and Describe.
    assert_eq!(describe(&mut alice, "own"), Ok(1 << 4 | 1 << 5 | 1 << 8));
    assert_eq!(broker.client().topics().unwrap().len(), 1);
}

#[test]
fn an_acl_with_a_host_applies_to_clients_at_that_address() {
    let (broker, mut admin, mut alice) = start(launch());
    let topic = broker.topic("t", 1, &[]);
    for (verb, host, outcome) in [
        ("allow", "127.0.0.2", REFUSED),
        ("allow", "127.0.0.0/30", Ok(0)),
        ("deny", "127.0.0.2", Ok(1)),
        ("deny", "127.0.0.1", REFUSED),
    ] {
        let acl = acl(&format!("{verb} alice Write Topic t")).with_host(text(host));
        assert_eq!(create(&mut admin, vec![acl]), [Ok(())]);
        assert_eq!(topic.append(&mut alice, 0, &batch("v")), outcome, "{host}");
    }
}

#[test]
fn a_resource_with_no_acl_can_be_left_open_and_superusers_pass_any_denial() {
    let launch = launch().set("allow.everyone.if.no.acl.found", "true");
    let (broker, mut admin, mut alice) = start(launch.set("super.users", "User:other; User:bob"));
    broker.add_user("bob");
    let topic = broker.topic("t", 1, &[]);
    assert_eq!(topic.append(&mut alice, 0, &batch("v")), Ok(0));
    add(&mut admin, &["deny bob All Topic t*"]);
    assert_eq!(topic.append(&mut alice, 0, &batch("v")), REFUSED);
    let mut bob = broker.connect_as("bob");
    assert_eq!(topic.append(&mut bob, 0, &batch("v")), Ok(1));
}

#[test]
fn certificates_alone_give_the_principals() {
    let authority = Authority::new("ca");
    let with_certificate = |name: &str| {
        let identity = authority.client(name);
        Security::default()
            .with_tls(&authority.pem(), Some(identity.pair()))
            .unwrap()
    };
    let launch = Launch::new().tls(&authority);
    let ca = launch.file("ca.pem", authority.pem());
    let broker = (launch.flag("tls-ca", &ca).set_all(&[
        ("ssl.client.auth", "requested"),
        (
            "authorizer.class.name",
            "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        ),
        ("super.users", "User:CN=root"),
    ]))
    .connecting_with(with_certificate("root"))
    .start();
    let topic = broker.topic("t", 1, &[]);
    add(&mut broker.connect(), &["allow CN=alice Write Topic t"]);
    let anonymous = Security::default()
        .with_tls(&authority.pem(), None)
        .unwrap();
    let callers = [
        with_certificate("alice"),
        with_certificate("bob"),
        anonymous,
    ];
    let write =
        |who: Security| topic.append(&mut broker.connect_with(&who).unwrap(), 0, &batch("v"));
    assert_eq!(callers.map(write), [Ok(0), REFUSED, REFUSED]);
}

#[test]
fn the_http_api_needs_an_acl_on_the_cluster() {
    const AS_ALICE: &str = "Authorization: Basic YWxpY2U6YWxpY2Utc2VjcmV0\r\n";
    let (broker, mut admin, _) = start(launch());
    assert_eq!(broker.http_call("GET /v1/cluster", AS_ALICE).0, 403);
    assert!(
        broker
            .process
            .log()
            .contains("refused an HTTP request: it needs Describe on Cluster")
    );
    add(&mut admin, &["allow alice Describe Cluster kafka-cluster"]);
    assert_eq!(broker.http_call("GET /v1/cluster", AS_ALICE).0, 200);
}

#[test]
fn an_acl_that_one_node_takes_binds_the_others() {
    let mut cluster = Cluster::plan(&[]);
    (1..=3).for_each(|id| cluster.spawn(id, cluster.launch(id).sasl()));
    (1..=3).for_each(|id| drop(cluster[id].process.wait_until_ready()));
    cluster[3].add_user("alice");
    cluster[3].create_topic("t", 1, &[]);
    let (mut admin, mut alice) = (cluster[2].connect(), cluster[3].connect_as("alice"));
    assert_eq!(describe(&mut alice, "t"), Err(TopicAuthorizationFailed));
    add(&mut admin, &["allow alice Describe Topic t"]);
    eventually("the ACL", || describe(&mut alice, "t").ok());
    remove(&mut admin, None);
    eventually("its removal", || describe(&mut alice, "t").err());
}

#[test]
fn a_mistaken_setting_stops_the_start() {
    for (key, value, words) in [
        ("super.users", "alice", "User:alice;"),
        ("super.users", "User:a,User:b", "User:alice;"),
        (
            "authorizer.class.name",
            "kafka.security.authorizer.AclAuthorizer",
            "StandardAuthorizer",
        ),
    ] {
        assert_refuses(Launch::new().set(key, value).command(), &[key, words]);
    }
}
