//! What keeps other sites' pages out. The `console` suite tries the same in a browser.

use super::*;
use crate::harness::{assert_refuses, eventually};

fn status(broker: &Broker, request: &str, headers: &[&str]) -> u16 {
    let headers = String::from_iter(headers.iter().map(|header| format!("{header}\r\n")));
    status_of(&exchange(broker, &format!("{request} HTTP/1.1\r\n{headers}\r\n")).0)
}

#[test]
fn a_request_from_another_site_is_refused() {
    let broker = small().start();
    broker.create_topic("t", 1, &[]);
    let host = "Host: 127.0.0.1:9644";
    for foreign in [
        "Origin: http://127.0.0.1:8080",
        "Origin: null",
        "Sec-Fetch-Site: same-site",
        "Sec-Fetch-Site: cross-site",
    ] {
        for request in [
            "GET /v1/topics",
            "DELETE /v1/topics/t",
            "OPTIONS /v1/topics/t",
        ] {
            assert_eq!(
                status(&broker, request, &[host, foreign]),
                403,
                "{request} {foreign}"
            );
        }
    }
    assert_eq!(
        status(&broker, "POST /v1/topics", &["Content-Type: text/plain"]),
        403
    );
    let (_, page) = broker.http_call("GET /metrics", "");
    assert!(page.contains("\nmillrace_refusals_total 13\n"), "{page}");
    for own in [
        &[host, "Origin: http://127.0.0.1:9644"][..],
        &[
            host,
            "Origin: https://proxy.example",
            "Sec-Fetch-Site: same-origin",
        ],
    ] {
        assert_eq!(status(&broker, "GET /v1/topics/t", own), 200);
    }
    for path in ["/", "/console/main.js", "/v1/topics", "/nothing"] {
        let (head, _) = exchange(&broker, &format!("GET {path} HTTP/1.1\r\n\r\n"));
        for words in ["default-src 'none'", "frame-ancestors 'none'", "nosniff"] {
            assert!(head.contains(words), "{head}");
        }
    }
}

#[test]
fn a_name_that_is_not_the_nodes_is_refused_to_all_but_probes_and_scrapers() {
    let launch = small().flag("advertise", "node.example:9092");
    let broker = launch.flag("http-hosts", "Kafka.example, *.svc").start();
    let (program, browser) = ("User-Agent: Prometheus/3", "Accept-Language: en");
    for (host, as_program, as_browser) in [
        ("127.0.0.1:1", 200, 200),
        ("[::1]:1", 200, 200),
        ("localhost", 200, 200),
        ("node.example:1", 200, 200),
        ("KAFKA.example.:1", 200, 200),
        ("a.b.svc", 200, 200),
        ("container", 200, 403),
        ("other.example", 403, 403),
        ("localhost.other.example", 403, 403),
        ("127.0.0.1.other.example", 403, 403),
        ("other.examplesvc", 403, 403),
    ] {
        let host = format!("Host: {host}");
        let get = |path, agent| status(&broker, &format!("GET {path}"), &[&host, agent]);
        assert_eq!(
            [program, browser].map(|it| get("/v1/topics", it)),
            [as_program, as_browser],
            "{host}"
        );
        assert_eq!(get("/ready", browser), 200);
        assert_ne!(get("/metrics", program), 403);
        assert_eq!(get("/metrics", browser) == 403, as_browser == 403);
    }
    let line = "refused an HTTP request: this node does not answer to the name";
    eventually(line, || broker.process.log().contains(line).then_some(()));
    let bad = small().flag("http-hosts", "http://kafka.example");
    assert_refuses(bad.command(), &["http-hosts", "no scheme or port"]);
}
