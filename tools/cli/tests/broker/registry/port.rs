//! The port itself: its connections, its guards and its settings.

use std::net::TcpListener;

use millrace_pki::Authority;

use super::*;
use crate::harness::assert_refuses;
use crate::monitoring::Page;

#[test]
fn bodies_and_replies_have_the_types_that_clients_use_and_no_form_can() {
    let node = launch().start();
    let call = |headers: &str, body: &[u8]| {
        let mut api = Registry::of(&node);
        api.headers = headers.replace('\n', "\r\n");
        api.exchange("POST /subjects/s/versions", body).unwrap()
    };
    let body = avro(&[]).to_string();
    for (headers, status, words) in [
        (
            "",
            200,
            "content-type: application/vnd.schemaregistry.v1+json",
        ),
        (
            "Accept: application/json\n",
            200,
            "content-type: application/json",
        ),
        (
            "Content-Type: Application/JSON; charset=utf-8\n",
            200,
            "nosniff",
        ),
        ("Content-Type: application/octet-stream\n", 200, "nosniff"),
        ("Host: registry.example.com\n", 200, "nosniff"),
        ("Content-Type: text/plain\n", 415, "nosniff"),
        (
            "Host: a.test\nOrigin: http://b.test\n",
            403,
            "connection: close",
        ),
        ("Sec-Fetch-Site: cross-site\n", 403, "connection: close"),
        (
            "Host: b.test\nUser-Agent: Mozilla/5.0\n",
            403,
            "connection: close",
        ),
    ] {
        let reply = call(headers, body.as_bytes());
        assert!(
            reply.status == status && reply.head.contains(words),
            "{headers}{}",
            reply.head
        );
    }
    let windows = format!("\u{feff}{body}\r\n");
    assert_eq!(call("", windows.as_bytes()).json()["id"], 1);
    let wide = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(call("", &wide).json()["id"], 1);

    let page = Page::of(&node);
    let count = |status| page.sum("millrace_registry_requests_total", &[("status", status)]);
    assert_eq!([count("200"), count("403"), count("415")], [7.0, 3.0, 1.0]);
    assert_eq!(page.get("millrace_registry_schemas"), 1.0);
    assert!(page.sum("millrace_shard_memory_bytes", &[("use", "schemas")]) > 0.0);
}

#[test]
fn idle_connections_leave_room_for_new_callers() {
    let node = launch().start();
    let address = address_of(&node);
    let mut callers = Vec::from_iter((0..300).map(|_| Registry::at(&address)));
    for caller in &mut callers {
        assert_eq!(caller.get("/subjects"), json!([]));
    }
    assert_eq!(
        callers.iter().filter(|it| it.connection.is_some()).count(),
        192
    );
    callers[0].get("/config");
    assert_eq!(callers[0].connections_made, 1);
}

#[test]
fn it_has_tls_if_a_listener_does_unless_it_is_told_otherwise() {
    let mut node = launch().tls(&Authority::new("ca")).start();
    assert!(Registry::of(&node).exchange("GET /subjects", b"").is_err());
    Registry::with(&node, node.security()).register("s", "\"int\"");
    node.kill();
    node.restart_with(&["--set", "registry-tls=false"]);
    assert_eq!(Registry::of(&node).text_of(1), "\"int\"");
}

#[test]
fn asking_its_callers_for_certificates_locks_no_other_port() {
    let launch = launch().tls(&Authority::new("ca")).flag("tls-ca", "ca.pem");
    let node = (launch.set("listener.name.registry.ssl.client.auth", "requested")).start();
    Registry::with(&node, node.security()).refuses("GET /", Value::Null, (40101, "certificate"));
    assert_eq!(node.http_call("GET /metrics", "").0, 200);
}

#[test]
fn a_start_that_could_not_serve_it_is_refused() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for (launch, words) in [
        (
            Launch::new().flag("registry", &address),
            "give another with --registry",
        ),
        (
            Launch::new().switch("registry-tls"),
            "--registry is not given",
        ),
        (
            launch().switch("registry-tls"),
            "the registry's port has TLS but no certificate",
        ),
    ] {
        assert_refuses(launch.command(), &[words]);
    }
}
