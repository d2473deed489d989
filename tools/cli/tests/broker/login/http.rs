//! The HTTP port of a node that has authentication.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kafka_protocol::messages::CreateAclsRequest;
use kafka_protocol::messages::create_acls_request::AclCreation;

use super::*;

const DECOMMISSION: &str = "POST /v1/nodes/77/decommission";
const GUARDED: [&str; 3] = ["GET /v1/cluster", "GET /v1/latency", DECOMMISSION];
const ALTER: i8 = 7;
const DESCRIBE: i8 = 8;

fn basic(user: &str, password: &str) -> String {
    format!(
        "Basic {}",
        BASE64_STANDARD.encode(format!("{user}:{password}"))
    )
}

fn call(broker: &Broker, request: &str, authorization: &str) -> (u16, String) {
    let headers = format!("Content-Type: application/json\r\nAuthorization: {authorization}\r\n");
    broker.http_call(request, &headers)
}

fn allow_on_cluster(broker: &Broker, user: &str, operation: i8) {
    let acl = AclCreation::default()
        .with_resource_type(4)
        .with_resource_name(text("kafka-cluster"))
        .with_resource_pattern_type(3)
        .with_principal(text(&format!("User:{user}")))
        .with_host(text("*"))
        .with_operation(operation)
        .with_permission_type(3);
    let reply = broker.call(3, &CreateAclsRequest::default().with_creations(vec![acl]));
    assert_eq!(reply.results[0].error_code, 0);
}

#[test]
fn only_the_probes_answer_a_stranger() {
    let issuer = Issuer::new();
    let broker = launch_trusting(&issuer).start();
    for probe in ["GET /live", "GET /ready", "HEAD /ready"] {
        assert_eq!(broker.http_status(probe), 200);
    }
    let expired = issuer.token(&claims(SUPERUSER, -600));
    for request in GUARDED.into_iter().chain(["GET /other", "GET /ready/"]) {
        let refusal = broker.http_call(request, "");
        assert_eq!(refusal.0, 401);
        for authorization in [
            &basic(SUPERUSER, "guess"),
            &basic("nobody", SUPERUSER_PASSWORD),
            &basic("", ""),
            &format!("Bearer {expired}"),
            "Basic !",
            "Negotiate",
        ] {
            assert_eq!(call(&broker, request, authorization), refusal);
        }
    }
    until_logged(&broker, &["HTTP", "\"User:admin\"", "password is wrong"]);
    let mut stream = TcpStream::connect(&broker.http).unwrap();
    stream
        .write_all(b"GET /v1/cluster HTTP/1.0\r\n\r\n")
        .unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    for scheme in ["Basic", "Bearer"] {
        assert!(
            reply.contains(&format!("www-authenticate: {scheme} ")),
            "{reply}"
        );
    }
}

#[test]
fn reading_needs_describe_on_the_cluster_and_changing_needs_alter() {
    let issuer = Issuer::new();
    let broker = launch_trusting(&issuer).start();
    broker.add_user("ann");
    let token = format!("Bearer {}", issuer.token(&claims("ann", 600)));
    let statuses = |authorization: &str| GUARDED.map(|it| call(&broker, it, authorization).0);
    let expect = |wanted: [u16; 3]| {
        assert_eq!(statuses(&basic("ann", "ann-secret")), wanted);
        assert_eq!(statuses(&token), wanted);
    };
    // There is no such node, which only those who may remove one are told.
    let allowed = [200, 200, 404];
    assert_eq!(statuses(&basic(SUPERUSER, SUPERUSER_PASSWORD)), allowed);
    expect([403; 3]);
    until_logged(&broker, &["refused", "\"User:ann\""]);
    allow_on_cluster(&broker, "ann", DESCRIBE);
    expect([200, 200, 403]);
    allow_on_cluster(&broker, "ann", ALTER);
    expect(allowed);
}

#[test]
fn any_sasl_listener_shuts_strangers_out_and_acls_alone_take_them_for_anonymous() {
    let launch = launch().flag("sasl", "false");
    let authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let mut broker = launch.set("authorizer.class.name", authorizer).start();
    let superuser = basic(SUPERUSER, SUPERUSER_PASSWORD);
    assert_eq!(broker.http_status(GUARDED[0]), 403);
    assert_eq!(call(&broker, GUARDED[0], &superuser).0, 200);
    broker.stop();
    broker.restart_with(&["--set", "super.users=User:ANONYMOUS"]);
    assert_eq!(broker.http_status(GUARDED[0]), 200);
    broker.stop();
    let map = "listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT";
    broker.restart_with(&["--set", map, "--set", "authorizer.class.name="]);
    assert_eq!(broker.http_status(GUARDED[0]), 401);
    assert_eq!(call(&broker, GUARDED[0], &superuser).0, 200);
}
