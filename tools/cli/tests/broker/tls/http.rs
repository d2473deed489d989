//! TLS on the HTTP port.

use std::io::{self, Read, Write};

use millrace_client::{Security, Stream};
use millrace_pki::Authority;

use super::{showing, small, trusting, until_logged};
use crate::harness::{Broker, Outcome, PATIENCE, millrace};

/// The whole reply. Reading fails unless the broker ends TLS in the proper way.
fn get(broker: &Broker, security: &Security, path: &str) -> io::Result<String> {
    let mut stream = Stream::open(&broker.http, PATIENCE, security).map_err(io::Error::other)?;
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).map(|_| reply)
}

#[test]
fn the_port_takes_tls_only_when_it_is_told_to() {
    let authority = Authority::new("root");
    let (tls, plain) = (trusting(&authority), Security::default());
    let mut broker = small().tls(&authority).start();
    assert!(get(&broker, &plain, "/ready").unwrap().ends_with("ready\n"));
    assert!(get(&broker, &tls, "/ready").is_err());
    until_logged(
        &broker,
        &["refused a connection to the HTTP port", "it speaks TLS"],
    );
    let page = get(&broker, &plain, "/metrics").unwrap();
    assert!(page.contains("\nmillrace_refusals_total 1\n"), "{page}");

    broker.kill();
    broker.restart_with(&["--http-tls"]);
    assert!(
        get(&broker, &tls, "/v1/cluster")
            .unwrap()
            .contains(r#""name":"SSL""#)
    );
    assert!(!get(&broker, &plain, "/ready").is_ok_and(|reply| reply.contains("HTTP")));
    until_logged(
        &broker,
        &["refused a connection to the HTTP port", "plain text"],
    );

    let (status, ca) = (
        format!("cluster status --admin {}", broker.http),
        broker.file("ca.pem", authority.pem()),
    );
    Outcome::run(millrace(&status), b"").assert_fails(&["takes only TLS"]);
    let mut command = millrace(&format!("{status} --format json --tls-ca"));
    command.arg(ca);
    assert_eq!(Outcome::run(command, b"").json()["answered_by"], 1);
}

#[test]
fn a_probe_needs_a_certificate_only_if_the_ports_own_setting_says_so() {
    let authority = Authority::new("root");
    let launch = small().tls(&authority).flag("tls-ca", "ca.pem");
    let mut broker = (launch.switch("http-tls").set("ssl.client.auth", "required")).start();
    get(&broker, &trusting(&authority), "/ready").unwrap();

    broker.kill();
    broker.restart_with(&["--set", "listener.name.http.ssl.client.auth=required"]);
    assert!(get(&broker, &trusting(&authority), "/ready").is_err());
    until_logged(&broker, &["the HTTP port", "showed no certificate"]);
    let known = showing(&authority, &authority.client("ann"));
    assert!(
        get(&broker, &known, "/v1/cluster")
            .unwrap()
            .starts_with("HTTP/1.1 200")
    );
}
